"""A folder that a model may work in, and the rules that Files and Shell both keep to."""

from __future__ import annotations

import fnmatch
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from pathspec import GitIgnoreSpec

from ..errors import ConfigError
from ..tools.tool import ToolError

_SECRET = re.compile(
    r"(?!.*\.(?:example|sample|template|[jt]sx?|[cm][jt]s|py|md)$)(?:\.envrc|.*\.env)(?:[._~#-].*)?",
    re.I,
)
_IGNORE_FILES = (".git/info/exclude", ".gitignore", ".ignore")
_Rules = tuple[tuple[int, re.Pattern[str], GitIgnoreSpec], ...]


def is_git(name: str) -> bool:
    return name.lower() == ".git"


def is_secret(path: str) -> bool:
    """A folder with such a name is usually a virtual environment, and holds no secret."""
    return bool(_SECRET.fullmatch(os.path.basename(path))) and not os.path.isdir(path)


class Workspace:
    def __init__(self, root: str | os.PathLike[str]) -> None:
        self.root = Path(root).expanduser().resolve()
        if not self.root.is_dir():
            raise ConfigError(f"The root {self.root} is not a folder. Create it first.")

    def resolve(self, path: str, *, writing: bool = False) -> Path:
        """Where a path really leads, if the model may go there."""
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

    def protected(self) -> tuple[list[str], list[str]]:
        """Every `.git` and every secret file, ignored or not."""
        repositories, secrets, folders = [], [], [str(self.root)]
        while folders:
            for entry in _entries(folders.pop()):
                if is_git(entry.name):
                    repositories.append(entry.path)
                elif entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
                elif "env" in entry.name.lower() and is_secret(entry.path):
                    secrets.append(entry.path)
        return repositories, secrets

    def files(self, start: Path, wanted: Callable[[str], bool] = bool) -> Iterator[str]:
        """The files under `start` that no ignore file excludes, in order, relative to the root."""
        rules: _Rules = ()
        prefix = ""
        for part in start.relative_to(self.root).parts:
            rules, prefix = self._with_rules_of(prefix, rules), f"{prefix}{part}/"
        if any(map(is_git, prefix.split("/"))):
            return
        if prefix and any(spec.match_file(prefix[at:]) for at, _, spec in rules):
            rules = ()  # an ignored folder was asked for by name
        folders = [(prefix, rules)]
        while folders:
            prefix, rules = folders.pop()
            entries = sorted(_entries(f"{self.root}/{prefix}"), key=lambda entry: entry.name)
            if any(entry.name in (".git", *_IGNORE_FILES) for entry in entries):
                rules = self._with_rules_of(prefix, rules)
            below = []
            for entry in entries:
                path = prefix + entry.name
                if is_git(entry.name):
                    continue
                if entry.is_dir(follow_symlinks=False):
                    if not _is_ignored(f"{path}/", rules):
                        below.append((f"{path}/", rules))
                elif wanted(path) and self._is_visible(entry) and not _is_ignored(path, rules):
                    yield path
            folders += reversed(below)

    def _is_visible(self, entry: os.DirEntry[str]) -> bool:
        if not entry.is_symlink():
            return entry.is_file() and not ("env" in entry.name.lower() and is_secret(entry.path))
        with suppress(ToolError, OSError):
            return self.resolve(entry.path).is_file()
        return False

    def _with_rules_of(self, prefix: str, rules: _Rules) -> _Rules:
        patterns = []
        for name in _IGNORE_FILES:
            with suppress(ToolError, OSError):
                if (file := self.resolve(prefix + name)).is_file():
                    patterns += file.read_text("utf-8-sig", "replace").splitlines()
        sound = [line for line in patterns if not line.startswith("#") and _is_pattern(line)]
        return (
            ((len(prefix), _names_of(sound), GitIgnoreSpec.from_lines(sound)), *rules)
            if sound
            else rules
        )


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


def _entries(folder: str) -> list[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(folder) as entries:
        return list(entries)
    return []
