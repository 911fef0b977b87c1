"""Find the `.git` and secret files in a folder, and set aside those that a command made.

A mount can protect a file that exists, but none can forbid a name. So Shell takes a `snapshot`
before a command, and once every process of the command is dead, `sweep` renames what is new.

The watchdog runs this file as a program if agentloop dies first, so it may import only the
standard library.
"""

from __future__ import annotations

import errno
import json
import os
import re
import signal
import stat
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field

_SECRET = re.compile(
    r"(?!.*\.(?:example|sample|template|[jt]sx?|[cm][jt]s|py|md)$)(?:\.envrc|.*\.env)(?:[._~#-].*)?",
    re.I,
)
_SET_ASIDE = re.compile(r".*-disabled-[0-9a-f]{6}")
_GIT_FOLDER_HAS = {"HEAD", "objects", "refs"}
_LONGEST_NAME = 200  # in bytes, with room for the suffix
_DYING_SECONDS = 10

Snapshot = dict[str, str]
"""The version of each protected file, by its identity."""


def is_git(name: str) -> bool:
    return name.lower() == ".git"


def is_secret_file_name(name: str) -> bool:
    return "env" in name.lower() and bool(_SECRET.fullmatch(name))


def is_secret(path: str) -> bool:
    """A folder with such a name is usually a virtual environment, and holds no secret."""
    return is_secret_file_name(os.path.basename(path)) and not os.path.isdir(path)


@dataclass
class Found:
    dot_gits: list[str] = field(default_factory=list)
    secrets: list[str] = field(default_factory=list)
    git_folders: list[str] = field(default_factory=list)
    """Every folder that holds git's objects: a `.git`, a submodule's, or a bare repository."""
    too_deep: list[str] = field(default_factory=list)
    """Paths that are too long for the system to examine."""


@dataclass
class Swept:
    renamed: list[str] = field(default_factory=list)
    """The new paths."""
    not_renamed: list[str] = field(default_factory=list)
    exposed: list[str] = field(default_factory=list)
    """Secret files that appeared or changed, which the command may have read."""


@contextmanager
def scan(writable: Sequence[str], readable: Sequence[str] = ()) -> Iterator[Found]:
    """Look everywhere, ignored or not. Folders that had to be unlocked stay so in the block."""
    found = Found()
    with ExitStack() as unlocked:
        for root in writable:
            _walk(root, found, unlocked)
        for root in readable:
            _walk(root, found, None)
        yield found


def _walk(root: str, found: Found, unlocked: ExitStack | None) -> None:
    folders = [(root, is_git(os.path.basename(root)))]
    while folders:
        folder, in_git = folders.pop()
        entries = _entries(folder, found, unlocked)
        is_git_folder = entries.keys() >= _GIT_FOLDER_HAS
        if is_git_folder:
            found.git_folders.append(folder)
        for name, entry in entries.items():
            if in_git:  # read-only throughout, so only its submodules matter
                may_hold_one = name in ("modules", "worktrees") or not is_git_folder
                if may_hold_one and entry.is_dir(follow_symlinks=False):
                    folders.append((entry.path, True))
                continue
            if entry.is_dir(follow_symlinks=False):
                folders.append((entry.path, is_git(name)))
            if is_git(name):
                _add(entry.path, found.dot_gits, found)
            elif is_secret_file_name(name) and is_secret(entry.path):
                _add(entry.path, found.secrets, found)


def _add(path: str, paths: list[str], found: Found) -> None:
    try:
        os.lstat(path)
        paths.append(path)
    except OSError as error:
        if error.errno == errno.ENAMETOOLONG:
            found.too_deep.append(path)


def _entries(folder: str, found: Found, unlocked: ExitStack | None) -> dict[str, os.DirEntry[str]]:
    try:
        if unlocked is not None:
            _unlock(folder, os.R_OK | os.X_OK, unlocked)
        with os.scandir(folder) as entries:
            return {entry.name: entry for entry in entries}
    except OSError as error:
        if error.errno == errno.ENAMETOOLONG:
            found.too_deep.append(folder)
        return {}


def _unlock(folder: str, access: int, unlocked: ExitStack) -> None:
    """A command can take away a folder's permissions, and so put a file out of reach."""
    if not os.access(folder, access):
        mode = stat.S_IMODE(os.lstat(folder).st_mode)
        with suppress(OSError):  # someone else's, which a command cannot unlock either
            os.chmod(folder, mode | stat.S_IRWXU)
            unlocked.callback(_lock_again, folder, mode)


def _lock_again(folder: str, mode: int) -> None:
    with suppress(OSError):
        os.chmod(folder, mode)


def snapshot(found: Found) -> Snapshot:
    return {_identity(path): _version(path) for path in (*found.dot_gits, *found.secrets)}


