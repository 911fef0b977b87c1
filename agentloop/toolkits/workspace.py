"""A folder that a model may work in, and the paths in it that the model may reach."""

from __future__ import annotations

import errno
import fnmatch
import os
import re
import stat
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from pathspec import GitIgnoreSpec

from ..errors import ConfigError
from ..tools.tool import ToolError
from .folder import Entry, Folder, open_folder
from .protected import is_git, is_secret, is_secret_file_name

_IGNORE_FILES = (".git/info/exclude", ".gitignore", ".ignore")
Opener = Callable[[], BinaryIO]
_Patterns = Callable[[str, list[Entry]], list[str]]
_Rules = tuple[tuple[int, re.Pattern[str], GitIgnoreSpec], ...]


class Workspace:
    def __init__(self, root: str | os.PathLike[str]) -> None:
        self.root = Path(root).expanduser().resolve()
        if not self.root.is_dir():
            raise ConfigError(f"The root {self.root} is not a folder. Create it first.")

    def resolve(self, path: str, *, writing: bool = False) -> Path:
        """Where a path really leads, if the model may go there. Reach it through `folder`."""
        if "\0" in path:
            raise ToolError("a path cannot contain a NUL character.")
        named = self.root / path
        real = Path(os.path.realpath(named))
        if not real.is_relative_to(self.root):
            raise ToolError(f"{path} is outside the project folder, or is a link that leads out.")
        if is_secret(str(named)) or is_secret(str(real)):
            raise ToolError(f"{path} is hidden, because .env files hold secrets.")
        parts = real.relative_to(self.root).parts + Path(path).parts
        if writing and (
            any(map(is_git, parts)) or real.is_relative_to(os.path.realpath(self.root / ".git"))
        ):
            raise ToolError(f"{path} is in .git, which is read-only.")
        return real

    def folder(self, real: Path, *, create: bool = False) -> AbstractContextManager[Folder]:
        """Open a folder that `resolve` gave. Raises `OSError` if it has since become a link."""
        return open_folder(self.root, real, create=create)

    def mode(self, real: Path) -> int:
        """The type and permissions of what `resolve` gave, or 0 if it is not there."""
        if real == self.root:
            return stat.S_IFDIR
        with suppress(FileNotFoundError, NotADirectoryError), self.folder(real.parent) as folder:
            if status := folder.status(real.name):
                return status.st_mode
        return 0

    def open(self, real: Path) -> BinaryIO:
        """Open a file that `resolve` gave, to read it."""
        refuse_secret(real.name)
        with self.folder(real.parent) as folder:
            return folder.open(real.name)

    def entries(self, real: Path) -> list[Entry]:
        with suppress(OSError), self.folder(real) as folder:
            return sorted(folder.entries())
        return []

    def files(
        self, start: Path, wanted: Callable[[str], bool] = bool
    ) -> Iterator[tuple[str, Opener]]:
        """The files under `start` that no ignore file excludes, in order.

        Each comes as its name relative to the root, and a way to open it before taking the next.
        """
        for path, folder, entry in self.walk(start, wanted, self.ignore_patterns):
            if opener := self._opener(folder, entry, path):
                yield path, opener

    def walk(
        self, start: Path, wanted: Callable[[str], bool], patterns: _Patterns
    ) -> Iterator[tuple[str, Folder, Entry]]:
        """All but folders, `.git` and what their `patterns` exclude. No link is followed."""
        parts = start.relative_to(self.root).parts
        if any(map(is_git, parts)):
            return
        folders = [self._rules_above(parts)]
        while folders:
            prefix, rules = folders.pop()
            below = []
            with suppress(OSError), self.folder(self.root / prefix) as folder:
                entries = sorted(folder.entries())
                rules = _with_patterns(rules, prefix, patterns(prefix, entries))
                for entry in entries:
                    path = prefix + entry.name
                    if is_git(entry.name):
                        continue
                    if entry.is_folder:
                        if not _is_ignored(f"{path}/", rules):
                            below.append((f"{path}/", rules))
                    elif wanted(path) and not _is_ignored(path, rules):
                        yield path, folder, entry
            folders += reversed(below)

    def ignore_patterns(
        self, prefix: str, entries: list[Entry], *, only_gits: bool = False
    ) -> list[str]:
        patterns = [] if prefix else _inherited_patterns(self.root)
        has_some = any(entry.name in (".git", *_IGNORE_FILES) for entry in entries)
        for name in _IGNORE_FILES[: -1 if only_gits else None] if has_some else ():
            with suppress(ToolError, OSError), self.open(self.resolve(prefix + name)) as file:
                patterns += _patterns_in(file.read())
        return patterns

    def _rules_above(self, parts: tuple[str, ...]) -> tuple[str, _Rules]:
        """A folder's prefix, and the ignore rules that it inherits."""
        rules: _Rules = ()
        prefix = ""
        for part in parts:
            patterns = self.ignore_patterns(prefix, self.entries(self.root / prefix))
            rules, prefix = _with_patterns(rules, prefix, patterns), f"{prefix}{part}/"
        if any(spec.match_file(prefix[at:]) for at, _, spec in rules):
            rules = ()  # an ignored folder was asked for by name
        return prefix, rules

    def _opener(self, folder: Folder, entry: Entry, path: str) -> Opener | None:
        """None for what is hidden, is not a regular file, or leads out."""
        if entry.is_file and not is_secret_file_name(entry.name):
            return partial(folder.open, entry.name)
        if entry.is_link:
            with suppress(ToolError, OSError):
                real = self.resolve(path)
                if stat.S_ISREG(self.mode(real)):
                    return partial(self.open, real)
        return None


