"""The worker: each activity is one method of the ordinary local runtime."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

from temporalio import activity
from temporalio.client import Client
from temporalio.exceptions import ApplicationError
from temporalio.worker import Worker

from ..agent import Agent
from ..context import RunContext
from ..core.facts import ToolFinished
from ..errors import AgentError, ConfigError
from ..request import Delta, Reply
from ..run.local import LocalRuntime
from ..telemetry.privacy import without_keys
from ..telemetry.spans import under
from .client import refuse_pools
from .payloads import LARGEST_PAYLOAD, METHODS, USER_ERROR, Target, pack, unpack
from .workflow import AgentWorkflow


def create_worker(
    client: Client,
    agents: Sequence[Agent[Any]],
    *,
    task_queue: str = "agentloop",
    deps: Any = None,
    **options: Any,
) -> Worker:
    """A Temporal worker for these agents. `deps` stays on it, and `options` go to `Worker`."""
    activities = _Activities(client, agents, deps)
    functions: dict[str, Any] = {method: partial(activities.perform, method) for method in METHODS}
    functions["open_span"] = activities.open_span
    registered = [_as_activity(name, function) for name, function in functions.items()]
    registered.append(activity.defn(name="agentloop.read_page")(activities.page_reader()))
    return Worker(
        client, task_queue=task_queue, workflows=[AgentWorkflow], activities=registered, **options
    )


class _Activities:
    def __init__(self, client: Client, agents: Sequence[Agent[Any]], deps: Any) -> None:
        self._client, self._deps = client, deps
        self._agents = {agent.name: agent for agent in agents}
        if len(self._agents) < len(agents):
            raise ConfigError("Workers find an agent by its name. Give each a different name=.")
        for agent in agents:
            refuse_pools(agent)

    async def perform(self, method: str, target: Target, payload: bytes) -> bytes:
        takes, gives = METHODS[method]
        runtime, arguments = self._runtime(target), list(unpack(payload, takes))
        await runtime.describe(target.need_price)  # this worker may not have met the agent yet
        if isinstance(arguments[0], RunContext):
            arguments[0].deps = self._deps
        result = await getattr(runtime, method)(
            *arguments, *([_Unheard()] if method == "ask" else [])
        )
        if len(packed := pack(result, gives)) <= LARGEST_PAYLOAD:
            return packed
        problem = f"The result of {method} is over Temporal's 2 MB payload limit."
        if isinstance(result, ToolFinished):
            return pack(ToolFinished(result.call_id, f"The call ran. {problem}", True), gives)
        raise AgentError(problem)

    async def open_span(self, target: Target, payload: bytes) -> bytes:
        async with self._runtime(target).observed(
            unpack(payload, RunContext), lambda: None
        ) as opened:
            return pack(opened)

    def page_reader(self) -> Callable[[str, int], Awaitable[bytes]]:
        async def read_page(execution: str, start: int) -> bytes:
            handle = self._client.get_workflow_handle(
                activity.info().workflow_id or "", run_id=execution
            )
            page: bytes = await _with_heartbeats(handle.query("page", start, result_type=bytes))
            return page

        return read_page

    def _runtime(self, target: Target) -> LocalRuntime:
        if target.agent not in self._agents:
            raise ConfigError(
                f"This worker has no agent {target.agent!r}. Pass it to create_worker."
            )
        runtime = LocalRuntime(self._agents[target.agent])
        for call in target.route:
            runtime = runtime.for_sub_agent(call)
        return runtime


class _Unheard:
    """Deltas do not cross Temporal. A reply is told once it is whole."""

    async def on_deltas(self, deltas: list[Delta]) -> None:
        pass

    def interrupted(self, reply: Reply) -> None:
        pass


def _as_activity(name: str, function: Callable[[Target, bytes], Awaitable[bytes]]) -> Any:
    @activity.defn(name=f"agentloop.{name}")
    async def run(packed_target: bytes, payload: bytes) -> bytes:
        target = unpack(packed_target, Target)
        try:
            with under(target.traceparent):
                packed: bytes = await _with_heartbeats(function(target, payload))
                return packed
        except Exception as error:
            message = without_keys(str(error) if isinstance(error, AgentError) else repr(error))
        # Raised out here, so that no cause, which may quote a key, is attached.
        raise ApplicationError(message, type=USER_ERROR, non_retryable=True)

    return run


async def _with_heartbeats(work: Awaitable[Any]) -> Any:
    async def beat() -> None:
        timeout = activity.info().heartbeat_timeout
        while timeout:
            activity.heartbeat()
            await asyncio.sleep(timeout.total_seconds() / 4)

    beating = asyncio.create_task(beat())
    try:
        return await work
    finally:
        beating.cancel()
