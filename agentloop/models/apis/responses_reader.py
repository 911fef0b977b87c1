"""Replies in the Responses API."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any

from .reader import DraftCall, Reader
from .sse import BadReply
from .usage import UsageNames

_THOUGHT_EVENTS = (
    "response.reasoning_text.delta",
    "response.reasoning_summary_text.delta",
    "response.reasoning.delta",
)
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
_Item = dict[str, Any]


class ResponsesReader(Reader):
    usage_names = UsageNames(  # some servers use the Chat Completions API's
        input=("input_tokens", "prompt_tokens"),
        output=("output_tokens", "completion_tokens"),
        reasoning=("output_tokens_details.reasoning_tokens", "reasoning_tokens"),
        cached=("input_tokens_details.cached_tokens",),
        cache_written=("input_tokens_details.cache_write_tokens",),
    )

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._items: list[tuple[int, _Item]] = []
        self._last_part: dict[str, Any] = {}
        self._thought_events: dict[Any, str] = {}

    def read(self, documents: Iterable[Any]) -> None:
        for document in documents:
            if self.frames.whole:
                self._conclude(document)
            else:
                self._read_event(document)

    def _read_event(self, event: dict[str, Any]) -> None:
        kind, item = event.get("type", ""), event.get("output_index", event.get("item_id"))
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
            self.pieces += 1
            self.content.is_thinking = False
            self.calls = self.calls or [DraftCall()]  # stands in until the items are whole
        elif kind in _LAST_EVENTS:
            self._conclude(event["response"])
        elif kind == "error" or event.get("error"):
            self.error = event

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
        self._read_envelope(response)
        # A stream's own items come first: the copies in its last event have other signatures.
        items = [item for _, item in sorted(self._items, key=lambda pair: pair[0])]
        if len(items) < len(response.get("output") or ()):
            items = response["output"]
        begun, self.calls = self.calls, []
        self._read_items(items)
        if not (self.calls or begun) and (commentary := _said(items, commentary=True)):
            self.content.take_back(commentary, _said(items, commentary=False))
        self.finish_reason = self._ending(response, items)
        if begun and not self.calls:  # a call that no item finished
            self.calls = begun
            self.finish_reason = "error" if self.finish_reason == "stop" else self.finish_reason

    def _read_envelope(self, response: dict[str, Any]) -> None:
        if response.get("error") or response.get("status") == "failed":
            self.error = {"error": response.get("error") or "the response failed"}
        elif "output" not in response and self.frames.whole:
            raise BadReply("JSON that is not a response. Check base_url and api")
        self.id = str(response.get("id") or "")
        self.model = str(response.get("model") or "")
        self.usage = {**(response.get("usage") or {})}
        self.frames.done = True

    def _ending(self, response: dict[str, Any], items: list[_Item]) -> str:
        status = response.get("status") or "completed"
        if status == "incomplete" or any(item.get("status") == "incomplete" for item in items):
            return str((response.get("incomplete_details") or {}).get("reason") or "length")
        if status != "completed":
            return "error"
        return "tool_calls" if self.calls else "stop"

    def _read_items(self, items: list[_Item]) -> None:
        streamed = set(self._last_part)
        for item in map(self.check_depth, items):
            if item["type"] == "function_call":
                self._read_call(item)
            elif channel := {"reasoning": "reasoning", "message": "text"}.get(item["type"]):
                self._read_parts(item, None if channel in streamed else channel)
        stored = [_to_send_back(item) for item in items]
        if any(item["type"] == "reasoning" or "phase" in item for item in stored):
            self.opaque["items"] = stored
            self.content.field = self.content.field or "items"

    def _read_call(self, item: _Item) -> None:
        written = item.get("arguments") or ""
        written = written if isinstance(written, str) else json.dumps(written)
        self.calls.append(DraftCall(str(item.get("call_id") or ""), str(item["name"]), [written]))

    def _read_parts(self, item: _Item, channel: str | None) -> None:
        for part in item.get("content") or item.get("summary") or ():
            if part.get("refusal"):
                self.refusal.append(str(part["refusal"]))
            elif channel:
                self._add(channel, part.get("text") or "", id(part))


def _to_send_back(item: _Item) -> _Item:
    if item["type"] == "function_call":
        return {key: item[key] for key in ("type", "id") if key in item}
    unwanted = ("status",) if item["type"] == "reasoning" else ()
    return {k: v for k, v in item.items() if k not in unwanted and v not in (None, "")}


def _said(items: list[dict[str, Any]], commentary: bool) -> str:
    messages = (
        i
        for i in items
        if i["type"] == "message" and (i.get("phase") == "commentary") == commentary
    )
    return "\n\n".join(part.get("text") or "" for item in messages for part in item["content"])
