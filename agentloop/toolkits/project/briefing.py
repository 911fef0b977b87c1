"""Start a model with what it would otherwise guess at: the layout, and the files in question."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import PurePosixPath

from ...tools.tool import ToolError
from ...util.text import estimate_tokens
from ..files import Files
from ..pages import characters_within

LAYOUT = "The project's files:"
_MOST_ENTRIES = 60
_MOST_NAMED, _MOST_GUESSED = 10, 4
_LARGEST_GUESS = 1500  # tokens
_PATH = re.compile(r'@"([^"\n]+)"|(?<![\w@])(@?[\w./+-]+)')
_ASCII_PATH = re.compile(_PATH.pattern, re.ASCII)
_IMPORT_LINE = re.compile(r"^.*\b(?:import|from|require|use|include|source)\b.*$", re.MULTILINE)


def layout(paths: Collection[str]) -> str:
    """Every file, or else as many levels of folders as can be listed."""
    entries = _entries(paths, 1)
    for depth in range(2, 9):
        if len(deeper := _entries(paths, depth)) > _MOST_ENTRIES:
            break
        entries = deeper
    if len(entries) > _MOST_ENTRIES:
        entries[_MOST_ENTRIES:] = [f"and {len(entries) - _MOST_ENTRIES:,} more"]
    return "\n".join([LAYOUT, *(entries or ["(none yet)"])])


def _entries(paths: Collection[str], depth: int) -> list[str]:
    parts = (path.split("/", depth) for path in paths)
    counts = Counter("/".join(each[:depth]) + "/" * (len(each) > depth) for each in parts)
    return [
        f"{name} ({n} files)" if name[-1] == "/" else name for name, n in sorted(counts.items())
    ]


def fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{text.rstrip()}\n{fence}"


class Excerpts:
    """Whole files while there is room for them."""

    def __init__(self, files: Files, paths: Collection[str], tokens: int) -> None:
        self._files, self._paths, self._tokens = files, paths, tokens
        self._by_name: dict[str, list[str]] = {}
        for path in paths:
            self._by_name.setdefault(path.rpartition("/")[2], []).append(path)
        self._texts: dict[str, str] = {}
        self.parts: list[str] = []

    def add_named(self, task: str) -> None:
        for path in list(dict.fromkeys(self._named_in(task, may_be_ignored=True)))[:_MOST_NAMED]:
            try:
                text = self._files.text_of(path)
            except ToolError as error:
                self.parts.append(f"Not shown: {error}")
                continue
            if (fits := characters_within(text, self._tokens)) < len(text):
                text = text[: text.rfind("\n", 0, fits // 2) + 1]
                self._add(path, text, f", up to line {text.count(chr(10))}. Use read_file for more")
            else:
                self._add(path, text)

    def add_likely(self, failure: str) -> None:
        """Small files that a failed check names, then those that these import, and theirs."""
        most = len(self._texts) + _MOST_GUESSED
        named = self._named_in(failure, may_be_ignored=False)
        for guesses in (named, self._imported(), self._imported()):
            for path in guesses:
                if len(self._texts) < most and path not in self._texts:
                    self._add_if_small(path)

    def _add_if_small(self, path: str) -> None:
        try:
            text = self._files.text_of(path)
        except ToolError:
            return
        if text.strip() and estimate_tokens(text) <= min(_LARGEST_GUESS, self._tokens):
            self._add(path, text)

    def _add(self, path: str, text: str, note: str = "") -> None:
        self._texts[path] = text
        self._tokens = max(self._tokens - estimate_tokens(text), 0)
        self.parts.append(f"{path}{note}:\n{fenced(text)}")

    def _named_in(self, text: str, *, may_be_ignored: bool) -> Iterator[str]:
        # Chinese and Japanese put no space after a name.
        for quoted, word in _PATH.findall(text) + _ASCII_PATH.findall(text) * (not text.isascii()):
            is_marked = may_be_ignored and bool(quoted or word[0] == "@")
            path = quoted or word.lstrip("@").rstrip(".")
            path = path.removeprefix(f"{self._files.root}/").removeprefix("./")
            namesakes = self._by_name.get(path, []) if "." in path else []
            if path in self._paths and (is_marked or "." in path or "/" in path or path.istitle()):
                yield path
            elif len(namesakes) == 1:
                yield namesakes[0]
            elif is_marked and os.path.isfile(self._files.root / path):
                yield path

    def _imported(self) -> Iterator[str]:
        for source, text in list(self._texts.items()):
            words = set(re.findall(r"\w+", " ".join(_IMPORT_LINE.findall(text))))
            for name, paths in self._by_name.items():
                file = PurePosixPath(name)
                if file.stem in words and file.suffix == PurePosixPath(source).suffix:
                    yield from paths[:2]
