"""Set a run up in this process, new or resumed, and turn its end into a result or an error."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ..core.budget.ledger import Pool
from ..core.facts import Started
from ..core.record import Record
from ..core.resume import resumption
from ..core.spec import Overrides
from ..errors import AgentError, ConfigError
from ..events import Event
from ..history import Prompt
from ..journal.base import Journal
from ..messages import Message
from ..result import Result, result_of, returned_or_raised
from ..util.run_scope import RunScope
from ..util.secrets import without_secrets
from .config import AgentConfig, Choice, Effort
from .local import LocalRuntime
from .loop import Loop
from .options import ResumeOptions, RunOptions, decisions, run_settings
from .runtime import Run


class _Live(NamedTuple):
    """The settings of one run that may be live objects, which only memory can keep."""

    pool: Pool | None
    tool_choice: Choice
    effort: Effort


class Launch:
    def __init__(self, config: AgentConfig, journal: Journal) -> None:
        self._config, self._journal = config, journal
        self._record: Record | None = None
        self._output_of = config.output.restore
        self.publish: Callable[[Event], Awaitable[None]] | None = None

    def so_far(self) -> Result[Any] | None:
        record = self._record
        return result_of(record, self._output_of) if record and record.states else None

    async def start(self, prompt: Prompt, options: RunOptions) -> Result[Any]:
        settings = run_settings(self._config, prompt, options)
        live = _Live(settings.budget.pool, settings.tool_choice, settings.effort)
        self._check_pool(live.pool)
        async with self._journal.open(settings.run_id, new=True) as log:
            log.live = live
            run = Run(Record(settings.run_id), log, settings.deps, settings.labels, self.publish)
            await self._drive(run, live, settings.messages, settings.overrides())
        return returned_or_raised(run.record, self._output_of)

    async def resume(self, run_id: str, options: ResumeOptions) -> Result[Any]:
        config, (approve, deny) = self._config, decisions(options)
        async with self._journal.open(run_id, new=False) as log:
            self._record = record = log.record
            budget = record.root.budget.overridden_by(options.get("budget"))
            moved = options.get("moved", False)
            if entries := resumption(
                record, config.name, approve, deny, budget, time.time(), moved
            ):
                live = log.live or _Live(config.budget.pool, config.tool_choice, config.effort)
                if (given := options.get("budget")) and given.sets("pool"):
                    live = live._replace(pool=given.pool)
                log.live = live
                _check_needs(record.root.started, options, live.pool)
                self._check_pool(live.pool)
                run = Run(record, log, options.get("deps"), record.root.started.labels)
                for entry in entries:
                    run.add(entry)
                run.publish = self.publish
                await self._drive(run, live, [], Overrides())
        return returned_or_raised(record, self._output_of, budget.on_limit)

    async def _drive(
        self, run: Run, live: _Live, messages: Sequence[Message], overrides: Overrides
    ) -> None:
        config = self._config
        if (live.tool_choice, live.effort) != (config.tool_choice, config.effort):
            config = replace(config, tool_choice=live.tool_choice, effort=live.effort)
        runtime = LocalRuntime(config)
        self._record, self._output_of = run.record, runtime.output_of
        try:
            async with RunScope(run.record.run_id, lambda: _is_paused(run.record)):
                await Loop(run, runtime, live.pool).drive(messages, overrides)
        except AgentError as error:
            error.result = self.so_far()
            raise
        except Exception as cause:
            why = f"The run was stopped by {type(cause).__name__}: {cause}"
            stopped = AgentError(without_secrets(why))
            stopped.result = self.so_far()
            raise stopped from cause

    def _check_pool(self, pool: Pool | None) -> None:
        if pool:
            pool.check_process()
        if any(sub.budget.pool not in (None, pool) for sub in list(self._config.family())[1:]):
            raise ConfigError(
                "A sub-agent spends its parent's budget. Give the pool to the parent."
            )


def _is_paused(record: Record) -> bool:
    return bool(record.states) and record.status() == "paused"


def _check_needs(started: Started, options: ResumeOptions, pool: Pool | None) -> None:
    """Refuse before any decision is recorded, so that forgetting uses up no approval."""
    if "deps" in started.needs and "deps" not in options:
        raise ConfigError(
            "This run was given deps, which are not stored. Pass them to resume again, or pass "
            "deps=None."
        )
    budget = options.get("budget")
    if "pool" in started.needs and not (pool or (budget and budget.sets("pool"))):
        raise ConfigError(
            "This run drew on a Pool, which is not stored. Resume it with "
            "budget=Budget(pool=...), or with Budget(pool=None) to go on without one."
        )
