"""Conversations that come from outside: earlier runs, OpenAI-style dicts and SDK objects."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields, replace
from functools import cache
from typing import Any

from pydantic import TypeAdapter

from .errors import ConfigError
from .messages import SIGNATURE_FIELDS, Image, Message, Reasoning, ToolCall
from .util.text import encodable

Prompt = str | Image | Sequence[str | Image | Mapping[str, Any]]
_KNOWN_KEYS = (
    "role", "content", "parts", "id", "type", "status", "name", "tool_call_id", "is_error",
    "reasoning", "reasoning_content", "reasoning_details", *SIGNATURE_FIELDS,
)  # fmt: skip
_UNSUPPORTED_KEYS = (
    "function_call", "audio", "toolCalls", "toolInvocations", "attachments",
    "experimental_attachments",
)  # fmt: skip
_OUR_KEYS = ("images", "is_partial", "summary_of_earlier", "masks_earlier")
_UNREADABLE = (AttributeError, KeyError, TypeError, ValueError)


class Messages(list[Message]):
    """A conversation, which goes to and from JSON without loss."""

    def to_json(self) -> str:
        return _adapter().dump_json(self, exclude_defaults=True).decode()

    @classmethod
    def from_json(cls, data: str | bytes) -> Messages:
        try:
            text = data.decode() if isinstance(data, bytes) else data
            return cls(map(_message, json.loads(text.removeprefix("\ufeff"))))
        except _UNREADABLE as error:
            raise ConfigError(f"This is not the JSON of a list of messages: {error}") from error


@cache
def _adapter() -> TypeAdapter[list[Message]]:
    return TypeAdapter(list[Message])


def conversation(history: Iterable[Any] | None, prompt: Prompt, instructions: str) -> list[Message]:
    """The history and the prompt, as messages that any server accepts."""
    if isinstance(history, str | bytes | Mapping) or not isinstance(history, Iterable | None):
        raise ConfigError("history must be a list of messages, such as an earlier result.messages.")
    messages: list[Message] = []
    for number, item in enumerate(history or ()):
        try:
            _add(messages, item)
        except _UNREADABLE as error:
            raise ConfigError(f"history[{number}] is not a chat message: {error}") from error
    if messages and messages[0] == Message("system", instructions):
        del messages[0]
    try:
        text, images = _content([prompt] if isinstance(prompt, Image) else prompt)
    except _UNREADABLE as error:
        raise ConfigError(f"A prompt is text, or a list of text and images: {error}") from error
    if not text.strip() and not images:
        raise ConfigError("The prompt is empty. Say what the agent should do.")
    return _with_sound_calls([*messages, Message("user", text, images)])


def _with_sound_calls(messages: list[Message]) -> list[Message]:
    """Give every call an id of its own and exactly one result."""
    sound: list[Message] = []
    used: set[str] = set()
    waiting: list[tuple[str, str]] = []  # the id as given, and as it will be sent
    for number, message in enumerate(messages):
        if message.role == "tool":
            pair = next((pair for pair in waiting if pair[0] == message.tool_call_id), None)
            if pair is None:
                raise ConfigError(f"history[{number}] is a tool result that answers no open call.")
            waiting.remove(pair)
            sound.append(message if pair[0] == pair[1] else replace(message, tool_call_id=pair[1]))
            continue
        missing = "Error: no result was recorded for this call."
        sound += [Message("tool", missing, tool_call_id=new, is_error=True) for _, new in waiting]
        waiting, calls = [], list[ToolCall]()
        for call in message.tool_calls:
            new = call.id if call.id and call.id not in used else f"history{number}_{len(calls)}"
            used.add(new)
            waiting.append((call.id, new))
            calls.append(replace(call, id=new))
        sound.append(replace(message, tool_calls=tuple(calls)) if calls else message)
    return sound


def _add(messages: list[Message], item: Any) -> None:
    """In the Responses API, one turn of the model's is several items."""
    data = item if isinstance(item, Message | Mapping) else item.model_dump()
    kind = None if isinstance(data, Message) or "role" in data else data.get("type")
    if isinstance(data, Message) or kind is None:
        messages.append(_message(data))
    elif kind == "function_call":
        call = ToolCall.parse(data["call_id"], data["name"], data.get("arguments"))
        turn = (
            messages.pop()
            if messages and messages[-1].role == "assistant"
            else Message("assistant")
        )
        messages.append(replace(turn, tool_calls=(*turn.tool_calls, call)))
    elif kind == "function_call_output":
        messages.append(Message("tool", *_content(data["output"]), tool_call_id=data["call_id"]))
    elif kind != "reasoning":  # which only the endpoint that made it could read
        raise ValueError(f"an item of type {kind!r} is not supported")


