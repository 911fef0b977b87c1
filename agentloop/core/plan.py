"""Plan the next request, so that it fits the context and the run's limits."""

from __future__ import annotations

import math
from typing import NamedTuple

from ..messages import Message
from ..request import EFFORTS, PLAIN_TEMPLATE, Prefill, Request, ToolSchema
from ..util.text import clip, estimate_tokens
from . import facts
from .budget.ledger import NOTHING, Amount
from .closing import ACT_NOW, ANSWER_NOW, closed
from .commands import Ask, AwaitRoom, BackOff, Command
from .recovery.actions import MOST_CLOSINGS, NO_SUMMARY, exhausted, recover
from .snapshot import CLOSING_TOKENS, NOTE_TOKENS, SHORTEST_ANSWER, Snapshot
from .spec import FINAL_RESULT, KEYWORD_CHOICES
from .window.compact import fit_context

_WARN_AFTER_STALE_STEPS = 4
_STOP_AFTER_STALE_STEPS = 8
_EARLY_STEPS = 3
_MOST_CARRIED = 2048
_CLOSING_THINKING = 1024  # some models cannot stop thinking altogether
_REOPENED_THINKING = 32  # after a thought that was closed in the prompt, none is needed
_STOP_THINKING = "Stop thinking, and go on from your notes: answer now, or make your tool call."
_WRAP_UP = (
    "You must stop now, and can use no more tools. Give your best answer from what you have, "
    "briefly, and say what is unfinished."
)
_WRAP_UP_BRIEFLY = "You must be brief. Give the answer itself first."
_STOPPING = "I must stop thinking now. I will give the answer itself first, and be brief."
_CIRCLING = (
    "You keep making the same calls and getting the same results. Try another way, or answer."
)


class _Framing(NamedTuple):
    """What a request holds besides the conversation."""

    tools: tuple[ToolSchema, ...]
    tool_choice: str
    notes: str
    estimated_tokens: int


def plan_request(snapshot: Snapshot) -> Command:
    state, turn = snapshot.state, snapshot.state.turn
    if turn.back_off and not snapshot.has_waited:
        return BackOff(turn.failures, turn.back_off.retry_after, snapshot.seconds)
    if len(state.steps) >= (state.budget.steps or math.inf):
        return exhausted(snapshot, "steps")
    if snapshot.seconds <= 0:
        return exhausted(snapshot, "seconds")
    if not state.stop_reason and (turning_point := _check_progress(snapshot)):
        return turning_point

    framing = _framing(snapshot)
    if compaction := fit_context(snapshot, framing.estimated_tokens):
        return compaction
    return (
        _plan_last_step(snapshot, framing) if state.stop_reason else _plan_step(snapshot, framing)
    )


def _framing(snapshot: Snapshot) -> _Framing:
    tools, tool_choice = _tools(snapshot)
    notes = " ".join(filter(None, (snapshot.state.turn.note, _wrap_up_note(snapshot))))
    weight = sum(m.estimated_tokens for m in snapshot.spec.system) + sum(
        tool.estimated_tokens for tool in tools
    )
    return _Framing(
        tools, tool_choice, notes, weight + (estimate_tokens(notes) + 16 if notes else 0)
    )


def _wrap_up_note(snapshot: Snapshot) -> str:
    """A model that has tools must hear it from the user: told in its own voice, it invents results.

    For one that has none, the thought's closing sentence says it, and the thought stays cached.
    """
    if not snapshot.state.stop_reason:
        return ""
    if snapshot.spec.tools:
        return _WRAP_UP
    return "" if snapshot.model.continues and snapshot.state.turn.trace else _WRAP_UP_BRIEFLY