def _identity(path: str) -> str:
    """Where a name is, and where it leads. Moving the folder around it changes neither.

    A command cannot replace a file that is mounted over. So a secret file with a known identity
    is the user's, even if an editor has saved it as a new inode.
    """
    real = os.path.realpath(path)
    places = [(_inode(os.path.dirname(each)), os.path.basename(each)) for each in (path, real)]
    target = _inode(real) if is_git(os.path.basename(path)) else os.path.exists(real)
    return json.dumps([places, target])


def _inode(path: str) -> str:
    with suppress(OSError):
        status = os.stat(path)
        return f"{status.st_dev}:{status.st_ino}"
    return ""


def _version(path: str) -> str:
    with suppress(OSError):
        status = os.stat(path)
        return f"{status.st_ino}:{status.st_ctime_ns}"
    return ""


def is_disturbed(writable: Sequence[str], readable: Sequence[str], before: Snapshot) -> bool:
    """Whether a sweep would find anything."""
    with scan(writable, readable) as found:
        has_new_git = any(_identity(path) not in before for path in found.dot_gits)
        return has_new_git or any(before.get(_identity(p)) != _version(p) for p in found.secrets)


def sweep(writable: Sequence[str], readable: Sequence[str], before: Snapshot) -> Swept:
    """Rename each `.git` and secret file that is new in a writable folder. Nothing is deleted."""
    swept = Swept()
    with scan(writable, readable) as found, ExitStack() as unlocked:
        swept.exposed = [p for p in found.secrets if before.get(_identity(p)) != _version(p)]
        new = [p for p in (*found.secrets, *found.dot_gits) if _identity(p) not in before]
        for path in dict.fromkeys(new):
            if not _is_under(path, writable) or _SET_ASIDE.fullmatch(path):
                continue
            try:
                swept.renamed.append(_set_aside(path, unlocked))
            except FileNotFoundError:
                pass  # the sweep of a parallel command came first
            except OSError:
                swept.not_renamed.append(path)
    return swept


def _is_under(path: str, folders: Sequence[str]) -> bool:
    return any(path.startswith(os.path.join(folder, "")) for folder in folders)


def _set_aside(path: str, unlocked: ExitStack) -> str:
    """The new name of a secret file is a secret name too, so it stays hidden."""
    folder, name = os.path.split(path)
    if len(os.fsencode(name)) > _LONGEST_NAME:
        name = f"{name[:40]}.env"
    _unlock(folder, os.W_OK, unlocked)
    renamed = os.path.join(folder, f"{name}-disabled-{os.urandom(3).hex()}")
    os.rename(path, renamed)
    return renamed


def end_sandbox(status_file: int, sandbox_pipe: int) -> None:
    """Kill what is left of a command and wait for it, or it could write behind the sweep.

    The file holds bubblewrap's report of the sandbox, or else the command's process group.
    Bubblewrap holds the pipe open from its start, which is before it has written the report.
    """
    os.set_blocking(sandbox_pipe, False)
    deadline = time.monotonic() + _DYING_SECONDS
    while time.monotonic() < deadline:
        is_released = _is_closed(sandbox_pipe)
        is_dead = _kill(status_file)
        if is_released and is_dead:
            return
        time.sleep(0.001)


def _is_closed(pipe: int) -> bool:
    with suppress(BlockingIOError):
        return not os.read(pipe, 4096)
    return False


def _kill(status_file: int) -> bool:
    """Kill what the file names. True if nothing that it names is still running."""
    try:
        status = json.loads(os.pread(status_file, 4096, 0))
    except ValueError:
        return True
    if "process-group" in status:
        with suppress(OSError):
            os.killpg(status["process-group"], signal.SIGKILL)
        return True
    # This is the first process of its namespace, which ends only after all the others have.
    pid = status["child-pid"]
    with suppress(OSError):
        if os.stat(f"/proc/{pid}/ns/pid").st_ino == status.get("pid-namespace"):  # not reused
            os.kill(pid, signal.SIGKILL)
    return not _is_running(pid)


def _is_running(pid: int) -> bool:
    with suppress(OSError), open(f"/proc/{pid}/stat", "rb") as status:
        return status.read().rpartition(b")")[2].split()[0] not in (b"Z", b"X")
    return False


def main() -> None:
    """The arguments are file descriptors: what to sweep, and the two for `end_sandbox`."""
    orders_file, status_file, sandbox_pipe = map(int, sys.argv[1:])
    end_sandbox(status_file, sandbox_pipe)
    with open(orders_file) as orders:
        writable, before = json.load(orders)
    sweep(writable, (), before)


if __name__ == "__main__":
    main()
