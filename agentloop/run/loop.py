"""The loop: decide, perform, record, publish. Every way of running an agent goes through it."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Callable, Sequence
from contextlib import suppress

from .. import events
from ..context import RunContext, RunState
from ..core import commands, facts
from ..core.budget.ledger import NOTHING, Account, Amount
from ..core.decide import decide
from ..core.record import path_to
from ..core.snapshot import Snapshot
from ..core.spec import AgentSpec, Overrides
from ..core.state import State
from ..errors import AgentError
from ..messages import Message, ToolCall
from ..request import Delta, Reply
from ..telemetry.privacy import without_keys
from ..util.text import encodable
from .runtime import Run, Runtime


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
        self.account, self._time_allowed = Account(above), time_allowed
        self._paused: set[str] = set()
        self._has_waited = self._quiet = False

    async def drive(self, messages: Sequence[Message], overrides: Overrides) -> None:
        """Go on until the agent ends. The arguments count only if it has not yet started."""
        context = RunContext(deps=None, run_id=self.run.record.run_id, **self.run.labels)
        try:
            async with self.runtime.observed(context, self._recorded_state) as traceparent:
                try:
                    await self._begin(messages, overrides, traceparent)
                    while not (self.state.ended or self.run.should_suspend()):
                        await self._perform(self._decide())
                except BaseException as error:
                    self._stop(error)
                    raise
        finally:
            self.account.close()

    def _decide(self) -> commands.Command:
        state, seconds = self.state, self._seconds_left()
        with self.account.lock:  # no other run may take the room between the look and the hold
            room = self.account.room()
            command = decide(
                Snapshot(state, self.spec, room, seconds, self._paused, self._has_waited)
            )
            if isinstance(command, commands.Ask):
                self.account.hold(command.worst_case.plus(command.reserve), in_flight=True)
        return command

    async def _perform(self, command: commands.Command) -> None:
        runtime = self.runtime
        match command:
            case commands.Ask():
                await self._ask(command)
            case commands.RunTools():
                await self._run_tools(command)
            case commands.Review(call):
                await self._review(call)
            case commands.Check(answer):
                await self._record(await runtime.check(self._context(), answer))
            case commands.Choose():
                so_far = RunState.of(self._context(), self.state.messages)
                await self._record(facts.Chosen(await runtime.choose(so_far)))
            case commands.BackOff(failures, retry_after, at_most):
                await runtime.back_off(failures, retry_after, at_most)
                self._has_waited = True
            case commands.AwaitRoom():
                await asyncio.sleep(0.05)
            case fact:
                await self._record(fact)

    async def _ask(self, ask: commands.Ask) -> None:
        if self.spec.has_hooks:
            await self.runtime.before_request(self._context(), ask.request)
        await self._record(ask.fact)
        self._has_waited, self._quiet = False, ask.request.is_summary
        replied = await self.runtime.ask(self._context(), ask.request, listener=self)
        if replied.traits == (self.state.model_info or self.spec.models[ask.request.model]):
            replied = facts.Replied(replied.reply)  # traits are stored only when they change
        await self._record(replied, keep=ask.reserve)
        if self.spec.has_hooks:
            await self.runtime.after_reply(self._context(), replied.reply)

    async def on_deltas(self, deltas: list[Delta]) -> None:
        if (publish := self.run.publish) and not self._quiet:
            for kind, text in deltas:
                await publish(events.of_delta(kind, text, self.spec.name, self.path))

    def interrupted(self, reply: Reply) -> None:
        self._note(facts.Replied(reply))

    async def _review(self, call: ToolCall) -> None:
        context = self._context(call)
        if call.id not in self.state.calls.held:
            if not await self.runtime.needs_approval(context, call):
                await self._record(facts.Decided(call.id, approved=True))
                return
            await self._record(facts.Held(call.id))
        await self._record_or_pause(call, await self.runtime.approve(context, call))

    async def _run_tools(self, command: commands.RunTools) -> None:
        # Sub-agents all join the ledger before any of them spends, so that their shares are even.
        calls, seconds = command.calls, command.seconds
        delegated = (call for call in calls if self.spec.tools[call.name].is_agent)
        subs = {call.id: self._sub_agent(call, seconds) for call in delegated}
        if subs:
            self.account.hold(command.reserve)
        work = [self._run_tool(call, seconds, subs.get(call.id)) for call in calls]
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

    async def _run_tool(self, call: ToolCall, seconds: float | None, sub: Loop | None) -> None:
        context, runtime = self._context(call), self.runtime
        if self.spec.has_hooks and (refusal := await runtime.before_tool(context, call)):
            if sub:
                sub.account.close()
            await self._record(facts.ToolFinished(call.id, refusal, is_error=True))
            return
        await self._record(facts.ToolStarted(call.id))
        if sub:
            await sub.drive([Message("user", call.arguments["task"])], Overrides())
            if result := sub.state.as_tool_result(call.id):
                result = await runtime.after_tool(context, call, result)
        else:
            result = await runtime.run_tool(context, call, seconds)
        await self._record_or_pause(call, result)

    async def _begin(self, messages: Sequence[Message], overrides: Overrides, trace: str) -> None:
        resumed = self._recorded_state()
        budget = resumed.budget.settings if resumed else overrides.get("budget", {})
        need_price = bool(budget.get("cost")) or self.account.limits_cost
        self.spec = await self.runtime.describe(need_price)
        if not resumed:
            await self._record(self.spec.start(messages, overrides, self.run.labels, trace))
        self.state = state = self.run.record.states[self.path]
        limit = Amount.limit(state.budget.total_tokens, state.budget.cost)
        self.account.open(limit, Amount.of(state.usage))
        await self.runtime.take_turn()
        if state.reply and self.spec.has_hooks:  # resuming is no way around a guardrail
            await self.runtime.after_reply(self._context(), state.reply)

    def _stop(self, error: BaseException) -> None:
        state = self._recorded_state()
        why = without_keys(str(error) if isinstance(error, AgentError) else repr(error))
        with suppress(AgentError):  # the journal may be what failed
            if state and not state.ended:
                self._note(facts.Ended("failed", "other", encodable(f"The run was stopped: {why}")))

    def _note(self, fact: facts.Fact, keep: Amount = NOTHING) -> list[events.Event]:
        if isinstance(fact, facts.Replied):
            self.account.settle(fact.reply.usage, keep)
        return self.run.note(facts.Entry(self.path, self.runtime.now(), fact))

    async def _record(self, fact: facts.Fact, keep: Amount = NOTHING) -> None:
        for event in self._note(fact, keep):
            assert self.run.publish
            await self.run.publish(event)

    async def _record_or_pause(self, call: ToolCall, outcome: facts.Fact | None) -> None:
        if outcome:
            await self._record(outcome)
        else:
            self._paused.add(call.id)

    def _recorded_state(self) -> State | None:
        return self.run.record.states.get(self.path)

    def _seconds_left(self) -> float:
        return min((self.state.budget.seconds or math.inf) - self._elapsed(), self._time_allowed())

    def _elapsed(self) -> float:
        """By the state's clock, which stands still while a person is asked."""
        return self.state.elapsed + self.runtime.now() - self.state.clock

    def _context(self, call: ToolCall | None = None) -> RunContext:
        return RunContext(
            deps=self.run.deps,
            run_id=self.run.record.run_id,
            agent=self.spec.name,
            step=len(self.state.steps),
            usage=self.state.usage,
            call_id=path_to(self.path, call.id) if call else None,
            **self.run.labels,
        )
