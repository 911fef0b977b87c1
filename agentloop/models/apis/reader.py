"""Build a reply out of what arrives. Each API's reader fills in `read`."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from time import monotonic
from typing import Any, ClassVar

from ...core.closing import SPILL_SAMPLE, is_spill
from ...core.recovery.unparsed import find_printed
from ...messages import ToolCall, Usage, too_deep
from ...request import Delta, Prefill, Reply, Request, deltas_of
from ...thinking import Stop, ThinkingPolicy, Watchers
from ..providers import Dialect
from .answer_wrapper import AnswerWrapper
from .call_filter import CallFilter
from .prefill import after_echo, starts_over, tag_of
from .sse import LARGEST_DOCUMENT, BadReply, Frames
from .think_tags import TAG_NAMES, ThinkTags
from .usage import BYTES_PER_TOKEN, Seen, UsageNames, completed, reported, tokens_in

_BENEFIT_OF_DOUBT = 1.25  # for a server that counts the thought itself, as our count is rough
_CUT = re.compile("length|max_(output_)?tokens|context_window")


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
        text_tools: Sequence[str] = (),
        sent_at: float = 0,
        policy: ThinkingPolicy | None = None,
    ) -> None:
        self.request = request
        self.frames = Frames()

        # What `read` fills in.
        self.finish_reason = self.id = self.model = self.form = ""
        self.error: Any = None
        self.rendered_prompt: str | None = None
        """What a dry run brings in place of a reply."""
        self.refusal: list[str] = []
        self.usage: dict[str, Any] = {}
        self.calls: list[DraftCall] = []
        self.opaque: dict[str, Any] = {}
        self.pieces = 0
        """How many bits of output have come. Each is at least a token."""

        # The output so far.
        self.thinking = self._recanted = False
        self._thought: list[str] = []
        self._said: list[str] = []
        self._deltas: list[Delta] = []
        self._bytes = self._thought_bytes = self._thought_pieces = self._said_bytes = 0
        self._sent_at = sent_at
        self.first_output: float | None = None
        self._thinking_span: tuple[float, float] | None = None

        self._expect_prefill(request.prefill, dialect)
        self._text_tools = text_tools
        self._call_filter = CallFilter(self._opening) if text_tools else None
        self._wrapper = None
        if dialect.answer_tag:
            self._wrapper = AnswerWrapper(dialect.answer_tag, is_open=self._continues_answer)

        allowance: float | None = request.reasoning_tokens
        if allowance and dialect.thinking_budget_field and not dialect.prefill:
            allowance = allowance * _BENEFIT_OF_DOUBT + 32
        earlier = (
            request.prefill.reasoning if request.prefill and not request.prefill.closed else ""
        )
        self._watchers = Watchers(earlier, allowance, policy)
        self._watched = 0  # how many pieces of the thought they have seen

    def _expect_prefill(self, prefill: Prefill | None, dialect: Dialect) -> None:
        begun = prefill or Prefill("", "", closed=False, form="")
        self._echoes = bool(prefill) and dialect.prefill == "fields" and not dialect.streams
        self._unparsed_prefill = bool(prefill) and dialect.prefill == "open_turn"
        self._think_tags = ThinkTags(
            inside=self._reopened_tag(dialect), earlier="" if self._echoes else begun.text
        )
        # A model whose thought was closed for it may think on, and close it a second time.
        self._forced_shut = bool(dialect.thinking_budget_field or begun.closed)
        self._may_spill = self._forced_shut and self.request.watch_for_spill
        self._opening = begun.text if begun.opens_call else ""
        self._continues_answer = bool(begun.text and not self._opening)

    def _reopened_tag(self, dialect: Dialect) -> str:
        """The tag that a prefill has left open, if the rest of its thought comes as content."""
        prefill = self.request.prefill
        if not prefill or prefill.closed or self._echoes:
            return ""
        in_content = prefill.form in TAG_NAMES or dialect.prefill == "open_turn"
        return tag_of(prefill) if in_content else ""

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
            self._take(self._think_tags.feed(self._unwrapped("", final=True), final=True))
        if self.pieces > pieces and self.first_output is None:
            self.first_output = monotonic() - self._sent_at
        return self.new_deltas()

    def new_deltas(self) -> list[Delta]:
        deltas, self._deltas = self._deltas, []
        if self.frames.whole:
            return []
        return self._call_filter.feed(deltas) if self._call_filter else deltas

    def last_deltas(self, reply: Reply) -> list[Delta]:
        """What a listener has not yet heard of the finished reply."""
        if self.frames.whole:
            return deltas_of(reply)
        # A call that was cut off is thrown away, so it need never be shown.
        is_cut_call = reply.truncated and find_printed(reply.text, ())
        is_call = reply.calls_in_text or self._opening or is_cut_call
        return self._call_filter.release() if self._call_filter and not is_call else []

    def think(self, pieces: list[str], form: str) -> None:
        """Take reasoning that came in a field of its own."""
        if not self.form:
            self.form = form
            self._think_tags.lone_tag_counts &= self._forced_shut
            if self._unparsed_prefill:  # the model has begun afresh, so content is the answer
                self._think_tags.inside = ""
        self.pieces += len(pieces)
        self._thought_pieces += len(pieces)
        self._take([("reasoning", "".join(pieces))])

    def say(self, pieces: list[str]) -> None:
        """Take content, which may have thinking tags in it."""
        self.pieces += len(pieces)
        self._take(self._think_tags.feed(self._unwrapped("".join(pieces))))

    def _unwrapped(self, content: str, final: bool = False) -> str:
        """With no thought before it, the tag is part of an honest answer."""
        prefill = self.request.prefill
        if self._wrapper and (self.form or (prefill and prefill.reasoning)):
            return self._wrapper.feed(content, final and not _CUT.search(self.finish_reason))
        return content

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

    def check_thinking(self) -> Stop | None:
        """Why the thinking so far calls for hanging up, if it does."""
        if self.complete:
            return None
        if not self.thinking:
            return Stop("allowance") if self._may_spill and self._take_back_spill() else None
        return self._watch()

    def check_cut_thought(self) -> Stop | None:
        """The same, for a thought that the server's limit has ended first."""
        if self.answering:
            return None
        stop = self._watch()
        if stop and stop.reason:
            return stop
        # The allowance is left to the core, which now has the server's own count.
        return Stop("repetition") if self._watchers.is_repeating() else None

    def _watch(self) -> Stop | None:
        new, self._watched = "".join(self._thought[self._watched :]), len(self._thought)
        return self._watchers.feed(new, self._thought_tokens)

    def _take_back_spill(self) -> bool:
        """Count the answer so far as thought, if it is that and has passed the allowance."""
        allowance = self.request.reasoning_tokens or math.inf
        if self.output_tokens <= allowance:
            return False
        said = "".join(self._said)
        # A thought that ended far short of its allowance was not shut by it.
        was_shut = self.request.prefill or self._thought_tokens * 2 > allowance
        if self.calls or not (was_shut and is_spill(said)):
            self._may_spill = len(said) < SPILL_SAMPLE
            return False
        self.take_back(said, "")
        return True

    @property
    def output_tokens(self) -> int:
        """An estimate of the output so far."""
        return max(self.pieces, (self._thought_bytes + self._said_bytes) // BYTES_PER_TOKEN)

    @property
    def _thought_tokens(self) -> int:
        pieces = self._thought_pieces if self._said or self.calls else self.pieces
        return max(pieces, -(-self._thought_bytes // BYTES_PER_TOKEN))

    def reply(self, origin: str) -> Reply:
        reasoning, text = "".join(self._thought), "".join(self._said)
        reasoning, text, restarted = self._without_prefill(reasoning, text)
        spent = self._usage(reasoning, text)
        at_limit = not spent.totals_estimated and spent.output_tokens >= self.request.max_tokens
        truncated = at_limit or bool(_CUT.search(self.finish_reason))
        if self._think_tags.tag and not self.form and not (truncated or self._think_tags.inside):
            reasoning = reasoning.rstrip()
        calls = tuple(
            ToolCall.parse(call.id, call.name, "".join(call.pieces), call.signature or None)
            for call in self.calls
        )
        if not calls:
            text, calls = self._calls_in(text, restarted, truncated)
        return Reply(
            reasoning=reasoning,
            text=text,
            tool_calls=calls,
            calls_in_text=bool(calls) and not self.calls,
            usage=spent,
            truncated=truncated,
            finish_reason=self.finish_reason,
            form=self.form or self._think_tags.tag,
            origin=origin,
            opaque=self.opaque or None,
            restarted=restarted,
            recanted=self._recanted and bool(self.request.prefill),
            id=self.id,
            model=self.model,
            first_output=self.first_output,
            seconds=monotonic() - self._sent_at,
            thinking=self._thinking_span,
        )

    def _calls_in(
        self, text: str, restarted: bool, truncated: bool
    ) -> tuple[str, tuple[ToolCall, ...]]:
        """The text before any calls that were agreed to come as text, and those calls."""
        if self._opening and text and not restarted:
            text = self._opening + text
            # This call is plainly meant, whatever the model goes on to say about it.
            calls, end, _ = text.rpartition("</tool_call>")
            text = calls + end if end and not truncated else text
        # What follows an earlier part of the answer can be judged only together with it.
        is_whole = self.complete and not (truncated or self._continues_answer)
        printed = find_printed(text, self._text_tools) if self._text_tools and is_whole else None
        return printed if printed and printed.calls else (text, ())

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
                self.thinking, self._recanted, self._may_spill = False, True, False
                continue
            self._deltas.append(delta)
            if kind == "text":
                self._said.append(text)
                self._said_bytes += len(text)
                self.thinking = self.thinking and text.isspace()
                continue
            self._thought.append(text)
            self._thought_bytes += len(text.encode())
            self.thinking = True
            now = monotonic() - self._sent_at
            start = self._thinking_span[0] if self._thinking_span else self.first_output or now
            self._thinking_span = (0 if self.frames.whole else start, now)

    def _without_prefill(self, reasoning: str, text: str) -> tuple[str, str, bool]:
        """Only what is new, and whether the server began afresh instead of going on."""
        if not (prefill := self.request.prefill) or not (reasoning or text):
            return reasoning, text, False
        if self._unparsed_prefill and not prefill.closed:
            # Going on, the model would not open a thought, and the server would see none.
            again = f"<{tag_of(prefill)}>"
            if self.form or reasoning.lstrip().startswith(again):
                return reasoning.lstrip().removeprefix(again), text, True
        if not (new := self._after(prefill, reasoning, text)):
            return reasoning, text, True
        reasoning, text = new
        if prefill.closed and not reasoning.strip():
            reasoning = ""
        return reasoning, text, bool(prefill.text and reasoning and not self._recanted)

    def _after(self, prefill: Prefill, reasoning: str, text: str) -> tuple[str, str] | None:
        """What follows the prefill, or None if the reply does not follow it."""
        if not self._echoes:
            is_afresh = starts_over(prefill.reasoning, reasoning) or starts_over(prefill.text, text)
            return None if is_afresh else (reasoning, text)
        new_reasoning = after_echo(prefill.reasoning, reasoning)
        new_text = after_echo(prefill.text, text)
        if new_reasoning is None or new_text is None:
            return None
        if not (new_reasoning.strip() or new_text or self.calls) and _CUT.search(
            self.finish_reason
        ):
            return None  # the same words again, cut at the same place
        return new_reasoning, new_text

    def _usage(self, reasoning: str, text: str) -> Usage:
        in_calls = sum(len(call.name) + sum(map(len, call.pieces)) for call in self.calls)
        seen = Seen(
            thought_bytes=len(reasoning.encode()),
            other_bytes=len(text.encode()) + in_calls,
            thought_pieces=0 if self._recanted else self._thought_pieces,
            pieces=self.pieces,
        )
        output = self.request.max_tokens
        if self.usage or not _CUT.search(self.finish_reason):
            output = min(tokens_in(seen), output)
        counted = reported(self.usage, self.usage_names)
        return completed(counted, seen, self.request.prompt_tokens, output)
