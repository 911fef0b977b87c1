"""What to do when a reply is cut off."""

from __future__ import annotations

from typing import Literal

from ...messages import Cause, Usage
from ...request import Reply
from ...thinking import period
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
from .unparsed import find_printed

_LONGEST_JOINED_ANSWER = 65_536


def after_cut(snapshot: Snapshot, reply: Reply) -> Verdict:
    state, request, turn, usage = (
        snapshot.state,
        snapshot.state.request,
        snapshot.state.turn,
        reply.usage,
    )
    assert request
    trace, text = state.draft()
    cause: Cause = "cut_in_answer" if text.strip() else "cut_in_reasoning"
    if reply.tool_calls or find_printed(text, ()):
        cause = "cut_in_call"
    if cause == "cut_in_reasoning":
        if period(trace):
            return close_thought(snapshot, "repetition")
        if snapshot.thinking_left <= 0:
            return close_thought(snapshot, "allowance")

    filled, capped = _why_short(snapshot, usage, request.max_tokens)
    at_window = usage.input_tokens + request.max_tokens >= snapshot.window * 0.97
    if (filled or at_window) and not is_bare(snapshot) and turn.times("context_full") < 2:
        keeps = snapshot.model.continues and cause != "cut_in_call"
        window = usage.total_tokens if filled else None
        detail = "The context filled up during the reply."
        return recover(
            snapshot,
            "context_full",
            "compact",
            detail,
            "reply" if keeps else "nothing",
            window=window,
        )

    ceiling = snapshot.ceiling
    # With the server's count in hand, the context and the run may have more room than was thought.
    by_budget = (
        snapshot.affordable(snapshot.room.share, 2 * usage.input_tokens) - snapshot.answer_reserve()
    )
    room = min(snapshot.window - usage.input_tokens, by_budget)
    has_room = request.max_tokens < ceiling and room > request.max_tokens * 1.25
    can_raise = has_room and not (filled or capped)
    if cause == "cut_in_answer" and not can_raise and (complaint := against_choice(snapshot, ())):
        return ask_again(
            snapshot, "choice_ignored", complaint
        )  # more of this prose would be no use
    if cause == "cut_in_answer" and (best := _if_nothing_is_left(snapshot, usage)):
        return best
    detail = f"The reply was cut at {usage.output_tokens:,} tokens."
    if snapshot.model.continues and not (filled or at_window):
        thinking = cause == "cut_in_reasoning" and reply.reasoning and not turn.hurried
        answered = turn.usage.output_tokens - turn.usage.reasoning_tokens
        answering = cause == "cut_in_answer" and reply.text
        if thinking or (answering and answered < max(_LONGEST_JOINED_ANSWER, 2 * ceiling)):
            return recover(snapshot, cause, "continue", detail, "reply", max_tokens=ceiling)
    keep: Literal["trace", "nothing"] = "nothing"
    if snapshot.model.continues and cause == "cut_in_call":
        keep = "trace"
    if can_raise and turn.times(remedy="raise_limit") < 2:
        return recover(snapshot, cause, "raise_limit", detail, keep, max_tokens=ceiling)

    if request.max_tokens < ceiling and room == by_budget and not (has_room or state.stop_reason):
        return recover(
            snapshot, snapshot.scarcest(usage.input_tokens), "wrap_up", detail, keep="trace"
        )

    thinking_took_the_room = usage.reasoning_tokens * 2 > usage.output_tokens and not turn.hurried
    if cause == "cut_in_reasoning" or thinking_took_the_room:
        return close_thought(snapshot, cause, detail)
    what = "tool call" if cause == "cut_in_call" else "answer"
    if turn.times(remedy="ask_smaller") >= MOST_CLOSINGS:
        return out_of_room(snapshot, f"The model's {what} was cut off every time")
    note = (
        f"Your last {what} was too long and was cut off, so it was not used. Keep it well under "
        f"{usage.output_tokens} tokens" + (", and split the work." if what != "answer" else ".")
    )
    return recover(snapshot, cause, "ask_smaller", detail, keep="nothing", note=note)


def _if_nothing_is_left(snapshot: Snapshot, usage: Usage) -> Verdict | None:
    """A last answer that is cut stands as far as it got, if the run cannot pay to go on with it."""
    cannot_go_on = (
        snapshot.affordable(snapshot.room.free, usage.total_tokens + NOTE_TOKENS) < SHORTEST_ANSWER
    )
    if snapshot.state.stop_reason and cannot_go_on and not snapshot.room.crowded:
        return partial_answer(snapshot, snapshot.scarcest(usage.input_tokens))
    return None


def _why_short(snapshot: Snapshot, usage: Usage, limit: int) -> tuple[bool, bool]:
    """A reply that stops short of its limit has filled the context, or met a silent output cap."""
    if usage.totals_estimated or usage.output_tokens >= limit - 2:
        return False, False
    output = usage.output_tokens
    is_round = output >= 1000 and (output % 256 in (0, 255) or output % 100 == 0)
    far_from_full = usage.total_tokens < (snapshot.model.context_window or 0) * 0.9
    capped = (is_round and not snapshot.model.context_window) or far_from_full
    return not capped and usage.total_tokens >= 1000, capped


def after_restart(snapshot: Snapshot, reply: Reply) -> Verdict:
    if snapshot.state.turn.times("continuation_ignored") >= MOST_REASKS:
        return failed(snapshot, "The server keeps starting over when asked to continue.")
    detail = "The server did not go on from where the reply was cut."
    if (snapshot.state.turn.hurried or reply.hung_up) and not snapshot.state.turn.text:
        return recover(snapshot, "continuation_ignored", "close_thought", detail)
    return recover(snapshot, "continuation_ignored", "ask_again", detail, keep="nothing")
