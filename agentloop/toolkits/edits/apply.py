"""Replace a passage of a text, or say why not in words that help the next try.

An exact match comes first, and then a loose one. Either must be the only one of its kind. Line
endings never count, and stay as the file has them.
"""

import re
import unicodedata
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from ...tools.tool import ToolError
from .loose import loose_matches, nearest_lines
from .restyle import Style, restyled
from .syntax import new_syntax_error

NEWLINE = re.compile(r"\r\n|\r|\n")
ODD_BYTE = re.compile("[\udc80-\udcff]")
"""What a byte that is not UTF-8 becomes, with `errors="surrogateescape"`."""
_LINE_NUMBER = re.compile(r"^ *\d+\t", re.MULTILINE)
_WITHIN_A_WORD = re.compile(r"\w\w")
_LARGEST_LOOSE = 2 * 2**20
_MOST_LISTED = 10
_MOST_QUOTED = 30

_Place = tuple[int, int]
_Splice = tuple[int, int, str]


class Edited(NamedTuple):
    text: str
    report: str
    """For the model."""


def edited(text: str, old: str, new: str, path: str, *, replace_all: bool = False) -> Edited:
    if not new.isascii() and ODD_BYTE.search(text):
        raise ToolError(f"{path} is not UTF-8, so only ASCII text can be put in it.")
    bom = "\ufeff" * text.startswith("\ufeff")
    text = text.removeprefix(bom)
    plain, old, new = (NEWLINE.sub("\n", each) for each in (text, old, new))
    if old not in plain and _has_true_line_numbers(old, plain):
        old, new = _LINE_NUMBER.sub("", old), _LINE_NUMBER.sub("", new)  # as read_file shows them
    if not old:
        raise ToolError("old is empty. To create a file, use write_file.")

    splices, is_loose = _Edit(plain, old, new, path, replace_all).splices()
    if (changed := _spliced(text, splices)) == text:
        raise ToolError(f"this changes nothing in {path}. Put the corrected text in new.")
    lines = _line_numbers(plain, (start for start, _, _ in splices))
    report = f"Edited {path} at line{'s' * (len(lines) > 1)} {_listed(lines)}."
    if is_loose:
        written = range(lines[0] - 1, lines[0] + splices[0][2].count("\n"))
        report += f" Check the result:\n{_quoted(changed, written)}"
    return Edited(bom + changed, report)


class _Edit(NamedTuple):
    text: str
    old: str
    new: str
    path: str
    replace_all: bool

    def splices(self) -> tuple[list[_Splice], bool]:
        """What to replace with what, and whether the model should see the result."""
        if places := self._chosen(self._exact_matches()):
            exact = [(start, end, self.new) for start, end in places]
            if len(exact) > 1 or len(self.text) > _LARGEST_LOOSE:
                return exact, False
            self._refuse_a_chance_match(places[0])
            better = self._reindented(exact[0])
            return ([better], True) if better else (exact, False)
        if len(self.text) > _LARGEST_LOOSE:
            raise ToolError(f"old was not found in {self.path}. Copy the text exactly.")
        if not (places := self._chosen(loose_matches(self.text, self.old))):
            raise ToolError(self._explain_the_miss())
        style = Style(self.text)
        return [restyled(self.text, style, place, self.old, self.new) for place in places], True

    def _exact_matches(self) -> Iterator[_Place]:
        start = -1
        while (start := self.text.find(self.old, start + 1)) >= 0:
            yield start, start + len(self.old)

    def _chosen(self, matches: Iterator[_Place]) -> list[_Place]:
        if self.replace_all:
            apart: list[_Place] = []
            for start, end in matches:
                if not apart or start >= apart[-1][1]:
                    apart.append((start, end))
            return apart
        if len(places := list(islice(matches, _MOST_LISTED + 1))) > 1:
            lines = _listed(_line_numbers(self.text, (start for start, _ in places)))
            raise ToolError(
                f"old occurs more than once in {self.path}, at lines {lines}. Nothing was changed. "
                "Include more of the text around it, or set replace_all."
            )
        return places

    def _refuse_a_chance_match(self, exact: _Place) -> None:
        """`n + 1` is in `n + 10`, but may well mean the `n+1` elsewhere."""
        if any(at and _WITHIN_A_WORD.match(self.text, at - 1) for at in exact):
            loose = islice(loose_matches(self.text, self.old), _MOST_LISTED)
            self._chosen(iter(sorted([exact, *loose])))

    def _reindented(self, exact: _Splice) -> _Splice | None:
        """A line matches exactly without its indentation, but those after it may not then fit."""
        (start, end, _), text, old, new = exact, self.text, self.old, self.new
        head = text[text.rfind("\n", 0, start) + 1 : start]
        takes_lines = old.endswith("\n") and not new.strip()
        is_one_for_more = "\n" not in old.strip() and "\n" in new.strip()
        if not (head.isspace() and old.strip() and (takes_lines or is_one_for_more)):
            return None
        place = start + len(old) - len(old.lstrip()), end - len(old) + len(old.rstrip())
        loose = restyled(text, Style(text), place, old, new)
        if takes_lines or old[0] in " \t":
            return loose
        # With no indentation at all, it may as well have been copied from its first word on.
        as_given, indented = (
            new_syntax_error(self.path, text, _spliced(text, [each])) for each in (exact, loose)
        )
        if as_given and not indented:
            return loose
        return None if new.strip().split("\n")[1].startswith(head) else exact

    def _explain_the_miss(self) -> str:
        if "\ufffd" in self.old and ODD_BYTE.search(self.text):
            return f"{self.path} is not UTF-8. Choose a passage with no \ufffd in it."
        missing = f"old was not found in {self.path}."
        if len(self.new.strip()) > 8 and self.new in self.text:
            missing += " The text of new is there already."
        if not (near := nearest_lines(self.text.split("\n"), self.old)):
            return f"{missing} Read the file, and copy the text exactly."
        quoted = _quoted(self.text, range(max(near.start - 1, 0), near.stop + 1))
        unseen = sorted({f"U+{ord(c):04X}" for c in quoted if unicodedata.category(c) == "Cf"})
        note = f"\n[They hold invisible characters: {', '.join(unseen)}.]" if unseen else ""
        return f"{missing} The nearest lines are:\n{quoted}{note}"


