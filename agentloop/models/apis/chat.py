"""Requests in the Chat Completions API."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import Any

from ...markup.families import with_trace
from ...messages import Image, Message, Reasoning, ToolCall
from ...request import Prefill, Request, ToolSchema
from ...util.text import json_text
from ..providers import Dialect
from . import prefill as prefills
from .base import Api
from .chat_reader import ChatReader


class ChatApi(Api):
    path = "chat/completions"
    messages_field = "messages"
    reader = ChatReader

    def settings(self, request: Request, dialect: Dialect, effort: str | None) -> dict[str, Any]:
        body: dict[str, Any] = {dialect.limit_field: request.max_tokens}
        if dialect.streams:
            body |= {"stream": True, "stream_options": {"include_usage": True}}
            body |= dialect.with_tools if request.tools else {}
        if effort:
            body["reasoning_effort"] = effort
        if request.tool_choice in ("required", "none"):
            body["tool_choice"] = request.tool_choice
        elif request.tool_choice != "auto":
            body["tool_choice"] = {"type": "function", "function": {"name": request.tool_choice}}
        if request.prefill:
            body |= prefills.settings(request.prefill, dialect)
        return body

    def tool(self, schema: ToolSchema) -> dict[str, Any]:
        function = {"name": schema.name, "description": schema.description}
        return {"type": "function", "function": {**function, "parameters": schema.parameters}}

    def turns(
        self, messages: Sequence[Message], index: int, dialect: Dialect, origin: str
    ) -> list[Any]:
        message = messages[index]
        if message.role == "assistant":
            return [_assistant(message, dialect, origin)]
        if message.role == "system":
            return [{"role": dialect.system_role, "content": message.content}]
        bridge = (
            [{"role": "assistant", "content": "Understood."}] if dialect.alternating_roles else []
        )
        if message.role == "user":
            after_user = index and messages[index - 1].role in ("user", "tool")
            return [*(bridge if after_user else ()), _user(message.content, message.images)]
        call_id = _call_id(message.tool_call_id or "", dialect)
        result = {"role": "tool", "tool_call_id": call_id, "content": message.content}
        if index + 1 < len(messages) and messages[index + 1].role == "tool":
            return [result]
        # A tool turn cannot hold pictures, so they follow the step's last result.
        images: tuple[Image, ...] = ()
        while index >= 0 and messages[index].role == "tool":
            images, index = messages[index].images + images, index - 1
        if not images:
            return [result]
        return [result, *bridge, _user("These images are part of the tool results above.", images)]

    def prefill_turn(self, prefill: Prefill, dialect: Dialect) -> dict[str, Any]:
        return prefills.turn(prefill, dialect)


def _user(text: str, images: tuple[Image, ...]) -> dict[str, Any]:
    if not images:
        return {"role": "user", "content": text}
    parts = [{"type": "image_url", "image_url": {"url": image.url}} for image in images]
    return {"role": "user", "content": [{"type": "text", "text": text}, *parts] if text else parts}


def _assistant(message: Message, dialect: Dialect, origin: str) -> dict[str, Any]:
    turn: dict[str, Any] = {"role": "assistant", "content": message.content}
    thought = message.reasoning
    ours = thought is None or thought.origin in ("", origin)
    if message.tool_calls:
        turn["content"] = message.content or None
        turn["tool_calls"] = [_call(call, dialect, signed=ours) for call in message.tool_calls]
        if not (ours and any(call.signature for call in message.tool_calls)):
            turn["tool_calls"][0] |= dialect.unsigned_call
    if thought and ours and dialect.reasoning_back != "never":
        turn |= _reasoning(thought, message.content)
    if dialect.reasoning_back == "always":
        turn.setdefault("reasoning_content", turn.pop("reasoning", ""))
    return turn


def _reasoning(thought: Reasoning, content: str) -> dict[str, Any]:
    form, text, opaque = thought.form, thought.text, thought.opaque or {}
    if thought.stands_for_its_message:
        return {}
    if form == "chunk" and text:
        chunk = {"type": "thinking", "thinking": [{"type": "text", "text": text}], **opaque}
        return {"content": [chunk, {"type": "text", "text": content}] if content else [chunk]}
    if text and (inline := with_trace(form, text, content)):
        return {**opaque, "content": inline}
    return {**opaque, form: text} if form in ("reasoning_content", "reasoning") else opaque


def _call(call: ToolCall, dialect: Dialect, signed: bool) -> dict[str, Any]:
    function = {"name": call.name, "arguments": json_text(call.arguments)}
    signature = call.signature if signed and call.signature else {}
    return {"id": _call_id(call.id, dialect), "type": "function", "function": function, **signature}


def _call_id(call_id: str, dialect: Dialect) -> str:
    if not dialect.short_call_ids or (len(call_id) == 9 and call_id.isalnum()):
        return call_id
    return hashlib.sha256(call_id.encode()).hexdigest()[:9]
