"""`reasoning_effort="auto"`: try for a step's outcome early, and keep it if the model is sure.

A trial is an attempt like any other, except that it is not streamed and may be thrown away.

    draft          before any thought, ask for a call
    call probe     at a pause in the thought, close it and ask for a call
    answer probe   at a pause, ask within the thought for the answer in a few tokens

A call is kept if its least sure token passes the bar, or if the trial before made the same one. An
answer needs both, since a model is as sure of a step on the way as of the end. An answer probe is
never kept: the thought is closed and the model answers as it would have, so the answer's form is
its own. After a miss, the thought goes on from where it paused.

A model that dithers over a call can do so for thousands of tokens, and a tool's result settles more
than they would. So once a trial has called a tool, the thought has an end.

Without logprobs there are no probes, and two drafts must agree. With no way to turn thinking off
there are no trials, and `effort` chooses a level for each step.
"""

from __future__ import annotations

import re

from ..messages import Cause, Remedy, ToolCall
from ..request import Prefill, Reply, Trial
from ..thinking import AUTO
from ..util.text import estimate_tokens
from . import facts, prompts
from .closing import closed, whole_sentences
from .effort import effort_of, has_gone_wrong
from .recovery.actions import Verdict, recover
from .recovery.finished import after_clean_stop
from .snapshot import Snapshot
from .spec import FINAL_RESULT

LONGEST = {"draft": 320, "call_probe": 320, "answer_probe": 12}
_FIRST_PAUSE_FOR_A_CALL = 64
_FIRST_PAUSE_FOR_AN_ANSWER = 160
_LEAST_GAP = 48
_MOST_PAUSES = 12
_MOST_CALLS_TRIED = 4  # in one step, since each is written out whole
_LONGEST_BEFORE_A_CALL = 512  # tokens of thought
_MOST_MISSED_STEPS = 3
_WORTH_A_TRIAL = 150  # output tokens: half of what a pause, with its two requests, may save
_PROMPTS_TO_SPARE = 8
_SLOW_START = 1  # seconds
_WORKING = re.compile(r"\d\s*[-+*/×÷=^]\s*\W?\d|=\s*\W?\d|```")


def has_trials(snapshot: Snapshot) -> bool:
    """Whether this step may be tried early at all."""
    state, turn = snapshot.state, snapshot.state.turn
    if effort_of(state) != AUTO or snapshot.model.auto_method == "efforts":
        return False
    if state.stop_reason or turn.hurried or turn.thought_over or has_gone_wrong(state):
        return False
    return (
        not state.thinks_nothing
        and _has_room(snapshot)
        and _price_of_a_trial(snapshot) <= _WORTH_A_TRIAL
    )


def next_trial(snapshot: Snapshot) -> Trial | None:
    state, turn = snapshot.state, snapshot.state.turn
    if not has_trials(snapshot):
        return None
    if turn.trial:
        return turn.trial if turn.trial == "draft" or _can_probe(snapshot) else None
    is_fresh = not (turn.trace or turn.times("draft"))
    may_draft = snapshot.offered and state.steps_missed < _MOST_MISSED_STEPS
    return "draft" if is_fresh and may_draft else None


def pause_after(snapshot: Snapshot, trial: Trial | None) -> int | None:
    """How many tokens this attempt thinks before it pauses for a probe."""
    turn = snapshot.state.turn
    if trial or not (has_trials(snapshot) and _can_probe(snapshot)):
        return None
    gap = _gap_before_a_probe(snapshot)
    if turn.trials.has_called_a_tool:
        left = max(_LONGEST_BEFORE_A_CALL - turn.thinking_tokens, 1)
        return min(gap or left, left)
    return gap


