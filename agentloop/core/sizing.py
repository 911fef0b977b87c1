"""Plan the next request, so that it fits the context and the run's limits."""

from __future__ import annotations

import math
from typing import NamedTuple

from ..exchange import EFFORTS, PLAIN_TEMPLATE, Prefill, Request, ToolSchema
from ..messages import Message
from ..text import clip, weigh
from . import facts
from .closing import ACT_NOW, ANSWER_NOW, closed
from .commands import Ask, AwaitRoom, BackOff, Command
from .compaction import fit_context
from .ledger import NOTHING, Amount
from .remedies import MOST_CLOSINGS, NO_SUMMARY, exhausted, recover
from .situation import CLOSING_TOKENS, NOTE_TOKENS, SHORTEST_ANSWER, Situation
from .spec import FINAL_RESULT, KEYWORD_CHOICES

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
    weight: int


def plan_request(now: Situation) -> Command:
    state, turn = now.state, now.state.turn
    if turn.back_off and not now.has_waited:
        return BackOff(turn.failures, turn.back_off.retry_after, now.seconds)
    if len(state.steps) >= (state.budget.steps or math.inf):
        return exhausted(now, "steps")
    if now.seconds <= 0:
        return exhausted(now, "seconds")
    if not state.stop_reason and (turning_point := _check_progress(now)):
        return turning_point

    framing = _framing(now)
    if compaction := fit_context(now, framing.weight):
        return compaction
    return _plan_last_step(now, framing) if state.stop_reason else _plan_step(now, framing)


def _framing(now: Situation) -> _Framing:
    tools, tool_choice = _tools(now)
    notes = " ".join(filter(None, (now.state.turn.note, _wrap_up_note(now))))
    weight = sum(m.weight for m in now.spec.system) + sum(tool.weight for tool in tools)
    return _Framing(tools, tool_choice, notes, weight + (weigh(notes) + 16 if notes else 0))


def _wrap_up_note(now: Situation) -> str:
    """A model that has tools must hear it from the user: told in its own voice, it invents results.

    For one that has none, the thought's closing sentence says it, and the thought stays cached.
    """
    if not now.state.stop_reason:
        return ""
    if now.spec.tools:
        return _WRAP_UP
    return "" if now.traits.continues and now.state.turn.trace else _WRAP_UP_BRIEFLY


def _plan_step(now: Situation, framing: _Framing) -> Command:
    state, turn, fixed = now.state, now.state.turn, framing.weight
    trace = turn.trace
    if turn.hurried:
        trace = _shortened(trace, now.window_left(fixed) / 2)
    carried = now.carried_weight(trace)
    prompt, window_left = now.prompt_tokens(fixed + carried), now.window_left(fixed + carried)
    if carried and not turn.hurried and window_left < min(now.wanted_tokens, 256):
        return recover(now, "context_full", "close_thought", "No room is left to go on.", "trace")

    limit, reserve = _output_room(now, window_left), NOTHING
    if min(now.room.share) < math.inf:
        answer, last_prompt = now.answer_reserve(), prompt - carried + _wrap_up_tokens(now)
        least, reserve = min(limit, answer, 1024), now.amount(last_prompt, answer)
        spare = _spare_output(now, prompt, last_prompt, least)
        if spare >= least:
            # A thought that is cut is paid for again, as part of the last step's prompt.
            limit = min(limit, max(spare - min(spare / 4, _MOST_CARRIED), least))
        elif now.room.crowded and (
            now.room.share == now.room.free or len(state.steps) < _EARLY_STEPS
        ):
            return AwaitRoom()
        else:
            return recover(now, now.scarcest(prompt), "wrap_up", keep="trace")
    return _ask(now, framing, trace, int(limit), reserve)


def _wrap_up_tokens(now: Situation) -> int:
    """What a last step adds to a prompt: a note in a turn of its own, and a thought's end."""
    return weigh(_WRAP_UP if now.spec.tools else _WRAP_UP_BRIEFLY) + 16 + CLOSING_TOKENS


def _spare_output(now: Situation, prompt: int, last_prompt: int, least: float) -> float:
    """The output that this request may have, leaving enough for a last step."""
    share, answer = now.room.share, now.answer_reserve()
    spare = now.affordable(share, prompt + last_prompt) - answer
    if spare < least and len(now.state.steps) < _EARLY_STEPS:
        # Even shares too small for anyone to work with are no use, so runs take turns at more.
        turn = min(now.affordable(now.room.free, prompt + last_prompt) - answer, 1024)
        spare = max(spare, turn if turn >= 1024 or not now.room.crowded else 0)
    if spare < least and now.can_only_answer and not now.state.usage.total_tokens:
        # One request is likely to do, so its reserve may rest on a likelier size of the prompt.
        hidden = 2 * (now.traits.template_tokens - PLAIN_TEMPLATE)  # which is no overestimate
        likely = now.affordable(share, (prompt + last_prompt - hidden) * 0.8 + hidden) - answer
        spare = min(likely, now.affordable(share, prompt + now.prompt_doubt / 4))
    return spare


