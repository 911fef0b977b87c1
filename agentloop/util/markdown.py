"""Tell code from prose. A thinking tag, a tool call or a link that stands in code is only text.

Models are loose with fences: they open one at the end of a sentence, and close one right after the
code. They also mention the marks, in prose and in code. A mark that follows a word is a mention.
"""

import re
from typing import NamedTuple

_MARK = re.compile(r'`+|~{3,}|\n|"|\\["\\]')
_MARGIN = re.compile(r"(?:[\s>]|[-*+] |\d{1,9}[.)] )*")  # indentation, quoting and list markers
_NOT_AFTER_A_WORD = r"(?<![^\W\d] )"
_LOOSE_OPENER = re.compile(
    rf"(?:[`~]+[A-Za-z][\w+#-]{{0,30}}|(?<!\w){_NOT_AFTER_A_WORD}`+)[ \t]*\r?\n"
)
_LOOSE_CLOSER = re.compile(rf"{_NOT_AFTER_A_WORD}`+[.,;)]{{0,2}}(?:\s|\Z)")


class Code(NamedTuple):
    start: int
    end: int
    is_certain: bool
    """It is closed, and no loose fence casts doubt on it."""


class CodeScanner:
    """Follows fences and backticks through a text, which may come in pieces."""

    def __init__(self, *, quotes: bool = False) -> None:
        """With `quotes`, a string in double quotes counts as code."""
        self._quotes, self._opener = quotes, ""
        self._is_fence = self._opened_loosely = self._in_doubt = False
        self._on_first_line = self._in_mention = False
        self._in_margin = True

    @property
    def in_code(self) -> bool:
        return bool(self._opener)

    def read(self, piece: str) -> list[Code]:
        """The code in this piece. A fence that is never closed runs to the end."""
        found, start, position = [], 0, 0
        for mark in _MARK.finditer(piece):
            begins_line = self._in_margin and bool(_MARGIN.fullmatch(piece, position, mark.start()))
            position, self._in_margin = mark.end(), mark[0] == "\n"
            if mark[0] == "\n":
                self._on_first_line = self._in_mention = False
                if not self._is_fence:
                    self._opener = ""
            elif not self._opener:
                self._open(mark, begins_line)
                start = mark.start()
            elif self._closes(mark, begins_line):
                found.append(Code(start, position, not (self._opened_loosely or self._in_doubt)))
                self._opener, self._is_fence = "", False
        self._in_margin = self._in_margin and bool(_MARGIN.fullmatch(piece, position))
        return [*found, Code(start, len(piece), False)] if self._is_fence else found

    def _open(self, mark: re.Match[str], begins_line: bool) -> None:
        is_long = len(mark[0]) >= 3
        self._opened_loosely = is_long and not begins_line and _fits(_LOOSE_OPENER, mark)
        self._is_fence = is_long and (begins_line or self._opened_loosely)
        self._on_first_line = True
        if self._is_fence or mark[0][0] == "`" or (self._quotes and mark[0] == '"'):
            self._opener = mark[0]

    def _closes(self, mark: re.Match[str], begins_line: bool) -> bool:
        if not self._is_fence:
            return mark[0] == self._opener
        if not mark[0].startswith(self._opener):
            return False
        if begins_line or self._on_first_line:
            return True
        if self._in_mention or not _fits(_LOOSE_CLOSER, mark):
            self._in_mention = not self._in_mention  # the next mark on this line is its pair
            return False
        self._in_doubt = True  # if this is no closer, all that follows is read inside out
        return True


def _fits(pattern: re.Pattern[str], mark: re.Match[str]) -> bool:
    return bool(pattern.match(mark.string, mark.start()))


def find_code(text: str) -> list[Code]:
    return CodeScanner().read(text)


def masked(text: str, code: list[Code]) -> str:
    """The text with backticks in place of this code, so that positions stay the same."""
    parts, position = [], 0
    for start, end, _ in code:
        parts += [text[position:start], "`" * (end - start)]
        position = end
    return "".join(parts) + text[position:]
