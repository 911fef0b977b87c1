"""The loop: decide, perform, record, publish. Every way of running an agent goes through it.

The journal is flushed before each effect and each event. So whatever the world has seen of a run,
the facts that led to it outlast a kill.
"""

from __future__ import annotations

import asyncio
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from ..context import RunContext, RunState
from ..core import commands, facts
from ..core.approval import folder_of
from ..core.budget.ledger import NOTHING, Account, Amount
from ..core.checks import after_failed_check
from ..core.decide import decide, needs_describing
from ..core.plan import opening_reserve
from ..core.record import path_to
from ..core.snapshot import Snapshot
from ..core.spec import NO_BRIEFING, AgentSpec, Briefing, Overrides
from ..core.state import State
from ..errors import AgentError, BudgetExhausted, ConfigError
from ..messages import Message, ToolCall
from ..request import Delta, Fault, Reply
from ..telemetry import observe
from ..util.secrets import without_secrets
from ..util.text import encodable
from . import effects
from .runtime import Run, Runtime

if TYPE_CHECKING:
    from ..events import Event

T = TypeVar("T")
_FIRST_ROOM_POLL, _LONGEST_ROOM_POLL = 0.05, 1.0
_MAY_NEED_REPORTING = (
    facts.Accepted, facts.Recovered, facts.Compacted, facts.Checked, facts.ToolFinished, facts.Ended
)  # fmt: skip
_NEVER_SENT = facts.Replied(
    Reply(fault=Fault("transient", "The run was stopped before a request was sent.", 0))
)