def _check_progress(now: Situation) -> facts.Recovered | None:
    state = now.state
    if len(state.steps) + 1 == state.budget.steps and not now.can_only_answer:
        return recover(now, "steps", "wrap_up", keep="trace")
    if now.working_seconds <= 0.05:
        return recover(now, "seconds", "wrap_up", keep="trace")
    if state.stale_steps >= _STOP_AFTER_STALE_STEPS:
        return recover(now, "loop", "wrap_up", "The same calls keep giving the same results.")
    if state.stale_steps == _WARN_AFTER_STALE_STEPS and not state.turn.times("loop"):
        return recover(now, "loop", "warn", _CIRCLING, note=_CIRCLING)
    return None


def _tools(now: Situation) -> tuple[tuple[ToolSchema, ...], str]:
    tools, choice, state = now.offered, now.tool_choice, now.state
    if choice == "none" and _keeps_tools_in_last_step(now):
        return now.spec.schemas, FINAL_RESULT if tools else "none"
    if choice == "none":
        return tools, FINAL_RESULT if tools else "auto"
    if choice not in KEYWORD_CHOICES and state.turn.times("choice_ignored"):
        # A server that ignores a named choice may still obey this way of saying it.
        return tuple(tool for tool in tools if tool.name == choice), "required"
    if choice == "auto" and now.spec.output and state.objections:
        return tools, "required"
    return tools, choice


def _keeps_tools_in_last_step(now: Situation) -> bool:
    """Tools stand at the top of a prompt, so taking them out loses all that the server has cached.

    But a model that sees them may call one regardless. So they stay for the first try, and only if
    the run has the tokens and the time for a second.
    """
    state, turn = now.state, now.state.turn
    if not (state.stop_reason and now.spec.tools and state.request) or state.forced == "none":
        return False
    if turn.times("choice_ignored") or turn.times("unusable_call"):
        return False
    fixed = sum(m.weight for m in now.spec.system) + sum(tool.weight for tool in now.spec.schemas)
    prompt = now.prompt_tokens(fixed + NOTE_TOKENS + weigh(turn.trace))
    has_tokens = now.affordable(now.room.share, 2 * prompt) >= 2 * now.answer_reserve()
    return has_tokens and not _has_time_for_one_try_only(now)


def _has_time_for_one_try_only(now: Situation) -> bool:
    """With less time still, only the cached prompt could give an answer at all."""
    if not (pace := now.state.pace):
        return now.seconds < math.inf and now.state.stop_reason == "seconds"
    answer = SHORTEST_ANSWER * 4 * pace.writing
    uncached = max(pace.reading * now.state.context.largest_count, pace.wait) + answer
    return uncached <= now.seconds < uncached + pace.wait + answer


def _plan_last_step(now: Situation, framing: _Framing) -> Command:
    """Spend what is left on an answer, giving up as much of the conversation as that takes."""
    state, context, fixed = now.state, now.state.context, framing.weight
    prompt, answer = now.prompt_tokens(fixed), min(now.answer_reserve(), now.wanted_tokens)
    # A run may go past its fair share to finish, if no other has a claim on the rest.
    room = now.room.share.at_least(now.amount(prompt + NOTE_TOKENS, answer)).at_most(now.room.free)
    spare = now.affordable(room, prompt)
    if spare < answer and now.room.crowded:
        return AwaitRoom()
    if (excess := answer / 2 - now.affordable(room, prompt * 1.1)) > 0:
        if compaction := context.plan_mask(excess) or context.plan_clip(excess):
            return compaction
        if before := context.plan_summary(math.inf, 200):
            return facts.Compacted("summary", before, NO_SUMMARY)
    trace_room = min(max(spare / 2, spare - answer) - NOTE_TOKENS, now.window_left(fixed) / 2)
    if framing.notes and state.pace and state.pace.reading:  # after a note, it is read afresh
        trace_room = min(trace_room, now.seconds / 4 / state.pace.reading)
    trace = _shortened(state.turn.trace, trace_room)
    weight = fixed + now.carried_weight(trace)
    prompt = now.prompt_tokens(weight)
    spare = now.affordable(room, prompt)
    if spare < min(SHORTEST_ANSWER, now.wanted_tokens):
        return exhausted(now, now.scarcest(prompt))
    # No reserve stands behind this request to make up for a low estimate.
    spare -= min(spare / 2, now.prompt_doubt)
    limit = min(_output_room(now, now.window_left(weight)), spare)
    return _ask(now, framing, trace, max(int(limit), 1), NOTHING)