def _plan_step(snapshot: Snapshot, framing: _Framing) -> Command:
    state, turn, fixed = snapshot.state, snapshot.state.turn, framing.estimated_tokens
    trace = turn.trace
    if turn.hurried:
        trace = _shortened(trace, snapshot.window_left(fixed) / 2)
    carried = snapshot.carried_estimate(trace)
    prompt, window_left = (
        snapshot.prompt_tokens(fixed + carried),
        snapshot.window_left(fixed + carried),
    )
    if carried and not turn.hurried and window_left < min(snapshot.wanted_tokens, 256):
        return recover(
            snapshot, "context_full", "close_thought", "No room is left to go on.", "trace"
        )

    limit, reserve = _output_room(snapshot, window_left), NOTHING
    if min(snapshot.room.share) < math.inf:
        answer, last_prompt = (
            snapshot.answer_reserve(),
            prompt - carried + _wrap_up_tokens(snapshot),
        )
        least, reserve = min(limit, answer, 1024), snapshot.amount(last_prompt, answer)
        spare = _spare_output(snapshot, prompt, last_prompt, least)
        if spare >= least:
            # A thought that is cut is paid for again, as part of the last step's prompt.
            limit = min(limit, max(spare - min(spare / 4, _MOST_CARRIED), least))
        elif snapshot.room.crowded and (
            snapshot.room.share == snapshot.room.free or len(state.steps) < _EARLY_STEPS
        ):
            return AwaitRoom()
        else:
            return recover(snapshot, snapshot.scarcest(prompt), "wrap_up", keep="trace")
    return _ask(snapshot, framing, trace, int(limit), reserve)


def _wrap_up_tokens(snapshot: Snapshot) -> int:
    """What a last step adds to a prompt: a note in a turn of its own, and a thought's end."""
    return (
        estimate_tokens(_WRAP_UP if snapshot.spec.tools else _WRAP_UP_BRIEFLY) + 16 + CLOSING_TOKENS
    )


def _spare_output(snapshot: Snapshot, prompt: int, last_prompt: int, least: float) -> float:
    """The output that this request may have, leaving enough for a last step."""
    share, answer = snapshot.room.share, snapshot.answer_reserve()
    spare = snapshot.affordable(share, prompt + last_prompt) - answer
    if spare < least and len(snapshot.state.steps) < _EARLY_STEPS:
        # Even shares too small for anyone to work with are no use, so runs take turns at more.
        turn = min(snapshot.affordable(snapshot.room.free, prompt + last_prompt) - answer, 1024)
        spare = max(spare, turn if turn >= 1024 or not snapshot.room.crowded else 0)
    if spare < least and snapshot.can_only_answer and not snapshot.state.usage.total_tokens:
        # One request is likely to do, so its reserve may rest on a likelier size of the prompt.
        hidden = 2 * (snapshot.model.template_tokens - PLAIN_TEMPLATE)  # which is no overestimate
        likely = snapshot.affordable(share, (prompt + last_prompt - hidden) * 0.8 + hidden) - answer
        spare = min(likely, snapshot.affordable(share, prompt + snapshot.prompt_doubt / 4))
    return spare


def _check_progress(snapshot: Snapshot) -> facts.Recovered | None:
    state = snapshot.state
    if len(state.steps) + 1 == state.budget.steps and not snapshot.can_only_answer:
        return recover(snapshot, "steps", "wrap_up", keep="trace")
    if snapshot.working_seconds <= 0.05:
        return recover(snapshot, "seconds", "wrap_up", keep="trace")
    if state.stale_steps >= _STOP_AFTER_STALE_STEPS:
        return recover(snapshot, "loop", "wrap_up", "The same calls keep giving the same results.")
    if state.stale_steps == _WARN_AFTER_STALE_STEPS and not state.turn.times("loop"):
        return recover(snapshot, "loop", "warn", _CIRCLING, note=_CIRCLING)
    return None


def _tools(snapshot: Snapshot) -> tuple[tuple[ToolSchema, ...], str]:
    tools, choice, state = snapshot.offered, snapshot.tool_choice, snapshot.state
    if choice == "none" and _keeps_tools_in_last_step(snapshot):
        return snapshot.spec.schemas, FINAL_RESULT if tools else "none"
    if choice == "none":
        return tools, FINAL_RESULT if tools else "auto"
    if choice not in KEYWORD_CHOICES and state.turn.times("choice_ignored"):
        # A server that ignores a named choice may still obey this way of saying it.
        return tuple(tool for tool in tools if tool.name == choice), "required"
    if choice == "auto" and snapshot.spec.output and state.objections:
        return tools, "required"
    return tools, choice


