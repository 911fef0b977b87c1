"""Set a run up in this process, new or resumed, and turn its end into a result or an error."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from ..core.budget.ledger import Pool
from ..core.facts import Entry, Started
from ..core.record import Record
from ..core.resume import calling_off, resumption
from ..core.spec import Overrides
from ..errors import AgentError, ConfigError
from ..history import Prompt
from ..journal.base import Journal, Log
from ..messages import Message
from ..result import Result, result_of, returned_or_raised
from ..util.aio import call_off_loop
from ..util.run_scope import RunScope
from ..util.secrets import without_secrets
from .config import AgentConfig, Choice, Effort
from .inbox import Inbox
from .local import LocalRuntime
from .loop import Loop
from .options import RunSettings, decisions, run_settings, turn_settings
from .runtime import Run

if TYPE_CHECKING:
    from ..events import Event


class _Live(NamedTuple):
    """The settings of one run that may be live objects, which only memory can keep."""

    pool: Pool | None
    agent: str
    """The one that the other two are for."""
    tool_choice: Choice
    effort: Effort


class Launch:
    def __init__(self, config: AgentConfig, journal: Journal) -> None:
        self._config, self._journal = config, journal
        self._record: Record | None = None
        self._output_of: Callable[[Any], Any] = self._restored
        self.publish: Callable[[Event], Awaitable[None]] | None = None
        self.inbox = Inbox()

    def so_far(self) -> Result[Any] | None:
        record = self._record
        return result_of(record, self._output_of) if record and record.states else None

    async def start(self, prompt: Prompt, options: Mapping[str, Any]) -> Result[Any]:
        settings = run_settings(self._config, prompt, options)
        return await self._start(self._config, settings, settings.overrides())

    async def take_turn(
        self, conversation_id: str, prompt: Prompt, options: Mapping[str, Any]
    ) -> Result[Any]:
        """Start a conversation's next turn, once the one before it has stopped."""
        owner, journal = self._config, self._journal
        async with journal.hold(conversation_id):
            earlier, last = await call_off_loop(journal.recall, conversation_id)
            is_handed_off = last and owner.can_hand_to(last.state.agent)
            config = owner.member(last.state.agent) if last and is_handed_off else owner
            settings = turn_settings(config, conversation_id, prompt, options, is_first=not last)
            _check_deps(owner, settings.deps)
            if last and not last.is_over:
                await self._call_off(last.run_id)
                earlier, _ = await call_off_loop(journal.recall, conversation_id)
            overrides = settings.overrides() | Overrides(
                turn=last.state.started.turn + 1 if last else 1,
                agent=config.name,
                owner=owner.name if config is not owner else "",
            )
            return await self._start(config, settings, overrides, earlier)

    async def resume(self, run_id: str, options: Mapping[str, Any]) -> Result[Any]:
        decided, journal = decisions(options), self._journal
        conversation_id = await journal.conversation_of(run_id)
        async with (
            nullcontext() if conversation_id is None else journal.hold(conversation_id),
            journal.open(run_id, new=False) as log,
        ):
            self._record = record = log.record
            budget = record.root.budget.overridden_by(options.get("budget"))
            if entries := resumption(record, self._config.name, decided, budget, time.time()):
                await self._check_it_is_the_last_turn(run_id, conversation_id)
                await self._go_on(log, entries, options)
        return returned_or_raised(record, self._output_of, budget.on_limit)

    async def _start(
        self,
        config: AgentConfig,
        settings: RunSettings,
        overrides: Overrides,
        earlier: Sequence[Message] = (),
    ) -> Result[Any]:
        live = _Live(settings.budget.pool, config.name, settings.tool_choice, settings.effort)
        _check_deps(self._config, settings.deps)
        self._check_pool(live.pool)
        async with self._journal.open(settings.run_id, new=True) as log:
            log.live = live
            record = Record(settings.run_id, earlier=earlier)
            run = Run(record, log, settings.deps, settings.labels, self.publish, inbox=self.inbox)
            await self._drive(run, live, settings.messages, overrides)
        return returned_or_raised(record, self._output_of)

    async def _go_on(self, log: Log, entries: list[Entry], options: Mapping[str, Any]) -> None:
        config, started = self._config, log.record.root.started
        config.member(log.record.root.agent)  # refused here, before any decision is used up
        live = log.live or _Live(config.budget.pool, config.name, config.tool_choice, config.effort)
        if (given := options.get("budget")) and given.sets("pool"):
            live = live._replace(pool=given.pool)
        log.live = live
        _check_needs(started, options, live.pool)
        self._check_pool(live.pool)
        run = Run(log.record, log, options.get("deps"), started.labels, inbox=self.inbox)
        for entry in entries:
            run.add(entry)
        run.publish = self.publish
        await self._drive(run, live, [], Overrides())

    async def _call_off(self, run_id: str) -> None:
        """End a turn that was paused or killed, and whose user has moved on."""
        async with self._journal.open(run_id, new=False) as log:
            for entry in calling_off(log.record, time.time()):
                log.append(entry)
            await log.flush()
        async with RunScope(run_id, is_paused=lambda: False):
            pass  # which closes what its tools had kept

    async def _check_it_is_the_last_turn(self, run_id: str, conversation_id: str | None) -> None:
        if conversation_id is None:
            return
        _, last = await call_off_loop(self._journal.recall, conversation_id)
        if not last or last.run_id != run_id:
            raise ConfigError(
                f"The conversation {conversation_id!r} has gone on since run {run_id!r}, which can "
                "therefore not be resumed."
            )

    async def _drive(
        self, run: Run, live: _Live, messages: Sequence[Message], overrides: Overrides
    ) -> None:
        first = self._config.member(live.agent)
        if (live.tool_choice, live.effort) != (first.tool_choice, first.effort):
            first = replace(first, tool_choice=live.tool_choice, effort=live.effort)
        runtime = LocalRuntime(self._config, first=first)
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

    def _restored(self, answer: str | dict[str, Any]) -> Any:
        assert self._record
        return self._config.member(self._record.root.agent).output.restore(answer)

    def _check_pool(self, pool: Pool | None) -> None:
        if pool:
            pool.check_process()
        if any(sub.budget.pool not in (None, pool) for sub in list(self._config.family())[1:]):
            raise ConfigError(
                "A sub-agent spends its parent's budget. Give the pool to the parent."
            )


def _is_paused(record: Record) -> bool:
    return bool(record.states) and record.status() == "paused"


def _check_deps(config: AgentConfig, deps: Any) -> None:
    if deps is None and (name := config.who_needs_deps()):
        raise ConfigError(f"The agent {name!r} has a deps_type, so pass deps= to each run.")


def _check_needs(started: Started, options: Mapping[str, Any], pool: Pool | None) -> None:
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
