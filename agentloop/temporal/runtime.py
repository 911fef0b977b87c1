"""The driver's runtime inside a workflow: each effect is an activity."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError, CancelledError

from ..context import RunContext, RunState
from ..core import facts
from ..core.decide import UNKNOWN_OUTCOME, lost_reply
from ..core.spec import AgentSpec
from ..core.state import State
from ..errors import AgentError
from ..messages import ToolCall
from ..request import Fault, Listener, Reply, Request
from ..run.backoff import back_off_seconds
from .payloads import LARGEST_PAYLOAD, METHODS, USER_ERROR, Target, pack, unpack

_ATTEMPTS_IF_SAFE = 10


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
        if isinstance(error.cause, CancelledError):
            raise asyncio.CancelledError from error
        if isinstance(error.cause, ApplicationError) and error.cause.type == USER_ERROR:
            raise AgentError(error.cause.message) from error
        raise WorkerLost(f"A worker was lost during {name} ({error.cause}).") from error
    return result


class WorkflowRuntime:
    _spec: AgentSpec

    def __init__(self, target: Target, heartbeat: float) -> None:
        self._target, self._heartbeat = target, heartbeat

    def now(self) -> float:
        return workflow.time()

    def for_sub_agent(self, call: ToolCall) -> WorkflowRuntime:
        route = [*self._target.route, ToolCall(call.id, call.name)]
        return WorkflowRuntime(replace(self._target, route=route), self._heartbeat)

    @asynccontextmanager
    async def observed(
        self, context: RunContext, state: Callable[[], State | None]
    ) -> AsyncIterator[str]:
        # No process lives as long as the run, so its span marks only its start.
        if known := state():
            traceparent = known.started.traceparent
        else:
            arguments = [pack(self._target), pack(context, RunContext)]
            opened = await activity("open_span", arguments, self._heartbeat, _ATTEMPTS_IF_SAFE)
            traceparent = unpack(opened, str)
        self._target = replace(self._target, traceparent=traceparent)
        yield traceparent

    async def take_turn(self) -> None:
        """The task queue does that."""

    async def describe(self, need_price: bool) -> AgentSpec:
        if self._target.route:
            await asyncio.sleep(0)  # a step's other calls go first, and replay checks the order
        self._target = replace(self._target, need_price=need_price)
        spec: AgentSpec = await self._call("describe", need_price)
        self._spec = spec
        return spec

    async def back_off(self, failures: int, retry_after: float | None, at_most: float) -> None:
        # Replay checks that there is a timer but not how long, so jitter is safe.
        await workflow.sleep(max(min(back_off_seconds(failures, retry_after), at_most), 0.01))

    async def ask(self, context: RunContext, request: Request, listener: Listener) -> facts.Replied:
        try:
            # One attempt only: the loop must charge and record each of them.
            replied: facts.Replied = await self._call("ask", context, request, attempts=1)
        except TooLarge as error:
            return facts.Replied(Reply(fault=Fault("overflow", str(error))))
        except WorkerLost as error:
            price = self._spec.models[request.model].price
            return facts.Replied(lost_reply(request.prompt_tokens, price, str(error)))
        return replied

    async def run_tool(
        self, context: RunContext, call: ToolCall, seconds: float | None
    ) -> facts.ToolFinished:
        attempts = _ATTEMPTS_IF_SAFE if self._spec.tools[call.name].idempotent else 1
        try:
            result: facts.ToolFinished = await self._call(
                "run_tool", context, call, seconds, attempts=attempts, summary=call.name
            )
        except WorkerLost:
            why = "the worker that ran it was lost"
            return facts.ToolFinished(call.id, UNKNOWN_OUTCOME.format(why=why), is_error=True)
        return result

    async def choose(self, context: RunState) -> Any:
        return await self._call("choose", context)

    async def needs_approval(self, context: RunContext, call: ToolCall) -> Any:
        return await self._call("needs_approval", context, call)

    async def approve(self, context: RunContext, call: ToolCall) -> Any:
        return await self._call("approve", context, call)

    async def check(self, context: RunContext, answer: str | dict[str, Any]) -> Any:
        return await self._call("check", context, answer)

    async def before_request(self, context: RunContext, request: Request) -> None:
        with suppress(TooLarge):  # it cannot be sent either, and comes back compacted
            await self._call("before_request", context, request)

    async def after_reply(self, context: RunContext, reply: Reply) -> None:
        await self._call("after_reply", context, reply)

    async def before_tool(self, context: RunContext, call: ToolCall) -> Any:
        return await self._call("before_tool", context, call)

    async def after_tool(
        self, context: RunContext, call: ToolCall, result: facts.ToolFinished
    ) -> Any:
        return await self._call("after_tool", context, call, result)

    async def _call(
        self,
        method: str,
        *values: Any,
        attempts: int = _ATTEMPTS_IF_SAFE,
        summary: str | None = None,
    ) -> Any:
        takes, gives = METHODS[method]
        if len(payload := pack(values, takes)) > LARGEST_PAYLOAD:
            raise TooLarge(f"The input of {method} is over Temporal's 2 MB payload limit.")
        arguments = [pack(self._target), payload]
        return unpack(await activity(method, arguments, self._heartbeat, attempts, summary), gives)
