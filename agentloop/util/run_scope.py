"""What a tool keeps for the length of a run, such as a process or a temporary folder."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import Protocol

from .aio import loop_scope


class Closable(Protocol):
    async def aclose(self) -> None: ...


class Kept(dict[object, Closable]):
    """By owner."""

    def __init__(self, run_id: str) -> None:
        self.run_id = run_id


_current: ContextVar[Kept | None] = ContextVar("agentloop_run_scope", default=None)


def kept_for_this_run() -> Kept | None:
    """None outside a run, and in a Temporal activity, whose worker never hears of the run's end."""
    return _current.get()


class RunScope:
    """Closes what was kept as the run ends. A paused run keeps it while the event loop lasts."""

    def __init__(self, run_id: str, is_paused: Callable[[], bool]) -> None:
        self._run_id, self._is_paused = run_id, is_paused

    async def __aenter__(self) -> None:
        self._paused = loop_scope().get(_paused_runs)
        self._kept = self._paused.pop(self._run_id, Kept(self._run_id))
        self._token = _current.set(self._kept)

    async def __aexit__(self, *_: object) -> None:
        _current.reset(self._token)
        if self._kept and self._is_paused():
            self._paused[self._run_id] = self._kept
        else:
            await _close(self._kept)


def _paused_runs() -> dict[str, Kept]:
    paused: dict[str, Kept] = {}

    async def close_all() -> None:
        for kept in paused.values():
            await _close(kept)

    loop_scope().cleanup.push_async_callback(close_all)
    return paused


async def _close(kept: Kept) -> None:
    for each in reversed(kept.values()):
        await each.aclose()
