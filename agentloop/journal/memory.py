"""The default journal. It keeps a run only from its first pause until it is finished."""

from __future__ import annotations

import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from ..core.facts import Ended, Entry
from ..core.record import Record
from ..errors import ConfigError
from .base import RunBusy, id_is_taken
from .codec import dump_fact, load_fact

_Row = tuple[str, float, str, str]


class _MemoryLog:
    def __init__(self, run_id: str, rows: list[_Row], live: Any) -> None:
        self.record = Record(run_id, (Entry(path, at, load_fact(*f)) for path, at, *f in rows))
        self.live = live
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
        # As text, so that nothing done to a paused result can change what is later approved.
        self._kept: dict[str, tuple[list[_Row], Any]] = {}
        self._held: set[str] = set()
        self._lock = threading.Lock()

    @asynccontextmanager
    async def open(self, run_id: str, *, new: bool) -> AsyncIterator[_MemoryLog]:
        rows, live = self._take(run_id, new)
        try:
            log = _MemoryLog(run_id, rows, live)
            try:
                yield log
            finally:
                if log.status in ("completed", "wrapped_up"):
                    self._kept.pop(run_id, None)
                elif log.status == "paused" or not new:
                    rows += [(path, at, *dump_fact(fact)) for path, at, fact in log.appended]
                    self._kept[run_id] = rows, log.live
        finally:
            self._held.remove(run_id)

    def delete(self, run_id: str) -> None:
        self._take(run_id, new=False)
        del self._kept[run_id]
        self._held.remove(run_id)

    def _take(self, run_id: str, new: bool) -> tuple[list[_Row], Any]:
        with self._lock:
            if run_id in self._held:
                raise RunBusy.of(run_id)
            if new and run_id in self._kept:
                raise id_is_taken(run_id)
            if not new and run_id not in self._kept:
                raise ConfigError(
                    f"This agent has no paused run {run_id!r}. To resume other runs, or in another "
                    "process, give it a journal=SQLiteJournal(path)."
                )
            self._held.add(run_id)
            return self._kept.get(run_id, ([], None))
