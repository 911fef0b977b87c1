"""Wait for a conversation, whose turn in progress may be in this task's loop or anywhere else."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractContextManager, asynccontextmanager
from weakref import WeakValueDictionary

from ..util.aio import loop_scope
from .base import RunBusy

_FIRST_POLL, _LONGEST_POLL = 0.005, 0.1
_Take = Callable[[str], AbstractContextManager[object]]


def lock_name(conversation_id: str) -> str:
    """No run's id has a line break."""
    return f"conversation\n{conversation_id}"


def at_once(take: _Take, conversation_id: str) -> AbstractContextManager[object]:
    try:
        return take(lock_name(conversation_id))
    except RunBusy:
        raise RunBusy(f"The conversation {conversation_id!r} has a turn in progress.") from None


@asynccontextmanager
async def when_free(journal: object, take: _Take, conversation_id: str) -> AsyncIterator[None]:
    """`take` raises `RunBusy`, and never waits. Within a loop, turns keep their order."""
    lines = loop_scope().get(_Lines)
    async with lines.setdefault((id(journal), conversation_id), asyncio.Lock()):
        pause = _FIRST_POLL
        while not (held := _tried(take, conversation_id)):
            await asyncio.sleep(pause)
            pause = min(pause * 2, _LONGEST_POLL)
        with held:
            yield


def _tried(take: _Take, conversation_id: str) -> AbstractContextManager[object] | None:
    try:
        return at_once(take, conversation_id)
    except RunBusy:
        return None


class _Lines(WeakValueDictionary[tuple[int, str], asyncio.Lock]):
    pass
