"""Run one command, keep both ends of its output, and end all that it started."""

from __future__ import annotations

import os
import signal
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, STDOUT

import anyio
from anyio.abc import Process

_KEPT_BYTES = 20_000  # at each end
_DRAIN_SECONDS = 1  # with no sandbox, a daemon may keep the pipe open for ever


class _Output:
    """Keeps both ends of the output as it arrives, and counts the middle."""

    def __init__(self) -> None:
        self._head, self._tail, self._size = b"", b"", 0

    async def read_from(self, process: Process) -> None:
        assert process.stdout
        async for data in process.stdout:
            room = _KEPT_BYTES - len(self._head)
            self._head += data[:room]
            self._tail = (self._tail + data[room:][-_KEPT_BYTES:])[-_KEPT_BYTES:]
            self._size += len(data)

    def text(self) -> str:
        cut = self._size - len(self._head) - len(self._tail)
        middle = f"\n[... {cut:,} bytes cut ...]\n".encode() if cut else b""
        return (self._head + middle + self._tail).decode(errors="replace")


async def run_command(
    arguments: Sequence[str],
    folder: Path,
    env: Mapping[str, str],
    seconds: float,
    *,
    pass_fds: Sequence[int] = (),
    on_start: Callable[[int], None] | None = None,
) -> tuple[str, int | None]:
    """The output, and the exit code unless time ran out. `on_start` gets the process group."""
    output, code = _Output(), None
    process = await anyio.open_process(
        arguments,
        stdin=DEVNULL,
        stderr=STDOUT,
        cwd=folder,
        env=env,
        start_new_session=True,
        pass_fds=pass_fds,
    )
    async with process, anyio.create_task_group() as reading:
        try:
            if on_start:
                on_start(process.pid)
            reading.start_soon(output.read_from, process)
            with anyio.move_on_after(seconds):
                code = await process.wait()
        finally:
            _kill_group(process)
        reading.cancel_scope.deadline = anyio.current_time() + _DRAIN_SECONDS
    return output.text(), code


def _kill_group(process: Process) -> None:
    with suppress(ProcessLookupError, PermissionError):
        if hasattr(os, "killpg"):
            os.killpg(process.pid, signal.SIGKILL)
        else:
            process.kill()
