"""What to do when a reply is cut off: the first of `_RULES` that has a remedy."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from ...markup.calls import find_printed
from ...messages import Cause, Usage
from ...request import Reply
from .. import prompts
from ..snapshot import NOTE_TOKENS, SHORTEST_ANSWER, Snapshot
from .actions import (
    MOST_CLOSINGS,
    MOST_REASKS,
    Verdict,
    against_choice,
    ask_again,
    close_thought,
    failed,
    is_bare,
    out_of_room,
    partial_answer,
    recover,
)

_LONGEST_JOINED_ANSWER = 65_536
_MOST_COMPACTIONS = 2
_MOST_RAISES = 2
# The first three are judgements, checked against the recovery benchmark and not fitted to data.
_AT_THE_WINDOW = 0.97  # a limit that was sized to the window, give or take the prompt's estimate
_FAR_FROM_THE_WINDOW = 0.9  # below this, it was not the window that ended a reply
_WORTH_RAISING = 1.25  # any less room would pay for the reply again, only to cut it again
_SMALLEST_LIMIT = 1000  # no server has a window or a silent output cap under this


@dataclass(frozen=True)
class _Cut:
    """What is known of one cut."""

    cause: Cause
    reply: Reply
    limit: int
    filled_context: bool
    """It stopped short of its limit, because the context was full."""
    at_window: bool
    """The context left no room for more than this."""
    has_room: bool
    """The ceiling, the context and the budget all allow a higher limit."""
    can_raise: bool
    """And the server would honour it."""
    held_by_budget: bool
    """The budget is what stands in the way of a higher limit."""

    @property
    def usage(self) -> Usage:
        return self.reply.usage

    @property
    def detail(self) -> str:
        return f"The reply was cut at {self.usage.output_tokens:,} tokens."


def after_cut(snapshot: Snapshot, reply: Reply) -> Verdict:
    cut = _examine(snapshot, reply)
    for rule in _RULES:
        if verdict := rule(snapshot, cut):
            return verdict
    return _ask_for_less(snapshot, cut)


def _examine(snapshot: Snapshot, reply: Reply) -> _Cut:
    assert snapshot.state.request
    limit, usage = snapshot.state.request.max_tokens, reply.usage
    _, text = snapshot.state.draft()
    cause: Cause = "cut_in_answer" if text.strip() else "cut_in_reasoning"
    if reply.tool_calls or (snapshot.spec.schemas and find_printed(text, snapshot.spec.schemas)):
        cause = "cut_in_call"
    short = _why_short(snapshot, usage, limit)
    # With the server's count in hand, the context and the run may have more room than was thought.
    by_window = snapshot.window - usage.input_tokens
    by_budget = snapshot.affordable(snapshot.room.share, 2 * usage.input_tokens)
    by_budget -= snapshot.answer_reserve()
    below_ceiling = limit < snapshot.ceiling
    has_room = below_ceiling and min(by_window, by_budget) > limit * _WORTH_RAISING
    return _Cut(
        cause,
        reply,
        limit,
        filled_context=short == "context",
        at_window=short == "context"
        or usage.input_tokens + limit >= snapshot.window * _AT_THE_WINDOW,
        has_room=has_room,
        can_raise=has_room and not short,
        held_by_budget=below_ceiling and by_budget <= by_window and not has_room,
    )


def _why_short(snapshot: Snapshot, usage: Usage, limit: int) -> Literal["context", "cap"] | None:
    """A reply that stops short of its limit has filled the context, or met a silent output cap."""
    output, window = usage.output_tokens, snapshot.model.context_window
    if usage.totals_estimated or output >= limit - 2:
        return None
    if window:
        is_capped = usage.total_tokens < window * _FAR_FROM_THE_WINDOW
    else:  # caps are round numbers
        is_capped = output >= _SMALLEST_LIMIT and (output % 256 in (0, 255) or output % 100 == 0)
    if is_capped:
        return "cap"
    return "context" if usage.total_tokens >= _SMALLEST_LIMIT else None


def _close_a_thought_past_its_allowance(snapshot: Snapshot, cut: _Cut) -> Verdict | None:
    if cut.cause == "cut_in_reasoning" and snapshot.thinking_left <= 0:
        return close_thought(snapshot, "allowance")
    return None


def _compact_a_full_context(snapshot: Snapshot, cut: _Cut) -> Verdict | None:
    tried_enough = snapshot.state.turn.times("context_full") >= _MOST_COMPACTIONS
    if not cut.at_window or tried_enough or is_bare(snapshot):
        return None
    goes_on = snapshot.model.continues and cut.cause != "cut_in_call"
    return recover(
        snapshot,
        "context_full",
        "compact",
        "The context filled up during the reply.",
        keep="reply" if goes_on else "nothing",
        window=cut.usage.total_tokens if cut.filled_context else None,
    )


def _insist_on_a_forced_call(snapshot: Snapshot, cut: _Cut) -> Verdict | None:
    """More of this prose would be no use."""
    if cut.cause != "cut_in_answer" or cut.can_raise:
        return None
    complaint = against_choice(snapshot, ())
    return ask_again(snapshot, "choice_ignored", complaint) if complaint else None


def _keep_a_last_answer(snapshot: Snapshot, cut: _Cut) -> Verdict | None:
    """A last answer that is cut stands as far as it got, if the run cannot pay to go on with it."""
    if cut.cause != "cut_in_answer" or not snapshot.state.stop_reason or snapshot.room.crowded:
        return None
    spare = snapshot.affordable(snapshot.room.free, cut.usage.total_tokens + NOTE_TOKENS)
    if spare >= SHORTEST_ANSWER:
        return None
    return partial_answer(snapshot, snapshot.scarcest(cut.usage.input_tokens))


def _continue(snapshot: Snapshot, cut: _Cut) -> Verdict | None:
    model = snapshot.model
    if not (model.continues or (model.continues_answers and cut.cause == "cut_in_answer")):
        return None
    if cut.at_window:
        return None
    turn, ceiling = snapshot.state.turn, snapshot.ceiling
    if cut.cause == "cut_in_reasoning":
        is_worth_it = bool(cut.reply.reasoning) and not turn.hurried
    else:
        answered = turn.usage.output_tokens - turn.usage.reasoning_tokens
        is_endless = answered >= max(_LONGEST_JOINED_ANSWER, 2 * ceiling)
        is_worth_it = cut.cause == "cut_in_answer" and bool(cut.reply.text) and not is_endless
    if not is_worth_it:
        return None
    return recover(snapshot, cut.cause, "continue", cut.detail, "reply", max_tokens=ceiling)


def _raise_the_limit(snapshot: Snapshot, cut: _Cut) -> Verdict | None:
    if not cut.can_raise or snapshot.state.turn.times(remedy="raise_limit") >= _MOST_RAISES:
        return None
    keeps_thought = snapshot.model.continues and cut.cause == "cut_in_call"
    return recover(
        snapshot,
        cut.cause,
        "raise_limit",
        cut.detail,
        keep="trace" if keeps_thought else "nothing",
        max_tokens=snapshot.ceiling,
    )


def _wrap_up(snapshot: Snapshot, cut: _Cut) -> Verdict | None:
    if not cut.held_by_budget or snapshot.state.stop_reason:
        return None
    limit = snapshot.scarcest(cut.usage.input_tokens)
    return recover(snapshot, limit, "wrap_up", cut.detail, keep="trace")


def _close_a_thought_that_took_the_room(snapshot: Snapshot, cut: _Cut) -> Verdict | None:
    is_mostly_thought = cut.usage.reasoning_tokens * 2 > cut.usage.output_tokens
    if cut.cause == "cut_in_reasoning" or (is_mostly_thought and not snapshot.state.turn.hurried):
        return close_thought(snapshot, cut.cause, cut.detail)
    return None


_RULES: tuple[Callable[[Snapshot, _Cut], Verdict | None], ...] = (
    _close_a_thought_past_its_allowance,
    _compact_a_full_context,
    _insist_on_a_forced_call,
    _keep_a_last_answer,
    _continue,
    _raise_the_limit,
    _wrap_up,
    _close_a_thought_that_took_the_room,
)


def _ask_for_less(snapshot: Snapshot, cut: _Cut) -> Verdict:
    is_call = cut.cause == "cut_in_call"
    if snapshot.state.turn.times(remedy="ask_smaller") >= MOST_CLOSINGS:
        what = "tool call" if is_call else "answer"
        return out_of_room(snapshot, f"The model's {what} was cut off every time")
    words = prompts.CALL_TOO_LONG if is_call else prompts.ANSWER_TOO_LONG
    note = words.format(tokens=cut.usage.output_tokens)
    return recover(snapshot, cut.cause, "ask_smaller", cut.detail, keep="nothing", note=note)


def after_restart(snapshot: Snapshot, reply: Reply) -> Verdict:
    if snapshot.state.turn.times("continuation_ignored") >= MOST_REASKS:
        return failed(snapshot, "The server keeps starting over when asked to continue.")
    detail = "The server did not go on from where the reply was cut."
    if (snapshot.state.turn.hurried or reply.hung_up) and not snapshot.state.turn.text:
        return recover(snapshot, "continuation_ignored", "close_thought", detail)
    return recover(snapshot, "continuation_ignored", "ask_again", detail, keep="nothing")
