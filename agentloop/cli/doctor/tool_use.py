"""Check that a model can call a tool, read its result, and be made to call one."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from ...markup.calls import find_printed, find_printed_at_end
from ...markup.musing import reads_like_thinking
from ...messages import Message, ToolCall
from ...models import Model
from ...request import Reply, ToolSchema
from .probe import LARGEST_LIMIT, Finding, Probe

WEATHER = "What is the weather in Paris?"
_GREETING = "Hello! I live in Lyon."
_TOOL_FIX = (
    "Start vLLM with --enable-auto-tool-choice --tool-call-parser NAME, SGLang with "
    "--tool-call-parser NAME, or llama-server with --jinja."
)
_STILL_THINKING = "untested: it was still thinking at the probe's limit"
_SECOND_TURN = (
    Message("user", WEATHER),
    Message("assistant", tool_calls=(ToolCall("call00001", "get_weather", {"city": "Paris"}),)),
    Message("tool", '{"celsius": 23, "sky": "clear"}', tool_call_id="call00001"),
)


def _tool(name: str, description: str) -> ToolSchema:
    city = {"city": {"type": "string", "description": "The city's name."}}
    return ToolSchema(
        name, description, {"type": "object", "properties": city, "required": ["city"]}
    )


TOOLS = (
    _tool("get_weather", "Get the current weather for a city."),
    _tool("get_population", "Get the number of people who live in a city."),
)


def check_format(probe: Probe) -> Finding:
    dialect = probe.model.dialect
    if dialect.tool_format != "text":
        return Finding("ok", "tool format", "native: the API's own fields")
    if not dialect.takes_tools:
        seen = "the server refuses tools, or says that its chat template drops them"
        fix = "None needed: schemas, calls and results travel as text."
    elif not probe.model.template.shows_calls:
        seen = "the chat template leaves out earlier calls"
        fix = "None needed: calls and results travel as text."
    else:
        return Finding("ok", "tool format", "text: calls and results travel in message content")
    return Finding("note", "tool format", seen, fix)


def check_first_turn(plain: Reply, reply: Reply) -> Finding:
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
        fix = (
            "Use a template that renders tools, or send them as text: register a Provider with "
            "Dialect(tool_format='text', takes_tools=False)."
        )
        return Finding("fail", "tool calls", seen, fix)
    if find_printed(reply.text, TOOLS) or find_printed_at_end(reply.reasoning, TOOLS):
        seen = "printed as text, not parsed by the server; agentloop reads the common forms"
        return Finding("note", "tool calls", seen, _TOOL_FIX)
    if reads_like_thinking(reply.text):
        return Finding(
            "fail", "tool calls", "none came, only thinking", f"See reasoning. {_TOOL_FIX}"
        )
    why = "the probe's limit came first" if reply.truncated else "it chose not to"
    seen = f"the model saw the tools but made no call: {why}"
    return Finding("note", "tool calls", seen, "Try a stronger model, or tool_choice='required'.")


async def check_second_turn(probe: Probe) -> Finding:
    """A model that is not shown its own call makes it again, for ever."""
    check = "tool results"
    reply = await probe.ask(_SECOND_TURN, LARGEST_LIMIT, tools=TOOLS)
    if reply.fault:
        return Finding("fail", check, reply.fault.message, "Try --tool-format text.")
    if _called(reply) and probe.model.dialect.tool_format != "text":
        with _trying(probe.model, tool_format="text"):
            as_text = await probe.ask(_SECOND_TURN, tools=TOOLS)
        if not (as_text.fault or _called(as_text)):
            seen = "the model called again, but not once it was shown its call as text"
            fix = "The template loses calls. Pass --tool-format text, or Model(tool_format='text')."
            return Finding("fail", check, seen, fix)
    if _called(reply):
        return Finding("note", check, "the model called again", "Try a stronger model.")
    if "23" in reply.text:
        return Finding("ok", check, "the second turn answered from the result")
    if reply.truncated and not reply.text:
        return Finding("note", check, _STILL_THINKING)
    return Finding("note", check, "the answer left the result out", "Try a stronger model.")


async def check_choice(probe: Probe, choice: str) -> Finding:
    model, usual = probe.model, probe.model.dialect
    check = f"tool_choice {'named' if choice == 'get_population' else choice}"
    prompt = _GREETING if choice == "required" else WEATHER
    seen = "the server cannot enforce it, as it parses no calls"
    if usual.tool_format != "text":
        with _trying(model, forcing="named"):  # the server itself is on trial
            reply = await probe.ask_briefly(prompt, tools=TOOLS, tool_choice=choice)
            refused = model.dialect.forcing != "named" or reply.fault
        if reply.truncated and not (reply.tool_calls or reply.text):
            return Finding("note", check, _STILL_THINKING)
        if _obeys(reply, choice) and not refused:
            return Finding("ok", check, "obeyed")
        seen = "refused" if refused else "not obeyed"
    return Finding("note", check, seen, await _remedy(probe, prompt, choice))


async def _remedy(probe: Probe, prompt: str, choice: str) -> str:
    """What agentloop does about a choice that the server does not enforce."""
    model = probe.model
    if choice == "none":
        return "None needed: agentloop runs no tool under it."
    cannot_force = model.dialect.tool_format == "text" or model.dialect.forcing == "none"
    if model.info.continues and cannot_force:
        reply = await probe.ask(prompt, tools=TOOLS, tool_choice=choice, may_open_call=True)
        if model.info.continues and _obeys(reply, choice):
            return "None needed: agentloop prefills the call's opening, which held."
    return "None needed: agentloop narrows the tools, checks the reply and asks again."


def _called(reply: Reply) -> bool:
    return bool(reply.tool_calls or find_printed(reply.text, TOOLS))


def _obeys(reply: Reply, choice: str) -> bool:
    if choice == "none":
        return not _called(reply)
    wanted = [tool.name for tool in TOOLS if choice in ("required", tool.name)]
    return bool(reply.tool_calls) and reply.tool_calls[0].name in wanted


@contextmanager
def _trying(model: Model, **changes: Any) -> Iterator[None]:
    before = {name: getattr(model.dialect, name) for name in changes}
    model.dialect = replace(model.dialect, **changes)
    try:
        yield
    finally:
        model.dialect = replace(model.dialect, **before)
