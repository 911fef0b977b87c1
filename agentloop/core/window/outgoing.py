"""The conversation as it goes out: how big it is, and how it shrinks."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import partial

from ...messages import Message
from ...request import PLAIN_TEMPLATE
from ...util.text import clip, leaves, with_strings
from .. import prompts
from ..facts import Compacted, Requested
from .estimate import LARGEST_TEMPLATE, Count, was_dropped

FULL_ENOUGH = 0.75
"""The share of a window that a prompt may take. The rest is for the reply."""
WORTH_SUMMARISING = 200
"""Fewer tokens than this would not make room for the summary itself."""
_SHORTEST_CLIP = 200


@dataclass
class Context:
    """The outgoing messages, measured against the server's last count."""

    messages: list[Message] = field(default_factory=list)
    estimated_tokens: int = 0
    sent: int = 0
    """How many of the messages an earlier step was sent."""
    largest_count: int = 0
    _last: Count | None = None

    def append(self, message: Message) -> None:
        self.messages.append(message)
        self.estimated_tokens += message.estimated_tokens
        if self._last:
            self._last.added_estimate += message.estimated_tokens

    def estimate(self, extra_estimate: int, template_tokens: int, *, hopeful: bool = False) -> int:
        """The tokens in a prompt of these messages and `extra_estimate` more, on the high side.

        Taking reasoning out may save nothing, since many templates drop it. `hopeful` assumes that
        it does save.
        """
        estimate = self.estimated_tokens + extra_estimate
        return self._last.estimate(estimate, hopeful) if self._last else estimate + template_tokens

    def doubt(self, template_tokens: int) -> int:
        """How far off the estimate could be: the size of what the server has not yet counted."""
        if self._last:
            return min(self._last.added_estimate, self.estimated_tokens) + 32
        return self.estimated_tokens + max(LARGEST_TEMPLATE + PLAIN_TEMPLATE - template_tokens, 32)

    def calibrate(self, request: Requested, tokens: int) -> None:
        self._last = Count.of(request, tokens, len(self.messages), self._last)

    def forget_counts(self) -> None:
        """Another model counts in its own way, and is not sent the first one's reasoning."""
        self._last, self.largest_count = None, 0

    def was_dropped(self, request: Requested, tokens: int) -> bool:
        return was_dropped(request, tokens, self.messages, self._last)

    def compact(self, fact: Compacted) -> None:
        old, new = self.messages[: fact.before], self.messages[fact.before :]
        if fact.only_reasoning:
            self._mask_reasoning(fact.before)
            return
        if fact.how == "mask":
            old = [_masked(message) for message in old]
        elif fact.how == "clip":
            old = [_clipped(message, fact.characters) for message in old]
        else:
            # The notes join a turn of the model's, so tool text never speaks as the user.
            old = [message for message in old if message.role in ("system", "user")]
            content = f"{prompts.SUMMARY_HEAD}{fact.summary}\n\n{new[0].content}".rstrip()
            thought = new[0].reasoning
            if thought and thought.stands_for_its_message:
                thought = None
            new[0] = replace(new[0], content=content, reasoning=thought)
        self.sent = max(0, self.sent - len(self.messages) + len(old) + len(new))
        kept = old + new
        estimate = sum(message.estimated_tokens for message in kept)
        if last := self._last:
            last.removed_estimate += max(self.estimated_tokens - estimate, 0)
            last.removed_reasoning += _reasoning_estimate(self.messages) - _reasoning_estimate(kept)
            last.reshaped = True
        self.messages, self.estimated_tokens = kept, estimate

    def _mask_reasoning(self, before: int) -> None:
        last = self._last
        for position, message in enumerate(self.messages[:before]):
            lighter = _without_reasoning(message)
            saved = message.estimated_tokens - lighter.estimated_tokens
            self.messages[position] = lighter
            self.estimated_tokens -= saved
            if last and not last.reshaped and position >= last.messages:
                last.added_estimate -= saved  # the server has never counted it
            elif last:
                last.removed_estimate += saved
                last.removed_reasoning += saved

    def plan_reasoning_mask(self) -> Compacted | None:
        """Take out earlier turns' reasoning, or else this turn's, up to any that is signed."""
        messages = self.messages
        turn = max((i for i, message in enumerate(messages) if message.role == "user"), default=0)
        signed = (
            i for i, m in enumerate(messages) if i > turn and m.reasoning and m.reasoning.opaque
        )
        for before in (turn, next(signed, len(messages))):
            if _reasoning_estimate(messages[:before]) >= WORTH_SUMMARISING:
                return Compacted("mask", before, only_reasoning=True)
        return None

    def plan_mask(self, excess: float) -> Compacted | None:
        """Mask old results and traces until `excess` tokens are gone. The last step stays."""
        saved = before = 0
        for position, message in enumerate(self.messages[: self._last_step()], 1):
            if saved >= excess:
                break
            if (masked := _masked(message)) is not message:
                saved, before = saved + message.estimated_tokens - masked.estimated_tokens, position
        return Compacted("mask", before) if before else None

    def plan_mask_of_all(self) -> Compacted | None:
        """The last step too, when nothing less leaves room for an answer."""
        can_shrink = any(_masked(message) is not message for message in self.messages)
        return Compacted("mask", len(self.messages)) if can_shrink else None

    def plan_summary(self, most: float, worthwhile: float) -> int | None:
        """Where to cut, so that `most` tokens or fewer are summarised and `worthwhile` freed."""
        total = freed = 0
        cut = None
        for position, message in enumerate(self.messages[: self._last_step() + 1]):
            if message.role == "assistant" and freed >= worthwhile:
                if cut and total > most:
                    break
                cut = position
            total += message.estimated_tokens
            freed += message.estimated_tokens if message.role in ("assistant", "tool") else 0
        return cut

    def plan_clip(self, excess: float) -> Compacted | None:
        """Shorten the longest results, traces and arguments, by half at most at a time."""
        longest = max(map(_clippable, self.messages), default=0)
        if longest <= _SHORTEST_CLIP:
            return self._plan_image_mask()
        characters = max(_SHORTEST_CLIP, longest // 2, longest - int(excess * 3) - 100)
        return Compacted("clip", len(self.messages), characters=characters)

    def _plan_image_mask(self) -> Compacted | None:
        """An image cannot be shortened, so the oldest result that has one goes whole."""
        for position, message in enumerate(self.messages, 1):
            if message.role == "tool" and message.images:
                return Compacted("mask", position)
        return None

    def _last_step(self) -> int:
        positions = range(len(self.messages) - 1, -1, -1)
        return next((i for i in positions if self.messages[i].role == "assistant"), 0)


def _masked(message: Message) -> Message:
    mask = prompts.MASKED_RESULT
    if message.role == "tool" and (message.images or len(message.content) > 2 * len(mask)):
        return replace(message, content=mask, images=())
    return _without_reasoning(message)


def _without_reasoning(message: Message) -> Message:
    if (thought := message.reasoning) and (thought.text or thought.opaque):
        return replace(message, reasoning=replace(thought, text="", opaque=None))
    return message


def _clippable(message: Message) -> int:
    if message.role != "assistant":
        return len(message.content) if message.role == "tool" else 0
    thought = message.reasoning
    texts = [v for c in message.tool_calls for v in leaves(c.arguments) if isinstance(v, str)]
    return max(map(len, [thought.text if thought and not thought.opaque else "", *texts]))


def _clipped(message: Message, characters: int) -> Message:
    if _clippable(message) <= characters:
        return message
    shorten = partial(clip, limit=characters)
    if message.role == "tool":
        return replace(message, content=shorten(message.content))
    if (thought := message.reasoning) and not thought.opaque:
        thought = replace(thought, text=shorten(thought.text))
    calls = (replace(c, arguments=with_strings(c.arguments, shorten)) for c in message.tool_calls)
    return replace(message, reasoning=thought, tool_calls=tuple(calls))


def _reasoning_estimate(messages: list[Message]) -> int:
    return sum(message.reasoning.estimated_tokens for message in messages if message.reasoning)
