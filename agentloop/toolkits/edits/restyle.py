"""Carry a change over to a passage that the model copied loosely.

The model says how `old` becomes `new`, and the file holds `actual` in the place of `old`. Whatever
the model left alone is taken from `actual`. What it changed is taken from `new`, and indented as
the file is.
"""

import re
from collections import Counter
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import pairwise
from typing import NamedTuple

from .loose import TOKEN

_TAB = 4
_USUAL_STEPS = (2, 3, 4, 8)
_PARTS = re.compile(f"({TOKEN})")


class _Line(NamedTuple):
    blanks: str
    """The blank lines before it."""
    indent: str
    body: str


class Style:
    """How a text is indented."""

    def __init__(self, text: str) -> None:
        indents = [line.indent for line in _lines(text)]
        steps = Counter(_width(below) - _width(above) for above, below in pairwise(indents))
        self.step = next((step for step, _ in steps.most_common() if step in _USUAL_STEPS), None)
        self.has_tabs = 2 * sum("\t" in each for each in indents) > sum(map(bool, indents))

    def indent(self, width: int) -> str:
        return "\t" * (width // _TAB) + " " * (width % _TAB) if self.has_tabs else " " * width


def restyled(
    text: str, style: Style, place: tuple[int, int], old: str, new: str
) -> tuple[int, int, str]:
    """The start and end of what to replace, and what to put there."""
    start, end = place
    line_start = text.rfind("\n", 0, start) + 1
    line_end = text.find("\n", end) % (len(text) + 1)
    head = text[line_start:start]
    begins_line, ends_line = not head.strip(), not text[end:line_end].strip()
    start, end = line_start if begins_line else start, line_end if ends_line else end
    if not new.strip():
        takes_its_lines = begins_line and ends_line and "\n" not in new
        return start, min(end + takes_its_lines, len(text)), ""

    actual = _lines(text[start:end])
    if not begins_line:
        actual[0] = actual[0]._replace(indent=head[: len(head) - len(head.lstrip())])
    lines = _Change(_lines(old), actual, _lines(new), style, Style(f"{old}\n{new}")).lines()
    changed = "\n".join(lines).lstrip("\n" if begins_line else None)
    added_before = _breaks_before(new) - _breaks_before(old)
    added_after = _breaks_before(new[::-1]) - _breaks_before(old[::-1])
    return start, end, "\n" * added_before + changed + "\n" * added_after


class _Change(NamedTuple):
    old: list[_Line]
    actual: list[_Line]
    """One for each of `old`."""
    new: list[_Line]
    files_style: Style
    models_style: Style

    def lines(self) -> Iterator[str]:
        keys = ([each.body for each in side] for side in (self.old, self.new))
        matcher = SequenceMatcher(None, next(keys), next(keys))
        for _, old_start, old_end, new_start, new_end in matcher.get_opcodes():
            for at, number in enumerate(range(new_start, new_end), old_start):
                line = self.new[number]
                indent = self._indent(number, min(at, max(old_end - 1, 0)))
                if at >= old_end:
                    yield "\n" * line.blanks.count("\n") + indent + line.body
                    continue
                old, actual = self.old[at], self.actual[at]
                blanks = actual.blanks if line.blanks == old.blanks else line.blanks
                yield blanks + indent + _merged(old.body, actual.body, line.body)

    def _indent(self, number: int, near: int) -> str:
        """A new line's indent, by the nearest old line that was indented most like it."""
        indent = self.new[number].indent
        if number and self._lacks_only_its_first_indent():
            return indent
        width = _width(indent)
        like = near
        if self.old[near].indent != indent:
            like = min(
                range(len(self.old)),
                key=lambda at: (abs(_width(self.old[at].indent) - width), abs(at - near)),
            )
        if not (deeper := width - _width(self.old[like].indent)):
            return self.actual[like].indent
        if self.files_style.step and self.models_style.step:
            deeper = deeper * self.files_style.step // self.models_style.step
        return self.files_style.indent(max(_width(self.actual[like].indent) + deeper, 0))

    def _lacks_only_its_first_indent(self) -> bool:
        """As when a passage is copied from its first word on."""
        rest = zip(self.old[1:], self.actual[1:], strict=True)
        is_cut = len(self.old) > 1 and not self.old[0].indent and bool(self.actual[0].indent)
        return is_cut and all(old.indent == actual.indent for old, actual in rest)


def _merged(old: str, actual: str, new: str) -> str:
    """A line stays as the file has it, wherever the model left it alone."""
    if old in (new, actual):
        return actual if old == new else new
    was, real, now = map(_PARTS.split, (old, actual, new))
    # Words are matched with the gap before them, and not gaps with one another.
    was, real, now = (list(map(str.__add__, p[::2], [*p[1::2], ""])) for p in (was, real, now))
    keys = ([part.strip() for part in side] for side in (was, now))
    merged = []
    for tag, start, end, new_start, new_end in SequenceMatcher(
        None, next(keys), next(keys)
    ).get_opcodes():
        for at, part in enumerate(now[new_start:new_end], start):
            if at >= end:
                merged.append(part)
                continue
            gap = _gap(real[at]) if _gap(part) == _gap(was[at]) else _gap(part)
            merged.append(gap + (real[at] if tag == "equal" else part).strip())
    return "".join(merged)


def _gap(part: str) -> str:
    return part[: len(part) - len(part.lstrip())]


def _lines(text: str) -> list[_Line]:
    lines, blanks = list[_Line](), list[str]()
    for line in text.split("\n"):
        if body := line.lstrip():
            lines.append(_Line("".join(blanks) if lines else "", line[: -len(body)], body))
            blanks = []
        else:
            blanks.append(f"{line}\n")
    return lines


def _width(indent: str) -> int:
    return len(indent.expandtabs(_TAB))


def _breaks_before(text: str) -> int:
    return text.count("\n", 0, len(text) - len(text.lstrip()))
