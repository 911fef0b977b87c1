"""The workflow: the ordinary loop, with pauses and fresh histories around it."""

from __future__ import annotations

from dataclasses import replace

from temporalio import workflow
from temporalio.exceptions import ApplicationError

from ..core.budget.limits import Budget
from ..core.facts import Entry, Sent
from ..core.record import Record
from ..core.resume import resumption
from ..errors import AgentError, ConfigError
from ..run.loop import Loop
from ..run.runtime import Run
from .payloads import USER_ERROR, WORKFLOW, Page, Resumption, Start, Target, pack, unpack
from .runtime import WorkflowRuntime, activity

# Well short of Temporal's 50 MB and 51,200 events, which also keeps a replay quick.
_HISTORY_BYTES = 8 * 2**20
_HISTORY_EVENTS = 4000


# The core has no I/O, clock or randomness, so the sandbox would only add the cost of its imports.
@workflow.defn(name=WORKFLOW, sandboxed=False)
class AgentWorkflow:
    def __init__(self) -> None:
        self._record = Record(workflow.info().workflow_id)
        self._stopped = False
        self._loaded_bytes = 0

    @workflow.run
    async def run(self, payload: bytes) -> str:
        start = unpack(payload, Start)
        try:
            await self._load(start)
            await self._drive(start)
        except AgentError as error:
            raise ApplicationError(str(error), type=USER_ERROR) from error
        if not (ended := self._record.root.ended):
            fresh = replace(start, messages=[], earlier=workflow.info().run_id)
            workflow.continue_as_new(pack(fresh))
        if ended.status == "failed":
            raise ApplicationError(ended.message, type=USER_ERROR)
        return ended.status

    async def _load(self, start: Start) -> None:
        more = bool(start.earlier)
        while more:
            arguments = [start.earlier, len(self._record.entries)]
            page = unpack(await activity("read_page", arguments, start.heartbeat_seconds, 0), Page)
            for entry in page.entries():
                self._record.add(entry)
            more = page.more
        self._loaded_bytes = workflow.info().get_current_history_size()

    async def _drive(self, start: Start) -> None:
        record = self._record
        labels = record.root.started.labels if record.states else start.labels
        run = Run(record, labels=labels, should_suspend=self._history_is_long)
        while True:
            target = Target(start.agent, [], False, start.traceparent)
            runtime = WorkflowRuntime(target, start.heartbeat_seconds)
            try:
                await Loop(run, runtime, None).drive(start.messages, start.settings)
            except AgentError:
                if not record.states:  # otherwise the loop has recorded it
                    raise
            if not (ended := record.root.ended):
                return
            self._stopped = True
            if ended.status == "completed":
                return
            # It stays open, so that the server puts all who would resume it in one line.
            wait = None if ended.status == "paused" else start.resumable_seconds
            try:
                await workflow.wait_condition(lambda: not self._stopped, timeout=wait)
            except TimeoutError:
                if self._stopped:
                    return

    def _history_is_long(self) -> bool:
        info = workflow.info()
        grown = info.get_current_history_size() - self._loaded_bytes
        return grown > _HISTORY_BYTES or info.get_current_history_length() > _HISTORY_EVENTS

    def _entries_for(self, asked: Resumption) -> list[Entry]:
        budget, now = Budget(**asked.budget), workflow.time()
        return resumption(self._record, asked.agent, asked.decisions, budget, now)

    @workflow.query
    def page(self, start: int) -> bytes:
        return pack(Page.of(self._record.entries, start, self._stopped))

    @workflow.update
    def resume(self, payload: bytes) -> None:
        for entry in self._entries_for(unpack(payload, Resumption)):
            self._record.add(entry)
            self._stopped = False

    @workflow.update
    def send(self, text: str) -> None:
        self._record.add(Entry("", workflow.time(), Sent(text)))

    @send.validator
    def _check_send(self, text: str) -> None:
        if not self._record.states or self._record.root.ended:
            raise ConfigError(f"Run {self._record.run_id!r} is not under way.")

    @resume.validator
    def _check_resume(self, payload: bytes) -> None:
        if not self._stopped:
            raise ConfigError(f"Run {self._record.run_id!r} is in progress. Try when it stops.")
        self._entries_for(unpack(payload, Resumption))
