"""Keep a command's output as it arrives, and give the model both ends of it."""

from __future__ import annotations

import codecs
from collections.abc import Callable

from .pages import characters_within
from .screen import Screen

_LONGEST_KEPT = 16 * 2**20
_LONGEST_EXCERPT = 40_000


class Output:
    def __init__(self, on_output: Callable[[str], object] | None = None) -> None:
        self._on_output = on_output
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._screen = Screen()
        self._pieces, self._end, self._size = list[str](), "", 0

    def add(self, data: bytes) -> None:
        text = self._decoder.decode(data)
        if self._on_output:
            self._on_output(text)
        self._keep(self._screen.feed(text))

    def take(self) -> str:
        """What has come since the last time. An endless flood keeps its start and its end."""
        self._keep(self._screen.clear())
        start = "".join(self._pieces)
        lost = self._size - len(start) - len(self._end)
        middle = f"\n[... {lost:,} characters were not kept ...]\n" if lost else ""
        text = start + middle + self._end
        self._pieces, self._end, self._size = [], "", 0
        return text.rstrip("\n")

    def _keep(self, text: str) -> None:
        if self._size >= _LONGEST_KEPT:
            self._end = (self._end + text)[-_LONGEST_EXCERPT:]
        elif text:
            self._pieces.append(text)
        self._size += len(text)


def excerpt(text: str, tokens: int, save: Callable[[str], str] | None = None) -> str:
    """Both ends of a long text. `save` stores all of it, and returns where."""
    if len(text) <= _LONGEST_EXCERPT and characters_within(text, tokens) == len(text):
        return text
    # The end says how it went, so it gets more room.
    third = _LONGEST_EXCERPT // 3
    head = characters_within(text[:third], tokens // 3)
    tail = characters_within(text[-2 * third :][::-1], 2 * tokens // 3)
    if (cut := len(text) - head - tail) <= 0:
        return text
    where = f". All of it is in {save(text)}, which commands can read" if save else ""
    return f"{text[:head]}\n[... {cut:,} characters cut{where} ...]\n{text[len(text) - tail :]}"
