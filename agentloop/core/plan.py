"""Plan the next request, so that it fits the context and the run's limits.

A run with a limit always keeps back enough for a last step: the conversation once more, and a short
answer. An ordinary step gets what is left as its `max_tokens`. When that is too little to be of
use, the run wraps up, and the last step spends the reserve with tools and thinking off. So the
ceiling holds whatever a reply turns out to cost, and there is still an answer.

Prompts are estimated on the high side until the server has counted one. Time works the same way,
with a reserve sized by `pace`. Where runs share a limit, `ledger` says what this one's share is. A
run that is short only because others have requests in flight waits for those to settle.

This module settles the numbers. `framing` puts the request into words.
"""

from __future__ import annotations

import math

from ..messages import FRAME_TOKENS
from ..request import PLAIN_TEMPLATE
from ..util.text import clip, estimate_tokens
from . import facts, prompts
from .budget.ledger import NOTHING, Amount
from .commands import AwaitRoom, BackOff, Command
from .framing import Framing, ask, framing_of
from .recovery.actions import exhausted, recover
from .snapshot import CLOSING_TOKENS, LEAST_ANSWER_RESERVE, NOTE_TOKENS, SHORTEST_ANSWER, Snapshot
from .spec import tools_estimate
from .window.compact import fit_context
from .window.outgoing import WORTH_SUMMARISING

_WARN_AFTER_STALE_STEPS = 4
_STOP_AFTER_STALE_STEPS = 8
_EARLY_STEPS = 3
_USEFUL_OUTPUT = 1024  # enough for a short thought and a call
_LEAST_ROOM_TO_GO_ON = 256
_MOST_CARRIED = 2048
_NO_TIME = 0.05
_LIKELY_SHARE = 0.8  # of an estimate: ordinary prose takes less than this
_ESTIMATE_MARGIN = 1.1  # a last step has no reserve behind it


def plan_request(snapshot: Snapshot) -> Command:
    state, fault = snapshot.state, snapshot.state.turn.back_off
    if fault and not snapshot.has_waited:
        return BackOff(min(fault.wait or fault.retry_after or 0, snapshot.seconds))
    if len(state.steps) >= (state.budget.steps or math.inf):
        return exhausted(snapshot, "steps")
    if snapshot.seconds <= 0:
        return exhausted(snapshot, "seconds")
    if not state.stop_reason and (turning_point := _check_progress(snapshot)):
        return turning_point

    framing = framing_of(snapshot)
    if compaction := fit_context(snapshot, framing.estimated_tokens):
        return compaction
    if state.stop_reason:
        return _plan_last_step(snapshot, framing)
    return _plan_step(snapshot, framing)


def opening_reserve(snapshot: Snapshot) -> Amount:
    """What a run sets aside as it joins others, so that those ahead leave it a last step."""
    return snapshot.amount(_last_prompt(snapshot, framing_of(snapshot)), LEAST_ANSWER_RESERVE)


def _check_progress(snapshot: Snapshot) -> facts.Recovered | None:
    state = snapshot.state
    if len(state.steps) + 1 == state.budget.steps and not snapshot.can_only_answer:
        return recover(snapshot, "steps", "wrap_up", keep="trace")
    if snapshot.working_seconds <= _NO_TIME:
        return recover(snapshot, "seconds", "wrap_up", keep="trace")
    if state.stale_steps < _WARN_AFTER_STALE_STEPS or _is_polling(snapshot):
        return None
    if state.stale_steps >= _STOP_AFTER_STALE_STEPS:
        return recover(snapshot, "loop", "wrap_up", "The same calls keep giving the same results.")
    if state.stale_steps == _WARN_AFTER_STALE_STEPS and not state.turn.times("loop"):
        return recover(snapshot, "loop", "warn", prompts.CIRCLING, note=prompts.CIRCLING)
    return None


def _is_polling(snapshot: Snapshot) -> bool:
    """Whether the steps that brought nothing new lately called a tool that is meant to repeat."""
    polls = {name for name, tool in snapshot.spec.tools.items() if tool.polls}
    lately = snapshot.state.steps[-_WARN_AFTER_STALE_STEPS:]
    return any(call.name in polls for step in lately for call in step.message.tool_calls)


def _plan_step(snapshot: Snapshot, framing: Framing) -> Command:
    turn, fixed = snapshot.state.turn, framing.estimated_tokens
    trace = turn.trace
    if turn.hurried:
        trace = _shortened(trace, snapshot.window_left(fixed) / 2)
    carried = snapshot.carried_estimate(trace)
    window_left = snapshot.window_left(fixed + carried)
    is_cramped = window_left < min(snapshot.wanted_tokens, _LEAST_ROOM_TO_GO_ON)
    if carried and is_cramped and not turn.hurried:
        detail = "No room is left to go on."
        return recover(snapshot, "context_full", "close_thought", detail, "trace")

    limit = _output_room(snapshot, window_left)
    if min(snapshot.room.share) == math.inf:
        return ask(snapshot, framing, trace, int(limit), NOTHING)
    prompt, answer = snapshot.prompt_tokens(fixed + carried), snapshot.answer_reserve()
    last_prompt = _last_prompt(snapshot, framing)
    least = min(limit, answer, _USEFUL_OUTPUT)
    spare = _spare_output(snapshot, prompt, last_prompt, least)
    if spare < least:
        # Many templates never count old reasoning, and no one can tell which. It goes first.
        if lighter := snapshot.state.context.plan_reasoning_mask():
            return lighter
        if _may_get_more_room(snapshot):
            return AwaitRoom()
        return recover(snapshot, snapshot.scarcest(prompt), "wrap_up", keep="trace")
    # A thought that is cut is paid for again, as part of the last step's prompt.
    limit = min(limit, max(spare - min(spare / 4, _MOST_CARRIED), least))
    return ask(snapshot, framing, trace, int(limit), snapshot.amount(last_prompt, answer))


