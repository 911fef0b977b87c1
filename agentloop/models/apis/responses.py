"""Requests in the Responses API, which is used without server-side state."""

from __future__ import annotations

import json
from collections.abc import Sequence
from types import MappingProxyType
from typing import Any

from ...markup.families import with_trace
from ...messages import Message, ToolCall
from ...request import Request, ToolSchema
from ..providers import Dialect
from .base import Api
from .responses_reader import ResponsesReader


class ResponsesApi(Api):
    path = "responses"
    messages_field = "input"
    reader = ResponsesReader
    lacks = MappingProxyType(
        {"prefill": None, "thinking_off": {}, "thinking_budget_field": None, "seed_field": None}
    )

    def settings(self, request: Request, dialect: Dialect, effort: str | None) -> dict[str, Any]:
        body: dict[str, Any] = {
            "max_output_tokens": request.max_tokens,
            "store": False,
            "include": ["reasoning.encrypted_content"],
        }
        if dialect.streams:
            body["stream"] = True
        reasoning = {"effort": effort} if effort else {}
        if "reasoning.summary" not in dialect.dropped and effort != "none":
            reasoning["summary"] = "auto"
        if reasoning:
            body["reasoning"] = reasoning
        if request.tool_choice in ("required", "none"):
            body["tool_choice"] = request.tool_choice
        elif request.tool_choice != "auto":
            body["tool_choice"] = {"type": "function", "name": request.tool_choice}
        return body

    def tool(self, schema: ToolSchema) -> dict[str, Any]:
        # Strict mode, the default here, would make every optional parameter required.
        function = {"name": schema.name, "description": schema.description}
        return {"type": "function", **function, "parameters": schema.parameters, "strict": False}

    def turns(
        self, messages: Sequence[Message], index: int, dialect: Dialect, origin: str
    ) -> list[Any]:
        message = messages[index]
        if message.role == "assistant":
            return _assistant(message, dialect, origin)
        content: Any = message.content
        if message.images:
            images = [
                {"type": "input_image", "image_url": image.url, "detail": "auto"}
                for image in message.images
            ]
            content = [{"type": "input_text", "text": content}, *images]
        if message.role == "tool":
            return [
                {"type": "function_call_output", "call_id": message.tool_call_id, "output": content}
            ]
        role = dialect.system_role if message.role == "system" else "user"
        return [{"role": role, "content": content}]


def _assistant(message: Message, dialect: Dialect, origin: str) -> list[Any]:
    thought, text = message.reasoning, message.content
    calls = [_call(call) for call in message.tool_calls]
    if thought and thought.origin in ("", origin) and dialect.reasoning_back != "never":
        if stored := (thought.opaque or {}).get("items"):
            # The calls come from the message, whose ids are unique and whose JSON is sound.
            items = [
                item | calls.pop(0) if item["type"] == "function_call" else item for item in stored
            ]
            while items and items[-1]["type"] == "reasoning":
                items.pop()  # one with nothing after it is refused
            return items
        text = (thought.text and with_trace(thought.form, thought.text, text)) or text
    said = {"type": "message", "role": "assistant", "content": text}
    return [said, *calls] if text or not calls else calls


def _call(call: ToolCall) -> dict[str, Any]:
    arguments = json.dumps(call.arguments, ensure_ascii=False)
    return {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": arguments}
