"""Run one command, and end all that it started."""

from __future__ import annotations

import os
import signal
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from subprocess import DEVNULL, STDOUT

import anyio
from anyio.abc import Process

from .output import Output

_DRAIN_SECONDS = 1  # with no sandbox, a daemon may keep the pipe open for ever


@dataclass
class Job:
    """A command, and how it has gone so far."""

    arguments: list[str]
    env: Mapping[str, str]
    seconds: float
    output: Output
    code: int | None = None
    """None while it runs, and if it was stopped or ran out of time."""
    waiting: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    """Cancel it to stop the command."""
    notes: list[str] = field(default_factory=list)
    """For the model, from the sandbox."""
    may_hold_a_secret: bool = False
    is_disturbed: Callable[[], Awaitable[bool]] | None = None
    """While it is in the sandbox: whether a file has appeared that it must not see or make."""


async def run_job(
    job: Job,
    folder: Path,
    tmp: str,
    *,
    sandbox: Sequence[str] = (),
    pass_fds: Sequence[int] = (),
    on_start: Callable[[int], None] | None = None,
) -> None:
    """`sandbox` goes before the command, and `on_start` gets its process group."""
    process = await anyio.open_process(
        [*sandbox, *job.arguments],
        stdin=DEVNULL,
        stderr=STDOUT,
        cwd=folder,
        env={**job.env, "TMPDIR": tmp},
        start_new_session=True,
        pass_fds=pass_fds,
    )
    async with process, anyio.create_task_group() as reading:
        try:
            if on_start:
                on_start(process.pid)
            reading.start_soon(_read, process, job.output)
            job.waiting.deadline = anyio.current_time() + job.seconds
            with job.waiting:
                job.code = await process.wait()
        finally:
            _kill_group(process)
        reading.cancel_scope.deadline = anyio.current_time() + _DRAIN_SECONDS


async def _read(process: Process, output: Output) -> None:
    assert process.stdout
    async for data in process.stdout:
        output.add(data)


def _kill_group(process: Process) -> None:
    with suppress(ProcessLookupError, PermissionError):
        if hasattr(os, "killpg"):
            os.killpg(process.pid, signal.SIGKILL)
        else:
            process.kill()
