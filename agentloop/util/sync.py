"""Run a coroutine from plain code.

All calls share one background loop. That keeps connections pooled between them, and lets a user's
own async client, which belongs to the loop that first used it, serve every call.
"""

from __future__ import annotations

import asyncio
import atexit
import contextvars
import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, wait
from typing import Any, TypeVar

T = TypeVar("T")
_CLEANUP_SECONDS = 10


class _LoopThread(threading.Thread):
    def __init__(self) -> None:
        super().__init__(name="agentloop", daemon=True)
        self.loop, self._stopping = asyncio.new_event_loop(), asyncio.Event()
        self.start()

    def run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self.loop) as runner:
            runner.run(self._stopping.wait())

    def close(self) -> None:
        if self.is_alive():
            self.loop.call_soon_threadsafe(self._stopping.set)
            self.join(_CLEANUP_SECONDS)


_shared: dict[int, _LoopThread] = {}  # by process, since a fork inherits no threads
_lock = threading.Lock()


def run_blocking(work: Callable[[], Coroutine[Any, Any, T]]) -> T:
    if isinstance(threading.current_thread(), _LoopThread):
        # An async tool has called run_sync, and blocks the very loop that would serve it.
        thread = _LoopThread()
        try:
            return _run_on(thread.loop, work)
        finally:
            thread.close()
    with _lock:
        if os.getpid() not in _shared:
            _shared[os.getpid()] = _LoopThread()
            atexit.register(_shared[os.getpid()].close)
    return _run_on(_shared[os.getpid()].loop, work)


def _run_on(loop: asyncio.AbstractEventLoop, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
    outcome: Future[T] = Future()
    tasks: list[asyncio.Task[None]] = []

    async def report() -> None:
        try:
            outcome.set_result(await work())
        except BaseException as error:  # even SystemExit, which would stop the shared loop
            outcome.set_exception(error)

    def start() -> None:
        tasks.append(loop.create_task(report()))

    loop.call_soon_threadsafe(start, context=contextvars.copy_context())
    try:
        return outcome.result()
    finally:
        if not outcome.done():  # Ctrl-C: let the run hang up and write its journal
            loop.call_soon_threadsafe(lambda: tasks[0].cancel())
            wait([outcome], _CLEANUP_SECONDS)
