"""The Chat Completions API."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Sequence
from typing import Any

from ...messages import SIGNATURE_FIELDS, Image, Message, Reasoning, ToolCall
from ...request import Request, ToolSchema
from ..providers import Dialect
from . import prefill
from .reader import DraftCall, Reader
from .sse import BadReply
from .think_tags import TAG_NAMES

PATH, MESSAGES = "chat/completions", "messages"
_PLAIN_KEYS = frozenset(("role", "content", "reasoning_content", "reasoning"))


def settings(request: Request, dialect: Dialect, effort: str | None) -> dict[str, Any]:
    body: dict[str, Any] = {dialect.limit_field: request.max_tokens}
    if dialect.streams:
        body |= {"stream": True, "stream_options": {"include_usage": True}}
    if effort:
        body["reasoning_effort"] = effort
    if request.tool_choice in ("required", "none"):
        body["tool_choice"] = request.tool_choice
    elif request.tool_choice != "auto":
        body["tool_choice"] = {"type": "function", "function": {"name": request.tool_choice}}
    if request.prefill:
        body |= prefill.settings(request.prefill, dialect)
    return body


def tool(schema: ToolSchema) -> dict[str, Any]:
    function = {"name": schema.name, "description": schema.description}
    return {"type": "function", "function": {**function, "parameters": schema.parameters}}


def turns(messages: Sequence[Message], index: int, dialect: Dialect, origin: str) -> list[Any]:
    """The wire form of one message, with any turn that must stand before or after it."""
    message = messages[index]
    if message.role == "assistant":
        return [_assistant(message, dialect, origin)]
    if message.role == "system":
        return [{"role": dialect.system_role, "content": message.content}]
    bridge = [{"role": "assistant", "content": "Understood."}] if dialect.alternating_roles else []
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
    if thought and ours and dialect.reasoning_back != "never":
        turn |= _reasoning(thought, message.content)
    if dialect.reasoning_back == "always":
        turn.setdefault("reasoning_content", turn.pop("reasoning", ""))
    return turn


def _reasoning(thought: Reasoning, content: str) -> dict[str, Any]:
    form, text, opaque = thought.form, thought.text, thought.opaque or {}
    if form == "items":
        return {}
    if form == "chunk" and text:
        chunk = {"type": "thinking", "thinking": [{"type": "text", "text": text}], **opaque}
        return {"content": [chunk, {"type": "text", "text": content}] if content else [chunk]}
    if form in TAG_NAMES and text:
        return {**opaque, "content": f"<{form}>\n{text}\n</{form}>\n\n{content}"}
    return {**opaque, form: text} if form in ("reasoning_content", "reasoning") else opaque


def _call(call: ToolCall, dialect: Dialect, signed: bool) -> dict[str, Any]:
    function = {"name": call.name, "arguments": json.dumps(call.arguments, ensure_ascii=False)}
    signature = call.signature if signed and call.signature else {}
    return {"id": _call_id(call.id, dialect), "type": "function", "function": function, **signature}


def _call_id(call_id: str, dialect: Dialect) -> str:
    if not dialect.short_call_ids or (len(call_id) == 9 and call_id.isalnum()):
        return call_id
    return hashlib.sha256(call_id.encode()).hexdigest()[:9]


class ApiReader(Reader):
    _by_index: dict[Any, DraftCall] | None = None

    def read(self, documents: Iterable[Any]) -> None:
        # This runs for every token. Neighbouring pieces of one kind are passed on together.
        thought: list[str] = []
        said: list[str] = []
        form = ""
        for document in documents:
            if self.frames.whole:
                document = self._as_chunk(document)
            if not self.id and (reply_id := document.get("id")):
                self.id, self.model = str(reply_id), str(document.get("model") or "")
            if usage := document.get("usage"):
                self.usage = {**usage}
            if "error" in document or document.get("object") == "error":
                self.error = self.error or (document if document.get("error", True) else None)
            if not (choices := document.get("choices")):
                self.error = self.error or (document if document.get("message") else None)
                continue
            choice = choices[0]
            if reason := choice.get("finish_reason"):
                self.finish_reason = str(reason).lower()
            if not (delta := choice.get("delta") or choice.get("message")):
                continue
            piece = delta.get("reasoning_content") or delta.get("reasoning")
            content = delta.get("content")
            plain = _PLAIN_KEYS.issuperset(delta)
            details = "" if plain else self._read_extras(delta)
            if content.__class__ is list:
                chunk, content = self._read_chunks(content)
                piece, form = piece or chunk, form or ("chunk" if chunk else "")
            if piece or details:
                if said:
                    self.say(said)
                    said = []
                thought.append(piece or details)
                form = form or _form(delta)
            if content:
                if thought:
                    self.think(thought, form)
                    thought = []
                said.append(content)
        if thought:
            self.think(thought, form)
        if said:
            self.say(said)
        if self.calls:
            self.thinking = False

    def _as_chunk(self, document: Any) -> Any:
        document = document[0] if isinstance(document, list) else document
        if isinstance(status := document.get("base_resp"), dict) and status.get("status_code"):
            return {"error": {"message": status.get("status_msg")}}  # MiniMax
        if isinstance(dry_run := document.get("_debug_info"), dict):  # Ollama
            self.rendered_prompt = str(dry_run.get("rendered_template"))
        if not (document.get("choices") or document.get("error") or "message" in document):
            raise BadReply("JSON that is not a chat completion. Check base_url and api")
        return document if "choices" in document else {"error": document.get("error") or document}

    def _read_extras(self, delta: dict[str, Any]) -> str:
        """Take calls, signatures and refusals. Returns the text of any `reasoning_details`."""
        for part in delta.get("tool_calls") or ():
            self._read_call(part)
        for key in SIGNATURE_FIELDS:
            if delta.get(key):
                self.opaque[key] = self.check_depth(delta[key])
        if refusal := delta.get("refusal"):
            self.pieces += 1
            self.refusal.append(str(refusal))
        text = ""
        for part in self.check_depth(delta.get("reasoning_details")) or ():
            self.pieces += 1
            text += part.get("text") or part.get("summary") or ""
            self._merge_detail(part)
        return text

    def _merge_detail(self, part: dict[str, Any]) -> None:
        """A streamed entry comes in fragments, and its signature last."""
        details = self.opaque.setdefault("reasoning_details", [])
        last = details[-1] if details and not self.frames.whole else {}
        same = last and all(last.get(key) == part.get(key) for key in ("type", "index"))
        if not same or "data" in part:
            details.append(dict(part))
            return
        for key, value in part.items():
            if key in ("text", "summary"):
                joined = last.pop(key, None) or ""  # the only reference, so += need not copy
                joined += value or ""
                last[key] = joined
            elif value:
                last[key] = value

    def _read_chunks(self, chunks: list[Any]) -> tuple[str, str]:
        thought = text = ""
        for chunk in chunks:
            if chunk.get("type") != "thinking":
                text += chunk.get("text") or ""
                continue
            inner = chunk.get("thinking") or ""
            thought += (
                inner if isinstance(inner, str) else "".join(p.get("text", "") for p in inner)
            )
            if chunk.get("signature"):
                self.opaque["signature"] = str(chunk["signature"])
        return thought, text

    def _read_call(self, part: dict[str, Any]) -> None:
        function, index = part.get("function") or {}, part.get("index")
        call_id, name = str(part.get("id") or ""), str(function.get("name") or "")
        piece = function.get("arguments") or ""
        piece = piece if isinstance(piece, str) else json.dumps(piece)
        known = self._by_index = self._by_index or {}
        call = known.get((index, call_id)) or (
            known.get(index) if index is not None or not call_id else None
        )
        if self.calls and not call and not name and (index is None or not call_id):
            call = self.calls[-1]
        if not call or self.frames.whole or _begins_another(call, call_id, name, piece):
            call = DraftCall()
            self.calls.append(call)
        elif (
            piece[:1] == "{"
            and call.pieces
            and call.pieces[-1][-1] == "}"
            and "".join(call.pieces) in ("{}", piece)
        ):
            call.pieces.clear()  # a placeholder, or the same arguments sent again whole
        known[index] = known[(index, call_id) if call_id else index] = call
        call.id = call.id or call_id
        call.name += name if name != call.name else ""
        if piece:
            call.pieces.append(piece)
        call.signature |= {k: self.check_depth(part[k]) for k in SIGNATURE_FIELDS if part.get(k)}
        self.pieces += 1


def _form(delta: dict[str, Any]) -> str:
    return next(
        (k for k in ("reasoning_content", "reasoning") if delta.get(k)), "reasoning_details"
    )


def _begins_another(call: DraftCall, call_id: str, name: str, piece: str) -> bool:
    """Tell a new call from more of the last, on servers whose indexes say nothing."""
    if not name or not call.name:
        return False
    if call_id and call.id and call_id != call.id:
        return True
    if name != call.name:  # or else the name itself comes in pieces
        return bool(call.pieces or call_id or not call.id)
    if not (
        piece.lstrip().startswith("{") and call.pieces and call.pieces[-1].rstrip()[-1:] == "}"
    ):
        return False
    written = "".join(call.pieces)
    is_repeat = call_id and written in ("{}", piece)
    return not is_repeat and ToolCall.parse("", "", written).malformed is None
