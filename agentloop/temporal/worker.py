"""The worker: each activity is one effect, which the ordinary local runtime performs."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import repeat
from typing import Any

from temporalio import activity
from temporalio.client import Client
from temporalio.exceptions import ApplicationError
from temporalio.worker import Worker

from ..agent import Agent
from ..context import RunContext
from ..core.facts import ToolFinished
from ..errors import AgentError, BudgetExhausted, ConfigError
from ..run import effects
from ..run.local import LocalRuntime
from ..telemetry import observe
from ..telemetry.spans import reserved_traceparent, tracer, under
from ..util.secrets import without_secrets
from .client import refuse_pools
from .payloads import LARGEST_PAYLOAD, OUT_OF_TIME, USER_ERROR, Target, pack, result_type, unpack
from .workflow import AgentWorkflow


def create_worker(
    client: Client,
    agents: Sequence[Agent[Any, Any]],
    *,
    task_queue: str = "agentloop",
    deps: Any = None,
    **options: Any,
) -> Worker:
    """A Temporal worker for these agents. `deps` stays on it, and `options` go to `Worker`."""
    activities = _Activities(client, agents, deps)
    functions: dict[str, Any] = {
        kind.name: partial(activities.perform, kind) for kind in effects.ALL
    }
    functions["open_span"] = activities.open_span
    registered = [_as_activity(name, function) for name, function in functions.items()]
    registered.append(activity.defn(name="agentloop.read_page")(activities.page_reader()))
    return Worker(
        client, task_queue=task_queue, workflows=[AgentWorkflow], activities=registered, **options
    )


class _Activities:
    def __init__(self, client: Client, agents: Sequence[Agent[Any, Any]], deps: Any) -> None:
        self._client, self._deps = client, deps
        self._agents = {agent.name: agent for agent in agents}
        if len(self._agents) < len(agents):
            raise ConfigError("Workers find an agent by its name. Give each a different name=.")
        for agent in agents:
            refuse_pools(agent)

    async def perform(
        self, kind: type[effects.Effect[Any]], target: Target, payload: bytes
    ) -> bytes:
        runtime, effect, gives = self._runtime(target), unpack(payload, kind), result_type(kind)
        effect.context.deps = self._deps
        if not isinstance(effect, effects.Describe):  # this worker may not have met the agent yet
            await runtime.act_for(effect.context.agent).get_ready(target.need_price)
        result = await runtime.perform(effect)
        if len(packed := pack(result, gives)) <= LARGEST_PAYLOAD:
            return packed
        problem = f"The result of {kind.name} is over Temporal's 2 MB payload limit."
        if isinstance(result, ToolFinished):
            return pack(ToolFinished(result.call_id, f"The call ran. {problem}", True), gives)
        raise AgentError(problem)

    async def open_span(self, target: Target, payload: bytes) -> bytes:
        config = (
            self._runtime(target).act_for((context := unpack(payload, RunContext)).agent).config
        )
        observe.agent_began(
            replace(context, agent=config.name), config.model.name, is_resumed=False
        )
        return pack(reserved_traceparent(f"invoke_agent {config.name}") if tracer() else "")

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
        runtime = LocalRuntime(self._agents[target.agent].config())
        for call, caller in zip(target.route, target.callers or repeat(""), strict=False):
            runtime.act_for(caller)
            runtime = runtime.for_sub_agent(call)
        return runtime


def _as_activity(name: str, function: Callable[[Target, bytes], Awaitable[bytes]]) -> Any:
    @activity.defn(name=f"agentloop.{name}")
    async def run(packed_target: bytes, payload: bytes) -> bytes:
        target = unpack(packed_target, Target)
        try:
            with under(target.traceparent):
                packed: bytes = await _with_heartbeats(function(target, payload))
                return packed
        except Exception as error:
            message = without_secrets(str(error) if isinstance(error, AgentError) else repr(error))
            kind = OUT_OF_TIME if isinstance(error, BudgetExhausted) else USER_ERROR
        # Raised out here, so that no cause, which may quote a key, is attached.
        raise ApplicationError(message, type=kind, non_retryable=True)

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
