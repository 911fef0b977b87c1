"""Performs the driver's commands in this process: model requests, tools and callbacks."""

from __future__ import annotations

import asyncio
import inspect
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from pydantic_core import to_json

from ..context import Hooks, RunContext, RunState
from ..core import facts
from ..core.decide import UNKNOWN_OUTCOME
from ..core.spec import AgentSpec
from ..core.state import State
from ..errors import ConfigError
from ..messages import ToolCall
from ..models import Model
from ..models.apis.encoder import Encoder
from ..request import Listener, Reply, Request
from ..telemetry import observe
from ..telemetry.privacy import without_keys
from ..tools.json_schema import InvalidArguments
from ..tools.output import Objection
from ..tools.tool import BaseTool, SubAgent, ToolError, by_name, render
from ..util.aio import call_off_loop, call_on_loop
from ..util.text import clip, encodable
from . import waits
from .backoff import back_off_seconds
from .options import ToolChoice, checked_choice, is_chooser

if TYPE_CHECKING:
    from ..agent import Agent


class LocalRuntime:
    def __init__(
        self,
        agent: Agent[Any],
        tool_choice: ToolChoice | None = None,
        parent: LocalRuntime | None = None,
        call: ToolCall | None = None,
    ) -> None:
        self._agent, self._call = agent, call
        self._tool_choice = agent.tool_choice if tool_choice is None else tool_choice
        self._hooks: tuple[Hooks, ...] = agent.hooks
        self._approver: Callable[..., Any] | None = agent.approver
        self._asking: asyncio.Lock = parent._asking if parent else asyncio.Lock()
        if parent:
            inherited = [hooks for hooks in parent._hooks if hooks not in agent.hooks]
            self._hooks, self._approver = (
                (*inherited, *agent.hooks),
                agent.approver or parent._approver,
            )
        self._tools, self._models = agent.tools, list(_with_fallbacks(agent.model))
        self._encoder = Encoder()
        self._accepted: list[Any] = []

    now = staticmethod(time.time)

    def for_sub_agent(self, call: ToolCall) -> LocalRuntime:
        sub = self._tools[call.name]
        assert isinstance(sub, SubAgent)
        return LocalRuntime(sub.agent, parent=self, call=call)

    def observed(
        self, context: RunContext, state: Callable[[], State | None]
    ) -> AbstractAsyncContextManager[str]:
        if not observe.is_on():
            return nullcontext("")
        named = replace(context, agent=self._agent.name)
        return observe.agent(named, self._agent.model.name, self._call, state)

    async def take_turn(self) -> None:
        if not self._call:  # a sub-agent is part of a run that has had its turn
            await waits.take_turn()

    async def describe(self, need_price: bool) -> AgentSpec:
        agent, output = self._agent, self._agent.output.schema
        if agent.tool_sources:
            found = [tool for source in agent.tool_sources for tool in await source.list_tools()]
            self._tools = by_name([*agent.tools.values(), *found], output)
        choice = self._tool_choice
        fixed = None if is_chooser(choice) else checked_choice(choice, self._names())
        await agent.model.get_ready()
        unpriced = []
        for model in _all_models(agent) if need_price or agent.budget.cost else ():
            await model.get_ready(need_price=True)
            unpriced += [] if model.price else [model.name]
        return AgentSpec(
            agent.name,
            agent.instructions,
            tuple(model.info for model in self._models),
            {name: tool.spec for name, tool in self._tools.items()},
            output,
            agent.budget.settings,
            fixed,
            agent.reasoning_effort,
            agent.output.is_checked,
            bool(self._hooks),
            tuple(unpriced),
        )

    async def back_off(self, failures: int, retry_after: float | None, at_most: float) -> None:
        await asyncio.sleep(min(back_off_seconds(failures, retry_after), at_most))

    async def ask(self, context: RunContext, request: Request, listener: Listener) -> facts.Replied:
        model = self._models[request.model]
        if request.model:
            await model.get_ready()
        if not observe.is_on():
            return facts.Replied(await model.attempt(request, listener, self._encoder), model.info)
        with observe.Chat(
            context, model.endpoint, model.dialect.streams, request, listener
        ) as chat:
            reply = await model.attempt(request, chat, self._encoder)
            chat.ended(reply)
        return facts.Replied(reply, model.info)

    async def choose(self, context: RunState) -> str:
        choice: Any = self._tool_choice
        if not is_chooser(choice):
            return "auto"  # a function that was given to one run is not in its journal
        return checked_choice(await call_on_loop(choice, context), self._names())

    async def needs_approval(self, context: RunContext, call: ToolCall) -> bool:
        tool = self._tools[call.name]
        if isinstance(tool, SubAgent):
            return True
        try:
            bound = tool.bind(call.arguments, context)
        except InvalidArguments:
            return False  # it cannot run, so no one need be asked
        if not callable(rule := tool.requires_approval):
            return True
        values = inspect.signature(bound.func).bind(*bound.args, **bound.keywords).arguments
        wanted = inspect.signature(rule).parameters
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in wanted.values()):
            values = {name: value for name, value in values.items() if name in wanted}
        return bool(await call_off_loop(rule, **values))

    async def approve(self, context: RunContext, call: ToolCall) -> facts.Decided | None:
        if not (approver := self._approver):
            return None
        shown = replace(call, id=context.call_id or call.id)
        async with self._asking:  # one question at a time, whatever the sub-agents do
            verdict = await call_off_loop(approver, shown)
        if verdict is None:
            return None
        if not isinstance(verdict, bool | str):
            raise ConfigError(
                "An approver returns True, False, a reason to deny, or None to pause."
            )
        return facts.Decided(call.id, verdict is True, verdict if isinstance(verdict, str) else "")

    async def run_tool(
        self, context: RunContext, call: ToolCall, seconds: float | None
    ) -> facts.ToolFinished:
        tool = self._tools[call.name]
        with observe.ToolUse(context, call, tool.spec.schema.description) as span:
            result = await self.after_tool(context, call, await _call(tool, context, call, seconds))
            span.ended(result)
        return result

    async def check(self, context: RunContext, answer: str | dict[str, Any]) -> facts.Checked:
        output = self._agent.output
        try:
            value = await output.accept(answer, context)
        except Objection as objection:
            return facts.Checked(str(objection))
        self._accepted = [value]
        return facts.Checked(
            output=to_json(value, fallback=str).decode() if output.schema else None
        )

    def output_of(self, answer: str | dict[str, Any]) -> Any:
        """The very object that the validators saw, if they saw it here."""
        return self._accepted[0] if self._accepted else self._agent.output.restore(answer)

    async def before_request(self, context: RunContext, request: Request) -> None:
        for hooks in self._hooks:
            await call_on_loop(hooks.before_request, context, request)

    async def after_reply(self, context: RunContext, reply: Reply) -> None:
        for hooks in self._hooks:
            await call_on_loop(hooks.after_reply, context, reply)

    async def before_tool(self, context: RunContext, call: ToolCall) -> str | None:
        for hooks in self._hooks:
            refusal = await _text_from(hooks.before_tool, context, call)
            if refusal is not None:
                return f"This call was refused, and not run. {refusal}".rstrip()
        return None

    async def after_tool(
        self, context: RunContext, call: ToolCall, result: facts.ToolFinished
    ) -> facts.ToolFinished:
        content = result.content
        for hooks in self._hooks:
            changed = await _text_from(hooks.after_tool, context, call, content)
            content = content if changed is None else changed
        content = encodable(clip(content, self._tools[call.name].max_characters))
        return result if content is result.content else replace(result, content=content)

    def _names(self) -> list[str]:
        output = self._agent.output.schema
        return [*self._tools, *([output.name] if output else [])]


