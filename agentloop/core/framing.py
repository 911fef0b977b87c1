"""What a request says besides the conversation: its tools, its notes and its prefill."""

from __future__ import annotations

import math
from typing import NamedTuple

from ..messages import FRAME_TOKENS, Message
from ..request import EFFORTS, Prefill, Request, ToolSchema, Trial
from ..thinking import AUTO
from ..util.text import estimate_tokens
from . import facts, prompts, trials
from .budget.ledger import NOTHING, UNLIMITED, Amount
from .closing import closed
from .commands import Ask
from .effort import effort_of, effort_to_send
from .recovery.actions import MOST_CLOSINGS
from .snapshot import NOTE_TOKENS, SHORTEST_ANSWER, Snapshot
from .spec import FINAL_RESULT, KEYWORD_CHOICES, tools_estimate

_CLOSING_THINKING = 1024  # some models cannot stop thinking altogether
_REOPENED_THINKING = 32  # after a thought that was closed in the prompt, none is needed
_CLIPPED_STEP = 256  # a call and its result, both shortened as far as they go
_LIMITS_THAT_HURRY = ("total_tokens", "cost", "seconds")


class Framing(NamedTuple):
    tools: tuple[ToolSchema, ...]
    tool_choice: str
    notes: str
    estimated_tokens: int
    """Of these, and of the instructions."""
    trial: Trial | None


def framing_of(snapshot: Snapshot) -> Framing:
    tools, tool_choice = _tools(snapshot)
    notes = " ".join(filter(None, (snapshot.state.turn.note, _wrap_up_note(snapshot))))
    trial = trials.next_trial(snapshot)
    estimate = _estimate_with(snapshot, tools) + trials.added_estimate(trial)
    if notes:
        estimate += estimate_tokens(notes) + FRAME_TOKENS
    return Framing(tools, tool_choice, notes, estimate, trial)


def ask(snapshot: Snapshot, framing: Framing, trace: str, limit: int, reserve: Amount) -> Ask:
    """The request, once `plan` has settled its limit and how much of a thought it carries."""
    state, context = snapshot.state, snapshot.state.context
    extra_estimate = framing.estimated_tokens + snapshot.carried_estimate(trace)
    prompt = snapshot.prompt_tokens(extra_estimate)
    trial = framing.trial
    prefill = trials.prefill_for(snapshot, trial) if trial else _prefill(snapshot, trace)
    limit = min(limit, trials.LONGEST.get(trial or "", limit))
    added = _added_messages(snapshot, framing.notes, trace, prefill)
    may_hang_up = _may_hang_up_for_time(snapshot)
    request = Request(
        messages=(*snapshot.spec.system, *context.messages, *added),
        max_tokens=limit,
        tools=framing.tools,
        tool_choice=framing.tool_choice,
        may_open_call=_may_open_call(snapshot, framing, prefill),
        owes_a_call=snapshot.owes_a_call,
        effort=effort_to_send(state, trials.has_trials(snapshot)),
        trial=trial,
        follows_trial=bool(state.turn.times("probe")),
        pause_after=trials.pause_after(snapshot, trial),
        hurried=bool(trial or _is_hurried(snapshot)) and not prefill,
        prefill=prefill,
        reasoning_tokens=_thinking_allowance(snapshot, prefill, trial),
        watch_for_spill=_can_close_again(snapshot) and not (state.turn.text or trial),
        seconds=snapshot.seconds if snapshot.seconds < math.inf else None,
        seconds_to_answer=snapshot.working_seconds if may_hang_up else None,
        time_limit=snapshot.time_limit if may_hang_up else None,
        prompt_tokens=prompt,
        model=state.model,
        failures=state.turn.failures,
        waited=state.turn.waited,
        recoveries=state.new_recoveries,
        seen_messages=context.sent and context.sent + len(snapshot.spec.system),
    )
    has_usual_tools = framing.tools == snapshot.spec.schemas and framing.tool_choice != "none"
    fact = facts.Requested(
        limit,
        prompt,
        weight=context.estimated_tokens + extra_estimate,
        model=snapshot.model.name,
        continues=bool(prefill),
        plain=has_usual_tools and not (added or prefill or trial),
        trial=trial,
    )
    if snapshot.room.free == UNLIMITED:
        return Ask(request, fact, NOTHING, NOTHING, NOTHING)
    keep = reserve.plus(snapshot.amount(_CLIPPED_STEP, 0))
    return Ask(request, fact, snapshot.amount(prompt, limit), reserve, keep)


def _estimate_with(snapshot: Snapshot, tools: tuple[ToolSchema, ...]) -> int:
    spec = snapshot.spec
    in_tools = spec.tools_estimate if tools is spec.schemas else tools_estimate(tools)
    return in_tools + (spec.system[0].estimated_tokens if spec.system else 0)


def _wrap_up_note(snapshot: Snapshot) -> str:
    """A model that has tools must hear it from the user: told in its own voice, it invents results.

    For one that has none, the thought's closing sentence says it, and the thought stays cached.
    """
    if not snapshot.state.stop_reason:
        return ""
    if snapshot.spec.tools:
        return prompts.WRAP_UP
    return "" if snapshot.model.continues and snapshot.state.turn.trace else prompts.WRAP_UP_BRIEFLY


