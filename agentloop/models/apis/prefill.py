"""Hand the start of the model's turn to the server, and tell whether it went on from there."""

from __future__ import annotations

import re
from typing import Any

from ...request import Prefill
from ..providers import Dialect
from .think_tags import TAG_NAMES

EMPTY_THOUGHT = Prefill("\n", "", closed=True, form="")
# After an empty thought, a small model tends to leap to a task's last call and guess its arguments.
SHORTEST_PLAN = Prefill("I will go one step at a time, from what I know.", "", closed=True, form="")
DRY_RUN = {"_debug_render_only": True}
"""Asks Ollama for the prompt that a request makes, and for no reply."""
_OTHER_TRACE_MARKERS = re.compile(r"[<\[][|/]?(?:think|channel)", re.IGNORECASE)
_TURN_HEADER = 48  # characters


def settings(prefill: Prefill, dialect: Dialect) -> dict[str, Any]:
    if dialect.prefill == "open_turn":
        return {}
    to_content = dialect.prefill == "fields" and prefill.closed and not prefill.text
    mode = "content" if to_content else True
    return {"continue_final_message": mode, "add_generation_prompt": False}


def turn(prefill: Prefill, dialect: Dialect) -> dict[str, Any]:
    if dialect.prefill == "fields":
        fields = {"content": prefill.text, "reasoning_content": prefill.reasoning}
        return {"role": "assistant", **fields}
    tag, content = tag_of(prefill), prefill.text
    if not prefill.closed:
        content = f"<{tag}>\n{prefill.reasoning}"
    elif prefill.reasoning:
        trace = prefill.reasoning.strip("\n")
        content = f"<{tag}>\n{trace}\n</{tag}>\n\n{content}"
    return {"role": "assistant", "content": content}


def tag_of(prefill: Prefill) -> str:
    return prefill.form if prefill.form in TAG_NAMES else "think"


def is_left_open(prompt: str, prefill: Prefill, dialect: Dialect) -> bool:
    """Whether a rendered prompt ends in the prefill, with no trace markers of its own before it."""
    content, prompt = turn(prefill, dialect)["content"].strip(), prompt.rstrip()
    header = prompt.removesuffix(content)[-_TURN_HEADER:].rpartition("assistant")[2]
    return prompt.endswith(content) and not _OTHER_TRACE_MARKERS.search(header)


def starts_over(prefill: str, new: str) -> bool:
    """Whether a text opens as the prefill did. In a table or a list, any row might."""
    opening = prefill.lstrip()[:16]
    return len(opening) >= 8 and new.lstrip().startswith(opening) and prefill.count(opening) == 1


def after_echo(prefill: str, echoed: str) -> str | None:
    """What follows the prefill in a whole reply. Templates may trim the prefill's edges."""
    for start in (prefill, prefill.lstrip(), prefill.strip()):
        if echoed.startswith(start):
            return echoed[len(start) :]
    return None
