"""Replies in the Chat Completions API, in all the ways that servers bend it."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any

from propcache import cached_property

from ...messages import SIGNATURE_FIELDS, ToolCall
from .reader import DraftCall, Reader
from .sse import BadReply
from .usage import UsageNames

_PLAIN_KEYS = frozenset(("role", "content", "reasoning_content", "reasoning"))


class ChatReader(Reader):
    usage_names = UsageNames(  # some servers use the Responses API's
        input=("prompt_tokens", "input_tokens"),
        output=("completion_tokens", "output_tokens"),
        reasoning=(
            "reasoning_tokens",
            "completion_tokens_details.reasoning_tokens",
            "output_tokens_details.reasoning_tokens",
        ),
        cached=(
            "prompt_tokens_details.cached_tokens",
            "input_tokens_details.cached_tokens",
            "prompt_cache_hit_tokens",
            "cached_tokens",
            "cache_read_input_tokens",
        ),
        cache_written=("prompt_tokens_details.cache_write_tokens", "cache_creation_input_tokens"),
    )

    @cached_property
    def _by_index(self) -> dict[Any, DraftCall]:
        return {}

    def read(self, documents: Iterable[Any]) -> None:
        # This runs for every token. Neighbouring pieces of one kind are passed on together.
        thought: list[str] = []
        said: list[str] = []
        form, is_trial = "", self.request.trial
        for document in documents:
            if self.frames.whole:
                document = self._as_chunk(document)
            if not self.id and (reply_id := document.get("id")):
                self.id, self.model = str(reply_id), str(document.get("model") or "")
                self.rendered_prompt = self.rendered_prompt or document.get("prompt_text")  # vLLM
            if usage := document.get("usage"):
                self.usage = {**usage}
            if "error" in document or document.get("object") == "error":
                self.error = self.error or (document if document.get("error", True) else None)
            if not (choices := document.get("choices")):
                self.error = self.error or (document if document.get("message") else None)
                continue
            choice = choices[0]
            if reason := choice.get("finish_reason"):
                self._finish(str(reason), choice, document)
            if is_trial and (logprobs := choice.get("logprobs")):
                self.confidence.read(logprobs)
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
            self.content.is_thinking = False

    def _finish(self, reason: str, choice: dict[str, Any], document: dict[str, Any]) -> None:
        """Kimi puts its usage in the last choice, and Groq in a field of its own."""
        self.finish_reason = reason.lower()
        if not self.usage:
            self.usage = {
                **(choice.get("usage") or (document.get("x_groq") or {}).get("usage") or {})
            }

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
        self.opaque |= self._signature(delta)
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
        call = self._call_for(index, call_id, name)
        if not call or self.frames.whole or _begins_another(call, call_id, name, piece):
            call = DraftCall()
            self.calls.append(call)
        elif _replaces_arguments(call, piece):
            call.pieces.clear()
        self._by_index[index] = self._by_index[index, call_id] = call
        call.id = call.id or call_id
        if name != call.name:
            call.name += name
        if piece:
            call.pieces.append(piece)
        call.signature |= self._signature(part)
        self.pieces += 1

    def _call_for(self, index: Any, call_id: str, name: str) -> DraftCall | None:
        """The call that a piece would go on with, by what it says of itself."""
        call = self._by_index.get((index, call_id)) if call_id else None
        if not call and (index is not None or not call_id):
            call = self._by_index.get(index)
        is_anonymous = not name and (index is None or not call_id)
        return call or (self.calls[-1] if self.calls and is_anonymous else None)

    def _signature(self, part: dict[str, Any]) -> dict[str, Any]:
        return {key: self.check_depth(part[key]) for key in SIGNATURE_FIELDS if part.get(key)}


def _replaces_arguments(call: DraftCall, piece: str) -> bool:
    """Whether those so far were a placeholder, or are now sent again whole."""
    may_be_whole = piece[:1] == "{" and call.pieces and call.pieces[-1][-1] == "}"
    return bool(may_be_whole) and "".join(call.pieces) in ("{}", piece)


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