def _may_get_more_room(snapshot: Snapshot) -> bool:
    room, is_early = snapshot.room, len(snapshot.state.steps) < _EARLY_STEPS
    return room.crowded and (room.share == room.free or is_early)


def _last_prompt(snapshot: Snapshot, framing: Framing) -> int:
    """A last step can do without the tools. It adds a note, and a thought's end."""
    output = (snapshot.spec.output,) if snapshot.spec.output else ()
    fixed = framing.estimated_tokens - tools_estimate(framing.tools) + tools_estimate(output)
    note = prompts.WRAP_UP if snapshot.spec.tools else prompts.WRAP_UP_BRIEFLY
    return snapshot.prompt_tokens(fixed) + estimate_tokens(note) + FRAME_TOKENS + CLOSING_TOKENS


def _spare_output(snapshot: Snapshot, prompt: int, last_prompt: int, least: float) -> float:
    """The output that this request may have, leaving enough for a last step."""
    room, answer, both = snapshot.room, snapshot.answer_reserve(), prompt + last_prompt
    spare = snapshot.affordable(room.share, both) - answer
    if spare < least and len(snapshot.state.steps) < _EARLY_STEPS:
        # Even shares too small for anyone to work with are no use, so runs take turns at more.
        turn = min(snapshot.affordable(room.free, both) - answer, _USEFUL_OUTPUT)
        if turn >= _USEFUL_OUTPUT or not room.crowded:
            spare = max(spare, turn)
    if spare < least and snapshot.can_only_answer and not snapshot.state.usage.total_tokens:
        # One request is likely to do, so its reserve may rest on a likelier size of the prompt.
        hidden = 2 * (snapshot.model.template_tokens - PLAIN_TEMPLATE)  # which is no overestimate
        likely = snapshot.affordable(room.share, (both - hidden) * _LIKELY_SHARE + hidden) - answer
        spare = min(likely, snapshot.affordable(room.share, prompt + snapshot.prompt_doubt / 4))
    return spare


def _plan_last_step(snapshot: Snapshot, framing: Framing) -> Command:
    """Spend what is left on an answer, giving up as much of the conversation as that takes."""
    state, fixed = snapshot.state, framing.estimated_tokens
    prompt = snapshot.prompt_tokens(fixed)
    answer = min(snapshot.answer_reserve(), snapshot.wanted_tokens)
    # A run may go past its fair share to finish, if no other has a claim on the rest.
    needed = snapshot.amount(prompt + NOTE_TOKENS, answer)
    room = snapshot.room.share.at_least(needed).at_most(snapshot.room.free)
    spare = snapshot.affordable(room, prompt)
    if spare < answer and snapshot.room.crowded:
        return AwaitRoom()
    excess = answer / 2 - snapshot.affordable(room, prompt * _ESTIMATE_MARGIN)
    if excess > 0 and (compaction := _squeeze(snapshot, excess)):
        return compaction

    trace_room = min(max(spare / 2, spare - answer) - NOTE_TOKENS, snapshot.window_left(fixed) / 2)
    if framing.notes and state.pace and state.pace.reading:  # after a note, it is read afresh
        trace_room = min(trace_room, snapshot.seconds / 4 / state.pace.reading)
    trace = _shortened(state.turn.trace, trace_room)
    extra_estimate = fixed + snapshot.carried_estimate(trace)
    prompt = snapshot.prompt_tokens(extra_estimate)
    spare = snapshot.affordable(room, prompt)
    if spare < min(SHORTEST_ANSWER, snapshot.wanted_tokens):
        return state.context.plan_mask_of_all() or exhausted(snapshot, snapshot.scarcest(prompt))
    # No reserve stands behind this request to make up for a low estimate.
    spare -= min(spare / 2, snapshot.prompt_doubt)
    limit = min(_output_room(snapshot, snapshot.window_left(extra_estimate)), spare)
    return ask(snapshot, framing, trace, max(int(limit), 1), NOTHING)


def _squeeze(snapshot: Snapshot, excess: float) -> facts.Compacted | None:
    """Shrink the conversation in a way that needs no request."""
    context = snapshot.state.context
    if compaction := context.plan_mask(excess) or context.plan_clip(excess):
        return compaction
    before = context.plan_summary(math.inf, WORTH_SUMMARISING)
    return context.summary(before) if before else None


def _output_room(snapshot: Snapshot, window_left: float) -> float:
    # The estimate runs high, so whether a prompt truly overflows is left to the server to say.
    in_window = max(window_left, min(snapshot.window / 16, _LEAST_ROOM_TO_GO_ON), 1)
    return min(snapshot.wanted_tokens, snapshot.unwatched_tokens, in_window)


def _shortened(trace: str, tokens: float) -> str:
    estimate = estimate_tokens(trace)
    if estimate <= tokens:
        return trace
    return clip(trace, int(len(trace) * max(tokens, 0) / (estimate + 1)))