def _output_room(now: Situation, window_left: float) -> float:
    # The estimate runs high, so whether a prompt truly overflows is left to the server to say.
    in_window = max(window_left, min(now.window / 16, 256), 1)
    return min(now.wanted_tokens, now.unwatched_tokens, in_window)


def _shortened(trace: str, tokens: float) -> str:
    weight = weigh(trace)
    return (
        trace if weight <= tokens else clip(trace, int(len(trace) * max(tokens, 0) / (weight + 1)))
    )


def _is_hurried(now: Situation) -> bool:
    return now.state.turn.hurried or now.state.stop_reason in ("total_tokens", "cost", "seconds")


def _can_close_again(now: Situation) -> bool:
    """Whether a hang-up could be followed by another request."""
    closings = now.state.turn.times(remedy="close_thought")
    return closings < MOST_CLOSINGS and not now.state.stop_reason


def _prefill(now: Situation, trace: str) -> Prefill | None:
    """The start of the model's turn, where the server can go on from one."""
    state, turn = now.state, now.state.turn
    gave_up = turn.times(remedy="close_thought") > 1 and not turn.text
    # An empty thought keeps the cached prefix, which a template's thinking switch may change.
    skips_thought = _is_hurried(now) and bool(state.traces) and not turn.times("no_answer")
    if gave_up or not (now.traits.continues and (trace or turn.text or skips_thought)):
        return None
    if turn.thought_shut or turn.times("no_answer") or not (trace or turn.text):
        ending = ACT_NOW if now.offered else _STOPPING if state.stop_reason else ANSWER_NOW
        return Prefill(closed(trace, ending), turn.text, True, turn.form)
    return Prefill(trace, turn.text, turn.hurried or turn.thought_over, turn.form)


def _may_open_call(now: Situation, prefill: Prefill | None) -> bool:
    """Beginning a forced call leaves no room to think, so one who asked for effort gets it first.

    Should a begun call go wrong, the next try is asked for in words.
    """
    if now.state.turn.times("unusable_call") % 2:
        return False
    return bool(prefill) or _is_hurried(now) or now.state.started.effort in (None, *EFFORTS[:2])


def _ask(now: Situation, framing: _Framing, trace: str, limit: int, reserve: Amount) -> Ask:
    tools, tool_choice, notes, fixed = framing
    extra_weight = fixed + now.carried_weight(trace)
    state, turn, context = now.state, now.state.turn, now.state.context
    messages, prefill = [*now.spec.system, *context.messages], _prefill(now, trace)
    if turn.hurried and not prefill:
        if trace.strip():  # in the model's voice, since a trace may quote tool results
            messages.append(Message("assistant", f"My notes so far:\n{trace}"))
        notes = notes or _STOP_THINKING
    if notes:
        messages.append(Message("user", notes))

    thinking = _CLOSING_THINKING if turn.hurried else max(now.thinking_left, 1)
    if prefill and prefill.closed:
        thinking = _REOPENED_THINKING
    # Hanging up on a whole reply saves nothing of it, so it is done only to leave tools behind.
    can_hurry = not state.stop_reason and (now.traits.streams or not now.can_only_answer)
    timed, prompt = now.seconds < math.inf, now.prompt_tokens(extra_weight)
    request = Request(
        messages=messages,
        max_tokens=limit,
        tools=tools,
        tool_choice=tool_choice,
        may_open_call=_may_open_call(now, prefill),
        effort=state.started.effort,
        hurried=_is_hurried(now) and not prefill,
        prefill=prefill,
        reasoning_tokens=int(thinking) if thinking < math.inf else None,
        watch_for_spill=_can_close_again(now) and not turn.text,
        seconds=now.seconds if timed else None,
        seconds_to_answer=now.working_seconds if timed and can_hurry else None,
        time_limit=now.time_limit if timed and can_hurry else None,
        prompt_tokens=prompt,
        model=state.model,
        recoveries=state.new_recoveries,
        seen_messages=context.sent and context.sent + len(now.spec.system),
    )
    plain = not (notes or prefill) and tools == now.spec.schemas and tool_choice != "none"
    weight = context.weight + extra_weight
    fact = facts.Requested(limit, prompt, weight, now.traits.name, bool(prefill), plain)
    return Ask(request, fact, now.amount(prompt, limit), reserve)
