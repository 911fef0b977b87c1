"""Runs on disk. docs/journal-format.md describes the file."""

from __future__ import annotations

import asyncio
import os
from collections.abc import AsyncIterator, Iterable
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from ..core.conversation import Recalled
from ..core.record import Record
from ..errors import AgentError, ConfigError
from ..result import Result, result_of
from ..util.aio import loop_scope
from . import schema
from .base import RunBusy, id_is_taken, is_needed
from .database import Database
from .locks import RunLocks
from .reader import Reader
from .waiting import at_once, lock_name, when_free
from .writer import SQLiteLog, Writer

_PRUNED_AT_ONCE = 500  # so that other writers get a turn
_ONE_RUN, _ALL_TURNS = "id = ?", "conversation = ? AND turn"
_SUMMARY = (
    "id, agent, prompt, status, created, updated, conversation, turn, user,"
    " CAST(input_tokens AS INTEGER), CAST(output_tokens AS INTEGER), cost"
)


@dataclass(frozen=True)
class RunSummary:
    run_id: str
    agent: str
    prompt: str
    status: str
    """That of its `Result`."""
    created: datetime
    updated: datetime
    conversation_id: str | None
    turn: int | None
    """Its number in a stored conversation. None if `conversation_id` is only a label."""
    user_id: str | None
    input_tokens: int
    output_tokens: int
    cost: float | None