def _tools(snapshot: Snapshot) -> tuple[tuple[ToolSchema, ...], str]:
    tools, choice, state = snapshot.offered, snapshot.tool_choice, snapshot.state
    if choice == "none" and _keeps_tools_in_last_step(snapshot):
        return snapshot.spec.schemas, FINAL_RESULT if tools else "none"
    if choice == "none":
        return tools, FINAL_RESULT if tools else "auto"
    if choice not in KEYWORD_CHOICES and state.turn.times("choice_ignored"):
        # A server that ignores a named choice may still obey this way of saying it.
        return tuple(tool for tool in tools if tool.name == choice), "required"
    broke_a_call = state.turn.note == prompts.BROKEN_CALL and snapshot.model.continues
    if choice == "auto" and (broke_a_call or (snapshot.spec.output and state.objections)):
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
    fixed = _estimate_with(snapshot, snapshot.spec.schemas)
    prompt = snapshot.prompt_tokens(fixed + NOTE_TOKENS + estimate_tokens(turn.trace))
    spare = snapshot.affordable(snapshot.room.share, 2 * prompt)
    return spare >= 2 * snapshot.answer_reserve() and not _has_time_for_one_try_only(snapshot)


def _has_time_for_one_try_only(snapshot: Snapshot) -> bool:
    """With less time still, only the cached prompt could give an answer at all."""
    if not (pace := snapshot.state.pace):
        return snapshot.seconds < math.inf and snapshot.state.stop_reason == "seconds"
    answer = SHORTEST_ANSWER * 4 * pace.writing
    uncached = max(pace.reading * snapshot.state.context.largest_count, pace.wait) + answer
    return uncached <= snapshot.seconds < uncached + pace.wait + answer


def _prefill(snapshot: Snapshot, trace: str) -> Prefill | None:
    """The start of the model's turn, where the server can go on from one."""
    turn = snapshot.state.turn
    gave_up = turn.times(remedy="close_thought") > 1 and not turn.text
    if gave_up or not (snapshot.model.continues or snapshot.continues_answer):
        return None
    gave_no_answer = turn.times("no_answer")
    if not (trace or turn.text):
        # An empty thought keeps the cached prefix, which a template's thinking switch may change.
        skips_thought = _is_hurried(snapshot) and snapshot.state.traces and not gave_no_answer
        return Prefill(closed("", ""), "", True, turn.form) if skips_thought else None
    if turn.thought_shut or gave_no_answer:
        return Prefill(closed(trace, _closing_sentence(snapshot)), turn.text, True, turn.form)
    return Prefill(trace, turn.text, turn.hurried or turn.thought_over, turn.form)


def _closing_sentence(snapshot: Snapshot) -> str:
    has_chosen_to_answer = snapshot.state.turn.times("probe", "close_thought")
    if snapshot.offered and not has_chosen_to_answer:
        return prompts.ACT_NOW
    return prompts.STOPPING if snapshot.state.stop_reason else prompts.ANSWER_NOW


def _added_messages(
    snapshot: Snapshot, notes: str, trace: str, prefill: Prefill | None
) -> list[Message]:
    """What follows the conversation. With no prefill, a thought that was stopped is quoted here."""
    added = []
    if snapshot.state.turn.hurried and not prefill:
        if trace.strip():  # in the model's voice, since a trace may quote tool results
            added.append(Message("assistant", prompts.NOTES_SO_FAR.format(trace=trace)))
        notes = notes or prompts.STOP_THINKING
    return [*added, Message("user", notes)] if notes else added


def _thinking_allowance(
    snapshot: Snapshot, prefill: Prefill | None, trial: Trial | None
) -> int | None:
    if trial or (prefill and prefill.closed):
        return _REOPENED_THINKING
    if snapshot.state.turn.hurried:
        return _CLOSING_THINKING
    left = snapshot.thinking_left
    return int(max(left, 1)) if left < math.inf else None


def _is_hurried(snapshot: Snapshot) -> bool:
    return snapshot.state.turn.hurried or snapshot.state.stop_reason in _LIMITS_THAT_HURRY


def _can_close_again(snapshot: Snapshot) -> bool:
    """Whether a hang-up could be followed by another request."""
    closings = snapshot.state.turn.times(remedy="close_thought")
    return closings < MOST_CLOSINGS and not snapshot.state.stop_reason


def _may_hang_up_for_time(snapshot: Snapshot) -> bool:
    """Hanging up on a whole reply saves nothing of it, so it is done only to leave tools behind."""
    if snapshot.seconds == math.inf or snapshot.state.stop_reason:
        return False
    return snapshot.model.streams or not snapshot.can_only_answer


def _may_open_call(snapshot: Snapshot, framing: Framing, prefill: Prefill | None) -> bool:
    """Beginning a forced call leaves no room to think, so one who asked for effort gets it first.

    Should a begun call go wrong, the next try is asked for in words.
    """
    if framing.tool_choice == "auto" or snapshot.state.turn.times("unusable_call") % 2:
        return False
    wants_little_thought = effort_of(snapshot.state) in (None, AUTO, *EFFORTS[:2])
    may_skip_thought = wants_little_thought and not snapshot.state.owes_work
    return bool(prefill) or _is_hurried(snapshot) or may_skip_thought
