"""What llama-server says of its chat template, and what follows from that."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from ...request import PLAIN_TEMPLATE
from ..providers import Dialect

_THINKING_VARIABLE = re.compile(r"if (?:not )?thinking\b")  # most call theirs enable_thinking
PROSE = re.compile(r"[\w ,.;:'-]{80,}")
_ANSWER_TAG = re.compile(r"<(response)></\1>")


class Template(NamedTuple):
    shows_tools: bool = True
    shows_calls: bool = True
    heeds_effort: bool = True
    source: str = ""

    @classmethod
    def read(cls, page: Any) -> Template | None:
        """From the server's `/props`. None for any other page."""
        abilities = page.get("chat_template_caps") if isinstance(page, dict) else None
        if not isinstance(abilities, dict):
            return None
        return cls(
            shows_tools=abilities.get("supports_tools") is not False,
            shows_calls=abilities.get("supports_tool_calls") is not False,
            heeds_effort=abilities.get("supports_reasoning_effort") is not False,
            source=str(page.get("chat_template") or ""),
        )

    def changes_to(self, dialect: Dialect) -> dict[str, Any]:
        changes: dict[str, Any] = {"heeds_effort": self.heeds_effort}
        if dialect.tool_format != "native" and not (self.shows_tools and self.shows_calls):
            changes |= {"tool_format": "text", "takes_tools": self.shows_tools}
        if dialect.thinking_off and _THINKING_VARIABLE.search(self.source):
            for name, is_on in (("thinking_on", True), ("thinking_off", False)):
                switches = {"enable_thinking": is_on, "thinking": is_on}
                changes[name] = {"chat_template_kwargs": switches}
        if self.source:  # all that it can add to a prompt stands in it
            prose = sum(map(len, PROSE.findall(self.source))) // 3
            changes["template_tokens"] = min(PLAIN_TEMPLATE + prose, dialect.template_tokens)
        if tag := _ANSWER_TAG.search(self.source):
            changes["answer_tag"] = tag[1]
        return changes
