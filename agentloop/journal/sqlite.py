"""Runs on disk. docs/journal-format.md describes the file."""

from __future__ import annotations

import asyncio
import os
import sqlite3
from collections.abc import AsyncIterator, Iterable
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from ..core import facts
from ..core.record import Record
from ..errors import AgentError, ConfigError
from ..result import Result, result_of
from ..util.aio import loop_scope
from .base import RunBusy, id_is_taken
from .codec import load_fact
from .database import Database
from .locks import RunLocks
from .writer import SQLiteLog, Writer, checksum

_PRUNED_AT_ONCE = 500  # so that other writers get a turn


@dataclass(frozen=True)
class RunSummary:
    run_id: str
    agent: str
    prompt: str
    status: str
    """That of its `Result`."""
    created: datetime
    updated: datetime


class SQLiteJournal:
    """An append-only record of runs, in one file that many processes can share."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().resolve()
        self._database = Database(self.path)
        self._locks = RunLocks(self.path.with_name(f"{self.path.name}.lock"))

    def runs(self, limit: int | None = None) -> list[RunSummary]:
        """The runs, the most recently active first."""
        query = "SELECT id, agent, prompt, status, created, updated FROM runs ORDER BY updated DESC"
        with self._database.reading() as db:
            most = -1 if limit is None else limit
            rows = db.execute(f"{query} LIMIT ?", (most,)).fetchall() if db else []
        return [
            RunSummary(
                run_id,
                agent,
                prompt,
                self._status_now(run_id) if status == "running" else status,
                *(datetime.fromtimestamp(at, UTC) for at in times),
            )
            for run_id, agent, prompt, status, *times in rows
        ]

    def _status_now(self, run_id: str) -> str:
        if self._locks.is_held(run_id):
            return "running"
        with self._database.reading() as db:  # it may have ended since it was read
            row = db and db.execute("SELECT status FROM runs WHERE id = ?", (run_id,)).fetchone()
        return str(row[0]) if row and row[0] != "running" else "interrupted"

    def read(self, run_id: str) -> Result[Any]:
        """A run as it stands. A structured output comes as JSON data."""
        record = self.record(run_id)
        return result_of(record, lambda _: record.root.output)

    def record(self, run_id: str) -> Record:
        """A run's entries, checked and folded."""
        with self._database.reading() as db:
            record = self._load(db, run_id)
        status = record.status() if record.root.ended else self._status_now(run_id)
        record.is_running = status != "interrupted"
        return record

    def delete(self, run_id: str) -> None:
        self._check_file()
        with self._locked(run_id):
            if not self._delete([run_id]):
                raise ConfigError(f"There is no run {run_id!r} in {self.path}.")

    def prune(self, older_than: timedelta, *, unfinished: bool = False) -> int:
        """Delete completed runs of this age; with `unfinished`, any that is not running."""
        if older_than < timedelta():
            raise ConfigError("older_than cannot be negative.")
        cutoff, deleted = datetime.now(UTC) - older_than, 0
        old = [
            run.run_id
            for run in self.runs()
            if run.updated <= cutoff and (unfinished or run.status == "completed")
        ]
        for start in range(0, len(old), _PRUNED_AT_ONCE):
            with ExitStack() as locks:
                free = []
                for run_id in old[start : start + _PRUNED_AT_ONCE]:
                    with suppress(RunBusy):
                        locks.enter_context(self._locked(run_id))
                        free.append(run_id)
                deleted += self._delete(free, cutoff)
        return deleted

    @asynccontextmanager
    async def open(self, run_id: str, *, new: bool) -> AsyncIterator[SQLiteLog]:
        writers = loop_scope().values
        if not (writer := writers.get(self)):
            writer = writers[self] = Writer(self._database)
        if not self._database.is_checked:  # a file that is refused gets no lock file beside it
            await writer.call(self._check_file)
        with self._locked(run_id) as lock:
            log = SQLiteLog(await writer.call(lambda: self._claim(run_id, new)), writer)
            try:
                yield log
            finally:
                if log.queue:
                    await _flush_whatever_happens(log, lock.pop_all())

    def _check_file(self) -> None:
        with self._database.writing():
            pass

    def _locked(self, run_id: str) -> ExitStack:
        try:
            if not self._locks.acquire(run_id):
                raise RunBusy.of(run_id)
        except OSError as error:
            raise AgentError(f"Cannot lock a run in {self._locks.path}: {error}") from error
        lock = ExitStack()
        lock.callback(self._locks.release, run_id)
        return lock

    def _claim(self, run_id: str, new: bool) -> Record:
        with self._database.writing() as db:
            if not new:
                return self._load(db, run_id)
            if db.execute("SELECT 1 FROM runs WHERE id = ?", (run_id,)).fetchone():
                raise id_is_taken(run_id)
            return Record(run_id)

    def _load(self, db: sqlite3.Connection | None, run_id: str) -> Record:
        count, rows = None, []
        if db:
            count = db.execute("SELECT events FROM runs WHERE id = ?", (run_id,)).fetchone()
            query = "SELECT number, path, at, kind, data, checksum FROM events WHERE run_id = ?"
            rows = db.execute(f"{query} ORDER BY number", (run_id,)).fetchall()
        if not count and not rows:
            raise ConfigError(f"There is no run {run_id!r} in {self.path}. List them with runs().")
        try:
            if not count or [row[0] for row in rows] != list(range(count[0])):
                raise ValueError("events are missing")
            return Record(run_id, (_entry(*row) for row in rows))
        except (ValueError, LookupError, AssertionError) as error:
            raise self._database.damaged(f"in run {run_id!r}, {str(error)[:200]}") from error

    def _delete(self, run_ids: Iterable[str], unless_after: datetime | None = None) -> int:
        latest = unless_after.timestamp() + 1e-6 if unless_after else float("inf")
        deleted = 0
        with self._database.writing() as db:
            with db:
                db.execute("BEGIN IMMEDIATE")
                for run_id in run_ids:
                    remove = "DELETE FROM runs WHERE id = ? AND updated <= ?"
                    if db.execute(remove, (run_id, latest)).rowcount:
                        db.execute("DELETE FROM events WHERE run_id = ?", (run_id,))
                        deleted += 1
            db.execute("PRAGMA wal_checkpoint(PASSIVE)")
        return deleted


def _entry(number: int, path: str, at: float, kind: str, data: str, stored: int) -> facts.Entry:
    if checksum(number, path, kind, data) != stored:
        raise ValueError(f"event {number} fails its checksum")
    return facts.Entry(path, at, load_fact(kind, data))


async def _flush_whatever_happens(log: SQLiteLog, lock: ExitStack) -> None:
    """A run that was stopped keeps its lock until its last facts are stored, or cannot be."""
    from anyio import CancelScope

    async def flush() -> None:
        with lock, suppress(AgentError):  # the caller is already hearing why the run stopped
            await log.flush()

    with CancelScope(shield=True):
        await asyncio.shield(flush())
