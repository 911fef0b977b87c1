"""The moves that a verdict is made of, each with its bound."""

from __future__ import annotations

from typing import Any

from ...markup.calls import may_begin_a_call
from ...markup.musing import reads_like_thinking
from ...messages import Cause, Recovery, Remedy, ToolCall, Usage
from ...thinking import REPETITION
from ...util.text import counted
from .. import facts, prompts
from ..budget.ledger import Amount
from ..closing import is_spill, whole_sentences
from ..snapshot import Snapshot
from ..spec import KEYWORD_CHOICES
from ..window.outgoing import WORTH_SUMMARISING

Verdict = facts.Accepted | facts.Recovered | facts.Compacted | facts.Ended

CUT_MARK = "[…]"
MOST_REASKS = 3
MOST_CLOSINGS = 2


def recover(
    snapshot: Snapshot,
    cause: Cause,
    remedy: Remedy,
    detail: str = "",
    keep: facts.Keep = "draft",
    **changes: Any,
) -> facts.Recovered:
    request = snapshot.state.request
    if snapshot.state.reply and request and request.trial and keep in ("reply", "trace"):
        keep = "draft"  # what a trial wrote is no part of the thought
    usage = snapshot.state.reply.usage if snapshot.state.reply else Usage()
    kept = {"reply": usage.output_tokens, "trace": usage.reasoning_tokens}.get(keep, 0)
    recovery = Recovery(cause, remedy, detail, usage, usage.total_tokens - kept)
    if remedy in ("close_thought", "wrap_up"):
        changes["trace_length"] = REPETITION.first_round_end(snapshot.state.trace_kept_by(keep))
    return facts.Recovered(recovery, keep, **changes)


def exhausted(snapshot: Snapshot, limit: str, what: str = "") -> facts.Ended:
    usage, state = snapshot.state.usage, snapshot.state
    what = what or f"The run's {limit} limit left no room for an answer"
    setting = f"Budget({limit}=...)"
    own = Amount.limit(state.budget.total_tokens, state.budget.cost).minus(Amount.of(usage))
    withheld = own.minus(snapshot.room.share)
    if {"total_tokens": withheld.tokens, "cost": withheld.cost}.get(limit, 0) > 1e-9:
        setting = f"the {limit} of the Pool or parent agent that it draws on,"
    return facts.Ended(
        "failed",
        "budget",
        f"{what}. In {counted(len(state.steps), 'step')} and "
        f"{counted(len(state.recoveries), 'recovery')} it used {usage.input_tokens:,} input "
        f"tokens, {usage.reasoning_tokens:,} of reasoning and "
        f"{usage.output_tokens - usage.reasoning_tokens:,} of other output. "
        f"Raise {setting} or ask for less.",
    )


def failed(snapshot: Snapshot, message: str) -> Verdict:
    following = snapshot.spec.models[snapshot.state.model + 1 :]
    if following:
        detail = f"{message} Going on with {following[0].name}."
        return recover(snapshot, "model_failed", "fall_back", detail, keep="nothing", note="")
    earlier = [r.detail for r in snapshot.state.recoveries if r.remedy == "fall_back"]
    return facts.Ended(
        "failed", "model", " ".join([*earlier[len(earlier) - snapshot.state.model :], message])
    )


def ask_again(snapshot: Snapshot, cause: Cause, note: str, detail: str = "") -> Verdict:
    if snapshot.state.turn.times(cause) < MOST_REASKS:
        # A forced call can be begun for the model, after the thought that it has already had.
        keeps = (
            cause == "choice_ignored"
            and snapshot.model.continues
            and snapshot.tool_choice != "none"
        )
        keep: facts.Keep = "trace" if keeps else "nothing"
        return recover(snapshot, cause, "ask_again", detail or note, keep, note=note)
    if reason := snapshot.state.stop_reason:
        what = f"Told to wrap up ({reason}), the model kept calling tools"
        return exhausted(snapshot, "steps" if reason == "loop" else reason, what)
    broken, advice = f"tool_choice={snapshot.tool_choice!r}", ""
    if cause != "choice_ignored":
        broken = "the call format"
        advice = "If it prints its calls, the server has no tool-call parser for this model. "
    return failed(
        snapshot,
        f"The model did not follow {broken} in {MOST_REASKS + 1} attempts ({detail or note}) "
        f"{advice}Run `agentloop doctor` to see what the server supports.",
    )


def close_thought(snapshot: Snapshot, cause: Cause, detail: str = "") -> Verdict:
    turn = snapshot.state.turn
    if turn.times(remedy="close_thought") >= MOST_CLOSINGS:
        what = "The model kept reasoning and never answered, even when told to stop"
        if cause in ("allowance", "repetition"):
            return exhausted(snapshot, "reasoning_tokens", what)
        return out_of_room(snapshot, what)
    return recover(
        snapshot, cause, "close_thought", detail, keep="draft" if turn.hurried else "trace"
    )


def out_of_room(snapshot: Snapshot, what: str) -> facts.Ended:
    reason = snapshot.state.stop_reason
    return exhausted(snapshot, reason if reason in ("total_tokens", "cost") else "ceiling", what)


def partial_answer(snapshot: Snapshot, limit: Cause) -> facts.Accepted | None:
    """The whole sentences of an answer that a limit has cut, where no other can be asked for."""
    reply, (_, text) = snapshot.state.reply, snapshot.state.draft()
    assert reply
    is_trial = snapshot.state.request and snapshot.state.request.trial
    if reply.tool_calls or reply.restarted or is_trial or snapshot.spec.checks_answers:
        return None
    if may_begin_a_call(text) or is_spill(text):
        return None
    if not snapshot.state.traces and reads_like_thinking(text):
        return None
    kept = whole_sentences(text)
    return facts.Accepted(text=f"{kept} {CUT_MARK}", cut_by=limit) if kept.strip() else None


def against_choice(snapshot: Snapshot, calls: tuple[ToolCall, ...]) -> str | None:
    choice, names = snapshot.tool_choice, {call.name for call in calls}
    if choice == "none" and names:
        if not (output := snapshot.spec.output):
            return prompts.NOT_THAT_TOOL
        if output.name not in names:
            return prompts.ONLY_THE_OUTPUT_TOOL.format(name=output.name)
    if choice == "required" and not names:
        return prompts.MUST_CALL
    if choice not in KEYWORD_CHOICES and choice not in names:
        return prompts.MUST_CALL_THIS.format(name=choice)
    return None


def is_bare(snapshot: Snapshot) -> bool:
    """Whether the prompt holds nothing that compaction could take out."""
    context = snapshot.state.context
    return not (
        context.plan_mask(1) or context.plan_clip(1) or context.plan_summary(0, WORTH_SUMMARISING)
    )
