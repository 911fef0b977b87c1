"""Tell code from prose. A thinking tag, a tool call or a link that stands in code is only text."""

import re
from collections.abc import Callable

_MARK = re.compile(r'`+|~{3,}|\n|(?<!\\)"')
_LINE_END = re.compile(r"[ \t]*(?:\r?\n|\Z)")
_LANGUAGE = re.compile(r"[^\s`]{0,40}[ \t]*\r?\n")


class CodeScanner:
    """Follows fences and backticks through a text, which may come in pieces."""

    def __init__(self, *, quotes: bool = False) -> None:
        """With `quotes`, a string in double quotes counts as code."""
        self.opener = ""
        """The mark that began the code that the text so far ends in, if it does."""
        self.is_fence = False
        self._quotes, self._line_is_blank, self._on_first_line = quotes, True, False

    def read(self, piece: str) -> list[tuple[int, int]]:
        """Where code stands in this piece. A fence that is never closed runs to the end."""
        found, start, position = [], 0, 0
        for mark in _MARK.finditer(piece):
            begins_line = self._line_is_blank and not piece[position : mark.start()].strip()
            position, self._line_is_blank = mark.end(), mark[0] == "\n"
            if mark[0] == "\n":
                self.opener, self._on_first_line = self.opener if self.is_fence else "", False
            elif self.opener:
                if self._closes(mark, begins_line):
                    found.append((start, position))
                    self.opener, self.is_fence = "", False
            elif mark[0] != '"' or self._quotes:
                self.opener, start, self._on_first_line = mark[0], mark.start(), True
                # Models often open a fence at the end of a sentence.
                placed = begins_line or bool(_LANGUAGE.match(piece, position))
                self.is_fence = len(mark[0]) >= 3 and placed
        self._line_is_blank &= not piece[position:].strip()
        return [*found, (start, len(piece))] if self.is_fence else found

    def _closes(self, mark: re.Match[str], begins_line: bool) -> bool:
        if not self.is_fence:
            return mark[0] == self.opener
        at_an_edge = begins_line or self._on_first_line or _LINE_END.match(mark.string, mark.end())
        return mark[0].startswith(self.opener) and bool(at_an_edge)


def without_code(text: str, wanted: Callable[[str], bool] = bool) -> str:
    """The text with backticks in place of its code, so that positions stay the same."""
    parts, position = [], 0
    for start, end in CodeScanner().read(text):
        if wanted(text[start:end]):
            parts += [text[position:start], "`" * (end - start)]
            position = end
    return "".join(parts) + text[position:]
