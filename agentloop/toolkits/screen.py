"""Turn what a program writes for a terminal into the text that would be left on it.

Colours go, and a line that is drawn again keeps only its last frame. Lines are never wrapped.
"""

import re

_HEIGHT = 100  # the rows that a program may go back up to
_LONGEST_ROW = 65_536
_LONGEST_SEQUENCE = 4096
_CONTROL = re.compile(
    r"\x1b\[(?P<number>[0-?]*)[ -/]*(?P<action>[@-~])"
    r"|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)"
    r"|\x1b[ -/]*[0-Z\\^-~]"
    r"|[\x00-\x08\x0b-\x1f\x7f]"
)
_UNFINISHED = re.compile(r"(?:\x1b\[[0-?]*[ -/]*|\x1b\][^\x07\x1b]*\x1b?|\x1b[ -/]*)\Z")


class Screen:
    def __init__(self) -> None:
        self._rows, self._at = [""], 0
        self._will_redraw = False
        self._unfinished = ""

    @property
    def row(self) -> str:
        return self._rows[self._at]

    def feed(self, text: str) -> str:
        """Returns the text that can no longer change."""
        text, self._unfinished = self._unfinished + text, ""
        if cut := _UNFINISHED.search(text, max(len(text) - _LONGEST_SEQUENCE, 0)):
            text, self._unfinished = text[: cut.start()], cut[0]
        position = 0
        for control in _CONTROL.finditer(text):
            self._write(text[position : control.start()])
            self._obey(control["action"] or control[0], control["number"] or "")
            position = control.end()
        self._write(text[position:])
        if len(self._rows[self._at]) > _LONGEST_ROW:
            return self.clear()
        settled = max(self._at - _HEIGHT, 0)
        gone, self._rows, self._at = self._rows[:settled], self._rows[settled:], self._at - settled
        return "\n".join([*gone, ""])

    def clear(self) -> str:
        """Returns all that is still shown."""
        rows, self._rows, self._at = self._rows, [""], 0
        return "\n".join(rows)

    def _write(self, text: str) -> None:
        first, *more = text.split("\n")
        if first:
            self._rows[self._at] = first if self._will_redraw else self._rows[self._at] + first
            self._will_redraw = False
        if not more:
            return
        below = self._rows[self._at + 1 : self._at + 1 + len(more)]
        kept = [new or old for new, old in zip(more, below, strict=False)]
        self._rows[self._at + 1 : self._at + 1 + len(more)] = kept + more[len(kept) :]
        self._at += len(more)
        self._will_redraw = not more[-1]

    def _obey(self, action: str, number: str) -> None:
        count = int(number[:4]) if number.isdecimal() else 1
        match action:
            case "\r" | "G" if count <= 1:
                self._will_redraw = True
            case "\b":
                self._rows[self._at] = self._rows[self._at][:-1]
            case "A" | "F":
                self._at, self._will_redraw = max(self._at - count, 0), True
            case "B" | "E":
                self._at, self._will_redraw = min(self._at + count, len(self._rows) - 1), True
            case "K" if self._will_redraw or number == "2":
                self._rows[self._at] = ""
            case "J" if number == "2":
                self.clear()
            case "J":
                self._rows[self._at + 1 - self._will_redraw :] = [""] * self._will_redraw
