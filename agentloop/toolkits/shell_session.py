"""What a run's commands share: a `/tmp`, the output that was saved, and background processes."""

from __future__ import annotations

import asyncio
import itertools
import os
import tempfile
import time
from collections.abc import Coroutine
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import anyio
from anyio import to_thread

from ..util.secrets import without_keys
from .process import Job

_MOST_SAVED = 20
_SECONDS_BETWEEN_LOOKS = 5
_REST_FOR_EACH_SECOND_OF_LOOKING = 20


class Background:
    """A command that runs on while the model works.

    The sandbox hides only the secrets that there were at its start, and sweeps only at its end. So
    it is stopped as soon as a protected file is seen to appear or change.
    """

    def __init__(self, job: Job, running: Coroutine[Any, Any, None]) -> None:
        self.job = job
        self._task = asyncio.create_task(running)
        self._guard = asyncio.create_task(self._keep_looking())

    @property
    def is_running(self) -> bool:
        return not self._task.done()

    async def wait(self, seconds: float) -> None:
        await asyncio.wait([self._task], timeout=seconds)

    async def new_output(self) -> str:
        printed = self.job.output.take()
        await self._stop_if_disturbed()
        if self.is_running:
            return printed
        self._task.result()  # it may have failed to start
        return "\n".join(filter(None, [printed, self.job.output.take()]))

    async def stop(self) -> None:
        self.job.waiting.cancel()
        await asyncio.wait([self._task])

    async def aclose(self) -> None:
        await self.stop()
        self._guard.cancel()
        await asyncio.gather(self._task, self._guard, return_exceptions=True)

    async def _keep_looking(self) -> None:
        took = 0.0
        while self.is_running:
            await self.wait(max(_SECONDS_BETWEEN_LOOKS, took * _REST_FOR_EACH_SECOND_OF_LOOKING))
            began = time.monotonic()
            await self._stop_if_disturbed()
            took = time.monotonic() - began

    async def _stop_if_disturbed(self) -> None:
        if self.is_running and self.job.is_disturbed and await self.job.is_disturbed():
            await self.stop()


class ShellSession:
    def __init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="agentloop-", ignore_cleanup_errors=True)
        self.tmp, self.saved = (
            Path(os.path.realpath(self._folder.name), n) for n in ("tmp", "out")
        )
        self.tmp.mkdir()
        self.saved.mkdir()
        self.processes: dict[int, Background] = {}
        self.held = ExitStack()
        self.loopback: list[str] | None = None
        """Puts a sandbox on the network of the background commands. None until there is one."""
        self._numbers = itertools.count(1)

    def save(self, output: str) -> str:
        number = next(self._numbers)
        (self.saved / f"{number - _MOST_SAVED}.txt").unlink(missing_ok=True)
        (file := self.saved / f"{number}.txt").write_text(without_keys(output) + "\n", "utf-8")
        return str(file)

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True):
            await asyncio.gather(*(each.aclose() for each in self.processes.values()))
            self.held.close()
            await to_thread.run_sync(self._folder.cleanup)
