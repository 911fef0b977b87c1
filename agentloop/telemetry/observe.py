"""What is reported of agents, model requests and tool calls, by the GenAI conventions."""

from __future__ import annotations

import json
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, nullcontext
from typing import Any, NamedTuple, Self
from urllib.parse import urlsplit

from ..context import RunContext
from ..core.facts import ToolFinished
from ..core.state import State
from ..core.step import Calls
from ..messages import Recovery, ToolCall, Usage
from ..request import Delta, Listener, Reply, Request
from . import content, logs, metrics, privacy
from .privacy import LONGEST_TRACE, cleaned
from .providers import meter_provider
from .spans import Operation, Past, current_traceparent, tracer

_PROVIDER_NAMES = {"gemini": "gcp.gemini", "mistral": "mistral_ai", "kimi": "moonshot_ai"}
_PARSER_FIX = "They were read from the text. Check the server's tool-call parser: agentloop doctor."


def is_on() -> bool:
    return bool(tracer() or meter_provider() or logs.is_on("warning"))


@asynccontextmanager
async def agent(
    context: RunContext, model: str, call: ToolCall | None, get_state: Callable[[], State | None]
) -> AsyncIterator[str]:
    """An agent's part of a run, as it happens."""
    resumed = get_state()
    with _agent(context, model, call, get_state, resumed.started.traceparent if resumed else ""):
        agent_began(context, model, is_resumed=bool(resumed))
        yield current_traceparent() if tracer() else ""


def agent_began(context: RunContext, model: str, *, is_resumed: bool) -> None:
    _log("info", "run_resumed" if is_resumed else "run_started", context, model=model)


def past_agent(context: RunContext, call: ToolCall | None, state: State, past: Past) -> None:
    """An agent's part of a run that no one process has seen whole."""
    first = state.started.traceparent
    earlier = first if first != past.traceparent else ""
    with _agent(context, state.started.model, call, lambda: state, earlier, past):
        pass


@contextmanager
def _agent(
    context: RunContext,
    model: str,
    call: ToolCall | None,
    get_state: Callable[[], State | None],
    earlier: str,
    past: Past | None = None,
) -> Iterator[None]:
    """A sub-agent's span stands under that of the tool call that started it."""
    labels = {"gen_ai.agent.name": context.agent, "gen_ai.request.model": model}
    with (
        ToolUse(context, call, "", past and Past(past.began)) if call else nullcontext() as use,
        Operation("invoke_agent", context.agent, labels, earlier, past) as operation,
    ):
        operation.set(_identity(context))
        try:
            yield
        finally:
            if state := get_state():
                _agent_ended(operation, context, state)
                if use and call and (result := state.as_tool_result(call.id)):
                    use.ended(result)


def _agent_ended(operation: Operation, context: RunContext, state: State) -> None:
    status = state.ended.status if state.ended else "suspended"
    if state.ended and status == "failed":
        operation.fail(f"{state.ended.error}_error", state.ended.message)
    tokens, reason = state.usage.total_tokens, state.stop_reason
    _log("info", "run_ended", context, status=status, stop_reason=reason, total_tokens=tokens)
    if state.printed_calls:
        _log("warning", "tool_calls_printed", context, count=state.printed_calls, fix=_PARSER_FIX)
    if state.overshoot:
        _log("warning", "budget_overshot", context, **state.overshoot)
    if not operation.span:
        return
    # Backends add up gen_ai.usage over a trace, so the totals go under another name.
    operation.set(
        {f"agentloop.{k.removeprefix('gen_ai.')}": v for k, v in _usage(state.usage).items()}
    )
    operation.set({"agentloop.status": status, "agentloop.stop_reason": reason})
    if privacy.level() == "all":
        prompt = state.started.messages[-1]
        answer = cleaned("" if state.output is None else state.output)
        operation.set(
            {
                "gen_ai.input.messages": content.input_messages([prompt]),
                "input.value": cleaned(prompt.content),
                "output.value": answer if isinstance(answer, str) else content.as_json(answer),
            }
        )


def recovered(context: RunContext, recovery: Recovery) -> None:
    _log("warning", "recovery", context, **_recovery(recovery))
    why = {"gen_ai.agent.name": context.agent, "cause": recovery.cause, "remedy": recovery.remedy}
    metrics.record("agentloop.recoveries", 1, why)
    metrics.record("agentloop.tokens.wasted", recovery.wasted_tokens, why)


def last_recoveries(context: RunContext, recoveries: Sequence[Recovery]) -> None:
    """Those that no request followed, so that no chat span holds them."""
    if span := _start_span("recovery", context):
        _add_recoveries(span, recoveries)
        span.end()


