"""The Responses API, used without server-side state."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from typing import Any

from ...messages import Message, ToolCall
from ...request import Request, ToolSchema
from ..providers import Dialect
from .reader import DraftCall, Reader
from .sse import BadReply
from .think_tags import TAG_NAMES

PATH, MESSAGES = "responses", "input"
_THOUGHT_EVENTS = (
    "response.reasoning_text.delta",
    "response.reasoning_summary_text.delta",
    "response.reasoning.delta",
)


def settings(request: Request, dialect: Dialect, effort: str | None) -> dict[str, Any]:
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


def tool(schema: ToolSchema) -> dict[str, Any]:
    # Strict mode, the default here, would make every optional parameter required.
    function = {"name": schema.name, "description": schema.description}
    return {"type": "function", **function, "parameters": schema.parameters, "strict": False}


def turns(messages: Sequence[Message], index: int, dialect: Dialect, origin: str) -> list[Any]:
    message = messages[index]
    if message.role == "assistant":
        return _assistant(message, dialect, origin)
    content: Any = message.content
    if message.images:
        images = [{"type": "input_image", "image_url": image.url} for image in message.images]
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
        if thought.form in TAG_NAMES and thought.text:
            text = f"<{thought.form}>\n{thought.text}\n</{thought.form}>\n\n{text}"
    part = {"type": "output_text", "text": text, "annotations": []}
    said = {"type": "message", "role": "assistant", "content": [part]}
    return [said, *calls] if text or not calls else calls


def _call(call: ToolCall) -> dict[str, Any]:
    arguments = json.dumps(call.arguments, ensure_ascii=False)
    return {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": arguments}


def _said(items: list[dict[str, Any]], commentary: bool) -> str:
    messages = (
        i
        for i in items
        if i["type"] == "message" and (i.get("phase") == "commentary") == commentary
    )
    return "\n\n".join(part.get("text") or "" for item in messages for part in item["content"])


class ApiReader(Reader):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._items: list[tuple[int, dict[str, Any]]] = []
        self._last_part: dict[str, Any] = {}
        self._thought_events: dict[Any, str] = {}

    def read(self, documents: Iterable[Any]) -> None:
        for event in documents:
            kind = "" if self.frames.whole else event.get("type", "")
            item = event.get("output_index", event.get("item_id"))
            if kind == "response.output_text.delta":
                self._add("text", event["delta"], (item, event.get("content_index")))
            elif kind in _THOUGHT_EVENTS:
                # An item may stream both its text and a summary of it.
                if self._thought_events.setdefault(item, kind) == kind:
                    part = event.get("summary_index") or event.get("content_index") or 0
                    self._add("reasoning", event["delta"], (item, part))
            elif kind == "response.output_item.done":
                self.pieces += 1
                self._items.append((int(event.get("output_index") or 0), event["item"]))
            elif kind == "response.function_call_arguments.delta":
                self.pieces, self.thinking = self.pieces + 1, False
                self.calls = self.calls or [DraftCall()]  # stands in until the items are whole
            elif kind in ("response.completed", "response.incomplete", "response.failed"):
                self._conclude(event["response"])
            elif kind == "error" or (not self.frames.whole and event.get("error")):
                self.error = event
            elif self.frames.whole:
                self._conclude(event)

    def _add(self, channel: str, text: str, part: object) -> None:
        if not text:
            return
        if self._last_part.setdefault(channel, part) != part:
            self._last_part[channel], text = part, "\n\n" + text
        if channel == "text":
            self.say([text])
        else:
            self.think([text], "items")

    def _conclude(self, response: dict[str, Any]) -> None:
        if response.get("error") or response.get("status") == "failed":
            self.error = {"error": response.get("error") or "the response failed"}
        elif "output" not in response and self.frames.whole:
            raise BadReply("JSON that is not a response. Check base_url and api")
        self.id, self.model = str(response.get("id") or ""), str(response.get("model") or "")
        self.usage, self.frames.done = {**(response.get("usage") or {})}, True
        # A stream's own items come first: the copies in its last event have other signatures.
        items = [item for _, item in sorted(self._items, key=lambda pair: pair[0])]
        if len(items) < len(response.get("output") or ()):
            items = response["output"]
        begun, self.calls = self.calls, []
        streamed = set(self._last_part)
        stored = [self._read_item(self.check_depth(item), streamed) for item in items]
        if any(item["type"] == "reasoning" or "phase" in item for item in stored):
            self.opaque["items"] = stored
            self.form = self.form or "items"
        status = response.get("status") or "completed"
        if any(item.get("status") == "incomplete" for item in items):
            status = "incomplete"
        if not (self.calls or begun) and (commentary := _said(items, commentary=True)):
            self.take_back(commentary, _said(items, commentary=False))
        reason = (response.get("incomplete_details") or {}).get("reason") or "length"
        ending = "tool_calls" if self.calls else "stop"
        self.finish_reason = {"incomplete": str(reason), "completed": ending}.get(status, "error")
        if begun and not self.calls:
            self.calls = begun
            self.finish_reason = "error" if self.finish_reason == "stop" else self.finish_reason

    def _read_item(self, item: dict[str, Any], streamed: set[str]) -> dict[str, Any]:
        """Take in one output item, and return it as it must be sent back."""
        kind = item["type"]
        if kind == "function_call":
            written = item.get("arguments") or ""
            written = written if isinstance(written, str) else json.dumps(written)
            self.calls.append(
                DraftCall(str(item.get("call_id") or ""), str(item["name"]), [written])
            )
            return {key: item[key] for key in ("type", "id") if key in item}
        channel = {"reasoning": "reasoning", "message": "text"}.get(kind)
        for part in (item.get("content") or item.get("summary") or ()) if channel else ():
            if part.get("refusal"):
                self.refusal.append(str(part["refusal"]))
            elif channel and channel not in streamed:
                self._add(channel, part.get("text") or "", id(part))
        unwanted = ("status",) if kind == "reasoning" else ()
        return {k: v for k, v in item.items() if k not in unwanted and v not in (None, "")}
