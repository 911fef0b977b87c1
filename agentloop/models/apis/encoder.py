"""A request as bytes. A run's messages are encoded once, however often they are sent."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from pydantic_core import to_json

from ...messages import Message
from ...request import EFFORTS, Request, ToolSchema
from ...thinking import AUTO
from ..providers import Dialect
from . import prefill, text_tools
from .base import Api
from .confidence import trial_settings


class Outgoing(NamedTuple):
    """A request, and the forms that it was put in."""

    request: Request
    dialect: Dialect
    settings: dict[str, Any]
    """The body without its messages and tools."""
    effort: str | None
    api: Api
    tools: Sequence[ToolSchema] = ()
    """The run's own, however they travel."""
    calls_as_text: bool = False


def prepare(api: Api, request: Request, dialect: Dialect, extra_body: dict[str, Any]) -> Outgoing:
    """Say what a request means in the forms that this server takes."""
    if request.trial and not dialect.streams_logprobs:
        dialect = replace(dialect, streams=False)
    tools, without_thought = request.tools, request.hurried or request.effort == "none"
    request = _in_supported_forms(request, dialect, without_thought)
    switch, effort = _thinking_settings(request, dialect, without_thought)
    settings = api.settings(request, dialect, effort) | _stop_after_one_call(request)
    if _needs_servers_budget(request, dialect) and not (without_thought and switch):
        settings[str(dialect.thinking_budget_field)] = request.reasoning_tokens
    for key in dialect.dropped:
        settings.pop(key, None)
    # A user's fields can turn thinking off, but not keep it on in a step that must not think.
    for fields in (extra_body, switch) if without_thought else (switch, extra_body):
        _merge(settings, fields)
    if request.trial:
        settings |= trial_settings(request, dialect)
        settings.pop(dialect.seed_field or "", None)  # or two drafts could not differ
    opened = request.prefill and request.prefill.opens_call
    as_text = bool(tools and (dialect.tool_format == "text" or opened))
    return Outgoing(request, dialect, settings, effort, api, tools, as_text)


def _in_supported_forms(request: Request, dialect: Dialect, without_thought: bool) -> Request:
    if request.prefill and not dialect.prefill:
        request = replace(request, prefill=None)  # another run has just learned that it fails
    if request.max_tokens > (most := dialect.max_output_tokens or request.max_tokens):
        request = replace(request, max_tokens=most)  # learned by another run as well
    may_call = request.tools and request.tool_choice != "none"
    request = _with_supported_choice(request, dialect)
    if request.tools and not dialect.takes_tools:
        messages = text_tools.with_schemas(request.messages, request.tools)
        request = replace(request, messages=messages, tools=(), tool_choice="auto")
    if without_thought and dialect.prefill == "open_turn" and not request.prefill:
        # Ollama's switch does nothing but stop its parser, unless the template heeds it.
        begun = prefill.SHORTEST_PLAN if may_call else prefill.EMPTY_THOUGHT
        request = replace(request, prefill=begun)
    return request


def _thinking_settings(
    request: Request, dialect: Dialect, without_thought: bool
) -> tuple[dict[str, Any], str | None]:
    """The fields that switch thinking on or off, and the effort to send."""
    if not without_thought:
        on = dialect.thinking_on if request.effort else {}
        level = None if request.effort == AUTO else request.effort
        return on, nearest_effort(level, dialect.efforts)
    off = {key: value for key, value in dialect.thinking_off.items() if key not in dialect.dropped}
    return off, None if off else nearest_effort("none", dialect.efforts)


def _stop_after_one_call(request: Request) -> dict[str, Any]:
    """A small model may repeat without end a call that was begun for it."""
    is_begun = request.owes_a_call and request.prefill and request.prefill.opens_call
    return {"stop": [text_tools.CALL_END]} if is_begun else {}


def _needs_servers_budget(request: Request, dialect: Dialect) -> bool:
    may_overthink = request.reasoning_tokens and request.reasoning_tokens < request.max_tokens
    return bool(dialect.thinking_budget_field and may_overthink and not dialect.continues_thoughts)


def _merge(settings: dict[str, Any], fields: dict[str, Any]) -> None:
    for key, value in fields.items():
        both_objects = isinstance(value, dict) and isinstance(settings.get(key), dict)
        settings[key] = settings[key] | value if both_objects else value


def nearest_effort(wanted: str | None, known: tuple[str, ...] | None) -> str | None:
    if wanted is None or known is None or wanted in known:
        return wanted
    ranked = [effort for effort in reversed(EFFORTS) if effort in known]  # ties go up
    if wanted != "none":
        ranked = [effort for effort in ranked if effort != "none"]
    return min(ranked, key=lambda e: abs(EFFORTS.index(e) - EFFORTS.index(wanted)), default=None)


