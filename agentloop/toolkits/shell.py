"""Run commands in a sandbox."""

from __future__ import annotations

import math
import os
import shutil
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager
from pathlib import Path
from typing import Any, NamedTuple, Self, cast

from ..context import RunContext
from ..errors import ConfigError, check_positive
from ..tools.tool import Tool, ToolError
from ..util.run_scope import kept_for_this_run
from .confinement import Confinement
from .output import Output, excerpt
from .pages import page_tokens
from .process import Job, run_job
from .sandbox import find_sandbox
from .shell_session import Background, ShellSession
from .workspace import Workspace

_USUAL_SECONDS, _MOST_SECONDS = 120, 3600
_SECONDS_TO_START = 2  # for a background command's first words, or its failure
_MOST_PROCESSES = 8
_SETTINGS = {
    "TERM": "dumb",
    "NO_COLOR": "1",
    "PAGER": "cat",
    "PYTHONUNBUFFERED": "1",
    "PYTHONDONTWRITEBYTECODE": "1",  # Python's cache misses an edit of the same size and second
    "GIT_DISCOVERY_ACROSS_FILESYSTEM": "1",  # the root is a mount of its own
}
_PASSED_ON = (
    "PATH", "HOME", "USER", "LANG", "LC_ALL", "TZ", "VIRTUAL_ENV", "CONDA_PREFIX", "PYENV_ROOT",
    "PYENV_VERSION", "NVM_DIR", "JAVA_HOME", "GOROOT", "GOPATH", "CARGO_HOME", "RUSTUP_HOME",
    "SYSTEMROOT",
)  # fmt: skip


class Ran(NamedTuple):
    output: str
    code: int | None
    """None if it ran out of time."""


class Shell:
    """A `shell` tool that sees the system and its toolchains, and writes only under `root`.

    Where no sandbox can be had, `sandboxed` is false and each command needs approval. A run
    has its own `/tmp` and background processes. Inside `async with`, they last for the block.

    Args:
        timeout: Seconds after which a command and all that it started are ended. By default
            that is 120, and the model may ask for up to an hour.
        network: Let commands use the network.
        readable: More folders to see.
        writable: More folders to change.
        env: More variables. Only a few harmless ones are passed on by default.
        allow_committed_secrets: Let commands read, through git, the `.env` files that were
            committed or staged.
        on_output: Given what a command prints, as it comes and with its escape codes.
    """

    def __init__(
        self,
        root: str | os.PathLike[str],
        *,
        timeout: float | None = None,
        network: bool = False,
        readable: Sequence[str | os.PathLike[str]] = (),
        writable: Sequence[str | os.PathLike[str]] = (),
        env: Mapping[str, str] | None = None,
        requires_approval: bool = False,
        allow_committed_secrets: bool = False,
        on_output: Callable[[str], object] | None = None,
    ) -> None:
        check_positive("timeout", timeout, whole=False)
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
        self._env |= {**_SETTINGS, **(env or {})}
        self._on_output = on_output
        self._shared: ShellSession | None = None
        self.requires_approval = asks = requires_approval or not self.sandboxed
        self._tools: list[Tool[..., Any]] = [
            Tool(self.shell, sequential=True, requires_approval=asks, folder=self.root),
            Tool(self.read_process, sequential=True, polls=True),
        ]

    def __iter__(self) -> Iterator[Tool[..., Any]]:
        return iter(self._tools)

    async def __aenter__(self) -> Self:
        if self._shared:
            raise ConfigError("This Shell is already in an `async with` block.")
        self._shared = ShellSession()
        return self

    async def __aexit__(self, *_: object) -> None:
        session, self._shared = self._shared, None
        assert session
        await session.aclose()

    async def shell(
        self,
        command: str,
        timeout: float = 0,
        background: bool = False,
        context: RunContext | None = None,
    ) -> str:
        """Run a shell command in the project folder, with no input. Get its output and exit code.

        Args:
            command: The command line.
            timeout: Seconds to allow, if not the usual.
            background: Leave it running, as for a server. Else all that it starts ends with it.
        """
        if background:
            return await self._start(command, timeout if timeout > 0 else math.inf, context)
        seconds = min(timeout, self._timeout or _MOST_SECONDS)
        seconds = seconds if seconds > 0 else self._timeout or _USUAL_SECONDS
        output, code = await self.run(command, seconds, page_tokens(context))
        if code is None:
            raise ToolError(f"it timed out after {seconds:g} seconds, and was ended.\n{output}")
        return f"{output}\n[exit code {code}]".lstrip("\n")

    async def read_process(
        self, id: int, stop: bool = False, context: RunContext | None = None
    ) -> str:
        """Get a background command's new output, or stop it."""
        session = self._lasting_session()
        if not (session and (process := session.processes.get(id))):
            raise ToolError(f"there is no process {id}. Start one with shell(background=true).")
        await (process.stop() if stop else process.wait(_SECONDS_TO_START))
        return await _news(id, session, context)

    async def run(self, command: str, seconds: float, tokens: int) -> Ran:
        """Run a command with no approval. About `tokens` of its output are returned."""
        job = self._job(command, seconds, Output(self._on_output))
        async with self._session() as (session, lasts):
            await self._run(job, session)
            return Ran(_told(job, job.output.take(), tokens, session if lasts else None), job.code)

    async def _start(self, command: str, seconds: float, context: RunContext | None) -> str:
        if not (session := self._lasting_session()):
            raise ToolError(
                "background commands cannot be kept here. Run it with & in one command."
            )
        running = [str(number) for number, each in session.processes.items() if each.is_running]
        if len(running) >= _MOST_PROCESSES:
            raise ToolError(f"stop one of these processes first: {', '.join(running)}.")
        job = self._job(command, seconds, Output())
        if self._confinement and not await self._confinement.share_a_loopback(session):
            job.notes.append("[Other commands cannot reach its ports, unless network is allowed.]")
        number = len(session.processes) + 1
        session.processes[number] = Background(job, self._run(job, session))
        await session.processes[number].wait(_SECONDS_TO_START)
        return await _news(number, session, context)

    def _job(self, command: str, seconds: float, output: Output) -> Job:
        arguments = [shutil.which("bash", path=os.defpath) or "sh", "-c", "--", command]
        return Job(arguments, self._env, seconds, output)

    async def _run(self, job: Job, session: ShellSession) -> None:
        if self._confinement:
            await self._confinement.run(job, session)
        else:
            await run_job(job, self.root, str(session.tmp))

    def _lasting_session(self) -> ShellSession | None:
        if self._shared or (kept := kept_for_this_run()) is None:
            return self._shared
        if self not in kept:
            kept[self] = ShellSession()
        return cast(ShellSession, kept[self])

    @asynccontextmanager
    async def _session(self) -> AsyncIterator[tuple[ShellSession, bool]]:
        """A session, and whether it outlasts this block."""
        if lasting := self._lasting_session():
            yield lasting, True
        else:
            async with aclosing(ShellSession()) as session:
                yield session, False


async def _news(number: int, session: ShellSession, context: RunContext | None) -> str:
    process = session.processes[number]
    told = _told(process.job, await process.new_output(), page_tokens(context), session)
    state = (
        "was stopped" if process.job.code is None else f"ended with exit code {process.job.code}"
    )
    return f"{told}\n[Process {number} {'is running' if process.is_running else state}.]".lstrip(
        "\n"
    )


def _told(job: Job, output: str, tokens: int, session: ShellSession | None) -> str:
    shown = (
        "" if job.may_hold_a_secret else excerpt(output, tokens, session.save if session else None)
    )
    return "\n".join(filter(None, [shown, *job.notes]))