def _keeps_tools_in_last_step(snapshot: Snapshot) -> bool:
    """Tools stand at the top of a prompt, so taking them out loses all that the server has cached.

    But a model that sees them may call one regardless. So they stay for the first try, and only if
    the run has the tokens and the time for a second.
    """
    state, turn = snapshot.state, snapshot.state.turn
    if not (state.stop_reason and snapshot.spec.tools and state.request) or state.forced == "none":
        return False
    if turn.times("choice_ignored") or turn.times("unusable_call"):
        return False
    fixed = sum(m.estimated_tokens for m in snapshot.spec.system) + sum(
        tool.estimated_tokens for tool in snapshot.spec.schemas
    )
    prompt = snapshot.prompt_tokens(fixed + NOTE_TOKENS + estimate_tokens(turn.trace))
    has_tokens = (
        snapshot.affordable(snapshot.room.share, 2 * prompt) >= 2 * snapshot.answer_reserve()
    )
    return has_tokens and not _has_time_for_one_try_only(snapshot)


def _has_time_for_one_try_only(snapshot: Snapshot) -> bool:
    """With less time still, only the cached prompt could give an answer at all."""
    if not (pace := snapshot.state.pace):
        return snapshot.seconds < math.inf and snapshot.state.stop_reason == "seconds"
    answer = SHORTEST_ANSWER * 4 * pace.writing
    uncached = max(pace.reading * snapshot.state.context.largest_count, pace.wait) + answer
    return uncached <= snapshot.seconds < uncached + pace.wait + answer


def _plan_last_step(snapshot: Snapshot, framing: _Framing) -> Command:
    """Spend what is left on an answer, giving up as much of the conversation as that takes."""
    state, context, fixed = snapshot.state, snapshot.state.context, framing.estimated_tokens
    prompt, answer = (
        snapshot.prompt_tokens(fixed),
        min(snapshot.answer_reserve(), snapshot.wanted_tokens),
    )
    # A run may go past its fair share to finish, if no other has a claim on the rest.
    room = snapshot.room.share.at_least(snapshot.amount(prompt + NOTE_TOKENS, answer)).at_most(
        snapshot.room.free
    )
    spare = snapshot.affordable(room, prompt)
    if spare < answer and snapshot.room.crowded:
        return AwaitRoom()
    if (excess := answer / 2 - snapshot.affordable(room, prompt * 1.1)) > 0:
        if compaction := context.plan_mask(excess) or context.plan_clip(excess):
            return compaction
        if before := context.plan_summary(math.inf, 200):
            return facts.Compacted("summary", before, NO_SUMMARY)
    trace_room = min(max(spare / 2, spare - answer) - NOTE_TOKENS, snapshot.window_left(fixed) / 2)
    if framing.notes and state.pace and state.pace.reading:  # after a note, it is read afresh
        trace_room = min(trace_room, snapshot.seconds / 4 / state.pace.reading)
    trace = _shortened(state.turn.trace, trace_room)
    weight = fixed + snapshot.carried_estimate(trace)
    prompt = snapshot.prompt_tokens(weight)
    spare = snapshot.affordable(room, prompt)
    if spare < min(SHORTEST_ANSWER, snapshot.wanted_tokens):
        return exhausted(snapshot, snapshot.scarcest(prompt))
    # No reserve stands behind this request to make up for a low estimate.
    spare -= min(spare / 2, snapshot.prompt_doubt)
    limit = min(_output_room(snapshot, snapshot.window_left(weight)), spare)
    return _ask(snapshot, framing, trace, max(int(limit), 1), NOTHING)


def _output_room(snapshot: Snapshot, window_left: float) -> float:
    # The estimate runs high, so whether a prompt truly overflows is left to the server to say.
    in_window = max(window_left, min(snapshot.window / 16, 256), 1)
    return min(snapshot.wanted_tokens, snapshot.unwatched_tokens, in_window)


def _shortened(trace: str, tokens: float) -> str:
    weight = estimate_tokens(trace)
    return (
        trace if weight <= tokens else clip(trace, int(len(trace) * max(tokens, 0) / (weight + 1)))
    )


