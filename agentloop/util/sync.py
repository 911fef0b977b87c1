"""Run a coroutine from plain code.

All calls share one background loop. That keeps connections pooled between them, and lets a user's
own async client, which belongs to the loop that first used it, serve every call.
"""

from __future__ import annotations

import asyncio
import atexit
import contextvars
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, wait
from typing import Any, TypeVar

from .fork import abandon, on_fork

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


class _Shared:
    def __init__(self) -> None:
        self._thread: _LoopThread | None = None
        self._lock = threading.Lock()

    def loop(self) -> asyncio.AbstractEventLoop:
        with self._lock:
            if not self._thread:
                self._thread = _LoopThread()
                atexit.register(self._thread.close)
            return self._thread.loop

    def forget(self) -> None:
        """A forked child inherits no threads."""
        if self._thread:
            abandon(self._thread)
        self._thread = None
        self._lock = threading.Lock()


_shared = _Shared()
on_fork(after_in_child=_shared.forget)


def run_blocking(work: Callable[[], Coroutine[Any, Any, T]]) -> T:
    if isinstance(threading.current_thread(), _LoopThread):
        # An async tool has called run_sync, and blocks the very loop that would serve it.
        thread = _LoopThread()
        try:
            return _run_on(thread.loop, work)
        finally:
            thread.close()
    return _run_on(_shared.loop(), work)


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
