"""The journal's tables, and how a file of format 1 becomes one of format 2.

Format 2 only adds columns to `runs`, which is an index of `events`. No event is rewritten.
"""

import sqlite3

FORMAT_VERSION = 2
APPLICATION_ID = 0x41474C50  # "AGLP"

_FORMAT_1 = (
    """CREATE TABLE runs (
        id TEXT PRIMARY KEY, agent TEXT NOT NULL, prompt TEXT NOT NULL, status TEXT NOT NULL,
        created REAL NOT NULL, updated REAL NOT NULL, events INTEGER NOT NULL)""",
    """CREATE TABLE events (
        run_id TEXT NOT NULL, number INTEGER NOT NULL, path TEXT NOT NULL, at REAL NOT NULL,
        kind TEXT NOT NULL, data TEXT NOT NULL, checksum INTEGER NOT NULL,
        PRIMARY KEY (run_id, number))""",
    f"PRAGMA application_id = {APPLICATION_ID}",
)
_OF_ITS_EVENTS = "FROM events WHERE run_id = runs.id AND json_valid(data)"


def _label(name: str) -> str:
    return f"(SELECT json_extract(data, '$.labels.{name}') {_OF_ITS_EVENTS} AND number = 0)"


def _spent(name: str, adding: str = "total") -> str:
    value = f"json_extract(data, '$.reply.usage.{name}')"
    return f"(SELECT {adding}({value}) {_OF_ITS_EVENTS} AND kind = 'Replied')"


# Each with its type, and its value for a run of format 1.
_ADDED_COLUMNS = {
    "conversation": ("TEXT", _label("conversation_id")),
    "turn": ("INTEGER", "NULL"),
    "user": ("TEXT", _label("user_id")),
    "input_tokens": ("INTEGER", _spent("input_tokens")),
    "output_tokens": ("INTEGER", _spent("output_tokens")),
    "cost": ("REAL", _spent("cost", "sum")),
}


def create(db: sqlite3.Connection) -> None:
    """Within the caller's transaction."""
    for statement in _FORMAT_1:
        db.execute(statement)
    migrate(db)


def migrate(db: sqlite3.Connection) -> None:
    """Within the caller's transaction, so that a kill leaves one format or the other."""
    if _is_current(db):
        return
    for name, (kind, _) in _ADDED_COLUMNS.items():
        db.execute(f"ALTER TABLE runs ADD COLUMN {name} {kind}")
    values = ", ".join(f"{name} = {value}" for name, (_, value) in _ADDED_COLUMNS.items())
    db.execute(f"UPDATE runs SET {values}")
    db.execute("CREATE UNIQUE INDEX turns ON runs (conversation, turn)")
    db.execute("CREATE INDEX users ON runs (user)")
    db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


def read_as_current(db: sqlite3.Connection) -> None:
    """Reading changes nothing in a file, so an old one is read through a view."""
    if not _is_current(db):
        values = ", ".join(f"{value} AS {name}" for name, (_, value) in _ADDED_COLUMNS.items())
        db.execute(f"CREATE TEMP VIEW runs AS SELECT *, {values} FROM main.runs")


def _is_current(db: sqlite3.Connection) -> bool:
    return bool(db.execute("PRAGMA user_version").fetchone()[0] == FORMAT_VERSION)
