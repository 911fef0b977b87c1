"""Start, follow and resume runs on a Temporal fleet."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, Generic, Unpack

from temporalio.client import (
    Client,
    WorkflowExecutionStatus,
    WorkflowFailureError,
    WorkflowUpdateFailedError,
)
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import TemporalError, WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from ..agent import Agent
from ..core.budget.limits import Budget
from ..core.record import Record
from ..core.resume import resumption
from ..core.to_events import replay
from ..errors import AgentError, ConfigError
from ..events import Event
from ..history import Prompt
from ..journal.base import id_is_taken
from ..result import OutputT, Result, result_of, returned_or_raised
from ..run.inbox import checked_text
from ..run.options import ResumeOptions, RunOptions, decisions, run_settings
from ..telemetry.spans import current_traceparent
from ..thinking import ThinkingPolicy
from .payloads import LARGEST_PAYLOAD, WORKFLOW, Page, Resumption, Start, pack, unpack

_NO_WORKER_YET = (
    RPCStatusCode.DEADLINE_EXCEEDED,
    RPCStatusCode.CANCELLED,
    RPCStatusCode.FAILED_PRECONDITION,
    RPCStatusCode.RESOURCE_EXHAUSTED,
    RPCStatusCode.UNAVAILABLE,
)
_GOING_ON = (WorkflowExecutionStatus.RUNNING, WorkflowExecutionStatus.CONTINUED_AS_NEW)


def refuse_pools(agent: Agent[Any, Any], budget: Budget | None = None) -> None:
    if (budget and budget.pool) or any(member.budget.pool for member in agent.config().family()):
        raise ConfigError("A Pool lives in one process. On Temporal, give each run its own limits.")


class TemporalAgent(Generic[OutputT]):
    """An agent whose runs happen on workers. A run's id is its workflow's id.

    Args:
        heartbeat_seconds: How long a silent worker has before it is taken for dead.
        resumable_for: How long a run that failed or wrapped up stays open, to be resumed.
    """

    def __init__(
        self,
        agent: Agent[OutputT, Any],
        client: Client,
        *,
        task_queue: str = "agentloop",
        heartbeat_seconds: float = 30,
        resumable_for: timedelta = timedelta(days=3),
    ) -> None:
        self._agent, self._client = agent, client
        self._task_queue = task_queue
        self._timing = heartbeat_seconds, max(resumable_for.total_seconds(), 0.001)

    async def run(self, prompt: Prompt, **options: Unpack[RunOptions]) -> Result[OutputT]:
        """Start a run, and wait until it ends or pauses."""
        return await self.result(await self.start(prompt, **options))

    async def start(self, prompt: Prompt, **options: Unpack[RunOptions]) -> str:
        """Start a run, and return its id at once."""
        config = self._agent.config()
        settings = run_settings(config, prompt, options)
        self._refuse_what_cannot_travel(settings.deps, settings.budget)
        if not isinstance(settings.tool_choice, str) and settings.tool_choice != config.tool_choice:
            raise ConfigError("On Temporal, a tool_choice function must be the Agent's own.")
        is_code = isinstance(config.effort, ThinkingPolicy) or not isinstance(settings.effort, str)
        if is_code and settings.effort is not config.effort:
            raise ConfigError(
                "On Temporal, a ThinkingPolicy or an effort function is the Agent's own."
            )
        run_id = settings.run_id
        start = Start(
            config.name,
            *self._timing,
            current_traceparent(),
            settings.messages,
            settings.overrides(),
            settings.labels,
        )
        if len(payload := pack(start)) > LARGEST_PAYLOAD:
            raise ConfigError("The prompt and history are over Temporal's 2 MB payload limit.")
        with _plain_errors(run_id):
            await self._client.start_workflow(
                WORKFLOW,
                payload,
                id=run_id,
                task_queue=self._task_queue,
                id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
            )
        return run_id

    async def result(self, run_id: str) -> Result[OutputT]:
        """Wait until a run ends or pauses."""
        record = await self._settled(run_id)
        return returned_or_raised(record, self._output_of(record))

    async def send(self, run_id: str, text: str) -> None:
        """Say something more to a run that is under way."""
        with _plain_errors(run_id):
            await self._client.get_workflow_handle(run_id).execute_update(
                "send", checked_text(text)
            )

    def events(self, run_id: str) -> AsyncIterator[Event]:
        """A run's events from its start, until it ends or pauses. Replies come whole."""
        return self._follow(Record(run_id))

    async def resume(self, run_id: str, **options: Unpack[ResumeOptions]) -> Result[OutputT]:
        """Decide on a paused run's calls, or go on with one that failed or was wrapped up."""
        record, handle = await self._settled(run_id), self._client.get_workflow_handle(run_id)
        budget = record.root.budget.overridden_by(options.get("budget"))
        self._refuse_what_cannot_travel(options.get("deps"), budget)
        name, decided = self._agent.name, decisions(options)
        if not resumption(record, name, decided, budget, 0):
            return returned_or_raised(record, self._output_of(record), budget.on_limit)
        with _plain_errors(run_id):
            if (await handle.describe()).status not in _GOING_ON:
                raise AgentError(
                    f"Run {run_id!r} is closed on Temporal. Start a new run, with this one's "
                    "messages as history."
                )
            await handle.execute_update(
                "resume", pack(Resumption.of(name, decided, budget.settings))
            )
        return await self.result(run_id)

    def _output_of(self, record: Record) -> Callable[[Any], Any]:
        return self._agent.config().member(record.root.agent).output.restore

    def _refuse_what_cannot_travel(self, deps: object, budget: Budget) -> None:
        refuse_pools(self._agent, budget)
        if deps is not None:
            raise ConfigError("deps would enter Temporal's history. Give them to create_worker.")

    async def _settled(self, run_id: str) -> Record:
        record = Record(run_id)
        async for _ in self._follow(record):
            pass
        return record

    async def _follow(self, record: Record) -> AsyncIterator[Event]:
        handle, pause, closed = self._client.get_workflow_handle(record.run_id), 0.05, False
        while True:
            page = await self._page(record)
            for entry in page.entries():
                for event in replay(record, entry):
                    yield event
            if page.stopped:
                return
            if closed and not page.more:
                break
            if not page.rows:
                with _plain_errors(record.run_id):
                    closed = (await handle.describe()).status not in _GOING_ON
            if not page.more:
                pause = 0.2 if page.rows else min(pause * 2, 2)
                await asyncio.sleep(pause)
        try:  # it could not start, or was cancelled or terminated
            await handle.result()
        except WorkflowFailureError as failure:
            error = AgentError(f"Run {record.run_id!r} stopped: {failure.cause}")
            error.result = result_of(record, self._output_of(record)) if record.states else None
            raise error from failure

    async def _page(self, record: Record) -> Page:
        handle, start = self._client.get_workflow_handle(record.run_id), len(record.entries)
        with _plain_errors(record.run_id):
            try:
                wait = timedelta(seconds=15)
                return unpack(await handle.query("page", start, rpc_timeout=wait), Page)
            except RPCError as error:
                if error.status not in _NO_WORKER_YET:
                    raise
        await asyncio.sleep(1)
        return Page([], more=True, stopped=False)


@contextmanager
def _plain_errors(run_id: str) -> Iterator[None]:
    try:
        yield
    except WorkflowAlreadyStartedError as error:
        raise id_is_taken(run_id) from error
    except WorkflowUpdateFailedError as error:
        raise ConfigError(getattr(error.cause, "message", str(error))) from error
    except TemporalError as error:
        raise AgentError(f"Temporal could not act on run {run_id!r}: {error}") from error
