"""Runs on disk. docs/journal-format.md describes the file."""

from __future__ import annotations

import errno
import hashlib
import os
import sqlite3
import threading
import time
import weakref
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any

from ..core import facts
from ..core.record import Record
from ..errors import AgentError, ConfigError
from ..result import Result, result_of
from .codec import dump_fact, load_fact

FORMAT_VERSION = 1
_APPLICATION_ID = 0x41474C50  # "AGLP"
_BUSY_SECONDS = 30
_SCHEMA = (
    """CREATE TABLE runs (
        id TEXT PRIMARY KEY, agent TEXT NOT NULL, prompt TEXT NOT NULL, status TEXT NOT NULL,
        created REAL NOT NULL, updated REAL NOT NULL, events INTEGER NOT NULL)""",
    """CREATE TABLE events (
        run_id TEXT NOT NULL, number INTEGER NOT NULL, path TEXT NOT NULL, at REAL NOT NULL,
        kind TEXT NOT NULL, data TEXT NOT NULL, checksum INTEGER NOT NULL,
        PRIMARY KEY (run_id, number))""",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)


class RunBusy(AgentError):
    """Another process or task holds the run."""


@dataclass(frozen=True)
class RunSummary:
    run_id: str
    agent: str
    prompt: str
    status: str
    """A result's status, or "running", or "interrupted" if its process died."""
    created: datetime
    updated: datetime


