"""Run commands in a sandbox."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..errors import ConfigError, check_positive
from ..tools.tool import Tool, ToolError
from .confinement import Confinement
from .process import run_command
from .sandbox import find_sandbox
from .workspace import Workspace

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
        allow_committed_secrets: Let commands read, through git, the `.env` files that were
            committed or staged.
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
        allow_committed_secrets: bool = False,
    ) -> None:
        check_positive("timeout", timeout, whole=False, required=True)
        if isinstance(readable, str) or isinstance(writable, str):
            raise ConfigError("readable and writable are lists of folders.")
        self.root, self._timeout = Workspace(root).root, timeout
        to_write = [self.root, *(Workspace(folder).root for folder in writable)]
        to_read = [Workspace(folder).root for folder in readable]
        if Path.home().resolve().is_relative_to(self.root):
            raise ConfigError(f"{self.root} holds your home folder and keys. Use a project folder.")
        self._confinement: Confinement | None = None
        if sandbox := find_sandbox():
            self._confinement = Confinement(
                sandbox,
                to_write,
                to_read,
                network=network,
                allow_committed_secrets=allow_committed_secrets,
            )
        self.sandboxed = sandbox is not None
        self._env = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
        self._env |= {"TERM": "dumb", "NO_COLOR": "1", "PAGER": "cat", **(env or {})}
        needs_approval = requires_approval or not self.sandboxed
        self._tool = Tool(
            self.shell, sequential=True, requires_approval=needs_approval, folder=str(self.root)
        )

    def __iter__(self) -> Iterator[Tool[..., Any]]:
        return iter([self._tool])

    async def shell(self, command: str) -> str:
        """Run a shell command in the project folder, and get its output and exit code.

        Each command starts afresh with no input. Nothing that it starts outlives it.

        Args:
            command: The command line.
        """
        arguments = [shutil.which("bash", path=os.defpath) or "sh", "-c", "--", command]
        run = self._confinement.run if self._confinement else self._run_unconfined
        output, code = await run(arguments, self._env, self._timeout)
        report = output.rstrip("\n")
        if code is None:
            raise ToolError(
                f"it timed out after {self._timeout:g} seconds, and was ended.\n{report}"
            )
        return f"{report}\n[exit code {code}]".lstrip("\n")

    async def _run_unconfined(
        self, arguments: list[str], env: dict[str, str], seconds: float
    ) -> tuple[str, int | None]:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            return await run_command(arguments, self.root, env | {"TMPDIR": scratch}, seconds)
