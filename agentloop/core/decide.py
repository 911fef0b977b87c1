"""What to do next."""

from __future__ import annotations

import math

from ..messages import ToolCall, Usage
from ..request import Fault, Price, Reply
from ..util.text import clip
from . import facts
from .budget.ledger import NOTHING, UNLIMITED
from .commands import Check, Choose, Command, Review, RunTools
from .plan import plan_request
from .recovery.judge import judge
from .snapshot import Snapshot
from .spec import FINAL_RESULT, KEYWORD_CHOICES

UNKNOWN_OUTCOME = (
    "Error: the outcome of this call is unknown, because {why}. It may or may not have taken "
    "effect. Check before you call it again."
)
_MOST_OBJECTIONS = 3


def decide(snapshot: Snapshot) -> Command:
    state, spec = snapshot.state, snapshot.spec
    if state.in_flight and state.request:
        why = "The run was interrupted during a request."
        return facts.Replied(lost_reply(state.request.prompt_tokens, snapshot.model.price, why))
    if state.reply:
        return judge(snapshot)
    if state.calls.open:
        return _attend_to_calls(snapshot)
    if state.answer is not None:
        if spec.checks_answers and not state.answer_checked:
            return Check(state.answer)
        return facts.Ended("wrapped_up" if state.stop_reason else "completed")
    if len(state.objections) > _MOST_OBJECTIONS:
        return facts.Ended(
            "failed",
            "model",
            f"{len(state.objections)} answers in a row were not accepted. Try a stronger model "
            f"or a simpler output type. The last was told: {clip(state.objections[-1], 600)}",
        )
    if snapshot.room.free.cost < math.inf and spec.unpriced:
        return facts.Ended(
            "failed",
            "config",
            f"A cost limit needs a price, and none is known for {spec.unpriced[0]!r}. Pass "
            "Model(price=Price(input, output)), or install the 'cost' extra: pip install '.[cost]'",
        )
    if state.forced is None and state.turn.tool_choice is None and not state.stop_reason:
        return Choose()
    return plan_request(snapshot)


def lost_reply(prompt_tokens: int, price: Price | None, why: str) -> Reply:
    """Stands for a request that was sent and never heard of again. Its prompt is charged."""
    cost = price.of(prompt_tokens, 0) if price else None
    usage = Usage(prompt_tokens, cost=cost, estimated=True, totals_estimated=True)
    return Reply(usage=usage, fault=Fault("transient", why, retry_after=0))


def _attend_to_calls(snapshot: Snapshot) -> Command:
    calls, tools = snapshot.state.calls, snapshot.spec.tools
    waiting = [call for call in calls.open.values() if call.id not in calls.results]
    answers = [call for call in waiting if call.name == FINAL_RESULT and snapshot.spec.output]
    work = [call for call in waiting if call not in answers]
    for call in work:
        if mistake := _mistake(snapshot, call):
            return facts.ToolFinished(call.id, mistake, is_error=True, invalid=True)
        if refusal := _refusal(snapshot, call):
            return facts.ToolFinished(call.id, refusal, is_error=True)
        if tools[call.name].may_need_approval and not (
            call.id in snapshot.paused or call.id in calls.decisions or call.id in calls.started
        ):
            return Review(call)
    if not work:
        return _attend_to_answer(snapshot, answers)

    # A sequential call runs alone, after all before it and before all after it.
    alone = next((i for i, call in enumerate(work) if tools[call.name].sequential), len(work))
    undecided = calls.held - calls.decisions.keys()
    ready = [c for c in work[: alone or 1] if c.id not in undecided and c.id not in snapshot.paused]
    if not ready:
        return facts.Ended("paused")
    seconds = snapshot.tool_seconds if snapshot.seconds < math.inf else None
    reserve = NOTHING
    if snapshot.room.share != UNLIMITED:
        # Enough to read the results in an ordinary step, and for a last step after that.
        prompt = snapshot.prompt_tokens(sum(schema.estimated_tokens for schema in snapshot.offered))
        wanted = snapshot.amount(2 * prompt, 3 * snapshot.answer_reserve())
        reserve = wanted.at_most(snapshot.room.share.times(0.5)).at_least(NOTHING)
    return RunTools(ready, seconds, reserve)


def _attend_to_answer(snapshot: Snapshot, answers: list[ToolCall]) -> Command:
    """`final_result` comes last in its step, and counts only if the rest went well."""
    if len(answers) > 1:
        return facts.ToolFinished(answers[0].id, "Error: a later answer replaces this one.")
    if answers[0].malformed is not None:
        return facts.Checked("Error: the arguments are not a JSON object. Send them again.")
    if any(result.is_error for result in snapshot.state.calls.results.values()):
        return facts.Checked("Error: another call in this step failed. Read it, and answer again.")
    return Check(answers[0].arguments)


def _refusal(snapshot: Snapshot, call: ToolCall) -> str | None:
    """What the model is told of a sound call that must not run."""
    calls, tool = snapshot.state.calls, snapshot.spec.tools.get(call.name)
    if call.id in calls.started:
        if tool and (tool.is_agent or tool.idempotent):
            return None
        return UNKNOWN_OUTCOME.format(why="the run was interrupted while it ran")
    if (decision := calls.decisions.get(call.id)) and not decision.approved:
        return f"The user denied this call, so it was not run. {decision.reason}".rstrip()
    if snapshot.tool_seconds <= 0:
        return "Error: not run, because the run's time is nearly up."
    return None


def _mistake(snapshot: Snapshot, call: ToolCall) -> str | None:
    calls, tool = snapshot.state.calls, snapshot.spec.tools.get(call.name)
    if call.id in calls.started:
        return None
    if tool is None:
        names = ", ".join(schema.name for schema in snapshot.spec.schemas) or "none"
        return f"Error: there is no tool named {clip(call.name, 100)!r}. The tools are: {names}."
    if snapshot.state.stop_reason or calls.tool_choice == "none":
        return "Error: this tool may not be used now."
    if calls.tool_choice not in KEYWORD_CHOICES and call.name != calls.tool_choice:
        return f"Error: only {calls.tool_choice} could be called in this step."
    if call.malformed is not None:
        return f"Error: the arguments are not a JSON object: {clip(call.malformed, 500)}"
    if tool.is_agent and not (isinstance(task := call.arguments.get("task"), str) and task.strip()):
        return "Error: invalid arguments. task: give the task as a string."
    return None
