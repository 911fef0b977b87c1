"""A conversation is its turns, and each turn is a run that stores only its own messages.

A turn's history is read back from the turns before it, newest first, as far as the latest summary.
So a turn costs the same however long the conversation has grown. Only the last turn may still
change, so an old turn always gets the same history, and its facts fold as they did.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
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
    """Each with the place of the message that bears it, counted from this turn's first."""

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
            elif fact.spared:
                compactions.append((len(state.messages) - fact.spared, fact))
        return cls(run_id, state, compactions)

    @property
    def is_over(self) -> bool:
        return bool(self.state.ended and self.state.ended.status != "paused")

    def messages(self, *, is_followed: bool) -> list[Message]:
        state = self.state
        status = state.ended and state.ended.status
        if status == "failed" and not state.steps:
            # The prompt itself may be what the server refused, and would fail each later turn.
            return list(state.started.messages[:-1])
        said = said_so_far(state)
        has_answered = said[-1].role == "assistant" or (state.answer_checked and not state.unheard)
        return [*said, _NO_ANSWER] if is_followed and not has_answered else said


class Recalled(NamedTuple):
    messages: list[Message]
    last: PastTurn | None


def recall(newest_first: Iterable[PastTurn], *, whole: bool = False) -> Recalled:
    """The history that the next turn starts from, or else the `whole` of it as it stands."""
    backwards, marks, last = list[Message](), list[tuple[int, facts.Compacted]](), None
    for turn in newest_first:
        backwards += reversed(turn.messages(is_followed=bool(last) or not whole))
        marks += [(len(backwards) - 1 - place, fact) for place, fact in turn.compactions]
        last = last or turn
        if not whole and any(at < len(backwards) and fact.how == "summary" for at, fact in marks):
            break
    for at, fact in marks:
        if at < len(backwards):
            backwards[at] = marked(backwards[at], fact)
    return Recalled(backwards[::-1], last)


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
