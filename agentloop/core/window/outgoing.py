"""The conversation as it goes out: how big it is, and how it shrinks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ...messages import Message
from ...request import PLAIN_TEMPLATE
from .. import prompts
from ..facts import Compacted, Requested
from .call_ids import CallIds
from .estimate import LARGEST_TEMPLATE, Count, was_dropped
from .shrink import clippable, clipped, masked, not_summarised, without_reasoning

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
    earlier: int = 0
    """How many of the messages come before this run's prompt."""
    largest_count: int = 0
    _last: Count | None = None
    _notes: str = ""
    _ids: CallIds = field(default_factory=CallIds)

    @classmethod
    def of(cls, messages: Sequence[Message], earlier: int) -> Context:
        """A history as it goes out, after the compactions that it is marked with."""
        context, mask_at, summary_at = cls(earlier=earlier), 0, 0
        for position, message in enumerate(messages):
            context.append(message)
            mask_at = position if message.masks_earlier else mask_at
            summary_at = position if message.summary_of_earlier else summary_at
        if mask_at:
            context.compact(Compacted("mask", mask_at))
        if summary_at:
            context.compact(context.summary(summary_at, messages[summary_at].summary_of_earlier))
        return context

    def append(self, message: Message) -> None:
        message = self._ids.made_unique(message)
        if message.is_partial:
            content = f"{message.content}\n\n{prompts.STOPPED_HERE}".lstrip()
            message = replace(message, content=content)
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
            old = [masked(message) for message in old]
        elif fact.how == "clip":
            old = [clipped(m, fact.characters, i < fact.earlier) for i, m in enumerate(old)]
        else:
            # The notes join a turn of the model's, so tool text never speaks as the user.
            stay = not_summarised(old, fact.earlier)
            self.earlier -= sum(i not in stay for i in range(min(self.earlier, len(old))))
            old = [message for position, message in enumerate(old) if position in stay]
            self._notes = "" if fact.summary == prompts.NO_SUMMARY else fact.summary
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

    def summary(self, before: int, notes: str = "") -> Compacted:
        """With no new notes, the old ones stay, and the next turn may try again."""
        if notes:
            spared = len(self.messages) - before
            return Compacted("summary", before, notes, earlier=self.earlier, spared=spared)
        old = self._notes.removesuffix(prompts.NO_LATER_SUMMARY)
        notes = old + prompts.NO_LATER_SUMMARY if old else prompts.NO_SUMMARY
        return Compacted("summary", before, notes, earlier=self.earlier)

    def _mask_reasoning(self, before: int) -> None:
        last = self._last
        for position, message in enumerate(self.messages[:before]):
            lighter = without_reasoning(message)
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
            if (lighter := masked(message)) is not message:
                saved += message.estimated_tokens - lighter.estimated_tokens
                before = position
        return Compacted("mask", before) if before else None

    def plan_mask_of_all(self) -> Compacted | None:
        """The last step too, when nothing less leaves room for an answer."""
        can_shrink = any(masked(message) is not message for message in self.messages)
        return Compacted("mask", len(self.messages)) if can_shrink else None

    def plan_summary(self, most: float, worthwhile: float) -> int | None:
        """Where to cut, so that `most` tokens or fewer are summarised and `worthwhile` freed."""
        total = freed = last_asked = 0
        cut = None
        for position, message in enumerate(self.messages[: self._last_step() + 1]):
            if message.role == "assistant" and freed >= worthwhile:
                if cut and total > most:
                    break
                cut = position
            total += message.estimated_tokens
            if message.role == "user":  # a cut keeps the last one before it, and this run's own
                freed += last_asked
                last_asked = message.estimated_tokens if position < self.earlier else 0
            elif message.role != "system":
                freed += message.estimated_tokens
        return cut

    def plan_clip(self, excess: float) -> Compacted | None:
        """Shorten the longest results, traces and arguments and old words, by half at most."""
        lengths = (clippable(m, i < self.earlier) for i, m in enumerate(self.messages))
        longest = max(lengths, default=0)
        if longest <= _SHORTEST_CLIP:
            return self._plan_image_mask()
        characters = max(_SHORTEST_CLIP, longest // 2, longest - int(excess * 3) - 100)
        return Compacted("clip", len(self.messages), characters=characters, earlier=self.earlier)

    def _plan_image_mask(self) -> Compacted | None:
        """An image cannot be shortened, so the oldest result that has one goes whole."""
        for position, message in enumerate(self.messages, 1):
            if message.role == "tool" and message.images:
                return Compacted("mask", position)
        return None

    def _last_step(self) -> int:
        positions = range(len(self.messages) - 1, -1, -1)
        return next((i for i in positions if self.messages[i].role == "assistant"), 0)


def _reasoning_estimate(messages: list[Message]) -> int:
    return sum(message.reasoning.estimated_tokens for message in messages if message.reasoning)
