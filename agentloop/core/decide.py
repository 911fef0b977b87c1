"""What to do next. The order of the tests here is the order of the phases in `state`."""

from __future__ import annotations

import math

from ..messages import Usage
from ..request import Fault, Price, Reply
from ..thinking import EACH_STEP
from ..util.text import clip
from . import facts
from .calls import attend_to_calls
from .checks import MOST_OBJECTIONS
from .commands import Check, Choose, Command, HandOff
from .plan import plan_request
from .recovery.judge import judge
from .snapshot import Snapshot
from .spec import AgentSpec
from .state import State


def decide(snapshot: Snapshot) -> Command:
    state = snapshot.state
    if state.in_flight and state.request:
        why = "The run was interrupted during a request."
        return facts.Replied(lost_reply(state.request.prompt_tokens, snapshot.model.price, why))
    if state.reply:
        return judge(snapshot)
    if state.calls.open:
        return attend_to_calls(snapshot)
    if change := _hand_off(snapshot) or _hearing(snapshot):
        return change
    if state.answer is not None:
        is_checked = snapshot.spec.checks_answers or snapshot.spec.checks_work
        if is_checked and not state.answer_checked:
            return Check(state.answer)
        return facts.Ended("wrapped_up" if state.stop_reason else "completed")
    if failure := _reason_to_give_up(snapshot):
        return failure
    return _question_for_the_user(snapshot.state) or plan_request(snapshot)


def needs_describing(state: State, spec: AgentSpec, described_at: int) -> bool:
    """A step's calls keep the tools that they were made to. The next step may have others."""
    if not spec.tools_may_change or state.calls.open or state.answer is not None:
        return False
    return described_at != len(state.messages)


def _hand_off(snapshot: Snapshot) -> HandOff | None:
    state, tools = snapshot.state, snapshot.spec.tools
    if len(state.steps) == state.handed_at:
        return None
    step = state.steps[-1]
    for place, call in enumerate(step.message.tool_calls):
        if (tool := tools.get(call.name)) and tool.hands_to and not step.results[place].is_error:
            return HandOff(tool.hands_to)
    return None


def _hearing(snapshot: Snapshot) -> facts.Heard | None:
    """An answer that has begun is finished first."""
    state = snapshot.state
    if not state.unheard or state.turn.text or state.stop_reason:
        return None
    return facts.Heard() if state.answer is None or _has_room_for_a_step(snapshot) else None


def _has_room_for_a_step(snapshot: Snapshot) -> bool:
    """Without it, going on would lose an answer. The next turn hears the message instead."""
    state = snapshot.state
    prompt = snapshot.prompt_tokens(sum(message.estimated_tokens for message in state.unheard))
    can_pay = snapshot.affordable(snapshot.room.share, 2 * prompt) >= 3 * snapshot.answer_reserve()
    has_a_step = len(state.steps) < (state.budget.steps or math.inf)
    return can_pay and has_a_step and snapshot.working_seconds > 0


def _question_for_the_user(state: State) -> Choose | None:
    if state.stop_reason:
        return None
    if state.forced is None and state.turn.tool_choice is None:
        return Choose("tool_choice")
    if state.effort == EACH_STEP and state.turn.effort is None:
        return Choose("effort")
    return None


def lost_reply(prompt_tokens: int, price: Price | None, why: str) -> Reply:
    """Stands for a request that was sent and never heard of again. Its prompt is charged."""
    cost = price.of(prompt_tokens, 0) if price else None
    usage = Usage(prompt_tokens, cost=cost, estimated=True, totals_estimated=True)
    return Reply(usage=usage, fault=Fault("transient", why, retry_after=0))


def _reason_to_give_up(snapshot: Snapshot) -> facts.Ended | None:
    objections, unpriced = snapshot.state.objections, snapshot.spec.unpriced
    if len(objections) > MOST_OBJECTIONS:
        return facts.Ended(
            "failed",
            "model",
            f"{len(objections)} answers in a row were not accepted. Try a stronger model "
            f"or a simpler output type. The last was told: {clip(objections[-1], 600)}",
        )
    if snapshot.room.free.cost < math.inf and unpriced:
        return facts.Ended(
            "failed",
            "config",
            f"A cost limit needs a price, and none is known for {unpriced[0]!r}. Pass "
            "Model(price=Price(input, output)), or install the 'cost' extra: pip install '.[cost]'",
        )
    return None
