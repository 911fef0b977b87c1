"""How sure a model was of a reply, from its logprobs."""

from __future__ import annotations

import math
from typing import Any

from ...request import Request
from ..providers import Dialect

_DRAFT_TEMPERATURE = 0.7  # two drafts tell nothing unless they could differ
_UNSHOWN_TOKENS = 3  # the turn's end, and blank space that a server's parser takes


def trial_settings(request: Request, dialect: Dialect) -> dict[str, Any]:
    """The body fields of a draft or a probe."""
    if dialect.auto_method != "probes":
        return {"temperature": _DRAFT_TEMPERATURE}
    fields: dict[str, Any] = {"temperature": 0, dialect.logprobs_field: 2}
    if dialect.logprobs_field == "top_logprobs":
        fields["logprobs"] = True
    return fields | ({"stop": ["}"]} if request.trial == "answer_probe" else {})


class Confidence:
    """The least share that any token had against its runner-up.

    A token's own probability would mislead: SmolLM3 gives a marker such as `<tool_call>` only 0.85
    when nothing else is in question, and spreads the rest over tokens that it was never taught.
    """

    def __init__(self) -> None:
        self.tokens = 0
        self._least = 1.0

    def read(self, logprobs: dict[str, Any]) -> None:
        for token in logprobs.get("content") or ():
            own = token["logprob"]
            likeliest = sorted(each["logprob"] for each in token.get("top_logprobs") or ())
            rival = likeliest[-2 if own >= likeliest[-1] else -1] if len(likeliest) > 1 else None
            odds_against = (
                math.expm1(min(-own, 50)) if rival is None else math.exp(min(rival - own, 50))
            )
            self._least = min(self._least, 1 / (1 + odds_against))
            self.tokens += 1

    def of(self, output_tokens: int) -> float | None:
        """None if a parser has kept some tokens back, since any of them may be the least sure."""
        is_whole = self.tokens and self.tokens >= output_tokens - _UNSHOWN_TOKENS
        return self._least if is_whole else None
