"""Decide when and how the outgoing conversation shrinks to fit the context."""

import math

from ..exchange import Request
from ..messages import Message
from . import facts
from .commands import Ask, Command
from .remedies import NO_SUMMARY
from .situation import Situation

_SUMMARISE = (
    "Write short notes on your work so far, for your own later use: what you did, what you found "
    "(with exact names and numbers) and what is left. Write only the notes."
)


def fit_context(now: Situation, fixed: int) -> Command | None:
    """Compact once the prompt leaves too little room, and then by a lot, so the cache lasts."""
    state, window, context = now.state, now.window, now.state.context
    if window == math.inf:
        return None
    carried = 0 if state.turn.hurried else now.carried_weight(state.turn.trace)
    prompt = window - now.window_left(fixed + carried)
    ran_out = any(
        (recovery.cause, recovery.remedy) == ("context_full", "compact")
        and recovery.usage.output_tokens
        for recovery in state.new_recoveries
    )
    most = window / 3 if ran_out else window - min(window / 4, now.wanted_tokens)
    if prompt <= most:
        return None
    weight_per_token = (context.weight + fixed + carried) / prompt
    if mask := context.plan_mask((prompt - min(most, window / 2)) * weight_per_token):
        return mask
    worthwhile = max(window / 5 * weight_per_token, 200)
    if before := context.plan_summary(window * 0.6 * weight_per_token, worthwhile):
        return _plan_summary(now, before)
    # The newest results are cut only as far as they must be.
    return None if prompt <= window * 0.75 else context.plan_clip(prompt - window * 0.75)


def _plan_summary(now: Situation, before: int) -> Command:
    state = now.state
    messages = [*now.spec.system, *state.context.messages[:before], Message("user", _SUMMARISE)]
    weight = sum(message.weight for message in messages)
    prompt = now.prompt_tokens(weight - state.context.weight)
    limit = int(min(now.window / 12, now.window - prompt, 2048, now.ceiling))
    affordable = now.affordable(now.room.share, 3 * prompt) >= limit + now.answer_reserve()
    if state.stop_reason or limit < 64 or not affordable:
        return facts.Compacted("summary", before, NO_SUMMARY)
    request = Request(
        messages=messages,
        max_tokens=limit,
        hurried=True,
        seconds=now.working_seconds if now.seconds < math.inf else None,
        prompt_tokens=prompt,
        model=state.model,
        is_summary=True,
        recoveries=state.new_recoveries,
        seen_messages=len(messages) - 1,
    )
    fact = facts.Requested(limit, prompt, weight, now.traits.name, summary_before=before)
    return Ask(request, fact, now.amount(prompt, limit), now.amount(prompt, now.answer_reserve()))