def _is_hurried(snapshot: Snapshot) -> bool:
    return snapshot.state.turn.hurried or snapshot.state.stop_reason in (
        "total_tokens",
        "cost",
        "seconds",
    )


def _can_close_again(snapshot: Snapshot) -> bool:
    """Whether a hang-up could be followed by another request."""
    closings = snapshot.state.turn.times(remedy="close_thought")
    return closings < MOST_CLOSINGS and not snapshot.state.stop_reason


def _prefill(snapshot: Snapshot, trace: str) -> Prefill | None:
    """The start of the model's turn, where the server can go on from one."""
    state, turn = snapshot.state, snapshot.state.turn
    gave_up = turn.times(remedy="close_thought") > 1 and not turn.text
    # An empty thought keeps the cached prefix, which a template's thinking switch may change.
    skips_thought = _is_hurried(snapshot) and bool(state.traces) and not turn.times("no_answer")
    if gave_up or not (snapshot.model.continues and (trace or turn.text or skips_thought)):
        return None
    if turn.thought_shut or turn.times("no_answer") or not (trace or turn.text):
        ending = ACT_NOW if snapshot.offered else _STOPPING if state.stop_reason else ANSWER_NOW
        return Prefill(closed(trace, ending), turn.text, True, turn.form)
    return Prefill(trace, turn.text, turn.hurried or turn.thought_over, turn.form)


def _may_open_call(snapshot: Snapshot, prefill: Prefill | None) -> bool:
    """Beginning a forced call leaves no room to think, so one who asked for effort gets it first.

    Should a begun call go wrong, the next try is asked for in words.
    """
    if snapshot.state.turn.times("unusable_call") % 2:
        return False
    return (
        bool(prefill)
        or _is_hurried(snapshot)
        or snapshot.state.started.effort in (None, *EFFORTS[:2])
    )


def _ask(snapshot: Snapshot, framing: _Framing, trace: str, limit: int, reserve: Amount) -> Ask:
    tools, tool_choice, notes, fixed = framing
    extra_estimate = fixed + snapshot.carried_estimate(trace)
    state, turn, context = snapshot.state, snapshot.state.turn, snapshot.state.context
    messages, prefill = [*snapshot.spec.system, *context.messages], _prefill(snapshot, trace)
    if turn.hurried and not prefill:
        if trace.strip():  # in the model's voice, since a trace may quote tool results
            messages.append(Message("assistant", f"My notes so far:\n{trace}"))
        notes = notes or _STOP_THINKING
    if notes:
        messages.append(Message("user", notes))

    thinking = _CLOSING_THINKING if turn.hurried else max(snapshot.thinking_left, 1)
    if prefill and prefill.closed:
        thinking = _REOPENED_THINKING
    # Hanging up on a whole reply saves nothing of it, so it is done only to leave tools behind.
    can_hurry = not state.stop_reason and (snapshot.model.streams or not snapshot.can_only_answer)
    timed, prompt = snapshot.seconds < math.inf, snapshot.prompt_tokens(extra_estimate)
    request = Request(
        messages=messages,
        max_tokens=limit,
        tools=tools,
        tool_choice=tool_choice,
        may_open_call=_may_open_call(snapshot, prefill),
        effort=state.started.effort,
        hurried=_is_hurried(snapshot) and not prefill,
        prefill=prefill,
        reasoning_tokens=int(thinking) if thinking < math.inf else None,
        watch_for_spill=_can_close_again(snapshot) and not turn.text,
        seconds=snapshot.seconds if timed else None,
        seconds_to_answer=snapshot.working_seconds if timed and can_hurry else None,
        time_limit=snapshot.time_limit if timed and can_hurry else None,
        prompt_tokens=prompt,
        model=state.model,
        recoveries=state.new_recoveries,
        seen_messages=context.sent and context.sent + len(snapshot.spec.system),
    )
    plain = not (notes or prefill) and tools == snapshot.spec.schemas and tool_choice != "none"
    weight = context.estimated_tokens + extra_estimate
    fact = facts.Requested(limit, prompt, weight, snapshot.model.name, bool(prefill), plain)
    return Ask(request, fact, snapshot.amount(prompt, limit), reserve)
