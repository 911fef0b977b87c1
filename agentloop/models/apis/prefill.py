"""Hand the start of the model's turn to the server, and tell whether it went on from there."""

from __future__ import annotations

import re
from itertools import takewhile
from typing import Any

from ...markup.families import FAMILIES, Family, is_special_token, is_words
from ...request import Prefill
from ..providers import Dialect

EMPTY_THOUGHT = Prefill("\n", "", closed=True, form="")
# After an empty thought, a small model tends to leap to a task's last call and guess its arguments.
SHORTEST_PLAN = Prefill("I will go one step at a time, from what I know.", "", closed=True, form="")
DRY_RUN = {"_debug_render_only": True}
"""Asks Ollama for the prompt that a request makes, and for no reply."""
_OTHER_TRACE_MARKERS = re.compile(r"[<\[][|/]?(?:think|channel)", re.IGNORECASE)
_TURN_HEADER = 48  # characters
_TELLING_OPENING = 16


def settings(prefill: Prefill, dialect: Dialect) -> dict[str, Any]:
    if dialect.prefill in ("open_turn", "partial", "prefix"):
        return {}
    to_content = dialect.prefill == "fields" and prefill.closed and not prefill.text
    mode = "content" if to_content else True
    fields = {"continue_final_message": mode, "add_generation_prompt": False}
    if dialect.shows_prompt and not dialect.prefill_checked:
        fields["return_prompt_text"] = True
    return fields


def turn(prefill: Prefill, dialect: Dialect) -> dict[str, Any]:
    begun: dict[str, Any] = {"role": "assistant", "content": prefill.text}
    if dialect.prefill == "fields":
        return begun | {"reasoning_content": prefill.reasoning}
    if dialect.prefill == "partial":
        return begun | {"reasoning_content": prefill.reasoning, "partial": True}
    if dialect.prefill == "prefix":
        return begun | {"prefix": True}
    return begun | {"content": _in_markers(prefill, dialect)}


def family_for(prefill: Prefill, dialect: Dialect) -> Family:
    """The one whose markers its trace came in, or else the model's own."""
    with_traces = {each.name: each for each in FAMILIES if each.trace}
    return with_traces.get(prefill.form) or with_traces.get(dialect.family) or with_traces["think"]


def _in_markers(prefill: Prefill, dialect: Dialect) -> str:
    if prefill.closed and not prefill.reasoning:
        return prefill.text
    family = family_for(prefill, dialect)
    assert family.trace
    opener, closer = family.trace
    if opener.endswith(":") and opener.startswith("<"):  # its suffix is the model's own secret
        opener, closer = "<think>", "</think>"
    # Tags stand on lines of their own. Special tokens touch the text.
    gap = "" if is_special_token(closer) or is_words(closer) else "\n"
    opening = "" if dialect.prompt_opens_trace else opener + gap
    if not prefill.closed:
        return opening + prefill.reasoning
    wrapper = family.answer[0] if family.answer and prefill.text else ""
    trace = prefill.reasoning.strip("\n")
    return f"{opening}{trace}{gap}{closer}{gap * 2}{wrapper}{prefill.text}"


def is_left_open(prompt: str, prefill: Prefill, dialect: Dialect) -> bool:
    """Whether a rendered prompt ends in the prefill, with no trace markers of its own before it."""
    content, prompt = turn(prefill, dialect)["content"].strip(), prompt.rstrip()
    header = prompt.removesuffix(content)[-_TURN_HEADER:].rpartition("assistant")[2]
    return prompt.endswith(content) and not _OTHER_TRACE_MARKERS.search(header)


def is_heeded(prompt: str, prefill: Prefill, dialect: Dialect) -> bool:
    """Whether a rendered prompt ends as the prefill does. A template may lay a trace out anew."""
    ending = "".join(turn(prefill, dialect)["content"].split())[-_TELLING_OPENING:]
    return "".join(prompt[-1000:].split()).endswith(ending)


def starts_over(prefill: str, new: str) -> bool:
    """Whether a text opens as only the prefill did. In a table, any row might open alike."""
    prefill = prefill.lstrip()
    alike = takewhile(lambda pair: pair[0] == pair[1], zip(prefill, new.lstrip(), strict=False))
    shared = "".join(character for character, _ in alike)
    is_telling = len(shared) >= max(min(_TELLING_OPENING, len(prefill)), 8)
    return is_telling and prefill.find(shared, 1) < 0


def after_echo(prefill: str, echoed: str) -> str | None:
    """What follows the prefill in a whole reply. Templates may trim the prefill's edges."""
    for start in (prefill, prefill.lstrip(), prefill.strip()):
        if echoed.startswith(start):
            return echoed[len(start) :]
    return None


class EchoFilter:
    """Takes a prefill off the start of a stream that repeats it, as Mistral's does."""

    def __init__(self, prefill: str) -> None:
        self._prefill = prefill
        self._matched: int | None = 0

    def feed(self, piece: str) -> str:
        if (matched := self._matched) is None:
            return piece
        expected = self._prefill[matched : matched + len(piece)]
        if not piece.startswith(expected):
            self._matched = None
            return self._prefill[:matched] + piece
        matched += len(expected)
        self._matched = matched if matched < len(self._prefill) else None
        return piece[len(expected) :]
