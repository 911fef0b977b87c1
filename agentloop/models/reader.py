"""Build a reply out of what arrives. Each API's reader fills in `read`."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from time import monotonic
from typing import Any, Literal

from ..core.watch import RepetitionWatch
from ..exchange import Delta, Reply, Request
from ..messages import ToolCall, Usage, too_deep
from .frames import LARGEST_DOCUMENT, BadReply, Frames
from .splitter import TAG_NAMES, Splitter

_BYTES_PER_TOKEN = 4
_CUT = re.compile("length|max_(output_)?tokens|context_window")


@dataclass
class DraftCall:
    id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    signature: dict[str, Any] = field(default_factory=dict)


class Reader:
    def __init__(
        self, request: Request, *, sent_at: float = 0, echoes_prefill: bool, server_budget: bool
    ) -> None:
        self.request, self.frames = request, Frames()
        self.finish_reason = self.id = self.model = self.form = ""
        self.error: Any = None
        self.refusal: list[str] = []
        self.usage: dict[str, Any] = {}
        self.calls: list[DraftCall] = []
        self.opaque: dict[str, Any] = {}
        self.pieces = 0
        """How many bits of output have come. Each is at least a token."""
        self.thinking = self._repeating = self._recanted = False
        self._thought: list[str] = []
        self._said: list[str] = []
        self._deltas: list[Delta] = []
        self._bytes = self._thought_bytes = self._thought_pieces = 0
        self._sent_at = sent_at
        self._first_output: float | None = None
        self._thinking_span: tuple[float, float] | None = None

        prefill = request.prefill
        self._echoes, self._server_budget = echoes_prefill and bool(prefill), server_budget
        self._watch = RepetitionWatch(prefill.reasoning if prefill and not prefill.closed else "")
        reopened = prefill and not prefill.closed and prefill.form in TAG_NAMES and not self._echoes
        self._splitter = Splitter(
            inside=prefill.form if prefill and reopened else "",
            earlier=prefill.text if prefill and not self._echoes else "",
        )
        # A model whose thought was closed for it may think on, and close it a second time.
        self._forced_shut = server_budget or bool(prefill and prefill.closed)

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
            self._take(self._splitter.feed("", final=True))
        if self.pieces > pieces and self._first_output is None:
            self._first_output = monotonic() - self._sent_at
        deltas, self._deltas = self._deltas, []
        return [] if self.frames.whole else deltas

    def think(self, pieces: list[str], form: str) -> None:
        """Take reasoning that came in a field of its own."""
        if not self.form:
            self.form = form
            self._splitter.lone_tag_counts &= self._forced_shut
        self.pieces += len(pieces)
        self._thought_pieces += len(pieces)
        self._take([("reasoning", "".join(pieces))])

    def say(self, pieces: list[str]) -> None:
        """Take content, which may have thinking tags in it."""
        self.pieces += len(pieces)
        self._take(self._splitter.feed("".join(pieces)))

    def take_back(self, musing: str, answer: str) -> None:
        """Of what has been said, only `answer` turns out to be one."""
        self._said = []
        self._deltas.append(("discard", ""))
        self._take([("reasoning", "\n\n" * bool(self._thought) + musing)])
        self._take([("text", answer)] if answer else [])

    @property
    def complete(self) -> bool:
        """Some servers give no finish reason. One that loses an error gives no usage either."""
        return bool(self.finish_reason or (self.frames.done and (self.usage or self.frames.whole)))

    @property
    def answering(self) -> bool:
        return bool(self._said or self.calls) and not self.thinking

    @property
    def runaway(self) -> Literal["repetition", "allowance"] | None:
        """Why the thinking so far calls for hanging up, if it does."""
        if self.complete:
            return None
        if self._repeating:
            return "repetition"
        allowance = self.request.reasoning_tokens or math.inf
        # A server that counts for itself gets the benefit of our rough estimate.
        most = allowance * 1.25 + 32 if self._server_budget else allowance
        return "allowance" if self._thought_tokens > most else None

    @property
    def _thought_tokens(self) -> int:
        return max(self._thought_pieces, -(-self._thought_bytes // _BYTES_PER_TOKEN))

    def reply(self, origin: str) -> Reply:
        reasoning, text = "".join(self._thought), "".join(self._said)
        reasoning, text, restarted = self._without_prefill(reasoning, text)
        usage = self._usage(reasoning, text)
        at_limit = not usage.totals_estimated and usage.output_tokens >= self.request.max_tokens
        truncated = at_limit or bool(_CUT.search(self.finish_reason))
        if self._splitter.tag and not self.form and not (truncated or self._splitter.inside):
            reasoning = reasoning.rstrip()
        calls = [
            ToolCall.parse(call.id, call.name, "".join(call.pieces), call.signature or None)
            for call in self.calls
        ]
        return Reply(
            reasoning=reasoning,
            text=text,
            tool_calls=tuple(calls),
            usage=usage,
            truncated=truncated,
            finish_reason=self.finish_reason,
            form=self.form or self._splitter.tag,
            origin=origin,
            opaque=self.opaque or None,
            restarted=restarted,
            recanted=self._recanted and bool(self.request.prefill),
            id=self.id,
            model=self.model,
            first_output=self._first_output,
            thinking=self._thinking_span,
        )

    def check_depth(self, value: Any) -> Any:
        if too_deep(value):
            raise BadReply("JSON that is nested too deeply", lasting=True)
        return value

    def _take(self, deltas: list[Delta]) -> None:
        for delta in deltas:
            kind, text = delta
            if kind == "discard":
                self._deltas.append(delta)
                text, self._said = "".join(self._said).lstrip(), []
                self._take([("reasoning", text)] if text else [])
                self.thinking, self._recanted = False, True
                continue
            self._deltas.append(delta)
            if kind == "text":
                self._said.append(text)
                self.thinking = self.thinking and text.isspace()
                continue
            self._thought.append(text)
            self._thought_bytes += len(text.encode())
            self.thinking = True
            self._repeating = self._repeating or self._watch.repeats_after(text)
            now = monotonic() - self._sent_at
            start = self._thinking_span[0] if self._thinking_span else self._first_output or now
            self._thinking_span = (0 if self.frames.whole else start, now)

    def _without_prefill(self, reasoning: str, text: str) -> tuple[str, str, bool]:
        """Only what is new, and whether the server began afresh instead of going on."""
        if not (prefill := self.request.prefill) or not (reasoning or text):
            return reasoning, text, False
        if self._echoes:
            new_reasoning, new_text = (
                _after(prefill.reasoning, reasoning),
                _after(prefill.text, text),
            )
            if new_reasoning is None or new_text is None:
                return reasoning, text, True
            if not (new_reasoning.strip() or new_text or self.calls) and _CUT.search(
                self.finish_reason
            ):
                return reasoning, text, True  # the same words again, cut at the same place
            reasoning, text = new_reasoning, new_text
        elif _starts_over(prefill.reasoning, reasoning) or _starts_over(prefill.text, text):
            return reasoning, text, True
        if prefill.closed and not reasoning.strip():
            reasoning = ""
        return reasoning, text, bool(prefill.text and reasoning and not self._recanted)

    def _usage(self, reasoning: str, text: str) -> Usage:
        usage = self.usage
        prompt = _count(usage, "prompt_tokens") or _count(usage, "input_tokens")
        output = _count(usage, "completion_tokens") or _count(usage, "output_tokens")
        thought = _count(usage, "reasoning_tokens") or _count(
            usage.get("completion_tokens_details") or usage.get("output_tokens_details"),
            "reasoning_tokens",
        )
        cached = _count(
            usage.get("prompt_tokens_details") or usage.get("input_tokens_details"), "cached_tokens"
        )
        prompt += cached if cached > prompt else 0  # some count only what was not cached
        if prompt and output and (hidden := _count(usage, "total_tokens") - prompt - output) > 0:
            output, thought = output + hidden, thought or hidden  # Gemini counts thinking apart
        other = len(text.encode()) + sum(len(c.name) + sum(map(len, c.pieces)) for c in self.calls)
        written = len(reasoning.encode())
        guessed = not prompt or (not output and bool(written + other))
        if not output:
            seen = max(self.pieces, -(-(written + other) // _BYTES_PER_TOKEN))
            output = min(seen, self.request.max_tokens)
        if _CUT.search(self.finish_reason) and not usage:
            output = self.request.max_tokens
        split = bool(reasoning) and not thought
        if split:
            thought = max(1, round(output * written / (written + other)))
            if other and written / 6 <= self._thought_pieces < output:
                thought = self._thought_pieces  # the server streams token by token
        cost = usage.get("cost")
        return Usage(
            prompt or self.request.prompt_tokens,
            output,
            min(thought, output),
            cached,
            cost if isinstance(cost, int | float) and cost >= 0 else None,
            estimated=guessed or split,
            totals_estimated=guessed,
        )


def _count(usage: Any, name: str) -> int:
    value = usage.get(name) if isinstance(usage, dict) else None
    return int(value) if isinstance(value, int | float) and 0 < value < 2**40 else 0


def _starts_over(prefill: str, new: str) -> bool:
    """Whether a text opens as the prefill did. In a table or a list, any row might."""
    opening = prefill.lstrip()[:16]
    return len(opening) >= 8 and new.lstrip().startswith(opening) and prefill.count(opening) == 1


def _after(prefill: str, echoed: str) -> str | None:
    """What follows the prefill in a whole reply. Templates may trim the prefill's edges."""
    for start in (prefill, prefill.lstrip(), prefill.strip()):
        if echoed.startswith(start):
            return echoed[len(start) :]
    return None
