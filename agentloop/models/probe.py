"""Find out what an endpoint can do, in a few small requests."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal, NamedTuple

from ..core.printed import NO_PARSER, find_printed, find_printed_at_end, reads_like_thinking
from ..errors import ModelError
from ..exchange import Delta, Prefill, Reply, Request, ToolSchema
from ..messages import Message
from .catalogue import find_listing
from .model import Model
from .splitter import TAG_NAMES

_LIMIT = 1024
_SUM = "What is 15% of 80?"
_WEATHER = "What is the weather in Paris?"
_GREETING = "Hello!"
_PARSER_FIX = NO_PARSER[NO_PARSER.index("Neither") :]
_TOOL_FIX = (
    "Start vLLM with --enable-auto-tool-choice --tool-call-parser NAME, SGLang with "
    "--tool-call-parser NAME, or llama-server with --jinja."
)
_OWNERS = {"llamacpp": "llama.cpp", "vllm": "vllm", "sglang": "sglang"}


def _tool(name: str, description: str) -> ToolSchema:
    city = {"city": {"type": "string", "description": "The city's name."}}
    return ToolSchema(
        name, description, {"type": "object", "properties": city, "required": ["city"]}
    )


_TOOLS = (
    _tool("get_weather", "Get the current weather for a city."),
    _tool("get_population", "Get the number of people who live in a city."),
)


class Finding(NamedTuple):
    verdict: Literal["ok", "note", "fail"]
    check: str
    seen: str
    fix: str = ""


class _Probe:
    def __init__(self, model: Model) -> None:
        self.model, self.batches, self.limit = model, 0, _LIMIT
        self.refusals: list[str] = []

    async def hear(self, deltas: list[Delta]) -> None:
        self.batches += 1

    def interrupted(self, reply: Reply) -> None:
        pass

    async def ask(self, prompt: str, limit: int = 0, **fields: Any) -> Reply:
        """One answer, after mending what can be mended as a run would."""
        limit = limit or self.limit
        for attempt in range(6):
            self.batches, limit = 0, min(limit, self.model.traits.max_output_tokens or limit)
            request = Request(messages=[Message("user", prompt)], max_tokens=limit, **fields)
            reply = await self.model.attempt(request, self)
            if not reply.fault or reply.fault.kind not in ("adapted", "transient"):
                break
            if reply.fault.kind == "adapted":
                self.refusals.append(reply.fault.message)
            elif attempt < 2:
                await asyncio.sleep(min(reply.fault.retry_after or 1, 20))
            else:
                break
        return reply


async def examine(model: Model) -> AsyncIterator[Finding]:
    await model.get_ready()
    probe = _Probe(model)
    plain = await probe.ask(_SUM)
    if plain.fault:
        yield Finding("fail", "first request", plain.fault.message)
        return
    if not (plain.text or plain.reasoning or plain.truncated):
        fix = "Check the server's log, and that the model has a chat template."
        yield Finding("fail", "first request", "the reply is empty", fix)
        return
    yield Finding("ok", "connection and key", f"{model.name} answers at {model.endpoint.base_url}")
    probe.limit = min(4 * plain.usage.reasoning_tokens + 128, _LIMIT)  # a slow server stays quick
    streaming = _streaming(probe, plain)
    called = await probe.ask(_WEATHER, tools=_TOOLS)
    yield _reasoning(plain, called, hosted=model.endpoint.provider.needs_key)
    yield streaming
    yield (tools := _tool_calls(plain, called))
    if tools.verdict != "fail":
        for choice in ("required", "get_population", "none"):
            yield await _tool_choice(probe, choice)
    cut = await probe.ask(_SUM, 16 if model.api == "responses" else 8)
    yield _limit(cut)
    owner, window = "", model.traits.context_window
    with suppress(ModelError):
        if listing := find_listing(await model.list_models(), model.name):
            owner, window = listing.owner, window or listing.context_window
    yield await _continuation(probe, cut, _OWNERS.get(owner))
    if window:
        yield Finding("ok", "context size", f"{window:,} tokens")
    else:
        fix = "Pass Model(context_window=...). Otherwise it is learned from the first overflow."
        yield Finding("note", "context size", "the server does not say", fix)
    for refusal in probe.refusals:
        yield Finding("note", "refused setting", refusal, "None needed: it is not sent again.")


def _reasoning(plain: Reply, called: Reply, hosted: bool) -> Finding:
    reply = plain if plain.reasoning else called
    if reply.reasoning and reply.form in TAG_NAMES and hosted:
        return Finding("ok", "reasoning", f"arrives inline, in <{reply.form}> tags")
    if reply.reasoning and reply.form in TAG_NAMES:
        seen = f"inline, in <{reply.form}> tags: the server has no reasoning parser"
        return Finding(
            "fail",
            "reasoning",
            seen,
            _PARSER_FIX,
        )
    if reply.reasoning:
        return Finding(
            "ok",
            "reasoning",
            f"arrives in {'reasoning items' if reply.form == 'items' else reply.form}",
        )
    if any(not each.tool_calls and reads_like_thinking(each.text) for each in (plain, called)):
        return Finding("fail", "reasoning", NO_PARSER.partition(" Neither")[0], _PARSER_FIX)
    if tokens := plain.usage.reasoning_tokens:
        return Finding("ok", "reasoning", f"hidden by the server, which counted {tokens} tokens")
    fix = "If this model can reason, set an effort or turn thinking on in its chat template."
    return Finding("note", "reasoning", "none came", fix)


def _streaming(probe: _Probe, reply: Reply) -> Finding:
    if probe.batches > 1 or reply.usage.output_tokens < 8:
        return Finding("ok", "stream mode", "output arrives as it is made")
    fix = "Runaway thinking cannot be cut short here. Turn off buffering in the server or proxy."
    return Finding("note", "stream mode", "the reply arrives in one piece", fix)


def _tool_calls(plain: Reply, reply: Reply) -> Finding:
    if reply.fault:
        return Finding(
            "fail", "tool calls", reply.fault.message, _TOOL_FIX * (reply.fault.kind == "fatal")
        )
    if reply.tool_calls:
        return Finding("ok", "tool calls", f"called {reply.tool_calls[0].name}")
    # The two schemas take about a hundred tokens in any template that shows them.
    if (
        not reply.usage.totals_estimated
        and reply.usage.input_tokens < plain.usage.input_tokens + 25
    ):
        seen = "the chat template drops tools: the prompt is no longer with them than without"
        fix = "Use a template that renders tools (llama-server: --jinja --chat-template-file FILE)."
        return Finding("fail", "tool calls", seen, fix)
    if find_printed(reply.text, ["get_weather"]) or find_printed_at_end(reply.reasoning):
        seen = "printed as text, not parsed by the server; agentloop reads the common forms"
        return Finding("note", "tool calls", seen, _TOOL_FIX)
    if reads_like_thinking(reply.text):
        return Finding(
            "fail", "tool calls", "none came, only thinking", f"See reasoning. {_TOOL_FIX}"
        )
    why = "the probe's limit came first" if reply.truncated else "it chose not to"
    seen = f"the model saw the tools but made no call: {why}"
    return Finding("note", "tool calls", seen, "Try a stronger model, or tool_choice='required'.")


async def _tool_choice(probe: _Probe, choice: str) -> Finding:
    model, usual = probe.model, probe.model.dialect
    model.dialect = replace(usual, forcing="named")  # the server itself is on trial
    reply = await probe.ask(
        _GREETING if choice == "required" else _WEATHER, tools=_TOOLS, tool_choice=choice
    )
    refused = model.dialect.forcing != "named"
    model.dialect = replace(model.dialect, forcing=usual.forcing)
    names = [call.name for call in reply.tool_calls]
    if choice == "none":
        obeyed = not names and not find_printed(reply.text, ["get_weather"])
        remedy = "None needed: agentloop sends no tools under this choice."
    else:
        obeyed = bool(names) if choice == "required" else names[:1] == [choice]
        remedy = "None needed: agentloop narrows the tools, checks the reply and asks again."
    check = f"tool_choice {'named' if choice == 'get_population' else choice}"
    if reply.truncated and not (names or reply.text):
        return Finding("note", check, "untested: it was still thinking at the probe's limit")
    if obeyed and not (refused or reply.fault):
        return Finding("ok", check, "obeyed")
    return Finding("note", check, "refused" if refused or reply.fault else "not obeyed", remedy)


def _limit(cut: Reply) -> Finding:
    if cut.fault:
        return Finding("note", "output limit", f"a tiny limit failed: {cut.fault.message}")
    tokens = cut.usage.output_tokens
    if tokens > 20:
        fix = "Budgets cannot bound this server. Try Dialect(limit_field='max_completion_tokens')."
        return Finding("fail", "output limit", f"ignored: {tokens} tokens came", fix)
    if cut.usage.totals_estimated:
        return Finding(
            "note", "output limit", "obeyed, but no usage is reported, so it is estimated"
        )
    if not cut.truncated:
        return Finding("note", "output limit", "untested: the reply was shorter than a tiny limit")
    label = "labelled" if cut.finish_reason == "length" else "unlabelled, and seen by its count"
    return Finding("ok", "output limit", f"obeyed; a cut reply is {label}")


async def _continuation(probe: _Probe, cut: Reply, suggested: str | None) -> Finding:
    if not probe.model.traits.continues:
        fix = "None needed: a cut reply is asked for again with more room."
        if suggested and probe.model.api == "chat":
            fix = f"This looks like {suggested}, which can. Pass --provider {suggested}."
        return Finding("note", "continuation", "not used with this provider and API", fix)
    if not (cut.truncated and (cut.reasoning or cut.text)):
        return Finding("note", "continuation", "untested: there was no cut reply to go on from")
    prefill = Prefill(cut.reasoning, cut.text, bool(cut.text), cut.form)
    reply = await probe.ask(_SUM, 32, prefill=prefill)
    if (
        probe.model.traits.continues
        and not reply.fault
        and reply.usage.input_tokens > cut.usage.input_tokens
    ):
        return Finding("ok", "continuation", "a cut reply goes on where it stopped")
    fix = "Upgrade the server. Until then a cut reply is asked for again with more room."
    return Finding("note", "continuation", "refused or ignored", fix)
