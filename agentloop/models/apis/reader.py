"""Build a reply out of what arrives. Each API's reader fills in `read`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from time import monotonic
from typing import Any, ClassVar

from ...markup.calls import Printed, find_printed
from ...messages import ToolCall, Usage, too_deep
from ...request import Delta, Reply, Request, ToolSchema, deltas_of
from ...thinking import Stop, ThinkingPolicy
from ...util.text import encodable
from ..providers import Dialect
from .call_filter import CallFilter
from .confidence import Confidence
from .content import Content
from .prefill import is_heeded
from .sse import LARGEST_DOCUMENT, BadReply, Frames
from .usage import Seen, UsageNames, completed, reported, tokens_in

_CUT = re.compile("length|max_(output_)?tokens|context_window")
_MISCOUNT = 2  # tokens; a reply that is further past its limit was not bound by it


@dataclass
class DraftCall:
    id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    signature: dict[str, Any] = field(default_factory=dict)


class Reader:
    usage_names: ClassVar[UsageNames]

    def __init__(
        self,
        request: Request,
        dialect: Dialect,
        tools: Sequence[ToolSchema] = (),
        calls_as_text: bool = False,
        sent_at: float = 0,
        policy: ThinkingPolicy | None = None,
    ) -> None:
        self.request, self._dialect = request, dialect
        self.frames = Frames()
        self.content = Content(request, dialect, policy)

        # What `read` fills in.
        self.finish_reason = self.id = self.model = ""
        self.error: Any = None
        self.rendered_prompt: str | None = None
        """The prompt as the server put it together, if it was asked to show that."""
        self.refusal: list[str] = []
        self.usage: dict[str, Any] = {}
        self.calls: list[DraftCall] = []
        self.opaque: dict[str, Any] = {}
        self.confidence = Confidence()
        self.pieces = 0
        """How many bits of output have come. Each is at least a token."""

        self._bytes = 0
        self._sent_at = sent_at
        self.first_output: float | None = None
        self._half_character = ""
        self._tools, self._calls_as_text = tools, calls_as_text
        prefill = request.prefill
        self._opening = prefill.text if prefill and prefill.opens_call else ""
        self._call_filter = CallFilter(self._opening, holds_json=calls_as_text) if tools else None

    def read(self, documents: Iterable[Any]) -> None:
        raise NotImplementedError

    def feed(self, data: bytes | None) -> list[Delta]:
        """Take the next bytes, or None at the end, and return what is new."""
        self._bytes += len(data or b"")
        if self._bytes > LARGEST_DOCUMENT + 1024 * self.request.max_tokens:
            raise BadReply("a reply too large for the limit that was sent", lasting=True)
        pieces = self.pieces
        documents = self.frames.finish() if data is None else self.frames.feed(data)
        try:
            self.read(documents)
        except (TypeError, AttributeError, LookupError, ValueError) as error:
            raise BadReply(f"JSON of an unexpected shape ({error})") from None
        if data is None or self.frames.done:
            self.content.say("", final=True, is_cut=bool(_CUT.search(self.finish_reason)))
        if self.pieces > pieces and self.first_output is None:
            self.first_output = monotonic() - self._sent_at
        return self.new_deltas()

    def think(self, pieces: list[str], form: str) -> None:
        """Take reasoning that came in a field of its own."""
        self.pieces += len(pieces)
        self.content.think(self._joined(pieces), len(pieces), form)

    def say(self, pieces: list[str]) -> None:
        """Take content, which may have a trace in it."""
        self.pieces += len(pieces)
        self.content.say(self._joined(pieces))

    def _joined(self, pieces: list[str]) -> str:
        text = "".join(pieces)
        if not self.frames.has_half_characters:
            return text
        text, self._half_character = self._half_character + text, ""
        if "\ud800" <= text[-1:] <= "\udbff":
            text, self._half_character = text[:-1], text[-1]
        return _with_pairs_joined(text)

    def check_depth(self, value: Any) -> Any:
        if too_deep(value):
            raise BadReply("JSON that is nested too deeply", lasting=True)
        return value

    def new_deltas(self) -> list[Delta]:
        deltas, self.content.deltas = self.content.deltas, []
        if self.frames.whole:
            return []
        return self._call_filter.feed(deltas) if self._call_filter else deltas

    def last_deltas(self, reply: Reply) -> list[Delta]:
        """What a listener has not yet heard of the finished reply."""
        if self.frames.whole:
            return deltas_of(reply)
        if not (self._call_filter and self._call_filter.is_holding):
            return []
        if reply.calls_in_text or self._opening:
            return []
        # A call that will be run, or that was cut off and is thrown away, need never be shown.
        printed = None if reply.tool_calls else find_printed(reply.text, self._tools)
        is_call = printed and (reply.truncated or printed.is_plain)
        return [] if is_call else self._call_filter.release()

    @property
    def complete(self) -> bool:
        """Some servers give no finish reason. One that loses an error gives no usage either."""
        return bool(self.finish_reason or (self.frames.done and (self.usage or self.frames.whole)))

    @property
    def answering(self) -> bool:
        return bool(self.content.said or self.calls) and not self.content.is_thinking

    @property
    def output_tokens(self) -> int:
        """An estimate of the output so far."""
        return self.content.output_tokens(self.pieces)

    def check_thinking(self) -> Stop | None:
        """Why the thinking so far calls for hanging up, if it does."""
        return None if self.complete else self.content.watch(self.pieces, bool(self.calls))

    def check_cut_thought(self) -> Stop | None:
        return None if self.answering else self.content.watch_after_cut(self.pieces)

    def reply(self, origin: str) -> Reply:
        is_cut = bool(_CUT.search(self.finish_reason))
        reasoning, text, restarted = self.content.whole(is_cut=is_cut, has_calls=bool(self.calls))
        usage = self._usage(reasoning, text)
        past_limit = usage.output_tokens - self.request.max_tokens
        truncated = is_cut or (0 <= past_limit <= _MISCOUNT and not usage.totals_estimated)
        restarted = restarted or self._prefill_was_ignored()
        calls = self._parsed_calls()
        if not calls:
            # After a call that was begun for it, a model may run on and invent the result.
            text, calls = self._printed(text, restarted, truncated and not self._opening)[:2]
            truncated = truncated and not calls
        return Reply(
            reasoning=reasoning,
            text=text,
            tool_calls=calls,
            calls_in_text=bool(calls) and not self.calls,
            usage=usage,
            truncated=truncated,
            finish_reason=self.finish_reason,
            form=self.content.form,
            origin=origin,
            opaque=self.opaque or None,
            confidence=self.confidence.of(usage.output_tokens),
            restarted=restarted,
            recanted=self.content.recanted and bool(self.request.prefill),
            id=self.id,
            model=self.model,
            first_output=self.first_output,
            seconds=monotonic() - self._sent_at,
            thinking=self._thinking_span(),
        )

    def _prefill_was_ignored(self) -> bool:
        prompt, prefill = self.rendered_prompt, self.request.prefill
        if not (isinstance(prompt, str) and prefill and self._dialect.shows_prompt):
            return False
        return not is_heeded(prompt, prefill, self._dialect)

    def _parsed_calls(self) -> tuple[ToolCall, ...]:
        """A server that sends one call twice, under one id, does not mean two."""
        calls: dict[object, ToolCall] = {}
        for place, draft in enumerate(self.calls):
            written = "".join(draft.pieces)
            if self.frames.has_half_characters:
                written = _with_pairs_joined(written)
            call = ToolCall.parse(draft.id, draft.name, written, draft.signature or None)
            calls.setdefault((call.id, call.name, str(call.arguments)) if call.id else place, call)
        return tuple(calls.values())

    def _printed(self, text: str, restarted: bool, truncated: bool) -> Printed:
        """The text before any calls that were agreed to come as text, and those calls."""
        if self._opening and text and not restarted:
            text = self._opening + text
        # What follows an earlier part of the answer can be judged only together with it.
        is_whole = self.complete and not (truncated or self.content.continues_answer)
        printed = find_printed(text, self._tools) if self._calls_as_text and is_whole else None
        return printed if printed and printed.is_plain else Printed(text)

    def _thinking_span(self) -> tuple[float, float] | None:
        if (last := self.content.last_thought_at) is None:
            return None
        end = last - self._sent_at
        return 0 if self.frames.whole else min(self.first_output or end, end), end

    def _usage(self, reasoning: str, text: str) -> Usage:
        in_calls = sum(len(call.name) + sum(map(len, call.pieces)) for call in self.calls)
        seen = Seen(
            thought_bytes=len(reasoning.encode()),
            other_bytes=len(text.encode()) + in_calls,
            thought_pieces=0 if self.content.recanted else self.content.thought_pieces,
            pieces=self.pieces,
        )
        output = self.request.max_tokens
        if self.usage or not _CUT.search(self.finish_reason):
            output = min(tokens_in(seen), output)
        counted = reported(self.usage, self.usage_names)
        return completed(counted, seen, self.request.prompt_tokens, output)


def _with_pairs_joined(text: str) -> str:
    return encodable(text.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))
