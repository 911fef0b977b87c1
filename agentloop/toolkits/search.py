"""Search files for a pattern, and say which could not be searched."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from pathspec import GitIgnoreSpec

from ..tools.tool import ToolError
from ..util.text import listed
from .edits.apply import NEWLINE
from .pages import first_page
from .text_files import LARGEST_WHOLE, why_unreadable
from .workspace import Opener

_MOST_MATCHES = 200
_SECONDS = 30


def search(pattern: str, files: Iterable[tuple[str, Opener]], tokens: int) -> str:
    import regex  # unlike `re`, it can be given a time limit

    try:
        compiled = regex.compile(pattern, regex.MULTILINE)
    except regex.error as error:
        raise ToolError(f"that is not a regular expression: {error}.") from None
    reader = _Reader()
    found, has_more = first_page(_matches(compiled, files, reader), tokens, _MOST_MATCHES)
    notes = ["[There are more matches. Narrow the search.]"] if has_more else []
    if not found:
        notes.append("[No matches. Files that git ignores are searched only if path names them.]")
    if skipped := reader.skipped + ([] if found else reader.binary):
        notes.append(f"[Not searched: {listed(skipped)}]")
    if reader.not_utf8:
        notes.append(f"[Not UTF-8, so only ASCII text could match: {listed(reader.not_utf8)}]")
    return "\n".join(found + notes)


def glob_matcher(pattern: str) -> Callable[[str], bool]:
    """As in .gitignore, with `{a,b}` too."""
    globs = [pattern]
    for group in re.findall(r"\{[^{}]*,[^{}]*\}", pattern)[:3]:
        choices = group[1:-1].split(",")
        globs = [glob.replace(group, each, 1) for glob in globs for each in choices][:200]
    lines = ("*" if glob in ("", ".") else re.sub("^(?=[#!])", r"\\", glob) for glob in globs)
    return GitIgnoreSpec.from_lines(lines).match_file


class _Reader:
    """Keeps the names of the files that it could not read in full."""

    def __init__(self) -> None:
        self.skipped, self.binary, self.not_utf8 = list[str](), list[str](), list[str]()

    def text(self, name: str, opener: Opener) -> str:
        try:
            with opener() as file:
                if not (problem := why_unreadable(file, LARGEST_WHOLE)):
                    return self._decoded(name, file.read())
        except OSError as error:
            problem = error.strerror or "unreadable"
        (self.binary if "binary" in problem else self.skipped).append(f"{name} ({problem})")
        return ""

    def _decoded(self, name: str, data: bytes) -> str:
        text = data.decode("utf-8-sig", "replace")
        if "\ufffd" in text and text.count("\ufffd") > data.count("\ufffd".encode()):
            self.not_utf8.append(name)
        return NEWLINE.sub("\n", text) if "\r" in text else text


def _matches(pattern: Any, files: Iterable[tuple[str, Opener]], reader: _Reader) -> Iterator[str]:
    deadline = time.monotonic() + _SECONDS
    try:
        for name, opener in files:
            if time.monotonic() > deadline:
                raise TimeoutError
            for number, line in _matching_lines(pattern, reader.text(name, opener)):
                yield f"{name}:{number}:{line}"
    except TimeoutError:
        yield "[The search timed out. Use a simpler pattern or a smaller folder.]"


def _matching_lines(pattern: Any, text: str) -> Iterator[tuple[int, str]]:
    """Search the whole text, which is quick, and then check each hit against its own line."""
    position, number, search = 0, 1, pattern.search
    sees_past_a_line = re.search(r"\\[AZz]|\(\?<?[=!]", pattern.pattern)
    find = re.compile("").search if sees_past_a_line else partial(search, timeout=2)
    while position < len(text) and (hit := find(text, position)):
        begin, end = (
            text.rfind("\n", 0, hit.start()) + 1,
            text.find("\n", hit.start()) % (len(text) + 1),
        )
        number += text.count("\n", position, begin)
        if begin < len(text) and (hit := search(line := text[begin:end], timeout=2)):
            yield number, line[max(hit.start() - 100, 0) * (len(line) > 200) :][:200]
        position, number = end + 1, number + 1
