"""Starts a burst of runs a few at a time, as fast as the event loop can serve them.

Thousands that start in the same pass also move in step: each opens a socket of its own, and none
finishes until all do. This sets no limit on how many are in progress.
"""

from __future__ import annotations

import asyncio
from collections import deque

from ..util.aio import loop_scope

_RUNS_PER_PASS = 8


def take_turn() -> asyncio.Future[None]:
    """Never done at once, so runs that start together all join a pool before the first spends."""
    return loop_scope().get(_Turnstile).join()


class _Turnstile:
    """Not a Semaphore, which takes quadratic time to cancel a long queue."""

    def __init__(self) -> None:
        self._loop, self._waiting = asyncio.get_running_loop(), deque[asyncio.Future[None]]()

    def join(self) -> asyncio.Future[None]:
        if not self._waiting:
            self._loop.call_soon(self._admit)
        self._waiting.append(self._loop.create_future())
        return self._waiting[-1]

    def _admit(self) -> None:
        for _ in range(min(_RUNS_PER_PASS, len(self._waiting))):
            if not (turn := self._waiting.popleft()).cancelled():
                turn.set_result(None)
        if self._waiting:
            self._loop.call_soon(self._admit)
