"""A conversation is its turns, and each turn is a run that stores only its own messages.

A turn's history is read back from the turns before it, newest first, as far as the latest summary.
So a turn costs the same however long the conversation has grown. Only the last turn may still
change, so an old turn always gets the same history, and its facts fold as they did.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..messages import Message
from . import facts, prompts
from .state import State
from .window.shrink import marked

_NO_ANSWER = Message("assistant", is_partial=True)  # some templates insist that roles alternate


class PastTurn(NamedTuple):
    run_id: str
    state: State
    """Folded with no history."""
    compactions: list[tuple[int, facts.Compacted]]
    """Each with the place of the message that bears it, counted from this turn's first: below 0,
    it is in an earlier turn."""

    @classmethod
    def of(cls, run_id: str, entries: Sequence[facts.Entry]) -> PastTurn:
        _, at, started = entries[0]
        assert isinstance(started, facts.Started)
        state, compactions = State(started, at), []
        for path, _, fact in entries[1:]:
            if path:
                continue
            if not isinstance(fact, facts.Compacted):
                state.apply(fact)
                continue
            state.reply = None  # all else that it changes needs the history
            if fact.spared:
                compactions.append((len(state.messages) - fact.spared, fact))
        return cls(run_id, state, compactions)

    @property
    def is_over(self) -> bool:
        return bool(self.state.ended and self.state.ended.status != "paused")

    @property
    def was_refused(self) -> bool:
        reply = self.state.reply
        return bool(reply and reply.fault and reply.fault.blames_the_input)

    def messages(self, *, is_followed: bool) -> list[Message]:
        state = self.state
        if state.ended and state.ended.status == "failed" and not state.steps:
            return list(state.started.messages[:-1])  # the user will send the prompt again
        said = said_so_far(state)
        has_given_a_value = state.answer_checked and not state.unheard
        has_answered = said[-1].role == "assistant" or has_given_a_value
        return [*said, _NO_ANSWER] if is_followed and not has_answered else said


class Recalled(NamedTuple):
    messages: list[Message]
    last: PastTurn | None


def recall(newest_first: Iterable[PastTurn], *, whole: bool = False) -> Recalled:
    """The history that the next turn starts from, or else the `whole` of it as it stands."""
    turns = list(newest_first if whole else _back_to_the_summary(newest_first))[::-1]
    messages: list[Message] = []
    for turn in turns:
        start = len(messages)
        messages += turn.messages(is_followed=turn is not turns[-1] or not whole)
        for place, fact in turn.compactions:
            if start + place >= 0:
                messages[start + place] = marked(messages[start + place], fact)
        if turn.was_refused and not whole:
            _withhold_the_unanswered(messages)
    return Recalled(messages, turns[-1] if turns else None)


def _back_to_the_summary(newest_first: Iterable[PastTurn]) -> Iterator[PastTurn]:
    """As far as the turn whose message bears the latest summary."""
    missing = math.inf  # how many more messages it takes to reach that one
    for turn in newest_first:
        yield turn
        missing -= len(turn.messages(is_followed=True))
        summaries = (-place for place, fact in turn.compactions if fact.how == "summary")
        if (missing := min([missing, *summaries])) <= 0:
            return


def _withhold_the_unanswered(messages: list[Message]) -> None:
    """Any of these may be what the server refused, and would then fail each later turn."""
    for place in reversed(range(len(messages))):
        message = messages[place]
        if message.role != "assistant":
            messages[place] = replace(message, content=prompts.WITHHELD, images=())
        elif message.content or message.tool_calls:
            return


def said_so_far(state: State) -> list[Message]:
    """All that the user has seen or said, as valid history, wherever the run stands."""
    calls, messages = state.calls, list(state.messages)
    for call_id in calls.open:
        text = prompts.NOT_FINISHED if call_id in calls.started else prompts.NOT_MADE
        stand_in = Message("tool", text, tool_call_id=call_id, is_error=True)
        messages.append(calls.results.get(call_id, stand_in))
    if state.ended and state.ended.status == "cancelled" and (text := shown_text(state).strip()):
        messages.append(Message("assistant", text, is_partial=True))
    return messages + state.unheard


def shown_text(state: State) -> str:
    """What has been streamed of an answer that is not yet a step's."""
    return state.turn.text + (state.reply.text if state.reply and is_streamed(state) else "")


def is_streamed(state: State) -> bool:
    """No one hears a summary, a draft or a probe."""
    return bool(state.request and state.request.summary_before is None and not state.request.trial)
