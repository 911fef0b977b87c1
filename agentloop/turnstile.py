"""Starts a burst of runs a few at a time, as fast as the event loop can serve them.

Thousands that start in the same pass also move in step: each opens a socket of its own, and none
finishes until all do. This sets no limit on how many are in progress.
"""

from __future__ import annotations

import asyncio
from collections import deque

from .per_loop import loop_scope

_RUNS_PER_PASS = 8


def take_turn() -> asyncio.Future[None]:
    """Never done at once, so runs that start together all join a pool before the first spends."""
    loop, values = asyncio.get_running_loop(), loop_scope().values
    # Not a Semaphore, which takes quadratic time to cancel a long queue.
    waiting: deque[asyncio.Future[None]] = values.setdefault(take_turn, deque())
    if not waiting:
        loop.call_soon(_admit, waiting)
    waiting.append(loop.create_future())
    return waiting[-1]


def _admit(waiting: deque[asyncio.Future[None]]) -> None:
    for _ in range(min(_RUNS_PER_PASS, len(waiting))):
        if not (turn := waiting.popleft()).cancelled():
            turn.set_result(None)
    if waiting:
        asyncio.get_running_loop().call_soon(_admit, waiting)