def _with_supported_choice(request: Request, dialect: Dialect) -> Request:
    """Force a choice in the strongest way that works here."""
    choice = request.tool_choice
    # A server that has no parser for calls has no grammar for them either.
    forcing = "none" if dialect.tool_format == "text" else dialect.forcing
    if choice == "none" and not dialect.takes_none:
        return replace(request, tools=(), tool_choice="auto")
    if choice == "auto" or forcing == "named":
        return request
    if choice == "none":  # the conversation says so in words as well
        return replace(request, tool_choice="auto") if dialect.forcing == "none" else request
    tools = [tool for tool in request.tools if choice in ("required", tool.name)]
    if forcing == "required":
        return replace(request, tools=tools, tool_choice="required")
    return _forced_by_us(request, tools, dialect)


def _forced_by_us(request: Request, tools: list[ToolSchema], dialect: Dialect) -> Request:
    """Begin the call for the model, or else ask for it in words."""
    only = tools[0].name if len(tools) == 1 else None
    begun = request.prefill or prefill.EMPTY_THOUGHT
    if request.may_open_call and dialect.continues_thoughts and begun.closed and not begun.text:
        opened = replace(begun, text=text_tools.call_opening(only), opens_call=True)
        return replace(request, prefill=opened, tool_choice="auto")
    is_thinking = not (request.prefill and request.prefill.closed)
    if request.owes_a_call and is_thinking and dialect.continues_thoughts and dialect.streams:
        # An order in words would distract the thought, and be missing from the prompt after it.
        return replace(request, tool_choice="auto", stops_at_prose=True)
    order = Message("user", f"Call the tool {only} now." if only else "Call a tool now.")
    return replace(request, messages=[*request.messages, order], tools=tools, tool_choice="auto")


def _turns(messages: Sequence[Message], index: int, sent: Outgoing, origin: str) -> list[Any]:
    message, dialect = messages[index], sent.dialect
    turns: list[Any]
    if dialect.tool_format == "text" and (message.tool_calls or message.role == "tool"):
        written = text_tools.as_text(messages, index)
        if written and dialect.continues_thoughts:  # an open model, which thinks in tags
            if message.tool_calls and sent.request.effort == AUTO:
                written = replace(written, reasoning=text_tools.thought_before(message))
            written = text_tools.with_thought_in_text(written, dialect.family)
        turns = sent.api.turns([written], 0, dialect, origin) if written else []
    else:
        turns = sent.api.turns(messages, index, dialect, origin)
    return turns


def _as_taken(given: Sequence[Message], dialect: Dialect) -> list[Message]:
    messages = list(given)
    if dialect.system_comes_first:
        messages.sort(key=lambda message: message.role != "system")
    if not dialect.takes_images:
        messages = [_without_images(message) for message in messages]
    while len(messages) > 1 and messages[0].role == messages[1].role == "system":
        # Many chat templates allow only one.
        messages[:2] = [Message("system", f"{messages[0].content}\n\n{messages[1].content}")]
    return messages


def _without_images(message: Message) -> Message:
    if not (message.images and message.role == "tool"):
        return message
    note = "[This result also held an image, which this model cannot see.]"
    return replace(message, content=f"{message.content}\n{note}", images=())


class Encoder:
    def __init__(self) -> None:
        self._key: tuple[object, ...] = ()
        self._messages: list[Message] = []
        self._parts: list[bytes] = []
        self._tools: Sequence[ToolSchema] = ()
        self._tools_part = b""

    def encode(self, model: str, origin: str, outgoing: Outgoing) -> bytes:
        request, dialect, api = outgoing.request, outgoing.dialect, outgoing.api
        messages = _as_taken(request.messages, dialect)
        if self._key != (key := (api, origin, dialect)):
            self._key, self._messages = key, []
            self._tools, self._tools_part = (), b""

        kept = len(self._messages)
        if messages[:kept] != self._messages:
            pairs = enumerate(zip(messages, self._messages, strict=False))
            kept = next((i for i, (new, old) in pairs if new != old), len(messages))
            while kept and messages[kept - 1].role == "tool":
                kept -= 1  # the last result of a step carries the images of them all
        del self._parts[kept:]
        for index in range(kept, len(messages)):
            turns = to_json(_turns(messages, index, outgoing, origin))[1:-1]
            self._parts.append(b"," + turns if index and turns else turns)
        self._messages = messages

        if request.tools != self._tools:
            tools = [api.tool(schema) for schema in request.tools]
            self._tools = request.tools
            self._tools_part = b',"tools":' + to_json(tools) if tools else b""
        head = to_json({"model": model, **outgoing.settings, api.messages_field: []})[:-2]
        begun = (
            b"," + to_json(api.prefill_turn(request.prefill, dialect)) if request.prefill else b""
        )
        return b"".join([head, *self._parts, begun, b"]", self._tools_part, b"}"])
