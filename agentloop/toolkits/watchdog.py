"""Sweep after a command even if agentloop is killed.

The watchdog is a small shell process in a session of its own. It waits on a pipe, the lifeline,
whose other end agentloop holds. Normally agentloop does the sweep and then kills the watchdog.
If the lifeline closes first, the watchdog turns into Python and runs `protected`, which ends the
sandbox and sweeps.
"""

from __future__ import annotations

import inspect
import json
import os
import sys
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from functools import cache
from io import FileIO
from subprocess import DEVNULL
from weakref import WeakSet

import anyio
from anyio import to_thread

from . import protected
from .protected import Snapshot, Swept, end_sandbox, sweep

_WAIT_THEN_RUN = ("/bin/sh", "-c", 'while read -r _; do :; done; exec "$@"', "agentloop-watchdog")

_write_ends: WeakSet[FileIO] = WeakSet()


@cache
def sweeper() -> tuple[str, ...]:
    """The program that the watchdog turns into.

    It is not confined, and a command may be able to rewrite a virtual environment that holds this
    package. So its code is read once, before the first command, and it runs on the Python behind
    that environment.
    """
    python = os.path.realpath(getattr(sys, "_base_executable", sys.executable))
    return python, "-I", "-S", "-c", inspect.getsource(protected)


def _close_write_ends() -> None:
    """A forked worker that outlived agentloop would keep the watchdog waiting."""
    for write_end in _write_ends:
        write_end.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_write_ends)


def _pipe(files: ExitStack) -> tuple[int, FileIO]:
    """A pipe that carries nothing. Its reader learns when every writer has gone."""
    read_end, descriptor = os.pipe()
    files.callback(os.close, read_end)
    write_end = files.enter_context(FileIO(descriptor, "w"))
    _write_ends.add(write_end)
    return read_end, write_end


class Watchdog:
    def __init__(self, sandbox_pipe: int, status_file: int) -> None:
        self.sandbox_pipe, self.status_file = sandbox_pipe, status_file
        self.swept = Swept()
        """What the sweep did, once the block has ended."""

    def watch_group(self, group: int) -> None:
        """For a sandbox that neither reports its own status nor dies with its parent."""
        os.write(self.status_file, json.dumps({"process-group": group}).encode())


@asynccontextmanager
async def sweep_afterwards(
    writable: Sequence[str], readable: Sequence[str], before: Snapshot
) -> AsyncIterator[Watchdog]:
    """Run a command in this block. However the block or this process ends, a sweep follows."""
    with ExitStack() as files:
        # These files have no names, so a command cannot reach them.
        orders = files.enter_context(tempfile.TemporaryFile("w+"))
        status = files.enter_context(tempfile.TemporaryFile())
        json.dump([writable, before], orders)
        orders.seek(0)
        lifeline, _ = _pipe(files)
        sandbox_pipe, for_sandbox = _pipe(files)
        shared = (orders.fileno(), status.fileno(), sandbox_pipe)
        process = await anyio.open_process(
            [*_WAIT_THEN_RUN, *sweeper(), *map(str, shared)],
            stdin=lifeline,
            stdout=DEVNULL,
            stderr=DEVNULL,
            cwd="/",
            start_new_session=True,
            pass_fds=shared,
        )
        watchdog = Watchdog(for_sandbox.fileno(), status.fileno())

        def end_and_sweep() -> Swept:
            for_sandbox.close()
            end_sandbox(watchdog.status_file, sandbox_pipe)
            return sweep(writable, readable, before)

        try:
            yield watchdog
        finally:
            with anyio.CancelScope(shield=True):
                # If this is interrupted, the lifeline closes and the watchdog takes over.
                watchdog.swept = await to_thread.run_sync(end_and_sweep)
                with suppress(ProcessLookupError):
                    process.kill()
                await process.aclose()