class SQLiteJournal:
    """An append-only record of runs, in one file that many processes can share."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().resolve()
        self._database = Database(self.path)
        self._locks = RunLocks(self.path.with_name(f"{self.path.name}.lock"))

    def runs(
        self,
        limit: int | None = None,
        *,
        conversation_id: str | None = None,
        user_id: str | None = None,
    ) -> list[RunSummary]:
        """The runs, the most recently active first."""
        given = {"conversation": conversation_id, "user": user_id}
        wanted = {column: str(value) for column, value in given.items() if value is not None}
        where = " AND ".join(f"{column} = ?" for column in wanted) or "true"
        query = f"SELECT {_SUMMARY} FROM runs WHERE {where} ORDER BY updated DESC LIMIT ?"
        with self._database.reading() as db:
            most = -1 if limit is None else limit
            rows = db.execute(query, (*wanted.values(), most)).fetchall() if db else []
        return [
            RunSummary(
                run_id,
                agent,
                prompt,
                self._status_now(run_id) if status == "running" else status,
                datetime.fromtimestamp(created, UTC),
                datetime.fromtimestamp(updated, UTC),
                *rest,
            )
            for run_id, agent, prompt, status, created, updated, *rest in rows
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
            record = Reader(self._database, db).record(run_id)
        status = record.status() if record.root.ended else self._status_now(run_id)
        record.is_running = status != "interrupted"
        return record

    def recall(self, conversation_id: str, *, whole: bool = False) -> Recalled:
        with self._database.reading() as db:
            return Reader(self._database, db).recall(conversation_id, whole=whole)

    def delete(self, run_id: str) -> None:
        """Of a conversation's turns, only the last can go by itself."""
        self._check_file()
        with self._locked(run_id), ExitStack() as locks:
            if (conversation_id := self._conversation_of(run_id)) is not None:
                locks.enter_context(at_once(self._locked, conversation_id))
                if (last := self.recall(conversation_id).last) and last.run_id != run_id:
                    raise is_needed(run_id, conversation_id)
            if not self._delete([(_ONE_RUN, run_id)]):
                raise ConfigError(f"There is no run {run_id!r} in {self.path}.")

    def delete_conversation(self, conversation_id: str) -> int:
        """Delete its turns, and return how many there were."""
        self._check_file()
        with at_once(self._locked, conversation_id):
            return self._delete([(_ALL_TURNS, conversation_id)])

    def prune(self, older_than: timedelta, *, unfinished: bool = False) -> int:
        """Delete completed runs of this age; with `unfinished`, any that is not running.

        A conversation goes whole, when its last turn would.
        """
        if older_than < timedelta():
            raise ConfigError("older_than cannot be negative.")
        cutoff, deleted = datetime.now(UTC) - older_than, 0
        latest: dict[tuple[str, str], RunSummary] = {}
        for run in sorted(self.runs(), key=lambda run: run.turn or 0):
            latest[
                (_ALL_TURNS, run.conversation_id or "") if run.turn else (_ONE_RUN, run.run_id)
            ] = run
        old = [
            which
            for which, run in latest.items()
            if run.updated <= cutoff and (unfinished or run.status == "completed")
        ]
        for start in range(0, len(old), _PRUNED_AT_ONCE):
            with ExitStack() as locks:
                free = []
                for where, name in old[start : start + _PRUNED_AT_ONCE]:
                    with suppress(RunBusy):
                        lock = self._locked(name if where == _ONE_RUN else lock_name(name))
                        locks.enter_context(lock)
                        free.append((where, name))
                deleted += self._delete(free, cutoff)
        return deleted

    @asynccontextmanager
    async def open(self, run_id: str, *, new: bool) -> AsyncIterator[SQLiteLog]:
        writer = await self._writer()
        with self._locked(run_id) as lock:
            log = SQLiteLog(await writer.call(lambda: self._claim(run_id, new)), writer)
            try:
                yield log
            finally:
                if log.queue:
                    await _flush_whatever_happens(log, lock.pop_all())

    @asynccontextmanager
    async def hold(self, conversation_id: str) -> AsyncIterator[None]:
        await self._writer()
        async with when_free(self, self._locked, conversation_id):
            yield

    async def conversation_of(self, run_id: str) -> str | None:
        return await (await self._writer()).call(lambda: self._conversation_of(run_id))

    def _conversation_of(self, run_id: str) -> str | None:
        query = "SELECT conversation FROM runs WHERE id = ? AND turn"
        with self._database.reading() as db:
            row = db and db.execute(query, (run_id,)).fetchone()
        return str(row[0]) if row else None

    async def _writer(self) -> Writer:
        writers = loop_scope().values
        if not (writer := writers.get(self)):
            writer = writers[self] = Writer(self._database)
        if not self._database.is_checked:  # a file that is refused gets no lock file beside it
            await writer.call(self._check_file)
        return writer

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
                return Reader(self._database, db).record(run_id)
            if db.execute("SELECT 1 FROM runs WHERE id = ?", (run_id,)).fetchone():
                raise id_is_taken(run_id)
            return Record(run_id)

    def _delete(
        self, which: Iterable[tuple[str, str]], unless_after: datetime | None = None
    ) -> int:
        latest = unless_after.timestamp() + 1e-6 if unless_after else float("inf")
        deleted = 0
        with self._database.writing() as db:
            with db:
                db.execute("BEGIN IMMEDIATE")
                schema.migrate(db)
                for where, name in which:
                    runs = db.execute(f"SELECT id, updated FROM runs WHERE {where}", (name,))
                    found = dict(runs.fetchall())
                    if max(found.values(), default=0) <= latest:
                        run_ids = [(run_id,) for run_id in found]
                        db.executemany("DELETE FROM runs WHERE id = ?", run_ids)
                        db.executemany("DELETE FROM events WHERE run_id = ?", run_ids)
                        deleted += len(run_ids)
            db.execute("PRAGMA wal_checkpoint(PASSIVE)")
        return deleted


async def _flush_whatever_happens(log: SQLiteLog, lock: ExitStack) -> None:
    """A run that was stopped keeps its lock until its last facts are stored, or cannot be."""
    from anyio import CancelScope

    async def flush() -> None:
        with lock, suppress(AgentError):  # the caller is already hearing why the run stopped
            await log.flush()

    with CancelScope(shield=True):
        await asyncio.shield(flush())
