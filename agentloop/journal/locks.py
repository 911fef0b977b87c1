"""Lend each run to one caller, across processes, with one open file for all the runs.

A run's lock is one byte of that file, at a place given by its id. The operating system frees the
locks of a process that dies.
"""

from __future__ import annotations

import errno
import hashlib
import os
import struct
import sys
import threading
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from ..util.fork import on_fork

_Mode = Literal["exclusive", "shared", "unlock"]


@dataclass
class _OpenFile:
    descriptor: int
    held: set[int] = field(default_factory=set)
    """The system does not set a process's own locks against each other."""


# One for each path in a process: on most systems, closing a second would free the first's locks.
_files: dict[Path, _OpenFile] = {}
_mutex = threading.RLock()


class RunLocks:
    def __init__(self, path: Path) -> None:
        self.path = path

    def acquire(self, run_id: str, mode: _Mode = "exclusive") -> bool:
        """Never waits."""
        byte = _byte_of(run_id)
        with _mutex:
            file = _files.get(self.path) or self._open(mode)
            try:
                if byte in file.held or not _try_lock(file.descriptor, byte, mode):
                    return False
                file.held.add(byte)
                return True
            finally:
                self._close_if_idle(file)

    def release(self, run_id: str) -> None:
        byte = _byte_of(run_id)
        with _mutex:
            if (file := _files.get(self.path)) and byte in file.held:
                _try_lock(file.descriptor, byte, "unlock")
                file.held.remove(byte)
                self._close_if_idle(file)

    def is_held(self, run_id: str) -> bool:
        """It writes nothing, so it works on a read-only disk."""
        with _mutex:
            try:
                if not self.acquire(run_id, "shared"):
                    return True
            except OSError:
                return False
            self.release(run_id)
            return False

    def _open(self, mode: _Mode) -> _OpenFile:
        flags = os.O_RDWR | os.O_CREAT if mode == "exclusive" else os.O_RDONLY
        file = _files[self.path] = _OpenFile(os.open(self.path, flags, 0o600))
        return file

    def _close_if_idle(self, file: _OpenFile) -> None:
        if not file.held:
            os.close(_files.pop(self.path).descriptor)


def _byte_of(run_id: str) -> int:
    digest = hashlib.sha256(run_id.encode(errors="replace")).digest()
    return int.from_bytes(digest[:8]) >> (21 if sys.platform == "win32" else 2)


def _try_lock(descriptor: int, byte: int, mode: _Mode) -> bool:
    try:
        _lock(descriptor, byte, mode)
    except OSError as error:
        if error.errno in (errno.EAGAIN, errno.EACCES):
            return False
        raise
    return True


if sys.platform == "win32":
    import msvcrt

    def _lock(descriptor: int, byte: int, mode: _Mode) -> None:
        os.lseek(descriptor, byte, os.SEEK_SET)
        msvcrt.locking(descriptor, msvcrt.LK_UNLCK if mode == "unlock" else msvcrt.LK_NBLCK, 1)

elif sys.platform == "linux":
    import fcntl

    def _lock(descriptor: int, byte: int, mode: _Mode) -> None:
        """This kind is not lost when other code in the process opens and closes the file."""
        kind = {"exclusive": fcntl.F_WRLCK, "shared": fcntl.F_RDLCK, "unlock": fcntl.F_UNLCK}[mode]
        region = struct.pack("hhqqi4x", kind, os.SEEK_SET, byte, 1, 0)
        fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, region)

else:
    import fcntl

    def _lock(descriptor: int, byte: int, mode: _Mode) -> None:
        kind = {"exclusive": fcntl.LOCK_EX, "shared": fcntl.LOCK_SH, "unlock": fcntl.LOCK_UN}[mode]
        fcntl.lockf(descriptor, kind if mode == "unlock" else kind | fcntl.LOCK_NB, 1, byte)


def _leave_to_the_parent() -> None:
    """A child that kept the file open would keep its parent's runs locked past the parent's end."""
    while _files:
        os.close(_files.popitem()[1].descriptor)
    _mutex.release()


on_fork(before=_mutex.acquire, after_in_parent=_mutex.release, after_in_child=_leave_to_the_parent)