class SQLiteJournal:
    """An append-only record of runs, in one file that many processes can share."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().resolve()
        self._locks = self.path.with_name(f"{self.path.name}.locks")
        self._connections: dict[int, sqlite3.Connection] = {}  # one must not cross a fork
        self._mutex = threading.RLock()

    def runs(self, limit: int | None = None) -> list[RunSummary]:
        """The runs, the most recently active first."""
        if not self.path.exists():
            return []
        query = "SELECT id, agent, prompt, status, created, updated FROM runs ORDER BY updated DESC"
        with self._open() as db:
            rows = db.execute(f"{query} LIMIT ?", (-1 if limit is None else limit,)).fetchall()
        return [
            RunSummary(
                run_id,
                agent,
                prompt,
                "interrupted" if status == "running" and not self._is_held(run_id) else status,
                *(datetime.fromtimestamp(at, UTC) for at in times),
            )
            for run_id, agent, prompt, status, *times in rows
        ]

    def read(self, run_id: str) -> Result[Any]:
        """A run as it stands. A structured output comes as JSON data."""
        record = self.record(run_id)
        return result_of(record, lambda _: record.root.output)

    def record(self, run_id: str) -> Record:
        """A run's entries, checked and folded."""
        with self._open() as db, db:
            db.execute("BEGIN")
            count = db.execute("SELECT events FROM runs WHERE id = ?", (run_id,)).fetchone()
            query = "SELECT number, path, at, kind, data, checksum FROM events WHERE run_id = ?"
            rows = db.execute(f"{query} ORDER BY number", (run_id,)).fetchall()
        if not count and not rows:
            raise ConfigError(f"There is no run {run_id!r} in {self.path}. List them with runs().")
        try:
            if not count or [row[0] for row in rows] != list(range(count[0])):
                raise ValueError("events are missing")
            for *row, checksum in rows:
                if _checksum(*row) != checksum:
                    raise ValueError(f"event {row[0]} fails its checksum")
            return Record(
                run_id, (facts.Entry(p, at, load_fact(k, d)) for _, p, at, k, d, _ in rows)
            )
        except (ValueError, LookupError, AssertionError) as error:
            raise self._damaged(f"in run {run_id!r}, {str(error)[:200]}") from error

    def delete(self, run_id: str) -> None:
        with self._held(run_id), self._open() as db, db:
            db.execute("BEGIN IMMEDIATE")
            db.execute("DELETE FROM events WHERE run_id = ?", (run_id,))
            if not db.execute("DELETE FROM runs WHERE id = ?", (run_id,)).rowcount:
                raise ConfigError(f"There is no run {run_id!r} in {self.path}.")
            self._lock_file(run_id).unlink(missing_ok=True)
        with self._open() as db:
            db.execute("PRAGMA wal_checkpoint(PASSIVE)")

    def prune(self, older_than: timedelta, *, unfinished: bool = False) -> int:
        """Delete completed runs of this age; with `unfinished`, any that is not running."""
        if older_than < timedelta():
            raise ConfigError("older_than cannot be negative.")
        cutoff, deleted = datetime.now(UTC) - older_than, 0
        for run in self.runs():
            if run.updated <= cutoff and (unfinished or run.status == "completed"):
                with suppress(RunBusy, ConfigError):
                    self.delete(run.run_id)
                    deleted += 1
        return deleted

    @contextmanager
    def hold(self, run_id: str, *, new: bool) -> Iterator[Callable[[int, facts.Entry], None]]:
        """Take a run for this caller alone, and give the function that appends to it."""
        with self._open():  # a file that is refused gets no lock folder beside it
            pass
        with self._held(run_id):
            with self._open() as db:
                taken = db.execute("SELECT 1 FROM runs WHERE id = ?", (run_id,)).fetchone()
            if new and taken:
                raise ConfigError(f"The run id {run_id!r} is taken. Resume it, or choose another.")
            yield partial(self._append, run_id)

    def _append(self, run_id: str, number: int, entry: facts.Entry) -> None:
        path, at, fact = entry
        row = (number, path, at, *dump_fact(fact))
        status = fact.status if isinstance(fact, facts.Ended) and not path else "running"
        # Any write outlasts a killed process. A tool's start must outlast a power cut too.
        durability = "FULL" if isinstance(fact, facts.ToolStarted) else "NORMAL"
        with self._open() as db:
            db.execute(f"PRAGMA synchronous = {durability}")
            with db:
                db.execute("BEGIN IMMEDIATE")
                if isinstance(fact, facts.Started) and not path:
                    summary = (run_id, fact.agent, fact.messages[-1].content[:200], status, at, at)
                    db.execute("INSERT INTO runs VALUES (?, ?, ?, ?, ?, ?, 0)", summary)
                db.execute(
                    "INSERT INTO events VALUES (?,?,?,?,?,?,?)", (run_id, *row, _checksum(*row))
                )
                update = "UPDATE runs SET status = ?, updated = ?, events = ? WHERE id = ?"
                db.execute(update, (status, at, number + 1, run_id))

    @contextmanager
    def _held(self, run_id: str) -> Iterator[None]:
        """The operating system frees the lock of a process that dies."""
        import filelock

        try:
            self._locks.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock = filelock.FileLock(self._lock_file(run_id), mode=0o600, thread_local=False)
            lock.acquire(blocking=False)
        except filelock.Timeout:
            raise RunBusy(f"Run {run_id!r} is in progress elsewhere. Try when it stops.") from None
        except OSError as error:
            advice = ". Raise `ulimit -n`, or start fewer runs." * (error.errno == errno.EMFILE)
            raise AgentError(f"Cannot lock a run in {self._locks}: {error}{advice}") from error
        try:
            yield
        finally:
            lock.release()

    def _lock_file(self, run_id: str) -> Path:
        return self._locks / hashlib.sha256(run_id.encode()).hexdigest()[:32]

    def _is_held(self, run_id: str) -> bool:
        with suppress(RunBusy), self._held(run_id):
            return False
        return True

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._mutex:
                if (db := self._connections.get(os.getpid())) is None:
                    db = self._connections[os.getpid()] = self._connect()
                    weakref.finalize(self, db.close)
                yield db
        except (OSError, sqlite3.Error) as error:
            if type(error) is sqlite3.DatabaseError or "no such" in str(error):
                raise self._damaged(str(error)) from error
            raise AgentError(f"Cannot use the journal {self.path}: {error}") from error

    def _connect(self) -> sqlite3.Connection:
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with suppress(FileExistsError):
            self.path.touch(0o600, exist_ok=False)
        if self.path.stat().st_size:
            # Read-only, so that a file we refuse is not so much as checkpointed.
            with closing(
                sqlite3.connect(f"{self.path.as_uri()}?mode=ro", timeout=_BUSY_SECONDS, uri=True)
            ) as db:
                self._is_blank(db)
        else:
            self.path.chmod(0o600)
        db = sqlite3.connect(
            self.path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )
        with db:
            db.execute("BEGIN IMMEDIATE")
            for statement in _SCHEMA if self._is_blank(db) else ():
                db.execute(statement)
        db.execute("PRAGMA secure_delete = ON")
        deadline = time.monotonic() + _BUSY_SECONDS
        while True:  # this one statement does not wait for other processes by itself
            try:
                db.execute("PRAGMA journal_mode = WAL")
                return db
            except sqlite3.OperationalError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.01)

    def _is_blank(self, db: sqlite3.Connection) -> bool:
        application, version, tables = db.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master)"
            " FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if not (application or version or tables):
            return True
        if application != _APPLICATION_ID:
            raise AgentError(
                f"{self.path} is some other database, not a journal. Use another path."
            )
        if version > FORMAT_VERSION:
            raise AgentError(
                f"{self.path} has journal format version {version}, newer than this agentloop "
                f"reads ({FORMAT_VERSION}). Upgrade agentloop. The file was left as it is."
            )
        return False

    def _damaged(self, why: str) -> AgentError:
        return AgentError(
            f"The journal {self.path} is damaged, or is not a journal ({why}). It was left as it "
            "is. Restore a backup, or use another path."
        )


def _checksum(number: int, path: str, at: float, kind: str, data: str) -> int:
    return zlib.crc32(f"{number}\n{path}\n{kind}\n{data}".encode())
