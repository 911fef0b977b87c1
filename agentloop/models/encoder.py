"""A request as bytes. A run's messages are encoded once, however often they are sent."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from types import ModuleType
from typing import Any, NamedTuple

from pydantic_core import to_json

from ..exchange import EFFORTS, Request, ToolSchema
from ..messages import Message
from . import chat, responses
from .providers import Dialect


class Outgoing(NamedTuple):
    """A request, and the forms that it was put in."""

    request: Request
    dialect: Dialect
    settings: dict[str, Any]
    """The body without its messages and tools."""
    effort: str | None
    wire: ModuleType
    """The API: `chat` or `responses`."""


def prepare(api: str, request: Request, dialect: Dialect, extra_body: dict[str, Any]) -> Outgoing:
    """Say what a request means in the forms that this server takes."""
    if request.tool_choice != "auto" and dialect.forcing != "named":
        request = _with_weaker_choice(request, dialect)
    if request.prefill and not dialect.prefill:
        request = replace(request, prefill=None)  # another run has just learned that it fails
    wire, wanted = chat if api == "chat" else responses, request.effort
    off = {key: value for key, value in dialect.thinking_off.items() if key not in dialect.dropped}
    if not (request.hurried or wanted == "none"):
        off = {}
    else:
        wanted = None if off else "none"
    effort = nearest_effort(wanted, dialect.efforts)
    settings = wire.settings(request, dialect, effort)
    allowance, closed = request.reasoning_tokens, request.prefill and request.prefill.closed
    may_overthink = allowance and allowance < request.max_tokens and not (off or closed)
    if dialect.thinking_budget_field and may_overthink:
        settings[dialect.thinking_budget_field] = allowance
    for key in dialect.dropped:
        settings.pop(key, None)
    for key, value in (*extra_body.items(), *off.items()):
        both_objects = isinstance(value, dict) and isinstance(settings.get(key), dict)
        settings[key] = settings[key] | value if both_objects else value
    return Outgoing(request, dialect, settings, effort, wire)


def nearest_effort(wanted: str | None, known: tuple[str, ...] | None) -> str | None:
    if wanted is None or known is None or wanted in known:
        return wanted
    ranked = [effort for effort in reversed(EFFORTS) if effort in known]  # ties go up
    if wanted != "none":
        ranked = [effort for effort in ranked if effort != "none"]
    return min(ranked, key=lambda e: abs(EFFORTS.index(e) - EFFORTS.index(wanted)), default=None)


def _with_weaker_choice(request: Request, dialect: Dialect) -> Request:
    tools = [tool for tool in request.tools if request.tool_choice in ("required", tool.name)]
    if dialect.forcing == "required":
        return replace(request, tools=tools, tool_choice="required")
    what = f"the tool {tools[0].name}" if len(tools) == 1 else "a tool"
    messages = [*request.messages, Message("user", f"Call {what} now.")]
    return replace(request, messages=messages, tools=tools, tool_choice="auto")


class Encoder:
    def __init__(self) -> None:
        self._key: tuple[object, ...] = ()
        self._messages: list[Message] = []
        self._parts: list[bytes] = []
        self._tools: Sequence[ToolSchema] = ()
        self._tools_part = b""

    def encode(self, model: str, origin: str, outgoing: Outgoing) -> bytes:
        request, dialect, settings, _, wire = outgoing
        messages = list(request.messages)
        while len(messages) > 1 and messages[0].role == messages[1].role == "system":
            # Many chat templates allow only one.
            messages[:2] = [Message("system", f"{messages[0].content}\n\n{messages[1].content}")]
        if self._key != (key := (wire, origin, dialect)):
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
            turns = to_json(wire.turns(messages, index, dialect, origin))[1:-1]
            self._parts.append(b"," + turns if index and turns else turns)
        self._messages = messages

        if request.tools != self._tools:
            tools = [wire.tool(schema) for schema in request.tools]
            self._tools = request.tools
            self._tools_part = b',"tools":' + to_json(tools) if tools else b""
        head = to_json({"model": model, **settings, wire.MESSAGES: []})[:-2]
        prefill = b""
        if request.prefill:
            prefill = b"," + to_json(chat.prefill_turn(request.prefill, dialect))
        return b"".join([head, *self._parts, prefill, b"]", self._tools_part, b"}"])
