"""Remember a folder's files as they were, so that any change to them can be seen and undone.

A snapshot lists the files that git does not ignore. Their contents are stored once each, by digest,
in one SQLite file for the folder, which lies outside it and out of a command's reach. A file whose
size and times are as the last snapshot saw them is not read again.

A later snapshot follows the ignore rules of the one that it is compared with. Otherwise a change
could be hidden by adding its file to `.gitignore`.
"""

from __future__ import annotations

import hashlib
import os
import sqlite3
import stat
import time
import zlib
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from json import dumps, loads
from pathlib import Path
from typing import Any, NamedTuple

from ...errors import AgentError
from ..folder import Entry, Folder
from ..protected import is_secret_file_name
from ..text_files import LARGEST_WHOLE
from ..workspace import Workspace, is_ignored

NEVER_LISTED = [
    "__pycache__/", ".pytest_cache/", ".mypy_cache/", ".ruff_cache/", ".hypothesis/", ".tox/",
    "node_modules/", ".venv/", "venv/",
]  # fmt: skip
_MOST_BYTES_READ = 512 * 2**20  # for one snapshot
_KEPT_SECONDS = 30 * 86_400
_CLOCK_DOUBT = 2  # seconds in which a file could change again with no change to its times
_CLOCK_TICK = 0.01  # by which files' times may lag
_TABLES = """
CREATE TABLE IF NOT EXISTS contents (digest TEXT PRIMARY KEY, data BLOB);
CREATE TABLE IF NOT EXISTS snapshots (name TEXT PRIMARY KEY, at REAL, data BLOB);
"""


class File(NamedTuple):
    mode: int
    digest: str
    """Empty if it was too large to keep, or could not be read."""
    stamp: str
    modified: float


@dataclass
class Snapshot:
    files: dict[str, File] = field(default_factory=dict)
    rules: dict[str, list[str]] = field(default_factory=dict)
    """The ignore patterns of each folder."""
    named: list[str] = field(default_factory=list)
    """Paths that are followed although they are ignored."""
    notes: dict[str, Any] = field(default_factory=dict)
    at: float = field(default_factory=lambda: time.time() - _CLOCK_TICK)

    def changed_in(self, other: Snapshot) -> list[str]:
        paths = self.files.keys() | other.files.keys()
        return sorted(p for p in paths if not is_same(self.files.get(p), other.files.get(p)))


def is_same(one: File | None, other: File | None) -> bool:
    if one and other and one.digest and other.digest:
        return (one.mode, one.digest) == (other.mode, other.digest)
    return one == other


class Snapshots:
    def __init__(self, workspace: Workspace, folder: Path) -> None:
        self._workspace = workspace
        self._file = folder / f"{hashlib.sha256(bytes(workspace.root)).hexdigest()[:16]}.db"
        self._has_pruned = False

    def take(self, like: Snapshot | None = None, tracked: Collection[str] = ()) -> Snapshot:
        with self._database() as database:
            last = like or _load(database, None) or Snapshot()
            reader, now = _Reader(database, last), Snapshot()

            def patterns(prefix: str, entries: list[Entry]) -> list[str]:
                if like:
                    return like.rules.get(prefix, [])
                found = self._workspace.ignore_patterns(prefix, entries, only_gits=True)
                if found := found if prefix else NEVER_LISTED + found:
                    now.rules[prefix] = found
                return found

            for path, folder, entry in self._workspace.walk(self._workspace.root, bool, patterns):
                if file := reader.file(path, folder, entry.name):
                    now.files[path] = file
            now.named = like.named if like else [path for path in tracked if path not in now.files]
            for path in now.named:
                now.files |= self._one(reader, path)
        return now

    def follow(self, name: str, path: str) -> None:
        """Add a file that is about to change to a stored snapshot, in case that ignores it."""
        with self._database() as database:
            snapshot = _load(database, name)
            if snapshot and path not in snapshot.named and is_ignored(path, snapshot.rules):
                snapshot.named.append(path)
                snapshot.files |= self._one(_Reader(database, snapshot), path)
                _save(database, name, snapshot)

    def load(self, name: str) -> Snapshot | None:
        with self._database() as database:
            return _load(database, name)

    def save(self, name: str, snapshot: Snapshot) -> None:
        with self._database() as database:
            _save(database, name, snapshot)

    def forget(self, *names: str) -> None:
        with self._database() as database:
            database.executemany("DELETE FROM snapshots WHERE name = ?", ([each] for each in names))

    def now(self, path: str) -> File | None:
        with self._database() as database:
            return self._one(_Reader(database, Snapshot()), path).get(path)

    def content(self, file: File | None) -> bytes | None:
        """Empty for no file, and None for one that was not kept."""
        if not file:
            return b""
        with self._database() as database:
            query = "SELECT data FROM contents WHERE digest = ?"
            row = database.execute(query, [file.digest]).fetchone()
        return zlib.decompress(row[0]) if row else None

    def put(self, path: str, file: File | None) -> bool:
        """Make a path as a snapshot had it. Returns whether that could be done."""
        target, data = self._workspace.root / path, self.content(file)
        if data is None:
            return False
        with suppress(OSError), self._workspace.folder(target.parent, create=bool(file)) as folder:
            if file:
                folder.restore(target.name, data, file.mode)
            else:
                folder.remove(target.name)
                self._remove_if_empty(target.parent)
            return True
        return False

    def _remove_if_empty(self, real: Path) -> None:
        with suppress(OSError):
            while real != self._workspace.root:
                with self._workspace.folder(real.parent) as folder:
                    folder.remove_empty_folder(real.name)
                real = real.parent

    def _one(self, reader: _Reader, path: str) -> dict[str, File]:
        target = self._workspace.root / path
        with suppress(OSError), self._workspace.folder(target.parent) as folder:
            if file := reader.file(path, folder, target.name):
                return {path: file}
        return {}

    @contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        try:
            self._file.parent.mkdir(0o700, parents=True, exist_ok=True)
            self._file.touch(0o600)
            with closing(sqlite3.connect(self._file, timeout=120)) as database, database:
                database.executescript(_TABLES)
                if not self._has_pruned:
                    self._has_pruned = True
                    _prune(database, self._file.parent)
                yield database
        except (OSError, sqlite3.Error) as error:
            raise AgentError(
                f"Cannot keep the project's snapshots in {self._file}: {error}"
            ) from None


