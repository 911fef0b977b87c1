"""What the server's count of one prompt says about the next."""

from __future__ import annotations

import re
from dataclasses import dataclass

from ...messages import Message
from ..facts import Requested

LARGEST_TEMPLATE = 256
_DENSITY_MARGIN = 1.1
_REMAINDER_MARGIN = 1.15  # what was taken out may have been the cheaper text
_TELLING_GROWTH = 200  # less new weight than this says little about its density
# A prompt was dropped in part if its count is below both of these shares.
_FAR_UNDER_THE_ESTIMATE = 0.4
_FAR_UNDER_THE_WORDS = 0.7
_WORD = re.compile(r"\w{2,16}")


@dataclass(slots=True)
class Count:
    """A prompt that the server counted, and how the conversation has changed since."""

    request: Requested
    tokens: int
    messages: int
    density: float
    """The tokens to expect for each unit of new weight."""
    added_estimate: int = 0
    removed_estimate: int = 0
    removed_reasoning: int = 0
    reshaped: bool = False

    @classmethod
    def of(cls, request: Requested, tokens: int, messages: int, last: Count | None) -> Count:
        density = tokens / (request.weight + LARGEST_TEMPLATE)
        if last and not last.reshaped and request.weight > last.request.weight + _TELLING_GROWTH:
            density = max(density, (tokens - last.tokens) / (request.weight - last.request.weight))
        return cls(request, tokens, messages, max(1.0, density * _DENSITY_MARGIN))

    def estimate(self, weight: int, hopeful: bool) -> int:
        counted = self.request.weight
        # What takes the place of compacted text is new, and may be denser.
        known = max(min(weight - self.added_estimate, counted - self.removed_estimate), 0)
        tokens: float = self.tokens
        if known < counted or not self.request.plain or self.reshaped:
            fixed = min(self.tokens, LARGEST_TEMPLATE)  # the template's own tokens stay
            paid_for = counted if hopeful else counted - self.removed_reasoning
            share = min(known * _REMAINDER_MARGIN / max(paid_for, 1), 1)
            tokens = fixed + min((self.tokens - fixed) * share, known * self.density) + 16
        return int(tokens + (weight - known) * self.density)


def was_dropped(request: Requested, tokens: int, sent: list[Message], last: Count | None) -> bool:
    """Whether the server counted too few tokens to have read the whole prompt."""
    if tokens < 256:
        return False  # no window is this small, so the count is a placeholder
    if tokens < request.weight * _FAR_UNDER_THE_ESTIMATE and tokens < _FAR_UNDER_THE_WORDS * _words(
        sent
    ):
        return True
    # A template may drop old reasoning at a new user turn, so only tool turns are compared.
    if not (last and last.request.plain and request.plain) or last.reshaped:
        return False
    growth, added = tokens - last.tokens, sent[last.messages :]
    if tokens < 1000 or growth >= last.added_estimate / 10:
        return False
    return all(m.role != "user" for m in added) and _words(added) > max(100, 4 * growth)


def _words(messages: list[Message]) -> int:
    """Fewer tokens than any tokenizer needs for these messages."""
    return sum(len(_WORD.findall(message.content)) for message in messages)