def _has_true_line_numbers(old: str, text: str) -> bool:
    """A table's first column can look like them."""
    lines, rows = text.split("\n"), [row.partition("\t") for row in old.strip("\n").split("\n")]
    return all(
        re.fullmatch(r" *\d{1,9}", number)
        and "".join(rest.split()) in "".join("".join(lines[int(number) - 1 : int(number)]).split())
        for number, _, rest in rows
    ) and any(rest.strip() for _, _, rest in rows)


def _line_numbers(text: str, positions: Iterable[int]) -> list[int]:
    numbers, number, counted = [], 1, 0
    for position in positions:
        number, counted = number + text.count("\n", counted, position), position
        numbers.append(number)
    return numbers


def _listed(lines: list[int]) -> str:
    return ", ".join(map(str, lines[:_MOST_LISTED])) + " and more" * (len(lines) > _MOST_LISTED)


def _quoted(text: str, wanted: range) -> str:
    lines = NEWLINE.split(text.rstrip())
    shown = (f"{at + 1}\t{lines[at][:300]}" for at in wanted[:_MOST_QUOTED] if at < len(lines))
    return ODD_BYTE.sub("\ufffd", "\n".join(shown))


def _spliced(text: str, splices: list[_Splice]) -> str:
    """The positions count each line ending as one character."""
    pairs = [found.start() - at for at, found in enumerate(re.finditer("\r\n", text))]
    parts, done = [], 0
    for plain_start, plain_end, new in splices:
        start, end = (at + bisect_left(pairs, at) for at in (plain_start, plain_end))
        parts += [text[done:start], _with_endings(new, text, start, end) if "\n" in new else new]
        done = end
    return "".join(parts) + text[done:]


def _with_endings(new: str, text: str, start: int, end: int) -> str:
    """Lines that an edit keeps at either end keep their endings. Others end as the ones nearby."""
    old_lines, old_endings = NEWLINE.split(text[start:end]), NEWLINE.findall(text, start, end)
    *lines, last = NEWLINE.split(new)
    nearby = re.compile(r"\r?\n").search(text, start) or NEWLINE.search(text)
    endings = [nearby[0] if nearby else "\n"] * len(lines)
    if len(lines) == len(old_endings):
        endings = old_endings
    for places in (range(len(lines)), range(-1, -len(lines) - 1, -1)):
        for place, _ in zip(places, old_endings, strict=False):
            if lines[place] != old_lines[place if place >= 0 else place - 1]:
                break
            endings[place] = old_endings[place]
    return "".join(map(str.__add__, lines, endings)) + last
