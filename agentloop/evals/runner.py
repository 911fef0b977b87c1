"""Run every agent on every case, and pay for none of it twice.

A run's id is a digest of its case and its agent's settings. So after a kill the journal shows which
runs have ended and which are to be resumed, and a changed setting makes new runs. A run that a
pool cut short says nothing of its agent, so under another pool it is made afresh.
"""

from __future__ import annotations

import asyncio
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
from ..core.budget.limits import Budget
from ..core.record import Record
from ..errors import AgentError, BudgetExhausted, ConfigError, ModelError, check_positive
from ..journal.sqlite import SQLiteJournal
from ..result import Result, result_of
from ..run.config import AgentConfig
from ..run.start import Launch
from ..tools.tool import by_name
from ..util.aio import call_off_loop
from .cases import Case
from .identity import digest, settings_digest
from .projects import folder_digest, in_a_copy
from .report import Outcome, Report
from .scoring import check_expected, is_right

Scorer = Callable[[Case, Result[Any]], bool | Awaitable[bool]]
_MOST_REFUSALS = 3
_charged = WeakKeyDictionary[Pool, set[str]]()  # the runs that each pool knows of


@dataclass(frozen=True)
class _Job:
    run_id: str
    label: str
    case: Case
    config: AgentConfig


async def evaluate(
    agents: Mapping[str, Agent[Any, Any]],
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
    jobs = _jobs(agents, cases, deps)
    with TemporaryDirectory() as folder:
        journal = journal or SQLiteJournal(Path(folder, "runs.db"))
        if any(c.folder and journal.path.is_relative_to(Path(c.folder).resolve()) for c in cases):
            raise ConfigError(f"{journal.path} is in a case's folder. Keep the journal outside it.")
        earlier = await call_off_loop(_earlier_runs, journal, [j for each in jobs for j in each])
        outcomes: dict[str, Outcome] = {}
        waiting = iter(jobs)
        refusals = _Refusals(len(cases), _with_replies(jobs, earlier))

        async def work() -> None:
            # A case's runs follow one another, so that the server has its prompt cached.
            for job in (job for jobs_of_a_case in waiting for job in jobs_of_a_case):
                record = await _finished(job, earlier[job.run_id], journal, deps)
                refusals.note(job, record)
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


def _jobs(agents: Mapping[str, Agent[Any, Any]], cases: list[Case], deps: Any) -> list[list[_Job]]:
    configs = {label: agent.config() for label, agent in agents.items()}
    settings = {label: settings_digest(config, deps) for label, config in configs.items()}
    jobs, seen = [], Counter[str]()
    for case in cases:
        work = [folder_digest(Path(case.folder)), case.check] if case.folder else []
        asked = digest(case.prompt, case.tools, *work)
        seen[asked] += 1  # a case that is given twice is run twice
        jobs.append(
            [
                _Job(digest(label, settings[label], asked, seen[asked]), label, case, _for(case, c))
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


def _earlier_runs(journal: SQLiteJournal, jobs: list[_Job]) -> dict[str, list[Record]]:
    """Also charges each pool with what those runs spent in another process."""
    records: dict[str, list[Record]] = {job.run_id: [] for job in jobs}
    for run in journal.runs() if journal.path.exists() else ():
        if (run_id := run.run_id.partition("-")[0]) in records:
            records[run_id].append(journal.record(run.run_id))
    for job in jobs:
        for record in records[job.run_id]:
            if (pool := job.config.budget.pool) and _is_news_to(pool, record.run_id):
                pool.settle(record.root.usage, NOTHING)
    return records


def _is_news_to(pool: Pool, run_id: str) -> bool:
    known = _charged.setdefault(pool, set())
    is_news = run_id not in known
    known.add(run_id)
    return is_news


async def _finished(job: _Job, records: list[Record], journal: SQLiteJournal, deps: Any) -> Record:
    pool = job.config.budget.pool
    limits = pool and [pool.total_tokens, pool.cost]
    earlier = next((each for each in records if not _was_cut_by_another_pool(each, limits)), None)
    if earlier and not _is_worth_resuming(earlier, job):
        return earlier
    run_id = earlier.run_id if earlier else job.run_id + f"-{len(records)}" * bool(records)
    if pool:
        _is_news_to(pool, run_id)
    config = job.config
    if job.case.folder:
        copy = journal.path.with_suffix(".work") / run_id
        config = await call_off_loop(in_a_copy, config, job.case, copy, is_resumed=bool(earlier))
    launch = Launch(config, journal)
    with suppress(BudgetExhausted, ModelError):
        if earlier:
            await launch.resume(run_id, {"deps": deps, "budget": Budget(pool=pool)})
        else:
            metadata = {"pool": limits} if pool else None
            await launch.start(
                job.case.prompt, {"run_id": run_id, "deps": deps, "metadata": metadata}
            )
    record: Record = await call_off_loop(journal.record, run_id)
    return record


def _was_cut_by_another_pool(record: Record, limits: object) -> bool:
    state = record.root
    ran_out = state.stop_reason in ("total_tokens", "cost")
    ran_out |= bool(state.ended and state.ended.error == "budget")
    return ran_out and state.started.labels.get("metadata", {}).get("pool") not in (None, limits)


def _is_worth_resuming(record: Record, job: _Job) -> bool:
    """A run that a limit or the model's own conduct ended has had its chance."""
    state = record.root
    if not state.ended or state.ended.status == "cancelled" or _unapproved(record, job):
        return True
    if state.ended.error in ("config", "other"):
        return True
    if state.ended.error == "budget":
        return bool(job.config.budget.pool) and not state.usage.total_tokens
    return state.ended.error == "model" and bool(state.reply and state.reply.fault)


def _unapproved(record: Record, job: _Job) -> str | None:
    """A real tool that the run waits for. One that reached a case's own tool is done."""
    names = {call.name for call in record.pending()}
    is_done = names & {each.name for each in job.case.stand_ins()}
    return min(names) if names and not is_done else None


def _with_replies(jobs: list[list[_Job]], earlier: dict[str, list[Record]]) -> set[str]:
    every = (job for jobs_of_a_case in jobs for job in jobs_of_a_case)
    return {j.label for j in every if any(r.root.usage.output_tokens for r in earlier[j.run_id])}


class _Refusals:
    """Stops an evaluation whose model answers nothing, as with a wrong name or key."""

    def __init__(self, cases: int, answered: set[str]) -> None:
        self._most, self._answered = min(cases, _MOST_REFUSALS), answered
        self._counts = Counter[str]()

    def note(self, job: _Job, record: Record) -> None:
        ended = record.root.ended
        if not (ended and ended.error == "model") or record.root.usage.output_tokens:
            self._answered.add(job.label)
            return
        self._counts[job.label] += 1
        has_answered = any(model.has_answered for model in job.config.models())
        if self._counts[job.label] >= self._most and not (
            has_answered or job.label in self._answered
        ):
            raise ModelError(ended.message)


async def _scored(job: _Job, record: Record, score: Scorer) -> Outcome:
    state = record.root
    result = result_of(record, job.config.member(state.agent).output.restore)
    error = state.ended.message if state.ended and result.status == "failed" else ""
    if name := _unapproved(record, job):
        error = f"A call to {name} needs approval. Give the agent an approver, or pass --yes."
    try:
        verdict = not error and await call_off_loop(score, job.case, result)
    except Exception as cause:
        which = job.case.id or job.case.prompt[:40]
        raise AgentError(f'The scorer raised {cause!r} on the case "{which}".') from cause
    return Outcome(job.label, job.case, bool(verdict), state.usage, state.elapsed, error, record)