def handed_off(context: RunContext, earlier_agent: str) -> None:
    _log("info", "handed_off", context, earlier_agent=earlier_agent)
    if span := _start_span(f"hand_off {context.agent}", context):
        span.set_attribute("agentloop.hand_off.from", earlier_agent)
        span.end()


def _start_span(name: str, context: RunContext, at: int | None = None) -> Any:
    """One of a kind that the conventions lack. Langfuse keeps it for its gen_ai.agent.name."""
    if not (active := tracer()):
        return None
    attributes = {key: value for key, value in _identity(context).items() if value is not None}
    attributes["openinference.span.kind"] = "CHAIN"
    return active.start_span(name, attributes=attributes, start_time=at)


def call_not_run(context: RunContext, call: ToolCall, result: ToolFinished, calls: Calls) -> None:
    """Or not in this process: a kill may have cut it off."""
    decision, why = calls.decisions.get(call.id), "invalid" if result.invalid else "refused"
    if call.id in calls.started:
        why = "interrupted"
    elif decision and not decision.approved:
        why = "denied"
    with ToolUse(context, call, "") as span:
        span.set({"agentloop.tool.ran": call.id in calls.started, "agentloop.tool.outcome": why})
        span.ended(result)


class Server(NamedTuple):
    provider: str
    model: str
    url: str


class Chat(Operation):
    """One attempt. It stands between the attempt and its listener, to see one that is cancelled."""

    def __init__(
        self,
        context: RunContext,
        server: Server,
        streams: bool,
        request: Request,
        listener: Listener | None,
    ) -> None:
        provider = _PROVIDER_NAMES.get(server.provider, server.provider)
        labels = {"gen_ai.provider.name": provider, "gen_ai.request.model": server.model}
        super().__init__("chat", server.model, labels)
        self._context, self._request, self._listener = context, request, listener
        self._url, self._streams = server.url, streams

    def __enter__(self) -> Self:
        super().__enter__()
        if self.span:  # now, so that an attempt that raises has them too
            self.set(_identity(self._context) | {"agentloop.trial": self._request.trial})
            _add_recoveries(self.span, self._request.recoveries, self.started)
        return self

    async def sending(self) -> None:
        if self._listener:
            await self._listener.sending()

    async def on_deltas(self, deltas: list[Delta]) -> None:
        if self._listener:
            await self._listener.on_deltas(deltas)

    def interrupted(self, reply: Reply) -> None:
        self.ended(reply)
        if self._listener:
            self._listener.interrupted(reply)

    def ended(self, reply: Reply) -> None:
        finish = "length" if reply.truncated else reply.finish_reason or "stop"
        finish = "error" if reply.fault else reply.hung_up or finish
        if reply.fault:
            self.fail(reply.fault.kind, reply.fault.message)
        if self.span:
            self._describe(reply, finish)
        if meter_provider():
            self._measure(reply)
        if reply.reasoning and logs.is_on("debug") and privacy.level() != "none":
            _log("debug", "reasoning", self._context, text=cleaned(reply.reasoning, LONGEST_TRACE))
        if logs.is_on("info"):
            usage = reply.usage
            counts = {
                n: getattr(usage, n) for n in ("input_tokens", "output_tokens", "reasoning_tokens")
            }
            _log("info", "model_replied", self._context, finish_reason=finish, **counts)

    def _describe(self, reply: Reply, finish: str) -> None:
        assert self.span
        request, level, url = self._request, privacy.level(), urlsplit(self._url)
        self.set(_usage(reply.usage))
        self.set(
            {
                "server.address": url.hostname,
                "server.port": url.port or {"https": 443, "http": 80}.get(url.scheme),
                "gen_ai.request.max_tokens": request.max_tokens,
                "gen_ai.request.stream": self._streams,
                "gen_ai.request.reasoning.level": request.effort,
                "agentloop.confidence": reply.confidence,
                "gen_ai.response.id": reply.id[:200],
                "gen_ai.response.model": reply.model[:200],
                "gen_ai.response.finish_reasons": [finish[:50]],
                "gen_ai.response.time_to_first_chunk": reply.first_output,
                "llm.token_count.completion_details.reasoning": reply.usage.reasoning_tokens,
            }
        )
        if level != "none":
            output = content.output_messages(reply, finish, only_reasoning=level == "reasoning")
            self.set({"gen_ai.output.messages": output})
        if level == "all":
            # Only what is new: the whole history each time would grow with the square of the run.
            new = request.messages[request.seen_messages :]
            self.set({"gen_ai.input.messages": content.input_messages(new)})
            if not request.seen_messages and request.tools:
                tools = [
                    {
                        "type": "function",
                        "name": t.name,
                        "description": t.description,
                        "parameters": t.parameters,
                    }
                    for t in request.tools
                ]
                self.set({"gen_ai.tool.definitions": content.as_json(tools)})
        if reply.reasoning or reply.usage.reasoning_tokens:
            self._trace_reasoning(reply, level)

    def _trace_reasoning(self, reply: Reply, level: str) -> None:
        # Hidden reasoning is the wait before the first output.
        times = reply.thinking or (0, reply.first_output or 0)
        start, end = (min(self.started + int(t * 1e9), time.time_ns()) for t in times)
        span = _start_span("reasoning", self._context, start)
        span.set_attribute("agentloop.reasoning.tokens", reply.usage.reasoning_tokens)
        if level != "none" and reply.reasoning:
            span.set_attribute("output.value", cleaned(reply.reasoning, LONGEST_TRACE))
        span.end(end)

    def _measure(self, reply: Reply) -> None:
        usage, labels = reply.usage, self.labels
        for kind, tokens in (("input", usage.input_tokens), ("output", usage.output_tokens)):
            metrics.record(
                "gen_ai.client.token.usage", tokens, labels | {"gen_ai.token.type": kind}
            )
        kinds = {
            "input": usage.input_tokens - usage.cached_tokens,
            "cached_input": usage.cached_tokens,
            "reasoning": usage.reasoning_tokens,
            "answer": usage.output_tokens - usage.reasoning_tokens,
        }
        for kind, tokens in kinds.items():
            metrics.record("agentloop.tokens", max(tokens, 0), labels | {"kind": kind})
        if reply.first_output is not None:
            metrics.record(
                "gen_ai.client.operation.time_to_first_chunk", reply.first_output, labels
            )