def repository_root(folder: Path) -> Path | None:
    """A repository that holds the home folder is one of dotfiles, and no project."""
    top = next((each for each in (folder, *folder.parents) if os.path.exists(each / ".git")), None)
    return None if top is None or Path.home().resolve().is_relative_to(top) else top


def _inherited_patterns(root: Path) -> list[str]:
    """Those of the repository around `root`, as `root` would write them, unless they ignore it."""
    top, inherited = repository_root(root) or root, []
    for folder in reversed([each for each in root.parents if each.is_relative_to(top)]):
        if not os.path.isfile(file := folder / ".gitignore") or not os.access(file, os.R_OK):
            continue
        patterns, way = _patterns_in(file.read_bytes()), f"{root.relative_to(folder).as_posix()}/"
        if GitIgnoreSpec.from_lines(patterns).match_file(way):
            return []
        for pattern in patterns:
            sign, body = pattern[: pattern.startswith("!")], pattern.removeprefix("!")
            if "/" not in body.rstrip("/ ") or body.startswith("**/"):
                inherited.append(pattern)
            elif body.lstrip("/").startswith(way):
                inherited.append(f"{sign}/{body.lstrip('/').removeprefix(way)}")
    return list(filter(_is_pattern, inherited))


def _patterns_in(data: bytes) -> list[str]:
    lines = data.decode("utf-8-sig", "replace").splitlines()
    return [line for line in lines if not line.startswith("#") and _is_pattern(line)]


def is_ignored(path: str, patterns: Mapping[str, list[str]]) -> bool:
    """Whether a walk with these patterns for each folder would pass a file by."""
    rules: _Rules = ()
    prefix = ""
    for part in re.findall("[^/]+/?", path):
        rules, prefix = _with_patterns(rules, prefix, patterns.get(prefix, [])), prefix + part
        if _is_ignored(prefix, rules):
            return True
    return False


def _with_patterns(rules: _Rules, prefix: str, patterns: list[str]) -> _Rules:
    if not patterns:
        return rules
    return ((len(prefix), _names_of(patterns), GitIgnoreSpec.from_lines(patterns)), *rules)


@contextmanager
def explaining_errors(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ELOOP, errno.ENOTDIR):  # how a link fails to open
            raise ToolError(f"{path} changed as it was opened, or is a loop of links.") from None
        raise ToolError(f"{path} could not be used: {error.strerror}.") from None


def refuse_secret(name: str) -> None:
    """`resolve` lets a folder with such a name pass, and it may since have become a file."""
    if is_secret_file_name(name):
        raise ToolError(f"{name} is hidden, because .env files hold secrets.")


def _is_pattern(line: str) -> bool:
    with suppress(ValueError, re.error):  # git passes over a broken line too
        return bool(GitIgnoreSpec.from_lines([line]))
    return False


def _names_of(patterns: list[str]) -> re.Pattern[str]:
    """The names that any of the patterns could match: one test in place of one for each."""
    ends = (pattern.strip().lstrip("!").rstrip("/").rpartition("/")[2] for pattern in patterns)
    return re.compile("|".join(fnmatch.translate(re.sub(r"\[.*\]|\\", "*", e)) for e in ends))


def _is_ignored(path: str, rules: _Rules) -> bool:
    name = path.rstrip("/").rpartition("/")[2]
    for start, names, spec in rules:  # the nearest file that has an opinion decides
        if names.match(name) and (verdict := spec.check_file(path[start:]).include) is not None:
            return verdict
    return False
