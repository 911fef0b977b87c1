"""Connections to a journal's file: making it, refusing one that is not ours, and forking."""

from __future__ import annotations

import os
import sqlite3
import threading
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from ..errors import AgentError
from ..util.fork import on_fork
from . import schema
from .schema import APPLICATION_ID, FORMAT_VERSION

_BUSY_SECONDS = 30


class Database:
    """Its methods block, so the event loop calls them through a thread."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.is_checked = False
        """The file has been made, or found to be a journal."""
        self._connection = ExitStack()
        self._db: sqlite3.Connection | None = None
        self._writing = threading.RLock()
        self._reading = threading.RLock()  # its own, so that reading never waits for a writer
        weakref.finalize(self, self._connection.close)
        with _listing:
            _all.add(self)

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        with self._plain_errors(), self._writing:
            if not self._db:
                self._db = self._connect()
                self.is_checked = True
            yield self._db

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection | None]:
        """One view of the file, or None if it holds nothing yet. It changes nothing in it."""
        with self._plain_errors(), self._reading:
            if not (self.path.exists() and self.path.stat().st_size):
                yield None
                return
            with closing(self._connect_read_only()) as db:
                db.execute("PRAGMA temp_store = MEMORY")
                db.execute("BEGIN")
                if self._is_blank(db):
                    yield None
                    return
                schema.read_as_current(db)
                yield db

    def damaged(self, why: str) -> AgentError:
        return AgentError(
            f"The journal {self.path} is damaged, or is not a journal ({why}). It was left as it "
            "is. Restore a backup, or use another path."
        )

    @contextmanager
    def _plain_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            if type(error) is sqlite3.DatabaseError or "no such" in str(error):
                raise self.damaged(str(error)) from error
            raise AgentError(f"Cannot use the journal {self.path}: {error}") from error

    def _connect(self) -> sqlite3.Connection:
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with suppress(FileExistsError):
            self.path.touch(0o600, exist_ok=False)
        is_blank = True
        if self.path.stat().st_size:
            with closing(self._connect_read_only()) as db:  # a file we refuse is not checkpointed
                is_blank = self._is_blank(db)
        else:
            self.path.chmod(0o600)
        self._connection.close()  # one whose setting up failed
        db = sqlite3.connect(
            self.path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )
        self._connection.callback(db.close)
        if is_blank:
            self._create_tables(db)
        db.execute("PRAGMA secure_delete = ON")
        if db.execute("PRAGMA journal_mode").fetchone() != ("wal",):
            _switch_to_wal(db)
        return db

    def _connect_read_only(self) -> sqlite3.Connection:
        address = f"{self.path.as_uri()}?mode=ro"
        log, index = (self.path.with_name(f"{self.path.name}-{end}") for end in ("wal", "shm"))
        # Readers share an index of the write-ahead log. Where none can be made, no one is writing.
        is_frozen = not (os.access(self.path.parent, os.W_OK) or (index.exists() and log.exists()))
        if is_frozen:
            address += "&vfs=unix-none" if log.exists() else "&immutable=1"
        db = sqlite3.connect(address, timeout=_BUSY_SECONDS, isolation_level=None, uri=True)
        if is_frozen:
            db.execute("PRAGMA locking_mode = EXCLUSIVE")  # which keeps that index in memory
        return db

    def _create_tables(self, db: sqlite3.Connection) -> None:
        with db:
            db.execute("BEGIN IMMEDIATE")
            if self._is_blank(db):  # another process may have been quicker
                schema.create(db)

    def _is_blank(self, db: sqlite3.Connection) -> bool:
        application, version, tables = db.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master)"
            " FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if not (application or version or tables):
            return True
        if application != APPLICATION_ID:
            raise AgentError(
                f"{self.path} is some other database, not a journal. Use another path."
            )
        if version > FORMAT_VERSION:
            raise AgentError(
                f"{self.path} has journal format version {version}, newer than this agentloop "
                f"reads ({FORMAT_VERSION}). Upgrade agentloop. The file was left as it is."
            )
        return False

    def _keep_closed(self, until: ExitStack) -> None:
        until.enter_context(self._writing)
        until.enter_context(self._reading)
        self._connection.close()
        self._db = None


def _switch_to_wal(db: sqlite3.Connection) -> None:
    """This one statement does not wait for other processes by itself."""
    from tenacity import Retrying, retry_if_exception_message, stop_after_delay, wait_fixed

    while_busy = Retrying(
        retry=retry_if_exception_message(match=".*(locked|busy)"),
        stop=stop_after_delay(_BUSY_SECONDS),
        wait=wait_fixed(0.01),
        reraise=True,
    )
    while_busy(db.execute, "PRAGMA journal_mode = WAL")


_all: weakref.WeakSet[Database] = weakref.WeakSet()
_listing = threading.RLock()
_during_fork = ExitStack()


def _close_all() -> None:
    """SQLite notes its file locks for the whole process. A child would inherit those notes, but not
    the locks, and then write unprotected. So no connection is open during a fork."""
    _listing.acquire()
    for database in list(_all):
        database._keep_closed(_during_fork)


def _allow_connections() -> None:
    _during_fork.close()
    _listing.release()


on_fork(before=_close_all, after_in_parent=_allow_connections, after_in_child=_allow_connections)
