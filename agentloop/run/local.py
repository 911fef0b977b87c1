"""Performs the loop's effects in this process: model requests, tools and the user's callbacks."""

from __future__ import annotations

import asyncio
import os
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import replace
from typing import Any, TypeVar, cast

from pydantic_core import to_json

from ..context import Hooks, RunContext
from ..core import facts, prompts
from ..core.calls import has_a_task
from ..core.spec import AgentSpec, Briefing
from ..core.state import State
from ..errors import BudgetExhausted, ConfigError
from ..messages import ToolCall
from ..models.apis.encoder import Encoder
from ..request import Listener
from ..telemetry import observe
from ..thinking import SERVERS_OWN, ThinkingPolicy
from ..tools import execute
from ..tools.output import Objection
from ..tools.tool import ToolError
from ..util.aio import call_off_loop, call_on_loop
from ..util.secrets import without_keys
from ..util.text import clip, encodable
from . import effects, waits
from .config import AgentConfig, SubAgent
from .describe import LiveAgent
from .options import as_arguments, checked_level

T = TypeVar("T")
_GRACE_SECONDS = 1  # so that an answer that came just in time can still be checked
_CALLBACKS = {
    "brief": "A toolkit's briefing",
    "check": "A validator",
    "check_arguments": "A tool's validation",
    "describe": "An instructions or enabled function",
    "choose": "The tool_choice function",
    "choose_effort": "The reasoning_effort function",
    "needs_approval": "An approval rule",
}


