"""Run commands in a sandbox."""

from __future__ import annotations

import asyncio
import os
import shutil
import signal
import stat
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, STDOUT
from typing import Any

from ..errors import ConfigError, check_positive
from ..tools.tool import Tool, ToolError
from .sandbox import Policy, confined, find_sandbox, toolchains
from .workspace import Workspace, is_secret

_KEPT_BYTES = 20_000  # at each end
_PASSED_ON = (
    "PATH", "HOME", "USER", "LANG", "LC_ALL", "TZ", "VIRTUAL_ENV", "CONDA_PREFIX", "PYENV_ROOT",
    "PYENV_VERSION", "NVM_DIR", "JAVA_HOME", "GOROOT", "GOPATH", "CARGO_HOME", "RUSTUP_HOME",
    "SYSTEMROOT",
)  # fmt: skip


class Shell:
    """A `shell` tool that sees the system and its toolchains, and writes only under `root`.

    Where no sandbox can be had, `sandboxed` is false and each command needs approval.

    Args:
        timeout: Seconds after which a command and all that it started are ended.
        network: Let commands use the network.
        readable: More folders to see.
        writable: More folders to change.
        env: More variables. Only a few harmless ones are passed on by default.
    """

    def __init__(
        self,
        root: str | os.PathLike[str],
        *,
        timeout: float = 120,
        network: bool = False,
        readable: Sequence[str | os.PathLike[str]] = (),
        writable: Sequence[str | os.PathLike[str]] = (),
        env: Mapping[str, str] | None = None,
        requires_approval: bool = False,
    ) -> None:
        check_positive("timeout", timeout, whole=False, required=True)
        if isinstance(readable, str) or isinstance(writable, str):
            raise ConfigError("readable and writable are lists of folders.")
        self._writable = [Workspace(folder) for folder in (root, *writable)]
        self._readable = [Workspace(folder) for folder in readable]
        self.root, self._timeout, self._network = self._writable[0].root, timeout, network
        if Path.home().resolve().is_relative_to(self.root):
            raise ConfigError(f"{self.root} holds your home folder and keys. Use a project folder.")
        self._sandbox = find_sandbox()
        self.sandboxed = self._sandbox is not None
        self._toolchains = toolchains(self.root)
        self._env = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
        self._env |= {"TERM": "dumb", "NO_COLOR": "1", "PAGER": "cat", **(env or {})}
        needs_approval = requires_approval or not self.sandboxed
        self._tool = Tool(self.shell, sequential=True, requires_approval=needs_approval)

    def __iter__(self) -> Iterator[Tool[..., Any]]:
        return iter([self._tool])

    async def shell(self, command: str) -> str:
        """Run a shell command in the project folder, and get its output and exit code.

        Each command starts afresh with no input. Nothing that it starts outlives it.

        Args:
            command: The command line.
        """
        policy, repositories = await asyncio.to_thread(self._survey)
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            arguments = [shutil.which("bash", path=os.defpath) or "sh", "-c", "--", command]
            if self._sandbox:
                arguments[:0] = confined(self._sandbox, policy, scratch)
            in_bubblewrap = Path(arguments[0]).name == "bwrap"
            env = self._env | {"TMPDIR": "/tmp" if in_bubblewrap else scratch}
            try:
                output, code = await _run(arguments, self.root, env, self._timeout)
            finally:
                notes = await asyncio.to_thread(self._disarm_new_repositories, repositories)
        report = "\n".join(filter(None, [output.rstrip("\n"), *notes]))
        if code is None:
            raise ToolError(
                f"it timed out after {self._timeout:g} seconds, and was ended.\n{report}"
            )
        return f"{report}\n[exit code {code}]".lstrip("\n")

    def _survey(self) -> tuple[Policy, set[tuple[int, int]]]:
        """The policy for the folders as they are now, and the inodes of their repositories."""
        frozen, hidden, inodes = list[str](), list[str](), set[tuple[int, int]]()
        for workspace in (*self._writable, *self._readable) if self._sandbox else ():
            repositories, secrets = workspace.protected()
            inodes.update(_identity(path) for path in repositories)
            # A link is followed only within the folder, or it would bring in what it points at.
            for paths, found in ((frozen, repositories), (hidden, secrets)):
                real = (Path(os.path.realpath(path)) for path in found)
                paths += [str(p) for p in real if p.is_relative_to(workspace.root) and p.exists()]
        # A folder of programs may be some other project, with secrets of its own.
        hidden += [
            str(f)
            for top in self._toolchains
            for f in Path(top).glob(".env*")
            if is_secret(str(f)) and f.is_file() and not f.is_symlink()
        ]
        readable = self._toolchains + [str(workspace.root) for workspace in self._readable]
        writable = [str(workspace.root) for workspace in self._writable]
        return Policy(readable, writable, frozen, hidden, self._network), inodes

    def _disarm_new_repositories(self, known: set[tuple[int, int]]) -> list[str]:
        """No mount can forbid a name, and git would run a new `.git`'s hooks unconfined."""
        notes = []
        for workspace in self._writable if self._sandbox else ():
            for path in workspace.protected()[0]:
                if _identity(path) not in known:
                    renamed = f"{path}-disabled-{os.urandom(3).hex()}"
                    os.rename(path, renamed)
                    notes.append(
                        f"[Commands may not create .git, so it was renamed to {renamed}. "
                        "If the user made it, tell them to rename it back.]"
                    )
        return notes


def _identity(path: str) -> tuple[int, int]:
    """It survives a move. A link can be replaced under the same inode, so its age counts too."""
    found = os.lstat(path)
    return found.st_ino, found.st_mtime_ns if stat.S_ISLNK(found.st_mode) else 0


class _Output(asyncio.SubprocessProtocol):
    """Keeps both ends of the output as it arrives, and counts the middle."""

    def __init__(self) -> None:
        self.head, self.tail, self.size = b"", b"", 0
        self.exited, self.closed = asyncio.Event(), asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        room = _KEPT_BYTES - len(self.head)
        self.head += data[:room]
        self.tail = (self.tail + data[room:][-_KEPT_BYTES:])[-_KEPT_BYTES:]
        self.size += len(data)

    def process_exited(self) -> None:
        self.exited.set()

    def connection_lost(self, error: Exception | None) -> None:
        self.closed.set()

    def text(self) -> str:
        cut = self.size - len(self.head) - len(self.tail)
        middle = f"\n[... {cut:,} bytes cut ...]\n".encode() if cut else b""
        return (self.head + middle + self.tail).decode(errors="replace")


async def _run(
    arguments: list[str], folder: Path, env: dict[str, str], seconds: float
) -> tuple[str, int | None]:
    """The output, and the exit code unless time ran out."""
    process, output = await asyncio.get_running_loop().subprocess_exec(
        _Output,
        *arguments,
        stdin=DEVNULL,
        stderr=STDOUT,
        cwd=folder,
        env=env,
        start_new_session=True,
    )
    try:
        with suppress(TimeoutError):
            await asyncio.wait_for(output.exited.wait(), seconds)
        code = process.get_returncode()
    finally:
        with suppress(ProcessLookupError, PermissionError):
            if hasattr(os, "killpg"):
                os.killpg(process.get_pid(), signal.SIGKILL)
            else:
                process.kill()
        try:
            with suppress(TimeoutError):  # with no sandbox, a daemon may keep the pipe open
                await asyncio.wait_for(output.closed.wait(), 1)
        finally:
            process.close()
    return output.text(), code