class ToolUse(Operation):
    def __init__(
        self, context: RunContext, call: ToolCall, description: str, past: Past | None = None
    ) -> None:
        name = call.name[:64]  # a model may make one up
        super().__init__("execute_tool", name, {"gen_ai.tool.name": name}, past=past)
        self._context, self._call, self._description = context, call, description

    def ended(self, result: ToolFinished) -> None:
        call = self._call
        if result.is_error:
            self.fail("tool_error", result.content)
        _log("info", "tool_finished", self._context, tool=call.name, is_error=result.is_error)
        if not self.span:
            return
        self.set(_identity(self._context))
        self.set({"gen_ai.tool.type": "function", "gen_ai.tool.call.id": call.id})
        if privacy.level() == "all":
            arguments, said = content.as_json(cleaned(call.arguments)), cleaned(result.content)
            self.set({"gen_ai.tool.call.arguments": arguments, "gen_ai.tool.call.result": said})
            self.set({"input.value": arguments, "output.value": said})  # where Phoenix looks
            self.set({"gen_ai.tool.description": self._description})


def _identity(context: RunContext) -> dict[str, Any]:
    metadata = {
        f"agentloop.metadata.{key}": value
        if isinstance(value, str | int | float)
        else json.dumps(value)
        for key, value in context.metadata.items()
        if not key.startswith("_")
    }
    return {
        "agentloop.run_id": context.run_id,
        "gen_ai.agent.name": context.agent,
        "gen_ai.conversation.id": context.conversation_id,
        "session.id": context.conversation_id,
        "user.id": context.user_id,
        **metadata,
    }


def _usage(usage: Usage) -> dict[str, Any]:
    return {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens,
        "gen_ai.usage.cost": usage.cost,
        "gen_ai.usage.estimated": usage.estimated,
    }


def _add_recoveries(span: Any, recoveries: Sequence[Recovery], at: int | None = None) -> None:
    if recoveries:  # for the backends that show no events
        named = [f"{each.cause}: {each.remedy}" for each in recoveries]
        span.set_attribute("agentloop.recoveries", named)
    for recovery in recoveries:
        details = {f"agentloop.recovery.{k}": v for k, v in _recovery(recovery).items()}
        span.add_event("agentloop.recovery", details, at)


def _recovery(recovery: Recovery) -> dict[str, Any]:
    fields: dict[str, Any] = {
        "cause": recovery.cause,
        "remedy": recovery.remedy,
        "tokens": recovery.usage.total_tokens,
        "wasted_tokens": recovery.wasted_tokens,
    }
    if recovery.usage.cost is not None:
        fields["cost"] = recovery.usage.cost
    # These two are our own advice. Other details may quote a server, a model or a validator.
    if recovery.cause in ("unparsed_reasoning", "prompt_dropped") or privacy.level() == "all":
        fields["detail"] = cleaned(recovery.detail)
    return fields


def _log(level: logs.Level, event: str, context: RunContext, **fields: Any) -> None:
    logs.log(level, event, run_id=context.run_id, agent=context.agent, **fields)
