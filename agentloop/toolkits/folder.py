"""Reach a file without following any link on the way.

Checking a path and then opening it leaves a moment in which another process can swap a part of
it for a link. So the path that was checked, which has no links in it, is opened one part at a
time, each relative to the last and with `O_NOFOLLOW`. A swapped part then fails to open.

Where the platform has no `dir_fd` (Windows), the same calls use whole paths.
"""

from __future__ import annotations

import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

_NO_FOLLOW = getattr(os, "O_NOFOLLOW", 0)
_NO_WAIT = getattr(os, "O_NONBLOCK", 0)  # opening a pipe would wait for a writer
_PASS_THROUGH = getattr(os, "O_PATH", 0)  # needs no permission to list the folder
_HAS_DIR_FD = os.open in os.supports_dir_fd and os.scandir in os.supports_fd


class Entry(NamedTuple):
    name: str
    is_folder: bool
    is_file: bool
    is_link: bool


class Folder:
    """An open folder. Its methods take the name of something directly in it."""

    def __init__(self, path: Path, descriptor: int | None) -> None:
        self._path, self._descriptor = path, descriptor

    def status(self, name: str) -> os.stat_result | None:
        with suppress(FileNotFoundError):
            return os.stat(self._at(name), dir_fd=self._descriptor, follow_symlinks=False)
        return None

    def entries(self) -> list[Entry]:
        if self._descriptor is None:
            return _entries(self._path)
        listable = os.open(".", os.O_RDONLY, dir_fd=self._descriptor)
        try:
            return _entries(listable)
        finally:
            os.close(listable)

    def open(self, name: str) -> BinaryIO:
        """Open a regular file to read it."""
        file = open(self._at(name), "rb", opener=self._open)  # noqa: SIM115
        if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            file.close()
            raise OSError(0, "not a regular file")
        return file

    def content(self, name: str, status: os.stat_result) -> bytes:
        """A file's bytes, or where a link leads."""
        if stat.S_ISLNK(status.st_mode):
            return os.fsencode(os.readlink(self._at(name), dir_fd=self._descriptor))
        with self.open(name) as file:
            return file.read()

    def replace(self, name: str, data: bytes, before: os.stat_result | None) -> None:
        """Write all or nothing, keeping the mode and owner that the file had `before`."""
        with self._replacing(name) as temporary:
            self._write(temporary, data, before, before.st_mode if before else None)

    def restore(self, name: str, data: bytes, mode: int) -> None:
        """Put back what `content` gave, with the mode that it had then."""
        with self._replacing(name) as temporary:
            if stat.S_ISLNK(mode):
                os.symlink(os.fsdecode(data), temporary, dir_fd=self._descriptor)
            else:
                self._write(temporary, data, self.status(name), mode)

    def remove(self, name: str) -> None:
        os.unlink(self._at(name), dir_fd=self._descriptor)

    def remove_empty_folder(self, name: str) -> None:
        os.rmdir(self._at(name), dir_fd=self._descriptor)

    def _write(self, at: str, data: bytes, owner: os.stat_result | None, mode: int | None) -> None:
        opener = partial(self._open, mode=0o666 if mode is None else 0o600)
        with open(at, "xb", opener=opener) as out:
            out.write(data)
            out.flush()
            if mode is not None:
                _set_permissions(out.fileno(), owner, mode)
            os.fsync(out.fileno())

    @contextmanager
    def _replacing(self, name: str) -> Iterator[str]:
        temporary, here = self._at(f".{secrets.token_hex(6)}.tmp"), self._descriptor
        try:
            yield temporary
            os.replace(temporary, self._at(name), src_dir_fd=here, dst_dir_fd=here)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(temporary, dir_fd=here)

    def _open(self, at: str, flags: int, mode: int = 0o666) -> int:
        return os.open(at, flags | _NO_FOLLOW | _NO_WAIT, mode, dir_fd=self._descriptor)

    def _at(self, name: str) -> str:
        return str(self._path / name) if self._descriptor is None else name


@contextmanager
def open_folder(root: Path, path: Path, *, create: bool = False) -> Iterator[Folder]:
    """Open `path`, which is `root` or under it. A link on the way raises `OSError`."""
    if not _HAS_DIR_FD:
        if create:
            path.mkdir(parents=True, exist_ok=True)
        yield Folder(path, None)
        return
    flags = os.O_DIRECTORY | _NO_FOLLOW | _PASS_THROUGH
    # The folders above the root can be swapped too, but only O_PATH is sure to open them.
    start = 1 if _PASS_THROUGH else len(root.parts)
    descriptor = os.open(os.path.join(*path.parts[:start]), flags)
    try:
        for depth, part in enumerate(path.parts[start:], start):
            if create and depth >= len(root.parts):
                with suppress(FileExistsError):
                    os.mkdir(part, dir_fd=descriptor)
            descriptor, parent = os.open(part, flags, dir_fd=descriptor), descriptor
            os.close(parent)
        yield Folder(path, descriptor)
    finally:
        os.close(descriptor)


def _entries(folder: Path | int) -> list[Entry]:
    with os.scandir(folder) as entries:
        return [
            Entry(
                entry.name,
                entry.is_dir(follow_symlinks=False),
                entry.is_file(follow_symlinks=False),
                entry.is_symlink(),
            )
            for entry in entries
        ]


def _set_permissions(descriptor: int, owner: os.stat_result | None, mode: int) -> None:
    if os.name != "posix":
        return  # Windows has only a read-only flag, and such a file is never replaced
    if owner and os.geteuid() == 0:
        os.fchown(descriptor, owner.st_uid, owner.st_gid)
    os.fchmod(descriptor, stat.S_IMODE(mode))
