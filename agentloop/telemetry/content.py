"""Messages in the form that OpenTelemetry's GenAI conventions give them."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from functools import partial
from typing import Any

from ..messages import Message, ToolCall
from ..request import Reply
from ..util.text import clip, with_strings
from .privacy import LONGEST_TRACE, cleaned

_LONGEST_ATTRIBUTE = 400_000


def text_part(text: str) -> dict[str, Any]:
    return {"type": "text", "content": cleaned(text)}


def input_messages(messages: Sequence[Message]) -> str:
    return as_json([{"role": message.role, "parts": _parts(message)} for message in messages])


def output_messages(reply: Reply, finish_reason: str, only_reasoning: bool) -> str:
    parts = []
    if reply.reasoning:
        parts.append({"type": "reasoning", "content": cleaned(reply.reasoning, LONGEST_TRACE)})
    if not only_reasoning:
        parts += _parts(Message("assistant", reply.text, tool_calls=reply.tool_calls))
    return as_json([{"role": "assistant", "parts": parts, "finish_reason": finish_reason}])


def as_json(data: Any) -> str:
    """JSON that fits an attribute. Its strings are shortened, since the SDK would just cut it."""
    limits = (
        os.environ.get(f"OTEL_{kind}ATTRIBUTE_VALUE_LENGTH_LIMIT", "") for kind in ("SPAN_", "")
    )
    limit = next((int(value) for value in limits if value.isdigit()), _LONGEST_ATTRIBUTE)
    longest = limit
    while len(text := json.dumps(data, ensure_ascii=False)) > limit:
        longest //= 2
        if longest >= 64:
            data = with_strings(data, partial(clip, limit=longest))
        elif isinstance(data, list) and data:
            data = data[(len(data) + 1) // 2 :]
        else:
            return "{}"
    return text


def _parts(message: Message) -> list[dict[str, Any]]:
    if message.role == "tool":
        response = cleaned(message.content)
        return [{"type": "tool_call_response", "id": message.tool_call_id, "response": response}]
    parts = [text_part(message.content)] if message.content else []
    parts += [{"type": "text", "content": "[image]"} for _ in message.images]
    return parts + [_call_part(call) for call in message.tool_calls]


def _call_part(call: ToolCall) -> dict[str, Any]:
    arguments = cleaned(call.arguments if call.malformed is None else call.malformed)
    return {"type": "tool_call", "id": call.id, "name": call.name, "arguments": arguments}
