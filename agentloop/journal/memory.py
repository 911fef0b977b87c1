"""The default journal. It keeps conversations, and any other run only while it is paused."""

from __future__ import annotations

import threading
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, ExitStack, asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

from ..core.conversation import PastTurn, Recalled, recall
from ..core.facts import Ended, Entry, Started
from ..core.record import Record
from ..errors import ConfigError
from .base import RunBusy, id_is_taken, is_needed
from .codec import dump_fact, load_fact
from .waiting import at_once, when_free


@dataclass
class _Kept:
    # As text, so that nothing done to a paused result can change what is later approved.
    rows: list[tuple[str, float, str, str]] = field(default_factory=list)
    live: Any = None
    conversation_id: str | None = None
    turn: int = 0

    def entries(self) -> list[Entry]:
        return [Entry(path, at, load_fact(*fact)) for path, at, *fact in self.rows]


class _MemoryLog:
    def __init__(self, record: Record, live: Any) -> None:
        self.record, self.live = record, live
        self.appended: list[Entry] = []
        self.append = self.appended.append

    async def flush(self) -> None:
        pass

    @property
    def status(self) -> str | None:
        last = self.appended[-1] if self.appended else None
        return last.fact.status if last and isinstance(last.fact, Ended) and not last.path else None


class MemoryJournal:
    def __init__(self) -> None:
        self._kept: dict[str, _Kept] = {}
        self._turns: dict[str, list[str]] = {}  # each conversation's runs
        self._held: set[str] = set()
        self._lock = threading.Lock()

    @asynccontextmanager
    async def open(self, run_id: str, *, new: bool) -> AsyncIterator[_MemoryLog]:
        with self._locked(run_id):
            if new and run_id in self._kept:
                raise id_is_taken(run_id)
            kept = _Kept() if new else self._find(run_id)
            log = _MemoryLog(Record(run_id) if new else self.record(run_id), kept.live)
            try:
                yield log
            finally:
                self._keep(run_id, kept, log)

    def record(self, run_id: str) -> Record:
        kept = self._find(run_id)
        earlier = self._recall(kept.conversation_id or "", max(kept.turn - 1, 0), whole=False)
        return Record(run_id, kept.entries(), earlier.messages)

    def delete(self, run_id: str) -> None:
        with self._locked(run_id), ExitStack() as locks:
            if (conversation_id := self._find(run_id).conversation_id) is not None:
                locks.enter_context(at_once(self._locked, conversation_id))
                if self._turns[conversation_id][-1] != run_id:
                    raise is_needed(run_id, conversation_id)
                self._turns[conversation_id].pop()
            del self._kept[run_id]

    def hold(self, conversation_id: str) -> AbstractAsyncContextManager[None]:
        return when_free(self, self._locked, conversation_id)

    async def conversation_of(self, run_id: str) -> str | None:
        return kept.conversation_id if (kept := self._kept.get(run_id)) else None

    def recall(self, conversation_id: str, *, whole: bool = False) -> Recalled:
        return self._recall(conversation_id, len(self._turns.get(conversation_id, ())), whole)

    def delete_conversation(self, conversation_id: str) -> int:
        with at_once(self._locked, conversation_id):
            run_ids = self._turns.pop(conversation_id, [])
            for run_id in run_ids:
                del self._kept[run_id]
        return len(run_ids)

    def _recall(self, conversation_id: str, turns: int, whole: bool) -> Recalled:
        run_ids = (self._turns[conversation_id][place] for place in reversed(range(turns)))
        return recall((PastTurn.of(i, self._kept[i].entries()) for i in run_ids), whole=whole)

    def _keep(self, run_id: str, kept: _Kept, log: _MemoryLog) -> None:
        first = log.appended[0].fact if log.appended and not kept.rows else None
        if isinstance(first, Started) and first.turn:
            kept.conversation_id, kept.turn = first.labels["conversation_id"], first.turn
        if not kept.turn and log.status in ("completed", "wrapped_up"):
            self._kept.pop(run_id, None)
        elif kept.turn or kept.rows or log.status == "paused":
            kept.rows += [(path, at, *dump_fact(fact)) for path, at, fact in log.appended]
            kept.live, self._kept[run_id] = log.live, kept
        if first and kept.conversation_id is not None:
            self._turns.setdefault(kept.conversation_id, []).append(run_id)

    def _find(self, run_id: str) -> _Kept:
        if kept := self._kept.get(run_id):
            return kept
        raise ConfigError(
            f"This agent has no paused run {run_id!r}. To resume other runs, or in another "
            "process, give it a journal=SQLiteJournal(path)."
        )

    def _locked(self, name: str) -> ExitStack:
        with self._lock:
            if name in self._held:
                raise RunBusy.of(name)
            self._held.add(name)
        lock = ExitStack()
        lock.callback(self._held.remove, name)
        return lock
