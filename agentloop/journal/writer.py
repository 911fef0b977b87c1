"""Store entries without blocking the event loop.

Appending only queues. A flush waits for the next batch, which takes what all the runs on this event
loop have queued and commits it in one transaction, in a thread. So a thousand runs share a commit.
"""

from __future__ import annotations

import asyncio
import sqlite3
import zlib
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

from ..core import facts
from ..core.record import Record
from ..errors import AgentError
from ..messages import Usage
from . import schema
from .codec import dump_fact
from .database import Database

T = TypeVar("T")


class _Row(NamedTuple):
    number: int
    entry: facts.Entry
    kind: str
    data: str


def checksum(number: int, path: str, kind: str, data: str) -> int:
    return zlib.crc32(f"{number}\n{path}\n{kind}\n{data}".encode())


class SQLiteLog:
    live: Any = None

    def __init__(self, record: Record, writer: Writer) -> None:
        self.record = record
        self._writer = writer
        self._appended = self.stored = len(record.entries)
        self.queue: list[_Row] = []
        """The event loop adds to its end. The writer's thread takes what it has committed."""

    def append(self, entry: facts.Entry) -> None:
        self.queue.append(_Row(self._appended, entry, *dump_fact(entry.fact)))
        self._appended += 1

    async def flush(self) -> None:
        """What fails to be stored stays queued, for the next flush to try again."""
        wanted = self._appended
        while self.stored < wanted:
            await self._writer.write(self)


class Writer:
    """For one journal on one event loop."""

    def __init__(self, database: Database) -> None:
        from anyio import Lock

        self._database = database
        self._turn = Lock(fast_acquire=True)
        self._waiting: dict[SQLiteLog, None] = {}
        self._next_batch: asyncio.Task[AgentError | None] | None = None

    async def call(self, work: Callable[[], T]) -> T:
        """One thread at a time, so that a locked file cannot take all of an application's."""
        async with self._turn:
            return await _in_thread(work)

    async def write(self, log: SQLiteLog) -> None:
        # A batch is a task of its own, so that cancelling one run leaves it to the others.
        if not (batch := self._next_batch) or batch.done():
            batch = self._next_batch = asyncio.create_task(self._write_batch())
        self._waiting[log] = None
        await asyncio.wait([batch])
        if not batch.cancelled() and (error := batch.result()):
            raise AgentError(str(error)) from error.__cause__

    async def _write_batch(self) -> AgentError | None:
        async with self._turn:
            logs, self._waiting, self._next_batch = self._waiting, {}, None
            try:
                await _in_thread(lambda: commit(self._database, logs))
            except AgentError as error:
                return error
        return None


async def _in_thread(work: Callable[[], T]) -> T:
    from anyio import CapacityLimiter, to_thread

    return await to_thread.run_sync(work, limiter=CapacityLimiter(1))


def commit(database: Database, logs: Iterable[SQLiteLog]) -> None:
    with database.writing() as db:
        batch = [(log, rows) for log in logs if (rows := log.queue[:])]
        # Any write outlasts a killed process. A tool's start must outlast a power cut too.
        starts_a_tool = any(row.kind == "ToolStarted" for _, rows in batch for row in rows)
        db.execute(f"PRAGMA synchronous = {'FULL' if starts_a_tool else 'NORMAL'}")
        with db:
            db.execute("BEGIN IMMEDIATE")
            schema.migrate(db)
            for log, rows in batch:
                _insert(db, log.record.run_id, rows)
        for log, rows in batch:
            del log.queue[: len(rows)]
            log.stored += len(rows)


def _insert(db: sqlite3.Connection, run_id: str, rows: list[_Row]) -> None:
    number, (_, at, fact), _, _ = rows[0]
    if not number and isinstance(fact, facts.Started):
        conversation, user = map(fact.labels.get, ("conversation_id", "user_id"))
        prompt, turn = fact.messages[-1].content[:200], fact.turn or None
        db.execute(
            "INSERT INTO runs VALUES (?, ?, ?, '', ?, 0, 0, ?, ?, ?, 0, 0, NULL)",
            (run_id, fact.agent, prompt, at, conversation, turn, user),
        )
    events = [
        (run_id, number, path, at, kind, data, checksum(number, path, kind, data))
        for number, (path, at, _), kind, data in rows
    ]
    db.executemany("INSERT INTO events VALUES (?,?,?,?,?,?,?)", events)
    number, (path, at, fact), _, _ = rows[-1]
    status = fact.status if isinstance(fact, facts.Ended) and not path else "running"
    replies = (row.entry.fact for row in rows)
    spent = sum((each.reply.usage for each in replies if isinstance(each, facts.Replied)), Usage())
    db.execute(
        "UPDATE runs SET status = ?2, updated = ?3, events = ?4, input_tokens = input_tokens + ?5,"
        " output_tokens = output_tokens + ?6, cost = coalesce(cost + ?7, cost, ?7) WHERE id = ?1",
        (run_id, status, at, number + 1, spent.input_tokens, spent.output_tokens, spent.cost),
    )