async def _text_from(hook: Callable[..., Any], *args: Any) -> str | None:
    text = await call_on_loop(hook, *args)
    if not isinstance(text, str | None):
        raise ConfigError(f"A tool hook must return text or None, not {text!r:.40}.")
    return text


async def _call(
    tool: BaseTool, context: RunContext, call: ToolCall, seconds: float | None
) -> facts.ToolFinished:
    """Run a tool. Whatever goes wrong becomes a result that the model can act on."""
    limit = min(tool.timeout, seconds) if tool.timeout and seconds else tool.timeout or seconds
    timeout = asyncio.timeout(limit)
    try:
        async with timeout:
            perform = call_off_loop if tool.runs_in_thread else call_on_loop
            value = await perform(tool.bind(call.arguments, context))
        text, images = render(value)
        return facts.ToolFinished(call.id, text, images=images)
    except InvalidArguments as error:
        return facts.ToolFinished(call.id, f"Error: invalid arguments. {error}", True, invalid=True)
    except ToolError as error:
        problem = f"Error: {error}"
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        task = asyncio.current_task()
        if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
            raise
        while isinstance(error, ExceptionGroup) and len(error.exceptions) == 1:
            error = error.exceptions[0]
        problem = f"Error: {type(error).__name__}: {error}"
        if timeout.expired():
            problem = f"Error: it timed out after {limit:.3g} seconds, and was stopped part way."
            if tool.runs_in_thread:
                why = f"it timed out after {limit:.3g} seconds and may still be running"
                problem = UNKNOWN_OUTCOME.format(why=why)
    return facts.ToolFinished(call.id, without_keys(problem), is_error=True)


def _with_fallbacks(model: Model | None) -> Iterator[Model]:
    while model:
        yield model
        model = model.fallback


def _all_models(agent: Agent[Any]) -> Iterator[Model]:
    for member in agent.family():
        yield from _with_fallbacks(member.model)