class Loop:
    """Drives one agent: the one that was run, or a sub-agent at `path`."""

    state: State
    spec: AgentSpec

    def __init__(
        self,
        run: Run,
        runtime: Runtime,
        above: Account | None,
        path: str = "",
        time_allowed: Callable[[], float] = lambda: math.inf,
    ) -> None:
        self.run, self.runtime, self.path = run, runtime, path
        self.account = Account(above)
        self._time_allowed = time_allowed
        self._described_at = -1
        self._inbox = None if path else run.inbox
        # These five are not facts: after a resume, each is found out afresh.
        self._begun: set[str] = set()
        self._paused: set[str] = set()
        self._waived: set[str] = set()
        self._validated: set[str] = set()
        self._has_waited = False
        self._asking: commands.Ask | None = None
        self._need_price = False
        self._room_poll = _FIRST_ROOM_POLL

    async def drive(self, messages: Sequence[Message], overrides: Overrides) -> None:
        """Go on until the agent ends. The arguments count only if it has not yet started."""
        run, resumed = self.run, self._recorded_state()
        agent = resumed.agent if resumed else overrides.get("agent", "")
        context = RunContext(deps=run.deps, run_id=run.record.run_id, agent=agent, **run.labels)
        try:
            async with self.runtime.observed(context, self._recorded_state) as traceparent:
                try:
                    await self._begin(context, messages, overrides, traceparent)
                    while not (self.state.ended or self.run.should_suspend()):
                        if needs_describing(self.state, self.spec, self._described_at):
                            await self._describe(self._context(), self._limit())
                        self._take_mail()
                        await self._obey(self._decide())
                    await self.run.flush()
                except BaseException as error:
                    self._stop(error)
                    raise
        finally:
            self.account.close()

    def _decide(self) -> commands.Command:
        with self.account.lock:  # no other run may take the room between the look and the hold
            command = decide(self._snapshot())
            if isinstance(command, commands.Ask) and command.worst_case is not NOTHING:
                self.account.hold(command.worst_case.plus(command.reserve), in_flight=True)
        return command

    async def _obey(self, command: commands.Command) -> None:
        match command:
            case commands.Ask():
                await self._ask(command)
            case commands.RunTools():
                await self._run_tools(command)
            case commands.Review(call, folder):
                await self._review(call, folder)
            case commands.CheckArguments(call):
                await self._check_arguments(call)
            case commands.HandOff(agent):
                await self._hand_off(agent)
            case commands.Check(answer):
                await self._check(answer)
            case commands.Choose():
                await self._choose(command)
            case commands.BackOff(seconds):
                await self._sleep(seconds)
                self._has_waited = True
            case commands.AwaitRoom():
                await self._sleep(min(self._room_poll, max(self._seconds_left(), 0)))
                self._room_poll = min(self._room_poll * 1.5, _LONGEST_ROOM_POLL)
            case facts.Ended() if self._inbox and not self._inbox.close_if_empty():
                pass  # a message has only just come, and may change that
            case fact:
                await self._record(fact)

    def _take_mail(self, *, close: bool = False) -> None:
        for text in self._inbox.take(close=close) if self._inbox else ():
            self._add(facts.Sent(text))

    async def _hand_off(self, agent: str) -> None:
        context = replace(self._context(), agent=agent)
        await self._describe(context, self._limit())
        *history, task = self.state.messages[: self.state.prompt_at + 1]
        briefing = await self._briefing(context, history, task, self._limit())
        earlier_agent = self.state.agent
        await self._record(self.spec.take_over(briefing))
        self._report(observe.handed_off, earlier_agent)

    async def _choose(self, command: commands.Choose) -> None:
        so_far, seconds = RunState.of(self._context(), self.state.messages), self._limit()
        if command.what == "effort":
            effort = await self._perform(effects.ChooseEffort(so_far, seconds=seconds))
            await self._record(facts.Chosen(effort=effort))
        else:
            await self._record(
                facts.Chosen(await self._perform(effects.Choose(so_far, seconds=seconds)))
            )

    async def _check(self, answer: str | dict[str, Any]) -> None:
        context, checked = self._context(), facts.Checked()
        if self.spec.checks_answers:
            checked = await self._perform(effects.Check(context, answer, seconds=self._limit()))
        if self.spec.checks_work and not checked.objection:
            context = replace(context, context_window=self._window(self.state))
            so_far = RunState.of(context, self.state.messages)
            if failure := await self._perform(effects.CheckWork(so_far, self._limit())):
                checked = after_failed_check(self._snapshot(), checked, failure)
        await self._record(checked)

    # A request. The loop is its `Listener`.

    async def _ask(self, ask: commands.Ask) -> None:
        request, planned_at = ask.request, self.runtime.now()
        if self.spec.has_hooks:
            await self._perform(
                effects.BeforeRequest(self._context(), request, seconds=self._limit())
            )
        await self.run.flush()
        if request.seconds is not None:  # a slow hook or journal has used some of its time
            request = request.later(self.runtime.now() - planned_at)
        self._asking, self._has_waited, self._room_poll = ask, False, _FIRST_ROOM_POLL
        replied = await self.runtime.perform(effects.Ask(self._context(), request), listener=self)
        await self.sending()  # even if it never left, a reply follows its request
        known = self.state.model_info or self.spec.models[request.model]
        if replied.traits is known or replied.traits == known:
            replied = facts.Replied(replied.reply)  # they are stored only when they change
        await self._record(replied, keep=ask.keep)
        await self._show_hooks(replied.reply)

    async def sending(self) -> None:
        """Recorded only now, so that a run that is killed in a queue is not charged a request."""
        if self._asking and not self.state.in_flight:
            self._add(self._asking.fact)
            await self._store_or_take_back(_NEVER_SENT)

    async def on_deltas(self, deltas: list[Delta]) -> None:
        request = self._asking and self._asking.request
        if (publish := self.run.publish) and request and not (request.is_summary or request.trial):
            for kind, text in deltas:
                await publish(self.run.event_of_delta(kind, text, self.spec.name, self.path))

    def interrupted(self, reply: Reply) -> None:
        if self.state.in_flight:
            self._add(facts.Replied(reply))

    async def _show_hooks(self, reply: Reply) -> None:
        if self.spec.has_hooks:
            await self._perform(effects.AfterReply(self._context(), reply, seconds=self._limit()))

    # A step's calls.

    async def _review(self, call: ToolCall, folder: str) -> None:
        context, held = self._context(call), self.state.calls.held.get(call.id)
        if not held:
            needs = await self._perform(effects.NeedsApproval(context, call, seconds=self._limit()))
            if isinstance(needs, facts.ToolFinished):
                await self._record(needs)
                return
            if not needs:
                self._waived.add(call.id)
                return
        if not held or (folder and not held.folder):
            await self._record(facts.Held(call.id, folder))
        await self._record_or_pause(call, await self._perform(effects.Approve(context, call)))

    async def _check_arguments(self, call: ToolCall) -> None:
        asking = effects.CheckArguments(self._context(call), call, seconds=self._limit())
        if not (problem := await self._perform(asking)):
            self._validated.add(call.id)
            return
        await self._record(self.state.calls.held[call.id])
        self._take_mail(close=True)
        why = f"The new arguments do not fit {call.name}, so the call still waits."
        await self._record(facts.Ended("paused", "config", f"{why} {problem}"))

    async def _run_tools(self, command: commands.RunTools) -> None:
        # Sub-agents all join the ledger before any of them spends, so that their shares are even.
        delegated = (call for call in command.calls if self.spec.tools[call.name].is_agent)
        subs = {call.id: self._sub_agent(call, command.seconds) for call in delegated}
        if subs:
            self.account.hold(command.reserve)
        work = [self._run_call(call, command, subs.get(call.id)) for call in command.calls]
        if len(work) == 1:
            await work[0]
            return
        # If one raises, the others still finish, so that what they did is recorded.
        for outcome in await asyncio.gather(*work, return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome

    def _sub_agent(self, call: ToolCall, seconds: float | None) -> Loop:
        runtime, path = self.runtime.for_sub_agent(call), path_to(self.path, call.id)
        until = self._elapsed() + (seconds or math.inf)
        return Loop(self.run, runtime, self.account, path, lambda: until - self._elapsed())

    async def _run_call(self, call: ToolCall, command: commands.RunTools, sub: Loop | None) -> None:
        context, began = self._context(call), self.runtime.now()
        if self.spec.has_hooks:
            refusal = await self._perform(effects.BeforeTool(context, call, seconds=self._limit()))
            if refusal:
                if sub:
                    sub.account.close()
                await self._record(facts.ToolFinished(call.id, refusal, is_error=True))
                return
        was_begun = call.id in self.state.calls.started
        self._begun.add(call.id)
        await self._record(facts.ToolStarted(call.id))
        await self._store_or_take_back(facts.ToolStarted(call.id, taken_back=not was_begun))
        if sub:
            await self._delegate(call, sub)
        else:
            seconds = command.seconds and command.seconds - (self.runtime.now() - began)
            run = effects.RunTool(context, call, call.id in command.approved, seconds)
            result = await self._perform(run)
            # With no result it has not run: its rule now asks for approval, so it is held.
            if not result:
                self._begun.remove(call.id)
            await self._record(result or facts.Held(call.id, folder_of(self._snapshot(), call)))
        await self.run.flush()  # the step's other calls may take long

    async def _delegate(self, call: ToolCall, sub: Loop) -> None:
        await sub.drive([Message("user", call.arguments["task"])], Overrides())
        if (ended := sub.state.ended) and (ended.status, ended.error) == ("failed", "config"):
            raise ConfigError(ended.message)  # the user's to mend, so the call stays open
        if result := sub.state.as_tool_result(call.id):
            after = effects.AfterTool(self._context(call), call, result, seconds=self._limit())
            result = await self._perform(after)
        await self._record_or_pause(call, result)

    # The two ends of a drive.

    async def _begin(
        self, context: RunContext, messages: Sequence[Message], overrides: Overrides, trace: str
    ) -> None:
        resumed = self._recorded_state()
        budget = resumed.budget.settings if resumed else overrides.get("budget", {})
        self._need_price = bool(budget.get("cost")) or self.account.limits_cost
        seconds = min(budget.get("seconds") or math.inf, self._time_allowed())
        time_limit = seconds if seconds < math.inf else None
        if resumed:
            # Open calls were made in the last step, and keep the tools that were on in it.
            step = len(resumed.steps) - bool(resumed.calls.open)
            await self._describe(replace(self._context(), step=step), time_limit)
        else:
            await self._describe(context, time_limit)
            *history, task = messages
            briefing = await self._briefing(context, history, task, time_limit)
            labels = self.run.labels
            await self._record(self.spec.start(messages, overrides, labels, trace, briefing))
        self.state = state = self.run.record.states[self.path]
        limit = Amount.limit(state.budget.total_tokens, state.budget.cost)
        self.account.open(limit, Amount.of(state.usage))
        if self.account.shares_a_limit:
            self.account.join(opening_reserve(self._snapshot()))
        await self.runtime.take_turn()
        if state.reply:  # resuming is no way around a guardrail
            await self._show_hooks(state.reply)

    async def _describe(self, context: RunContext, seconds: float | None) -> None:
        state = self._recorded_state()
        asked_for = tuple(sorted(state.tools_asked_for)) if state else ()
        describing = effects.Describe(context, self._need_price, asked_for, seconds)
        self.spec = await self._perform(describing)
        self._described_at = len(state.messages) if state else -1

    async def _briefing(
        self, context: RunContext, history: Sequence[Message], task: Message, seconds: float | None
    ) -> Briefing:
        if not self.spec.has_briefing:
            return NO_BRIEFING
        if not (self.path or self._recorded_state()):
            history = [*self.run.record.earlier, *history]
        window = self.spec.models[0].context_window
        context = replace(context, call_id=self.path or None, context_window=window)
        so_far = RunState.of(context, history)
        return await self._perform(effects.Brief(so_far, task.content, seconds=seconds))

    def _stop(self, error: BaseException) -> None:
        if (state := self._recorded_state()) and not state.ended:
            self._take_mail(close=True)
            self._add(_ending_by(error))

    # Effects out, facts in.

    async def _perform(self, effect: effects.Effect[T]) -> T:
        await self.run.flush()
        return await self.runtime.perform(effect)

    async def _store_or_take_back(self, undoing: facts.Fact) -> None:
        """The last fact says that something begins. If the run stops here, it never does."""
        try:
            await self.run.flush()
        except BaseException:
            self._add(undoing)
            raise

    async def _sleep(self, seconds: float) -> None:
        await self.run.flush()
        await self.runtime.sleep(seconds)

    async def _record(self, fact: facts.Fact, keep: Amount = NOTHING) -> None:
        if told := self._add(fact, keep):
            assert self.run.publish
            await self.run.flush()
            for event in told:
                await self.run.publish(event)

    async def _record_or_pause(self, call: ToolCall, outcome: facts.Fact | None) -> None:
        if outcome:
            await self._record(outcome)
        else:
            self._paused.add(call.id)

    def _add(self, fact: facts.Fact, keep: Amount = NOTHING) -> list[Event]:
        if isinstance(fact, facts.Replied):
            self.account.settle(fact.reply.usage, keep)
        entry = facts.Entry(self.path, self.runtime.now(), fact)
        if not (self.runtime.is_observed and isinstance(fact, _MAY_NEED_REPORTING)):
            return self.run.add(entry)
        state = self.run.record.states[self.path]
        calls, recoveries = state.calls, len(state.recoveries)
        told = self.run.add(entry)
        # What has no request or tool of its own to be reported with.
        if isinstance(fact, facts.ToolFinished) and fact.call_id not in self._begun:
            self._report(observe.call_not_run, calls.open[fact.call_id], fact, calls)
        for recovery in state.recoveries[recoveries:]:
            self._report(observe.recovered, recovery)
        if isinstance(fact, facts.Ended) and state.new_recoveries:
            self._report(observe.last_recoveries, state.new_recoveries)
        return told

    def _report(self, tell: Callable[..., None], *news: object) -> None:
        if self.runtime.is_observed:
            self.runtime.report(partial(tell, self._context(), *news))

    # Where the agent stands.

    def _snapshot(self) -> Snapshot:
        return Snapshot(
            self.state,
            self.spec,
            self.account.room(),
            self._seconds_left(),
            self._paused,
            self._has_waited,
            self._waived,
            self.runtime.folder() if self.state.calls.open else "",
            self._validated,
        )

    def _recorded_state(self) -> State | None:
        return self.run.record.states.get(self.path)

    def _seconds_left(self) -> float:
        allowed, own = self._time_allowed(), self.state.budget.seconds
        return min(own - self._elapsed(), allowed) if own else allowed

    def _limit(self) -> float | None:
        return seconds if (seconds := self._seconds_left()) < math.inf else None

    def _elapsed(self) -> float:
        """By the state's clock, which stands still while a person is asked."""
        return self.state.elapsed + self.runtime.now() - self.state.clock

    def _window(self, state: State) -> int | None:
        return state.window or (state.model_info or self.spec.models[state.model]).context_window

    def _context(self, call: ToolCall | None = None) -> RunContext:
        state = self.run.record.states[self.path]
        return RunContext(
            deps=self.run.deps,
            run_id=self.run.record.run_id,
            agent=state.agent,
            step=len(state.steps),
            usage=state.usage,
            call_id=path_to(self.path, call.id) if call else None,
            context_window=self._window(state) if call else None,
            **self.run.labels,
        )


def _ending_by(error: BaseException) -> facts.Ended:
    if isinstance(error, asyncio.CancelledError | KeyboardInterrupt):
        return facts.Ended("cancelled")
    why = encodable(without_secrets(str(error) if isinstance(error, AgentError) else repr(error)))
    if isinstance(error, BudgetExhausted):
        return facts.Ended("failed", "budget", why)
    if isinstance(error, ConfigError):
        return facts.Ended("failed", "config", why)
    return facts.Ended("failed", "other", f"The run was stopped: {why}")
