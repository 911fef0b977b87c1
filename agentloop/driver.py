"""The loop: decide, perform, record, publish. Every way of running an agent goes through it."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from . import events
from .core import commands, facts
from .core.decide import decide
from .core.ledger import NOTHING, Account, Amount
from .core.record import path_to
from .core.situation import Situation
from .core.spec import AgentSpec
from .core.state import State
from .effects import Run, Runtime
from .errors import AgentError
from .exchange import Delta, Reply
from .messages import Message, ToolCall
from .run_context import RunContext, RunState
from .telemetry.capture import without_keys
from .text import encodable


class Driver:
    """Drives one agent: the one that was run, or a sub-agent at `path`."""

    state: State
    spec: AgentSpec

    def __init__(self, run: Run, runtime: Runtime, above: Account | None, path: str = "") -> None:
        self.run, self.runtime, self.path = run, runtime, path
        self.account = Account(above)
        self._parent: Driver | None = None
        self._allowed_until = math.inf  # on the parent's clock
        self._paused: set[str] = set()
        self._has_waited = self._quiet = False

    async def drive(self, messages: Sequence[Message] = (), **chosen: Any) -> None:
        """Go on until the agent ends. A new one starts from `messages` and `chosen` settings."""
        states = self.run.record.states
        context = RunContext(deps=None, run_id=self.run.record.run_id, **self.run.labels)
        try:
            async with self.runtime.observed(context, lambda: states.get(self.path)) as traceparent:
                try:
                    await self._begin(messages, traceparent, chosen)
                    while not (self.state.ended or self.run.should_suspend()):
                        await self._perform(self._decide())
                except BaseException as error:
                    self._stop(error)
                    raise
        finally:
            self.account.close()

    async def _begin(self, messages: Sequence[Message], traceparent: str, chosen: Any) -> None:
        known = self.run.record.states.get(self.path)
        cost = known.budget.cost if known else chosen.get("budget", {}).get("cost")
        self.spec = await self.runtime.describe(bool(cost) or self.account.limits_cost)
        if not known:
            started = self.spec.start(tuple(messages), self.run.labels, traceparent)
            await self._record(replace(started, **chosen) if chosen else started)
        self.state = state = self.run.record.states[self.path]
        limit = Amount.limit(state.budget.total_tokens, state.budget.cost)
        self.account.open(limit, Amount.of(state.usage))
        await self.runtime.take_turn()
        if state.reply and self.spec.has_hooks:  # resuming is no way around a guardrail
            await self.runtime.after_reply(self._context(), state.reply)

    def _stop(self, error: BaseException) -> None:
        state = self.run.record.states.get(self.path)
        why = without_keys(str(error) if isinstance(error, AgentError) else repr(error))
        with suppress(AgentError):  # the journal may be what failed
            if state and not state.ended:
                self._note(facts.Ended("failed", "other", encodable(f"The run was stopped: {why}")))

    def _seconds_left(self) -> float:
        """By the clocks of the states, which stand still while a person is asked."""
        left = (self.state.budget.seconds or math.inf) - self._elapsed()
        return min(left, self._allowed_until - self._parent._elapsed()) if self._parent else left

    def _elapsed(self) -> float:
        return self.state.elapsed + self.runtime.now() - self.state.clock

    def _decide(self) -> commands.Command:
        state, seconds = self.state, self._seconds_left()
        with self.account.lock:  # no other run may take the room between the look and the hold
            room = self.account.room()
            command = decide(
                Situation(state, self.spec, room, seconds, self._paused, self._has_waited)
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
                context = self._context(kind=RunState, messages=tuple(self.state.messages))
                await self._record(facts.Chosen(await runtime.choose(context)))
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
        replied = await self.runtime.ask(self._context(), ask.request, self)
        if replied.traits == (self.state.traits or self.spec.models[ask.request.model]):
            replied = facts.Replied(replied.reply)
        await self._record(replied, keep=ask.reserve)
        if self.spec.has_hooks:
            await self.runtime.after_reply(self._context(), replied.reply)

    async def hear(self, deltas: list[Delta]) -> None:
        if (publish := self.run.publish) and not self._quiet:
            for kind, text in deltas:
                await publish(events.of_delta(kind, text, self.spec.name, self.path))

    def interrupted(self, reply: Reply) -> None:
        self._note(facts.Replied(reply))

    async def _review(self, call: ToolCall) -> None:
        context = self._context(call)
        if call.id not in self.state.calls.held:
            if not await self.runtime.needs_approval(context, call):
                return await self._record(facts.Decided(call.id, approved=True))
            await self._record(facts.Held(call.id))
        if decision := await self.runtime.approve(context, call):
            return await self._record(decision)
        return self._paused.add(call.id)

    async def _run_tools(self, command: commands.RunTools) -> None:
        # Sub-agents all join the ledger before any of them spends, so that their shares are even.
        drivers = {
            call.id: Driver(self.run, self.runtime.for_sub_agent(call), self.account, path)
            for call in command.calls
            if self.spec.tools[call.name].is_agent and (path := path_to(self.path, call.id))
        }
        if drivers:
            self.account.hold(command.reserve)
        work = [
            self._run_tool(call, command.seconds, drivers.get(call.id)) for call in command.calls
        ]
        if len(work) == 1:
            return await work[0]
        # If one raises, the others still finish, so that what they did is recorded.
        for outcome in await asyncio.gather(*work, return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome
        return None

    async def _run_tool(self, call: ToolCall, seconds: float | None, sub: Driver | None) -> None:
        context, runtime = self._context(call), self.runtime
        if self.spec.has_hooks and (refusal := await runtime.before_tool(context, call)):
            if sub:
                sub.account.close()
            return await self._record(facts.ToolFinished(call.id, refusal, is_error=True))
        await self._record(facts.ToolStarted(call.id))
        if not sub:
            return await self._record(await runtime.run_tool(context, call, seconds))
        sub._parent, sub._allowed_until = self, self._elapsed() + (seconds or math.inf)
        await sub.drive([Message("user", call.arguments["task"])])
        if result := sub.state.as_tool_result(call.id):
            return await self._record(await runtime.after_tool(context, call, result))
        return self._paused.add(call.id)

    def _note(self, fact: facts.Fact, keep: Amount = NOTHING) -> list[events.Event]:
        if isinstance(fact, facts.Replied):
            self.account.settle(fact.reply.usage, keep)
        return self.run.note(facts.Entry(self.path, self.runtime.now(), fact))

    async def _record(self, fact: facts.Fact, keep: Amount = NOTHING) -> None:
        for event in self._note(fact, keep):
            assert self.run.publish
            await self.run.publish(event)

    def _context(self, call: ToolCall | None = None, kind: Any = RunContext, **more: Any) -> Any:
        run, state = self.run, self.state
        return kind(
            deps=run.deps,
            run_id=run.record.run_id,
            agent=self.spec.name,
            step=len(state.steps),
            usage=state.usage,
            call_id=call and path_to(self.path, call.id),
            **run.labels,
            **more,
        )
