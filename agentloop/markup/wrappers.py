"""Take off the markers that some families put around their answer."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ..util.markdown import find_code, masked
from .families import (
    END_MARKS,
    FAMILIES,
    Family,
    Markers,
    is_special_token,
    marker_set,
    until_a_family_is_added,
)

# A model's own stands at the start, or touches what it follows.
_HEADER = re.compile(r"(?<![\s\"'(*])(?:<\|start\|>assistant|assistantfinal)|\A\s*<\|channel\|>")


def has_raw_header(answer: str) -> bool:
    """Whether a message's header that no row describes is left in an answer."""
    return bool(_HEADER.search(answer) and _HEADER.search(masked(answer, find_code(answer))))


@until_a_family_is_added
def _wrappers_after(trace: Markers | None) -> list[Markers]:
    return [
        each.answer
        for each in FAMILIES
        if each.answer and (is_special_token(each.answer[0]) or (trace and each.trace == trace))
    ]


class AnswerWrapper:
    """Feed it the answer in pieces; it returns them without the wrapper, if there is one."""

    def __init__(self, wrappers: Sequence[Markers], *, is_open: bool = False) -> None:
        self._wrappers = wrappers
        self._closer: str | None = wrappers[0][1] if is_open else None  # "" if there is no wrapper
        self._held = ""
        self._at_start = not is_open
        self.opened: Markers | None = None

    @classmethod
    def after(cls, family: Family | None, asked_for: str) -> AnswerWrapper:
        """For what follows this family's trace. With no trace, only special tokens can be one."""
        wrappers = _wrappers_after(family.trace if family else None)
        return cls([each for each in wrappers if each[0] not in asked_for])

    def feed(self, piece: str) -> str:
        if self._closer == "":
            return piece
        text, self._held = self._held + piece, ""
        if self._closer is None:
            text = self._open(text)
        if not self._closer:
            return text
        if self._at_start:
            text = text.lstrip("\n")
            self._at_start = not text
        return self._without_closer(text)

    def finish(self) -> str:
        """What was held back, and has turned out to be the answer's own."""
        held, self._held = self._held, ""
        return "" if held.rstrip() == self._closer else held

    def _open(self, text: str) -> str:
        start = text.lstrip()
        for opener, closer in self._wrappers:
            if start.startswith(opener):
                self.opened, self._closer = (opener, closer), closer
                return start.removeprefix(opener)
        if any(opener.startswith(start) for opener, _ in self._wrappers):
            self._held = text
            return ""
        self._closer = ""
        return text

    def _without_closer(self, text: str) -> str:
        assert self._closer
        if is_special_token(self._closer):  # which may also stand before a call
            closers = marker_set(self._closer, *END_MARKS)
            text = closers.pattern.sub("", text)
            end = closers.unfinished_at(text)
        elif text.rstrip().endswith(self._closer):
            end = text.rindex(self._closer)
        else:
            end = marker_set(self._closer).unfinished_at(text)
        self._held = text[end:]
        return text[:end]
