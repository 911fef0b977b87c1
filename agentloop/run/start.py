"""Set a run up in this process, new or resumed, and turn its end into a result or an error."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

from ..core.budget.ledger import Pool
from ..core.budget.limits import Budget
from ..core.record import Record
from ..core.resume import resumption
from ..core.spec import Overrides
from ..errors import AgentError, ConfigError
from ..events import Event
from ..history import Prompt
from ..messages import Message
from ..result import Result, result_of, returned_or_raised
from ..telemetry.privacy import without_keys
from .local import LocalRuntime
from .loop import Loop
from .options import ResumeOptions, RunOptions, ToolChoice, decisions, opening
from .runtime import Run

if TYPE_CHECKING:
    from ..agent import Agent


class Launch:
    def __init__(self, agent: Agent[Any]) -> None:
        self._agent = agent
        self._record: Record | None = None
        self._output_of = agent.output.restore
        self.publish: Callable[[Event], Awaitable[None]] | None = None

    def so_far(self) -> Result[Any] | None:
        record = self._record
        return result_of(record, self._output_of) if record and record.states else None

    async def start(self, prompt: Prompt, options: RunOptions) -> Result[Any]:
        agent = self._agent
        run_id, messages, budget, choice, effort, labels = opening(agent, prompt, options)
        agent.parking.refuse_if_taken(run_id)
        with agent.journal.hold(run_id, new=True) if agent.journal else nullcontext() as store:
            run = Run(Record(run_id), options.get("deps"), labels, store, self.publish)
            overrides = Overrides(budget=budget.settings, effort=effort)
            return await self._drive(run, budget.pool, choice, messages, overrides)

    async def resume(self, run_id: str, options: ResumeOptions) -> Result[Any]:
        if not (journal := self._agent.journal):
            with self._agent.parking.hold(run_id) as (record, pool, choice):
                return await self._go_on(Run(record), pool, choice, options)
        with journal.hold(run_id, new=False) as store:
            run = Run(journal.record(run_id), store=store)
            return await self._go_on(run, self._agent.budget.pool, None, options)

    async def _go_on(
        self, run: Run, pool: Pool | None, choice: ToolChoice | None, options: ResumeOptions
    ) -> Result[Any]:
        root, agent = run.record.root, self._agent
        given = options.get("budget")
        budget = Budget(**root.budget.settings).overridden_by(given)
        entries = resumption(run.record, agent.name, *decisions(options), budget, time.time())
        if not entries:
            self._record = run.record
            return returned_or_raised(run.record, self._output_of, budget.on_limit)
        for entry in entries:
            run.note(entry)
        run.deps, run.labels, run.publish = options.get("deps"), root.started.labels, self.publish
        return await self._drive(run, budget.pool or pool, choice, [], Overrides())

    async def _drive(
        self,
        run: Run,
        pool: Pool | None,
        choice: ToolChoice | None,
        messages: list[Message],
        overrides: Overrides,
    ) -> Result[Any]:
        agent, self._record = self._agent, run.record
        if any(sub.budget.pool not in (None, pool) for sub in list(agent.family())[1:]):
            raise ConfigError(
                "A sub-agent spends its parent's budget. Give the pool to the parent."
            )
        runtime = LocalRuntime(agent, choice)
        self._output_of = runtime.output_of
        try:
            await Loop(run, runtime, pool).drive(messages, overrides)
        except AgentError as error:
            error.result = self.so_far()
            raise
        except Exception as cause:
            stopped = AgentError(
                without_keys(f"The run was stopped by {type(cause).__name__}: {cause}")
            )
            stopped.result = self.so_far()
            raise stopped from cause
        if not agent.journal:
            agent.parking.keep(run.record, pool, choice)
        return returned_or_raised(run.record, self._output_of)
