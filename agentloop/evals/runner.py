"""Run every agent on every case, and pay for none of it twice.

A run's id is a digest of its case and its agent's settings. So after a kill the journal shows which
runs have ended and which are to be resumed, and a changed setting makes new runs.
"""

from __future__ import annotations

import asyncio
import hashlib
import json
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from weakref import WeakKeyDictionary

from ..agent import Agent
from ..core.budget.ledger import NOTHING, Pool
from ..core.record import Record
from ..errors import AgentError, BudgetExhausted, ConfigError, ModelError, check_positive
from ..journal.sqlite import SQLiteJournal
from ..result import Result, result_of
from ..run.config import AgentConfig
from ..run.start import Launch
from ..tools.tool import by_name
from ..util.aio import call_off_loop
from .cases import Case
from .report import Outcome, Report
from .scoring import check_expected, is_right

Scorer = Callable[[Case, Result[Any]], bool | Awaitable[bool]]
_charged = WeakKeyDictionary[Pool, set[str]]()  # the runs that each pool knows of


@dataclass(frozen=True)
class _Job:
    run_id: str
    label: str
    case: Case
    config: AgentConfig


async def evaluate(
    agents: Mapping[str, Agent[Any]],
    cases: Iterable[Case],
    *,
    score: Scorer | None = None,
    journal: SQLiteJournal | None = None,
    concurrency: int = 4,
    deps: Any = None,
    on_outcome: Callable[[Outcome], object] | None = None,
) -> Report:
    """Run each of `agents` on each case, and score the results.

    Args:
        agents: The agents to compare, by the names that the report gives them.
        score: Says whether a result is right. By default that is `is_right`.
        journal: Keeps the runs. Given the same one again, only unfinished runs cost anything.
        concurrency: How many cases are worked on at once.
        on_outcome: Called as each run is scored.
    """
    check_positive("concurrency", concurrency, whole=True)
    cases = list(cases)
    if not (isinstance(agents, Mapping) and agents and cases):
        raise ConfigError(
            'Give some cases and some agents, as in evaluate({"auto": agent}, cases).'
        )
    for case in () if score else cases:
        check_expected(case)
    jobs = _jobs(agents, cases)
    with TemporaryDirectory() as folder:
        journal = journal or SQLiteJournal(Path(folder, "runs.db"))
        earlier = await call_off_loop(_earlier_runs, journal, [j for each in jobs for j in each])
        outcomes: dict[str, Outcome] = {}
        waiting = iter(jobs)

        async def work() -> None:
            # A case's runs follow one another, so that the server has its prompt cached.
            for job in (job for jobs_of_a_case in waiting for job in jobs_of_a_case):
                record = await _finished(job, earlier.get(job.run_id), journal, deps)
                outcomes[job.run_id] = await _scored(job, record, score or is_right)
                if on_outcome:
                    on_outcome(outcomes[job.run_id])

        try:
            async with asyncio.TaskGroup() as workers:
                for _ in range(min(concurrency, len(cases))):
                    workers.create_task(work())
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from errors.exceptions[0].__cause__
    return Report([outcomes[job.run_id] for each in jobs for job in each])


def _jobs(agents: Mapping[str, Agent[Any]], cases: list[Case]) -> list[list[_Job]]:
    configs = {label: agent.config() for label, agent in agents.items()}
    settings = {label: _settings(config) for label, config in configs.items()}
    jobs, seen = [], Counter[str]()
    for case in cases:
        asked = _digest(case.prompt, case.tools)
        seen[asked] += 1  # a case that is given twice is run twice
        jobs.append(
            [
                _Job(
                    _digest(label, settings[label], asked, seen[asked]), label, case, _for(case, c)
                )
                for label, c in configs.items()
            ]
        )
    return jobs


def _for(case: Case, config: AgentConfig) -> AgentConfig:
    if not case.tools:
        return config
    own = {each.name: each for each in case.stand_ins()}

    def approve(call: Any) -> Any:
        return config.approver(call) if config.approver and call.name not in own else None

    tools = by_name([*config.tools.values(), *own.values()], config.output.schema)
    return replace(config, tools=tools, approver=approve)


def _settings(config: AgentConfig) -> str:
    """All that shapes a run and is data. A server's address is not: a local one's port changes."""
    return _digest(
        *(
            (
                [model.settings for model in each.models()],
                each.instructions,
                [tool.spec.schema for tool in each.tools.values()],
                each.output.schema,
                each.tool_choice,
                each.effort,
                each.budget.settings,
            )
            for each in config.family()
        )
    )


def _digest(*parts: Any) -> str:
    def described(value: Any) -> Any:
        if name := getattr(value, "__qualname__", None):
            return name
        fields = getattr(value, "__dict__", {}).items()
        plain = {k: v for k, v in fields if isinstance(v, str | int | float | dict | None)}
        return [type(value).__qualname__, plain | {"estimated_tokens": None}]

    return hashlib.sha256(json.dumps(parts, default=described).encode()).hexdigest()[:20]


def _earlier_runs(journal: SQLiteJournal, jobs: list[_Job]) -> dict[str, Record]:
    """Also charges each pool with what those runs spent in another process."""
    stored = {run.run_id for run in journal.runs()} if journal.path.exists() else set()
    records = {job.run_id: journal.record(job.run_id) for job in jobs if job.run_id in stored}
    for job in jobs:
        if (pool := job.config.budget.pool) and job.run_id not in _charged.setdefault(pool, set()):
            _charged[pool].add(job.run_id)
            if record := records.get(job.run_id):
                pool.settle(record.root.usage, NOTHING)
    return records


async def _finished(job: _Job, earlier: Record | None, journal: SQLiteJournal, deps: Any) -> Record:
    if earlier and not _is_worth_resuming(earlier, job):
        return earlier
    launch = Launch(job.config, journal)
    try:
        with suppress(BudgetExhausted):
            if earlier:
                await launch.resume(job.run_id, {"deps": deps})
            else:
                await launch.start(job.case.prompt, {"run_id": job.run_id, "deps": deps})
    except ModelError:
        if not any(model.has_answered for model in job.config.models()):
            raise  # no other case would fare better
    record: Record = await call_off_loop(journal.record, job.run_id)
    return record


def _is_worth_resuming(record: Record, job: _Job) -> bool:
    """A run that a limit or the model's own conduct ended has had its chance."""
    state = record.root
    if not state.ended or state.ended.error in ("config", "other"):
        return True
    if state.ended.error == "budget":
        return bool(job.config.budget.pool) and not state.usage.total_tokens
    return state.ended.error == "model" and bool(state.reply and state.reply.fault)


async def _scored(job: _Job, record: Record, score: Scorer) -> Outcome:
    state, result = record.root, result_of(record, job.config.output.restore)
    error = state.ended.message if state.ended and result.status == "failed" else ""
    try:
        verdict = not error and await call_off_loop(score, job.case, result)
    except Exception as cause:
        which = job.case.id or job.case.prompt[:40]
        raise AgentError(f'The scorer raised {cause!r} on the case "{which}".') from cause
    return Outcome(job.label, job.case, bool(verdict), state.usage, state.elapsed, error, record)
