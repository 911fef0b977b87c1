"""What each way of compacting does to a message."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from ...messages import Message
from ...util.text import clip, leaves, with_strings
from .. import prompts
from ..facts import Compacted


def marked(message: Message, fact: Compacted) -> Message:
    """The first message that a compaction spared bears it, so that any copy of a history does."""
    if fact.how == "summary":
        return replace(message, summary_of_earlier=fact.summary)
    return replace(message, masks_earlier=True)


def masked(message: Message) -> Message:
    mask = prompts.MASKED_RESULT
    if message.role == "tool" and (message.images or len(message.content) > 2 * len(mask)):
        return replace(message, content=mask, images=())
    return without_reasoning(message)


def without_reasoning(message: Message) -> Message:
    if (thought := message.reasoning) and (thought.text or thought.opaque):
        return replace(message, reasoning=replace(thought, text="", opaque=None))
    return message


def not_summarised(messages: Sequence[Message], earlier: int) -> set[int]:
    """Instructions stay, with this turn's user messages and the one that the notes will answer."""
    asked = [position for position, message in enumerate(messages) if message.role == "user"]
    told = (position for position, message in enumerate(messages) if message.role == "system")
    return {*told, *asked[-1:], *(position for position in asked if position >= earlier)}


def clippable(message: Message, is_earlier: bool) -> int:
    """The length of its longest text that may be shortened."""
    texts = [v for c in message.tool_calls for v in leaves(c.arguments) if isinstance(v, str)]
    if (thought := message.reasoning) and not thought.opaque:
        texts.append(thought.text)
    if _may_lose_content(message, is_earlier):
        texts.append(message.content)
    return max(map(len, texts), default=0)


def clipped(message: Message, characters: int, is_earlier: bool) -> Message:
    if clippable(message, is_earlier) <= characters:
        return message
    shorten = partial(clip, limit=characters)
    if _may_lose_content(message, is_earlier):
        message = replace(message, content=shorten(message.content))
    if (thought := message.reasoning) and not thought.opaque:
        thought = replace(thought, text=shorten(thought.text))
    calls = (replace(c, arguments=with_strings(c.arguments, shorten)) for c in message.tool_calls)
    return replace(message, reasoning=thought, tool_calls=tuple(calls))


def _may_lose_content(message: Message, is_earlier: bool) -> bool:
    return message.role == "tool" or (is_earlier and message.role != "system")
