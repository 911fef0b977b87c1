"""Read runs and conversations back from a journal's tables, checking each event."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from ..core import facts
from ..core.conversation import PastTurn, Recalled, recall
from ..core.record import Record
from ..errors import ConfigError
from .codec import load_fact
from .database import Database
from .writer import checksum

_LAST_TURN = 2**62


class Reader:
    def __init__(self, database: Database, db: sqlite3.Connection | None) -> None:
        self._database, self._db = database, db

    def record(self, run_id: str) -> Record:
        entries = self._entries(run_id)
        with self._checking(run_id):
            started, earlier = entries[0].fact, []
            if isinstance(started, facts.Started) and started.turn > 1:
                conversation_id = started.labels["conversation_id"]
                earlier = self.recall(conversation_id, up_to=started.turn - 1).messages
            return Record(run_id, entries, earlier)

    def recall(
        self, conversation_id: str, up_to: int = _LAST_TURN, whole: bool = False
    ) -> Recalled:
        return recall(self._turns(conversation_id, up_to), whole=whole)

    def _turns(self, conversation_id: str, up_to: int) -> Iterator[PastTurn]:
        query = "SELECT id, turn FROM runs WHERE conversation = ? AND turn <= ? ORDER BY turn DESC"
        while self._db and up_to:
            row = self._db.execute(f"{query} LIMIT 1", (conversation_id, up_to)).fetchone()
            if up_to != _LAST_TURN and (not row or row[1] != up_to):
                raise self._database.damaged(f"turn {up_to} of {conversation_id!r} is missing")
            if not row:
                return
            run_id, up_to = row[0], row[1] - 1
            entries = self._entries(run_id)
            with self._checking(run_id):
                turn = PastTurn.of(run_id, entries)
            yield turn

    def _entries(self, run_id: str) -> list[facts.Entry]:
        count, rows = None, []
        if db := self._db:
            count = db.execute("SELECT events FROM runs WHERE id = ?", (run_id,)).fetchone()
            query = "SELECT number, path, at, kind, data, checksum FROM events WHERE run_id = ?"
            rows = db.execute(f"{query} ORDER BY number", (run_id,)).fetchall()
        if not count and not rows:
            path = self._database.path
            raise ConfigError(f"There is no run {run_id!r} in {path}. List them with runs().")
        with self._checking(run_id):
            if not count or [row[0] for row in rows] != list(range(count[0])):
                raise ValueError("events are missing")
            return [_entry(*row) for row in rows]

    @contextmanager
    def _checking(self, run_id: str) -> Iterator[None]:
        try:
            yield
        except (ValueError, LookupError, AssertionError) as error:
            raise self._database.damaged(f"in run {run_id!r}, {str(error)[:200]}") from error


def _entry(number: int, path: str, at: float, kind: str, data: str, stored: int) -> facts.Entry:
    if checksum(number, path, kind, data) != stored:
        raise ValueError(f"event {number} fails its checksum")
    return facts.Entry(path, at, load_fact(kind, data))
