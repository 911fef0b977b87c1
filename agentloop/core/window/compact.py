"""Decide when and how the outgoing conversation shrinks to fit the context."""

import math

from ...messages import Message
from ...request import Request
from .. import facts
from ..commands import Ask, Command
from ..recovery.actions import NO_SUMMARY
from ..snapshot import Snapshot

_SUMMARISE = (
    "Write short notes on your work so far, for your own later use: what you did, what you found "
    "(with exact names and numbers) and what is left. Write only the notes."
)


def fit_context(snapshot: Snapshot, fixed: int) -> Command | None:
    """Compact once the prompt leaves too little room, and then by a lot, so the cache lasts."""
    state, window, context = snapshot.state, snapshot.window, snapshot.state.context
    if window == math.inf:
        return None
    carried = 0 if state.turn.hurried else snapshot.carried_estimate(state.turn.trace)
    prompt = window - snapshot.window_left(fixed + carried)
    ran_out = any(
        (recovery.cause, recovery.remedy) == ("context_full", "compact")
        and recovery.usage.output_tokens
        for recovery in state.new_recoveries
    )
    most = window / 3 if ran_out else window - min(window / 4, snapshot.wanted_tokens)
    if prompt <= most:
        return None
    weight_per_token = (context.estimated_tokens + fixed + carried) / prompt
    if mask := context.plan_mask((prompt - min(most, window / 2)) * weight_per_token):
        return mask
    worthwhile = max(window / 5 * weight_per_token, 200)
    if before := context.plan_summary(window * 0.6 * weight_per_token, worthwhile):
        return _plan_summary(snapshot, before)
    # The newest results are cut only as far as they must be.
    return None if prompt <= window * 0.75 else context.plan_clip(prompt - window * 0.75)


def _plan_summary(snapshot: Snapshot, before: int) -> Command:
    state = snapshot.state
    messages = [
        *snapshot.spec.system,
        *state.context.messages[:before],
        Message("user", _SUMMARISE),
    ]
    weight = sum(message.estimated_tokens for message in messages)
    prompt = snapshot.prompt_tokens(weight - state.context.estimated_tokens)
    limit = int(min(snapshot.window / 12, snapshot.window - prompt, 2048, snapshot.ceiling))
    affordable = (
        snapshot.affordable(snapshot.room.share, 3 * prompt) >= limit + snapshot.answer_reserve()
    )
    if state.stop_reason or limit < 64 or not affordable:
        return facts.Compacted("summary", before, NO_SUMMARY)
    request = Request(
        messages=messages,
        max_tokens=limit,
        hurried=True,
        seconds=snapshot.working_seconds if snapshot.seconds < math.inf else None,
        prompt_tokens=prompt,
        model=state.model,
        is_summary=True,
        recoveries=state.new_recoveries,
        seen_messages=len(messages) - 1,
    )
    fact = facts.Requested(limit, prompt, weight, snapshot.model.name, summary_before=before)
    return Ask(
        request,
        fact,
        snapshot.amount(prompt, limit),
        snapshot.amount(prompt, snapshot.answer_reserve()),
    )