def _message(item: Any) -> Message:
    if isinstance(item, Message):
        return item
    data = item if isinstance(item, Mapping) else item.model_dump()
    if _is_our_json(data):
        return _adapter().validate_python([data])[0]
    role: Any = "system" if data["role"] == "developer" else data["role"]
    if role not in ("system", "user", "assistant", "tool"):
        raise ValueError(f"its role is {role!r}")
    given = (data.get(key) for key in ("content", "parts", "refusal"))
    text, images = _content(next((each for each in given if each not in (None, "", [])), ""))
    _refuse_what_would_be_lost(data, is_empty=not (text or images or data.get("tool_calls")))
    return Message(
        role,
        text,
        images,
        _reasoning(data),
        tuple(map(_call, data.get("tool_calls") or ())),
        data.get("tool_call_id"),
        bool(data.get("is_error")),
    )


def _refuse_what_would_be_lost(data: Mapping[str, Any], is_empty: bool) -> None:
    for key, value in data.items():
        may_hold_content = is_empty and key not in _KNOWN_KEYS
        if value and (key in _UNSUPPORTED_KEYS or may_hold_content):
            raise ValueError(f"its {key!r} cannot be read. Give it in OpenAI's chat format")


def _is_our_json(data: Mapping[str, Any]) -> bool:
    calls = [call for call in data.get("tool_calls") or () if "name" in call]
    if unknown := {key for call in calls for key in call} - {
        each.name for each in fields(ToolCall)
    }:
        raise ValueError(f"a call's {min(unknown)!r} cannot be read. Use OpenAI's chat format")
    has_our_keys = any(map(data.get, _OUR_KEYS))
    return bool(calls) or has_our_keys or isinstance(data.get("reasoning"), Mapping)


def _reasoning(data: Mapping[str, Any]) -> Reasoning | None:
    form = next((key for key in ("reasoning_content", "reasoning") if data.get(key)), "")
    opaque = {key: data[key] for key in ("reasoning_details", *SIGNATURE_FIELDS) if data.get(key)}
    if not (form or opaque):
        return None
    return Reasoning(encodable(data.get(form, "")), form, opaque=opaque or None)


def _call(data: Mapping[str, Any]) -> ToolCall:
    function, signature = data["function"], {k: data[k] for k in SIGNATURE_FIELDS if data.get(k)}
    call_id = data.get("id") or ""
    return ToolCall.parse(call_id, function["name"], function.get("arguments"), signature or None)


def _content(content: Any) -> tuple[str, tuple[Image, ...]]:
    if not isinstance(content, str | list | tuple):
        raise TypeError(f"found {type(content).__name__}")
    texts, images = [], []
    for part in [content] if isinstance(content, str) else content:
        if isinstance(part, str):
            texts.append(part)
        elif isinstance(part, Image):
            images.append(part)
        elif "role" in part:
            raise ValueError("earlier messages go in history=")
        elif "type" not in part:
            raise ValueError(f"a part with {', '.join(map(repr, part)) or 'nothing'} has no 'type'")
        elif part["type"] in ("text", "input_text", "output_text"):
            texts.append(part["text"])
        elif part["type"] in ("image_url", "input_image"):
            url = part["image_url"]
            images.append(Image(url if isinstance(url, str) else url["url"]))
        elif part["type"] == "refusal":
            texts.append(part["refusal"])
        elif part["type"] != "step-start":  # a mark between steps, in Vercel's format
            raise ValueError(f"content of type {part['type']!r} is not supported")
    return encodable("\n".join(texts)), tuple(images)
