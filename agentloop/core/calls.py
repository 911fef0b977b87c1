"""Attend to a step's calls: answer those that cannot run, review others, and run the rest."""

from __future__ import annotations

import math

from ..messages import ToolCall
from ..util.text import clip
from . import facts, prompts
from .approval import MAY_RUN, Standing, folder_of, standing
from .budget.ledger import NOTHING, UNLIMITED, Amount
from .commands import Check, CheckArguments, Command, Review, RunTools
from .snapshot import Snapshot
from .spec import FINAL_RESULT, KEYWORD_CHOICES

_MOST_KEPT_BY_A_PARENT = 0.5  # of its share, so that its sub-agents get at least as much


def attend_to_calls(snapshot: Snapshot) -> Command:
    calls = snapshot.state.calls
    answers, work = list[ToolCall](), list[ToolCall]()
    for call in calls.open.values():
        if call.id not in calls.results:
            is_answer = call.name == FINAL_RESULT and snapshot.spec.output
            (answers if is_answer else work).append(call)
    if not work:
        return _attend_to_answer(snapshot, answers)
    for call in work:
        if command := _before_running(snapshot, call):
            return command
    return _run_next(snapshot, work)


def _before_running(snapshot: Snapshot, call: ToolCall) -> Command | None:
    """The first thing that stands between a call and its running."""
    calls, tool = snapshot.state.calls, snapshot.spec.tools.get(call.name)
    if call.id in calls.started:
        if not (tool and (tool.is_agent or tool.idempotent)):
            unknown = prompts.UNKNOWN_OUTCOME.format(why="the run was interrupted while it ran")
            return facts.ToolFinished(call.id, unknown, is_error=True)
    elif tool and call.id in calls.as_made and call.id not in snapshot.validated:
        return CheckArguments(call)
    elif mistake := _mistake(snapshot, call):
        return facts.ToolFinished(call.id, mistake, is_error=True, invalid=True)
    approval = standing(snapshot, call)
    if refusal := _refusal(snapshot, call, approval):
        return facts.ToolFinished(call.id, refusal, is_error=True)
    if approval == "approved_elsewhere":
        return _wrong_folder(snapshot, call)
    return Review(call, folder_of(snapshot, call)) if approval == "to_review" else None


def _mistake(snapshot: Snapshot, call: ToolCall) -> str | None:
    choice, tool = snapshot.state.calls.tool_choice, snapshot.spec.tools.get(call.name)
    if tool is None:
        names = ", ".join(schema.name for schema in snapshot.spec.schemas) or "none"
        return prompts.NO_SUCH_TOOL.format(name=clip(call.name, 100), names=names)
    if snapshot.state.stop_reason or choice == "none":
        return prompts.NOT_NOW
    is_named = choice in snapshot.spec.tools or choice == FINAL_RESULT
    if is_named and choice not in KEYWORD_CHOICES and call.name != choice:
        return prompts.ONLY_THIS_TOOL.format(name=choice)
    if call.malformed is not None:
        return prompts.NOT_AN_OBJECT.format(written=clip(call.malformed, 500))
    if tool.is_agent and not has_a_task(call):
        return prompts.NO_TASK
    if tool.hands_to and _has_handed_off(snapshot):
        return prompts.ONE_HAND_OFF
    return None


def has_a_task(call: ToolCall) -> bool:
    return isinstance(task := call.arguments.get("task"), str) and bool(task.strip())


def _has_handed_off(snapshot: Snapshot) -> bool:
    calls, tools = snapshot.state.calls, snapshot.spec.tools
    done = (
        calls.open[call_id].name for call_id, told in calls.results.items() if not told.is_error
    )
    return any(name in tools and tools[name].hands_to for name in done)


def _refusal(snapshot: Snapshot, call: ToolCall, approval: Standing) -> str | None:
    """What the model is told of a sound call that must not run."""
    calls = snapshot.state.calls
    if approval == "denied":
        return prompts.DENIED.format(reason=calls.decisions[call.id].reason).rstrip()
    if snapshot.tool_seconds <= 0 and call.id not in calls.started:
        return prompts.OUT_OF_TIME
    return None


def _wrong_folder(snapshot: Snapshot, call: ToolCall) -> facts.Ended:
    there = snapshot.state.calls.held[call.id].folder
    return facts.Ended(
        "failed",
        "config",
        f"The call to {call.name} was approved for the folder {there}, and would now act on "
        f"{folder_of(snapshot, call)}. It has not run. Resume from there; or if the run has "
        "moved, approve it again with moved=True.",
    )


def _run_next(snapshot: Snapshot, work: list[ToolCall]) -> Command:
    # A sequential call runs alone, after all before it and before all after it.
    tools = snapshot.spec.tools
    alone = next((i for i, call in enumerate(work) if tools[call.name].sequential), len(work))
    ready, approved = [], set()
    for call in work[: alone or 1]:
        approval = standing(snapshot, call)
        if approval in MAY_RUN and call.id not in snapshot.paused:
            ready.append(call)
        if approval == "approved":
            approved.add(call.id)
    if not ready:
        return facts.Ended("paused")
    seconds = snapshot.tool_seconds if snapshot.seconds < math.inf else None
    return RunTools(ready, approved, seconds, _reserve(snapshot))


def _reserve(snapshot: Snapshot) -> Amount:
    """Enough to read the results in an ordinary step, and for a last step after that."""
    share = snapshot.room.share
    if share == UNLIMITED:
        return NOTHING
    prompt = snapshot.prompt_tokens(sum(schema.estimated_tokens for schema in snapshot.offered))
    wanted = snapshot.amount(2 * prompt, 3 * snapshot.answer_reserve())
    return wanted.at_most(share.times(_MOST_KEPT_BY_A_PARENT)).at_least(NOTHING)


def _attend_to_answer(snapshot: Snapshot, answers: list[ToolCall]) -> Command:
    """`final_result` comes last in its step, and counts only if the rest went well."""
    if len(answers) > 1:
        return facts.ToolFinished(answers[0].id, prompts.REPLACED_ANSWER)
    if answers[0].malformed is not None:
        return facts.Checked(prompts.ANSWER_NOT_AN_OBJECT)
    if any(result.is_error for result in snapshot.state.calls.results.values()):
        return facts.Checked(prompts.ANSWER_AFTER_FAILURE)
    return Check(answers[0].arguments)