class LocalRuntime:
    def __init__(
        self,
        config: AgentConfig,
        call: ToolCall | None = None,
        asking: asyncio.Lock | None = None,
        first: AgentConfig | None = None,
    ) -> None:
        """`first` is the agent to start with, as this run has it, if not `config` itself."""
        self._owner, self._first = config, first or config
        self._agent = LiveAgent(self._first)
        self._call = call  # the one that started this sub-agent
        self._asking = asking or asyncio.Lock()  # one question at a time, whatever sub-agents do
        self._encoder = Encoder()
        self._accepted: list[Any] = []
        self.is_observed = observe.is_on()

    @property
    def _config(self) -> AgentConfig:
        return self._agent.config

    def act_for(self, name: str) -> LiveAgent:
        """From here on, for the agent that has taken over."""
        if name and name != self._config.name:
            is_first = name == self._first.name
            self._agent = LiveAgent(self._first if is_first else self._owner.member(name))
            self._accepted = []
        return self._agent

    now = staticmethod(time.time)

    def folder(self) -> str:
        try:
            return encodable(os.getcwd())
        except OSError:
            return "that has been deleted"

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def take_turn(self) -> None:
        if not self._call:  # a sub-agent is part of a run that has had its turn
            await waits.take_turn()

    def for_sub_agent(self, call: ToolCall) -> LocalRuntime:
        tool = self._agent.tools[call.name]
        assert isinstance(tool, SubAgent)
        return LocalRuntime(tool.config().under(self._config), call, self._asking)

    def observed(
        self, context: RunContext, state: Callable[[], State | None]
    ) -> AbstractAsyncContextManager[str]:
        if not self.is_observed:
            return nullcontext("")
        named = replace(context, agent=self._config.name)
        return observe.agent(named, self._config.model.name, self._call, state)

    def report(self, tell: Callable[[], None]) -> None:
        tell()

    def output_of(self, answer: str | dict[str, Any]) -> Any:
        """The very object that the validators saw, if they saw it here."""
        return self._accepted[0] if self._accepted else self._config.output.restore(answer)

    async def perform(self, effect: effects.Effect[T], listener: Listener | None = None) -> T:
        """Each effect is performed by the method of its name."""
        if isinstance(effect, effects.Ask):
            return cast(T, await self._ask(effect, listener))
        work: Awaitable[T] = getattr(self, f"_{effect.name}")(effect)
        if isinstance(effect, effects.Callback):
            return await _in_time(work, effect.seconds, effect.name)
        return await work

    async def _describe(self, effect: effects.Describe) -> AgentSpec:
        agent = self.act_for(effect.context.agent)
        await agent.get_ready(effect.need_price)
        describing = agent.spec(effect.context, effect.tools_asked_for)
        return await _in_time(describing, effect.seconds, effect.name)

    async def _brief(self, effect: effects.Brief) -> Briefing:
        given = [await each.briefing(effect.task, effect.context) for each in self._agent.toolkits]
        parts = [each if isinstance(each, Briefing) else Briefing(each) for each in given]
        text = "\n\n".join(each.text for each in parts if each.text)
        return Briefing(encodable(without_keys(text)), any(each.owes_work for each in parts))

    async def _check_work(self, effect: effects.CheckWork) -> str | None:
        from anyio import move_on_after

        with move_on_after(effect.seconds):
            for each in self._agent.toolkits:
                if failure := await _text_from(each.check, effect.context):
                    return encodable(without_keys(failure))
            return None
        return "The run's time ran out during the check."

    async def _ask(self, effect: effects.Ask, listener: Listener | None) -> facts.Replied:
        request, effort = effect.request, self._config.effort
        model = self._agent.models[request.model]
        policy = effort if isinstance(effort, ThinkingPolicy) else None
        if request.model:
            await model.get_ready()
        if not self.is_observed:
            reply = await model.attempt(request, listener, self._encoder, policy)
            return facts.Replied(reply, model.info)
        endpoint = model.endpoint
        server = observe.Server(endpoint.provider.name, endpoint.name, endpoint.base_url)
        with observe.Chat(effect.context, server, model.dialect.streams, request, listener) as chat:
            reply = await model.attempt(request, chat, self._encoder, policy)
            chat.ended(reply)
        return facts.Replied(reply, model.info)

    async def _choose(self, effect: effects.Choose) -> str:
        if isinstance(chooser := self._config.tool_choice, str):
            return "auto"  # a function that was given to one run is not in its journal
        return self._agent.checked_choice(await call_on_loop(chooser, effect.context))

    async def _choose_effort(self, effect: effects.ChooseEffort) -> str:
        chooser = self._config.effort  # which is no function if one was given only to the run
        level = await call_on_loop(chooser, effect.context) if callable(chooser) else None
        return checked_level(level) or SERVERS_OWN

    async def _needs_approval(self, effect: effects.NeedsApproval) -> bool | facts.ToolFinished:
        try:
            return await self._ask_the_rule(effect.context, effect.call)
        except ToolError:
            return (
                False  # for now: an earlier call may yet clear the way, and the rule is asked again
            )

    async def _ask_the_rule(self, context: RunContext, call: ToolCall) -> bool | facts.ToolFinished:
        tool = self._agent.tools[call.name]
        if tool.is_agent:
            return True
        bound = execute.bind(tool, call, context)
        if isinstance(bound, facts.ToolFinished):
            return await self._finished(context, call, bound)
        return await execute.needs_approval(tool, bound)

    async def _approve(self, effect: effects.Approve) -> facts.Decided | None:
        if not (approver := self._config.approver):
            return None
        call = effect.call
        async with self._asking:
            shown = replace(call.copy(), id=effect.context.call_id or call.id)
            verdict = await call_off_loop(approver, shown)
        if verdict is None:
            return None
        if isinstance(verdict, Mapping):
            return facts.Decided(call.id, True, arguments=as_arguments(verdict))
        if not isinstance(verdict, bool | str):
            raise ConfigError(
                "An approver returns True, False, a reason to deny, a dict of other arguments, or "
                "None to pause."
            )
        reason = encodable(verdict) if isinstance(verdict, str) else ""
        return facts.Decided(call.id, verdict is True, reason)

    async def _check_arguments(self, effect: effects.CheckArguments) -> str | None:
        if (tool := self._agent.tools[effect.call.name]).is_agent:
            return None if has_a_task(effect.call) else prompts.NO_TASK
        bound = execute.bind(tool, effect.call, effect.context)
        return bound.content if isinstance(bound, facts.ToolFinished) else None

    async def _run_tool(self, effect: effects.RunTool) -> facts.ToolFinished | None:
        context, call, seconds = effect.context, effect.call, effect.seconds
        tool = self._agent.tools[call.name]
        if tool.requires_approval and not effect.is_approved:
            try:
                needs = await _in_time(self._ask_the_rule(context, call), seconds, "needs_approval")
            except ToolError as error:
                needs = await self._finished(
                    context, call, execute.failure(call, error, context.run_id)
                )
            if needs:
                return needs if isinstance(needs, facts.ToolFinished) else None
        if not self.is_observed:
            return await self._result_of(effect)
        with observe.ToolUse(context, call, tool.spec.schema.description) as span:
            span.ended(result := await self._result_of(effect))
        return result

    async def _result_of(self, effect: effects.RunTool) -> facts.ToolFinished:
        context, call, seconds = effect.context, effect.call, effect.seconds
        tool, began = self._agent.tools[call.name], time.monotonic()
        bound = execute.bind(tool, call, context)  # afresh, as a rule may use an iterator up
        if isinstance(bound, facts.ToolFinished):
            result = bound
        else:
            result = await execute.execute(tool, call, bound, seconds, context.run_id)
        left = seconds and seconds - (time.monotonic() - began)
        return await _in_time(self._finished(context, call, result), left, "after_tool")

    async def _check(self, effect: effects.Check) -> facts.Checked:
        output = self._config.output
        try:
            value = await output.accept(effect.answer, effect.context)
        except Objection as objection:
            return facts.Checked(str(objection))
        self._accepted = [value]
        as_json = to_json(value, fallback=str).decode() if output.schema else None
        return facts.Checked(output=as_json)

    async def _before_request(self, effect: effects.BeforeRequest) -> None:
        for hooks in self._config.hooks:
            if type(hooks).before_request is not Hooks.before_request or "before_request" in vars(
                hooks
            ):
                await call_on_loop(hooks.before_request, effect.context, effect.request.copy())

    async def _after_reply(self, effect: effects.AfterReply) -> None:
        reply = replace(effect.reply, tool_calls=tuple(c.copy() for c in effect.reply.tool_calls))
        for hooks in self._config.hooks:
            await call_on_loop(hooks.after_reply, effect.context, reply)

    async def _before_tool(self, effect: effects.BeforeTool) -> str | None:
        for hooks in self._config.hooks:
            refusal = await _text_from(hooks.before_tool, effect.context, effect.call.copy())
            if refusal is not None:
                return encodable(
                    without_keys(f"This call was refused, and not run. {refusal}").rstrip()
                )
        return None

    async def _after_tool(self, effect: effects.AfterTool) -> facts.ToolFinished:
        return await self._finished(effect.context, effect.call, effect.result)

    async def _finished(
        self, context: RunContext, call: ToolCall, result: facts.ToolFinished
    ) -> facts.ToolFinished:
        """A result as it is recorded. Keys go before it is shortened, which could split one."""
        content = result.content
        for hooks in self._config.hooks:
            changed = await _text_from(hooks.after_tool, context, call.copy(), content)
            content = content if changed is None else changed
        content = encodable(
            clip(without_keys(content), self._agent.tools[call.name].max_characters)
        )
        return result if content is result.content else replace(result, content=content)


async def _in_time(work: Awaitable[T], seconds: float | None, effect: str) -> T:
    if seconds is None:
        return await work
    try:
        async with asyncio.timeout(max(seconds, _GRACE_SECONDS)) as timeout:
            return await work
    except TimeoutError:
        if not timeout.expired():
            raise
    raise BudgetExhausted(
        f"{_CALLBACKS.get(effect, f'The hook {effect}')} was still running when the run's seconds "
        "limit was reached. Raise Budget(seconds=...), or make it quicker."
    )


async def _text_from(hook: Callable[..., Any], *args: Any) -> str | None:
    text = await call_on_loop(hook, *args)
    if not isinstance(text, str | None):
        raise ConfigError(f"A tool hook must return text or None, not {text!r:.40}.")
    return text