class _Reader:
    def __init__(self, database: sqlite3.Connection, last: Snapshot) -> None:
        self._database, self._last = database, last
        self._bytes_left, self._began = _MOST_BYTES_READ, time.time()

    def file(self, path: str, folder: Folder, name: str) -> File | None:
        status = None if is_secret_file_name(name) else folder.status(name)
        if not (status and (stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode))):
            return None
        stamp = f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"
        if (known := self._last.files.get(path)) and known.stamp == stamp:
            return known
        if status.st_size <= min(LARGEST_WHOLE, self._bytes_left):
            with suppress(OSError):
                digest = self._store(folder.content(name, status))
                is_settled = status.st_ctime < self._began - _CLOCK_DOUBT
                return File(status.st_mode, digest, stamp if is_settled else "", status.st_mtime)
        return File(status.st_mode, "", stamp, status.st_mtime)

    def _store(self, data: bytes) -> str:
        self._bytes_left -= len(data)
        digest = hashlib.sha256(data).hexdigest()
        if not self._database.execute(
            "SELECT 1 FROM contents WHERE digest = ?", [digest]
        ).fetchone():
            row = digest, zlib.compress(data, 1)
            self._database.execute("INSERT OR IGNORE INTO contents VALUES (?, ?)", row)
        return digest


def _load(database: sqlite3.Connection, name: str | None) -> Snapshot | None:
    """With no name, the latest."""
    query = "SELECT data FROM snapshots WHERE name = coalesce(?, name) ORDER BY at DESC LIMIT 1"
    if not (row := database.execute(query, [name]).fetchone()):
        return None
    stored = loads(zlib.decompress(row[0]))
    return Snapshot(**stored | {"files": {p: File(*f) for p, f in stored["files"].items()}})


def _save(database: sqlite3.Connection, name: str, snapshot: Snapshot) -> None:
    data = zlib.compress(dumps(vars(snapshot)).encode(), 1)
    database.execute("REPLACE INTO snapshots VALUES (?, ?, ?)", [name, time.time(), data])


def _prune(database: sqlite3.Connection, folder: Path) -> None:
    too_old = time.time() - _KEPT_SECONDS
    for other in folder.glob("[0-9a-f]" * 16 + ".db"):
        with suppress(OSError):
            if other.stat().st_mtime < too_old:
                os.unlink(other)
    if database.execute("DELETE FROM snapshots WHERE at < ?", [too_old]).rowcount:
        unused = {row[0] for row in database.execute("SELECT digest FROM contents")}
        for (data,) in database.execute("SELECT data FROM snapshots"):
            unused -= {
                File(*each).digest for each in loads(zlib.decompress(data))["files"].values()
            }
        database.executemany("DELETE FROM contents WHERE digest = ?", ([each] for each in unused))
