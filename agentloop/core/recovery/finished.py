"""What to do when a model stops by itself: accept its reply, unless one of `_RULES` objects."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple

from ...markup.calls import (
    Printed,
    echoes_a_result,
    ends_on_a_call,
    find_printed,
    find_printed_at_end,
    spells_a_call,
)
from ...markup.families import trace_markers
from ...markup.musing import NO_PARSER, plans_a_call, reads_like_thinking
from ...markup.wrappers import has_raw_header
from ...messages import ToolCall
from ...request import Reply
from .. import facts, prompts
from ..snapshot import Snapshot
from .actions import MOST_REASKS, Verdict, against_choice, ask_again, failed, recover

# A model that fails to end its turn begins the next. Servers may hide the token before the role.
_NEXT_TURN = re.compile(r"\s*(?:<\|\w+\|>)*(?:user|assistant|system)(?:<\|\w+\|>|\n)\s*\S")
_RAW_MARKUP = (
    "The reply holds the model's own markup, in a form that cannot be read. Give the server a "
    "reasoning parser for this model."
)


class _Turn(NamedTuple):
    """A reply, joined to what it went on from."""

    reply: Reply
    trace: str
    text: str
    printed: Printed | None
    """Call markup that the server left in it."""
    calls: tuple[ToolCall, ...]


def after_clean_stop(snapshot: Snapshot, reply: Reply) -> Verdict:
    trace, text = snapshot.state.draft()
    printed = None if reply.tool_calls else _printed(snapshot, trace, text)
    turn = _Turn(reply, trace, text, printed, printed.calls if printed else reply.tool_calls)
    for rule in _RULES:
        if verdict := rule(snapshot, turn):
            return verdict
    return facts.Accepted(printed.calls, printed.before) if printed else facts.Accepted()


def _printed(snapshot: Snapshot, trace: str, text: str) -> Printed | None:
    if not (tools := snapshot.spec.schemas):
        return None
    if not text.strip():
        return Printed("", calls) if (calls := find_printed_at_end(trace, tools)) else None
    printed = find_printed(text, tools)
    if not (printed and printed.calls and printed.before):
        return printed
    if snapshot.state.turn.times("unusable_call"):  # it was asked what it meant, and says the same
        return None if printed.is_shown else printed
    # A server that has taken the reasoning out would likely have taken a real call out too.
    reply = snapshot.state.reply
    was_parsed = reply and reply.reasoning and not trace_markers(reply.form)
    return printed if printed.is_plain and not was_parsed else Printed()


def _refuse_an_unusable_call(snapshot: Snapshot, turn: _Turn) -> Verdict | None:
    """A call that came as text may be a quotation, so it is held to more than one in a field."""
    if not (turn.printed or turn.reply.calls_in_text):
        return None
    names = [schema.name for schema in snapshot.offered]
    if not names:
        complaint = prompts.NO_TOOLS_NOW
    elif not turn.calls:
        # Told how to quote one, it has again ended on a call. So it means one, which can be begun.
        insists = snapshot.state.turn.times("unusable_call") and ends_on_a_call(turn.text)
        complaint = prompts.BROKEN_CALL if insists else prompts.UNREADABLE_CALL
    elif any(call.name not in names for call in turn.calls):
        complaint = prompts.NOT_ON_OFFER.format(names=", ".join(names))
    elif any(echoes_a_result(call, snapshot.state.messages) for call in turn.calls):
        complaint = prompts.ECHOED_CALL
    else:
        return None
    return ask_again(snapshot, "unusable_call", complaint)


def _ask_about_signs_of_a_call(snapshot: Snapshot, turn: _Turn) -> Verdict | None:
    """These signs can mislead, so the model is asked only once what it meant."""
    if turn.calls or snapshot.state.turn.times("unusable_call"):
        return None
    if turn.reply.finish_reason == "tool_calls" or spells_a_call(turn.text, snapshot.spec.schemas):
        return ask_again(snapshot, "unusable_call", prompts.UNREADABLE_CALL)
    return None


def _ask_for_a_missing_answer(snapshot: Snapshot, turn: _Turn) -> Verdict | None:
    tries = snapshot.state.turn.times("no_answer")
    speaks_for_another = not tries and _NEXT_TURN.match(turn.text)
    if turn.calls or (turn.text.strip() and not speaks_for_another):
        return None
    if snapshot.spec.allows_empty_answer and snapshot.state.steps and not turn.text.strip():
        return None
    if tries >= MOST_REASKS:
        return failed(
            snapshot,
            f"The model stopped {tries + 1} times without an answer. Run `agentloop doctor` to "
            "check the server's reasoning and tool-call parsers.",
        )
    is_first_try = not (tries or snapshot.state.turn.hurried)
    if snapshot.model.continues and turn.trace.strip() and is_first_try:
        # Its answer is likely in its thought, which need not be paid for again.
        return recover(snapshot, "no_answer", "close_thought", keep="trace")
    note = prompts.NO_ANSWER if snapshot.can_only_answer else prompts.NO_ANSWER_OR_CALL
    # A model that keeps putting its answer in its thinking is asked with thinking off.
    return recover(
        snapshot, "no_answer", "close_thought" if tries else "ask_again", keep="nothing", note=note
    )


def _refuse_raw_markup(snapshot: Snapshot, turn: _Turn) -> Verdict | None:
    was_parsed = turn.reply.reasoning and not trace_markers(turn.reply.form)
    if turn.calls or was_parsed or not has_raw_header(turn.text):
        return None
    if snapshot.state.turn.times("unparsed_reasoning"):
        return failed(snapshot, _RAW_MARKUP)
    note = prompts.NO_THINKING
    return recover(snapshot, "unparsed_reasoning", "ask_again", _RAW_MARKUP, "nothing", note=note)


def _refuse_thinking_as_an_answer(snapshot: Snapshot, turn: _Turn) -> Verdict | None:
    if turn.calls or snapshot.state.traces or not reads_like_thinking(turn.text):
        return None
    if not snapshot.state.turn.times("unparsed_reasoning"):
        note = prompts.NO_THINKING
        return recover(snapshot, "unparsed_reasoning", "ask_again", NO_PARSER, "nothing", note=note)
    if plans_a_call(turn.text, [schema.name for schema in snapshot.offered]):
        return failed(snapshot, NO_PARSER)
    return None


def _hold_to_the_tool_choice(snapshot: Snapshot, turn: _Turn) -> Verdict | None:
    complaint = against_choice(snapshot, turn.calls)
    return ask_again(snapshot, "choice_ignored", complaint) if complaint else None


_RULES: tuple[Callable[[Snapshot, _Turn], Verdict | None], ...] = (
    _refuse_an_unusable_call,
    _ask_about_signs_of_a_call,
    _refuse_raw_markup,
    _ask_for_a_missing_answer,
    _refuse_thinking_as_an_answer,
    _hold_to_the_tool_choice,
)