def _gap_before_a_probe(snapshot: Snapshot) -> int | None:
    turn = snapshot.state.turn
    if turn.times("pause") >= _MOST_PAUSES or turn.trials.calls_made >= _MOST_CALLS_TRIED:
        return None
    if not turn.times("pause"):
        return _FIRST_PAUSE_FOR_A_CALL if snapshot.offered else _FIRST_PAUSE_FOR_AN_ANSWER
    return max(_LEAST_GAP, turn.thinking_tokens // 6)


def prefill_for(snapshot: Snapshot, trial: Trial) -> Prefill | None:
    turn = snapshot.state.turn
    if not snapshot.model.continues:
        return None
    if trial == "answer_probe":
        thought = whole_sentences(turn.trace) or turn.trace.rstrip()
        return Prefill(thought + prompts.ANSWER_PROBE, "", False, turn.form)
    return Prefill(closed(turn.trace, prompts.ACT_NOW), "", True, turn.form)


def added_estimate(trial: Trial | None) -> int:
    """What a trial's prefill adds to the thought, at most."""
    return estimate_tokens(prompts.ACT_NOW) if trial else 0


def after_pause(snapshot: Snapshot) -> Verdict:
    turn = snapshot.state.turn
    remedy: Remedy = "call_probe" if snapshot.offered else "answer_probe"
    is_overdue = turn.thinking_tokens >= _LONGEST_BEFORE_A_CALL
    if turn.trials.has_called_a_tool and (is_overdue or not _gap_before_a_probe(snapshot)):
        remedy = "close_thought"
    return recover(snapshot, "pause", remedy, keep="trace")


def after_trial(snapshot: Snapshot, reply: Reply, trial: Trial) -> Verdict:
    is_whole = not (reply.fault or reply.hung_up or reply.truncated or reply.restarted)
    if trial == "answer_probe":
        is_settled = is_whole and _is_sure_of_its_answer(snapshot, reply)
        return recover(snapshot, "probe", "close_thought" if is_settled else "continue")
    if is_whole and _is_sure_of_its_calls(snapshot, reply):
        verdict = after_clean_stop(snapshot, reply)
        if isinstance(verdict, facts.Accepted) and (verdict.printed or reply.tool_calls):
            return verdict
    cause: Cause = "draft" if trial == "draft" else "probe"
    return recover(snapshot, cause, _after_a_miss(snapshot, reply, trial))


def _after_a_miss(snapshot: Snapshot, reply: Reply, trial: Trial) -> Remedy:
    turn = snapshot.state.turn
    if trial == "draft":
        needs_a_second = reply.tool_calls and reply.confidence is None and not turn.times("draft")
        return "draft" if needs_a_second and snapshot.model.auto_method == "drafts" else "continue"
    if reply.hung_up != "prose":
        return "continue"
    if _has_only_to_answer(snapshot):
        return "close_thought"
    # The model is as sure of a value that it has just read in a result as of its final answer.
    return "continue" if snapshot.state.steps else "answer_probe"


def _has_only_to_answer(snapshot: Snapshot) -> bool:
    """Whether every trial has given prose, and the model is working nothing out."""
    state, turn = snapshot.state, snapshot.state.turn
    if not turn.times("draft") or turn.trials.calls_made or _WORKING.search(turn.trace):
        return False
    if not state.steps:
        return True
    # After a result, prose may be a report on the way to the next call.
    latest = whole_sentences(turn.trace).rpartition("\n\n")[2]
    return turn.times("probe") > 0 and not any(tool.name in latest for tool in snapshot.offered)


def _is_sure_of_its_answer(snapshot: Snapshot, reply: Reply) -> bool:
    earlier = snapshot.state.turn.trials.last_answer
    is_repeated = bool(earlier) and reply.reasoning.strip() == earlier
    return is_repeated and (reply.confidence or 0) >= snapshot.spec.confidence.answer


def _is_sure_of_its_calls(snapshot: Snapshot, reply: Reply) -> bool:
    turn, bars, confidence = snapshot.state.turn, snapshot.spec.confidence, reply.confidence or 0
    earlier = turn.trials.last_calls
    is_repeated = bool(earlier) and _are_the_same(earlier, reply.tool_calls)
    if all(call.name != FINAL_RESULT for call in reply.tool_calls):
        return is_repeated or confidence >= bars.call
    # A structured answer is an answer: no result will come to show that it was wrong.
    is_sure = confidence >= bars.answer
    return is_sure and is_repeated if _WORKING.search(turn.trace) else is_sure or is_repeated


def _are_the_same(some: tuple[ToolCall, ...], others: tuple[ToolCall, ...]) -> bool:
    first, second = (
        [(c.name, c.arguments, c.malformed) for c in calls] for calls in (some, others)
    )
    return first == second


def _can_probe(snapshot: Snapshot) -> bool:
    return snapshot.model.auto_method == "probes" and snapshot.model.streams


def _has_room(snapshot: Snapshot) -> bool:
    """Trials send the prompt again, and that must not be what brings a run to its limit."""
    prompt = snapshot.prompt_tokens(snapshot.state.turn.usage.reasoning_tokens)
    spare = snapshot.affordable(snapshot.room.share, _PROMPTS_TO_SPARE * prompt)
    return spare > 2 * snapshot.answer_reserve()


def _price_of_a_trial(snapshot: Snapshot) -> float:
    """What sending the prompt once more costs, in output tokens: by money, or else by time."""
    state, price, again = snapshot.state, snapshot.model.price, snapshot.state.repeated_prompt
    is_cached = not again or again.usage.cached_tokens * 2 >= again.usage.input_tokens
    if price and price.output:
        has_discount = is_cached and price.cached_input is not None
        rate = price.cached_input if has_discount else price.input
        return snapshot.prompt_tokens(0) * (rate or 0) / price.output
    # Some servers cache a prompt and never say so. They are quick to start all the same.
    wait = again.first_output or 0 if again and not is_cached else 0
    return (
        wait / state.pace.writing if wait > _SLOW_START and state.pace and state.pace.writing else 0
    )
