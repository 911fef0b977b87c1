"""The loop's runtime inside a workflow: each effect is an activity."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from datetime import timedelta
from functools import partial
from hashlib import sha256
from typing import Any, TypeVar, cast

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError, CancelledError

from ..context import RunContext, RunState
from ..core import facts
from ..core.decide import lost_reply
from ..core.prompts import UNKNOWN_OUTCOME
from ..core.spec import AgentSpec
from ..core.state import State
from ..errors import AgentError, BudgetExhausted
from ..messages import ToolCall
from ..request import Fault, Listener, Reply
from ..run import effects
from ..telemetry import observe
from ..telemetry.spans import Past, under
from .payloads import LARGEST_PAYLOAD, OUT_OF_TIME, USER_ERROR, Target, pack, result_type, unpack

T = TypeVar("T")
_ATTEMPTS_IF_SAFE = 10
_SHORTEST_TIMER = 0.01  # replay checks that there is a timer, and none is made for no time


class WorkerLost(AgentError):
    pass


class TooLarge(AgentError):
    pass


async def activity(
    name: str, arguments: list[Any], heartbeat: float, attempts: int, summary: str | None = None
) -> bytes:
    try:
        result: bytes = await workflow.execute_activity(
            f"agentloop.{name}",
            args=arguments,
            result_type=bytes,
            start_to_close_timeout=timedelta(days=7),  # heartbeats and budgets are the real limits
            heartbeat_timeout=timedelta(seconds=heartbeat),
            retry_policy=RetryPolicy(
                maximum_attempts=attempts, maximum_interval=timedelta(seconds=30)
            ),
            summary=summary,
        )
    except ActivityError as error:
        cause = error.cause
        if isinstance(cause, CancelledError):
            raise asyncio.CancelledError from error
        if isinstance(cause, ApplicationError) and cause.type in (USER_ERROR, OUT_OF_TIME):
            kind = BudgetExhausted if cause.type == OUT_OF_TIME else AgentError
            raise kind(cause.message) from error
        raise WorkerLost(f"A worker was lost during {name} ({cause}).") from error
    return result


class WorkflowRuntime:
    _spec: AgentSpec

    def __init__(self, target: Target, heartbeat: float, call: ToolCall | None = None) -> None:
        self._target, self._heartbeat = target, heartbeat
        self._call = call  # the one that started this sub-agent
        self.is_observed = observe.is_on()

    def now(self) -> float:
        return workflow.time()

    def folder(self) -> str:
        """Any worker may run a tool."""
        return ""

    async def sleep(self, seconds: float) -> None:
        await workflow.sleep(max(seconds, _SHORTEST_TIMER))

    async def take_turn(self) -> None:
        """The task queue does that."""

    def for_sub_agent(self, call: ToolCall) -> WorkflowRuntime:
        route = [*self._target.route, ToolCall(call.id, call.name)]
        callers = [*self._target.callers, self._spec.name]
        target = replace(self._target, route=route, callers=callers)
        return WorkflowRuntime(target, self._heartbeat, call)

    @asynccontextmanager
    async def observed(
        self, context: RunContext, state: Callable[[], State | None]
    ) -> AsyncIterator[str]:
        # No process lives as long as the run. So its span's ids are chosen now, for its children
        # to name, and the span itself is made by the worker that sees it end.
        if known := state():
            traceparent = _traceparent_of_this_part(known)
        else:
            arguments = [pack(self._target), pack(context, RunContext)]
            opened = await activity("open_span", arguments, self._heartbeat, _ATTEMPTS_IF_SAFE)
            traceparent = unpack(opened, str)
        parent = self._target.traceparent
        self._target = replace(self._target, traceparent=traceparent)
        try:
            yield traceparent
        finally:
            if (known := state()) and known.ended:
                named = replace(context, agent=known.started.agent)
                past = Past(known.resumed_at, traceparent)
                self._report(partial(observe.past_agent, named, self._call, known, past), parent)

    def report(self, tell: Callable[[], None]) -> None:
        self._report(tell, self._target.traceparent)

    def _report(self, tell: Callable[[], None], parent: str) -> None:
        if self.is_observed and not workflow.unsafe.is_replaying():
            with under(parent):
                tell()

    async def perform(self, effect: effects.Effect[T], listener: Listener | None = None) -> T:
        if isinstance(effect, effects.Describe):
            return cast(T, await self._describe(effect))
        if isinstance(effect.context, RunState):
            effect = _small_enough(effect, effect.context)
        if listener:
            await listener.sending()
        try:
            return await self._forward(effect)
        except (TooLarge, WorkerLost) as error:
            return cast(T, self._in_place_of(effect, error))

    async def _describe(self, effect: effects.Describe) -> AgentSpec:
        if self._target.route:
            await asyncio.sleep(0)  # a step's other calls go first, and replay checks the order
        self._target = replace(self._target, need_price=effect.need_price)
        self._spec = await self._forward(effect)
        return self._spec

    async def _forward(self, effect: effects.Effect[T]) -> T:
        if len(payload := pack(effect)) > LARGEST_PAYLOAD:
            raise TooLarge(f"The input of {effect.name} is over Temporal's 2 MB payload limit.")
        attempts, summary = _ATTEMPTS_IF_SAFE, None
        if isinstance(effect, effects.Ask):
            attempts = 1  # the loop must charge and record each one
        elif isinstance(effect, effects.RunTool):
            summary = effect.call.name
            attempts = attempts if self._spec.tools[summary].idempotent else 1
        arguments = [pack(self._target), payload]
        result = await activity(effect.name, arguments, self._heartbeat, attempts, summary)
        return cast(T, unpack(result, result_type(type(effect))))

    def _in_place_of(self, effect: effects.Effect[Any], error: AgentError) -> object:
        """The result that stands for an activity that could not be sent, or never came back."""
        match effect, error:
            case effects.BeforeRequest(), TooLarge():
                return None  # the request cannot be sent either, and comes back compacted
            case effects.Ask(), TooLarge():
                return facts.Replied(Reply(fault=Fault("overflow", str(error))))
            case effects.Ask(request=request), WorkerLost():
                price = self._spec.models[request.model].price
                return facts.Replied(lost_reply(request.prompt_tokens, price, str(error)))
            case effects.RunTool(call=call), WorkerLost():
                unknown = UNKNOWN_OUTCOME.format(why="the worker that ran it was lost")
                return facts.ToolFinished(call.id, unknown, is_error=True)
        raise error


def _traceparent_of_this_part(state: State) -> str:
    """Each resume begins a span of its own. Any worker works out the same id for it."""
    first = state.started.traceparent
    if not first or state.resumed_at == state.started_at:
        return first
    version, trace_id, span_id, flags = first.split("-")
    span_id = sha256(f"{span_id} {state.resumed_at}".encode()).hexdigest()[:16]
    return "-".join([version, trace_id, span_id, flags])


def _small_enough(effect: effects.Effect[T], so_far: RunState) -> effects.Effect[T]:
    """A long history loses its images, and then its oldest messages, so that it can be sent."""
    messages = so_far.messages
    while len(pack(effect)) > LARGEST_PAYLOAD and messages:
        if any(message.images for message in messages):
            messages = tuple(replace(message, images=()) for message in messages)
        else:
            messages = messages[(len(messages) + 1) // 2 :]
        effect = replace(effect, context=replace(so_far, messages=messages))
    return effect
