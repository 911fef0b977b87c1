"""A reply's reasoning and text as they arrive: told apart, watched, and joined to any prefill."""

from __future__ import annotations

import math
from time import monotonic

from propcache import cached_property

from ...core.closing import SPILL_SAMPLE, is_spill
from ...markup.families import trace_markers
from ...markup.traces import TraceSplitter
from ...markup.wrappers import AnswerWrapper
from ...request import Delta, Prefill, Request
from ...thinking import Stop, ThinkingPolicy, Watchers
from ..providers import Dialect
from .prefill import EchoFilter, after_echo, family_for, starts_over
from .usage import BYTES_PER_TOKEN

_BENEFIT_OF_DOUBT = 1.25  # for a server that counts the thought itself, as our count is rough
_TRIALS_OF_CALLS = ("draft", "call_probe")
_NO_PREFILL = Prefill("", "", closed=False, form="")


class Content:
    def __init__(self, request: Request, dialect: Dialect, policy: ThinkingPolicy | None) -> None:
        self._request, self._dialect = request, dialect
        self._prefill = prefill = request.prefill or _NO_PREFILL

        # What has come.
        self.field = ""
        """The field that reasoning came in, if it came apart from the content."""
        self.thought: list[str] = []
        self.said: list[str] = []
        self.deltas: list[Delta] = []
        self.thought_bytes = self.thought_pieces = self.said_bytes = 0
        self.last_thought_at: float | None = None
        self.is_thinking = False
        self.recanted = False

        # How it is told apart.
        self._echoes = bool(request.prefill) and dialect.prefill == "fields" and not dialect.streams
        self._echo = (
            EchoFilter(prefill.text) if dialect.prefill == "prefix" and prefill.text else None
        )
        self._wrapper = None
        if tag := dialect.answer_tag:
            self._wrapper = AnswerWrapper(
                [(f"<{tag}>", f"</{tag}>")], is_open=self.continues_answer
            )
        self._has_said_anything = self._has_spilt = False

        # How it is watched.
        self._may_spill = request.watch_for_spill and bool(
            prefill.closed or dialect.thinking_budget_field
        )
        allowance: float | None = request.reasoning_tokens
        if allowance and dialect.thinking_budget_field and not dialect.continues_thoughts:
            allowance = allowance * _BENEFIT_OF_DOUBT + 32
        self._watchers = Watchers(
            "" if prefill.closed else prefill.reasoning,
            allowance,
            None if request.trial else policy,
            request.pause_after,
        )
        self._watched = 0  # how many pieces of the thought they have seen

    @cached_property
    def _splitter(self) -> TraceSplitter:
        """A reply that has only calls needs none."""
        prefill, messages = self._prefill, self._request.messages
        asked_for = "".join(each.content for each in (*messages[:1], *messages[-1:]))
        if self._echoes or not prefill.reasoning:
            return TraceSplitter(earlier="" if self._echoes else prefill.text, asked_for=asked_for)
        in_content = bool(trace_markers(prefill.form)) or self._dialect.prefill == "open_turn"
        splitter = TraceSplitter(
            family_for(prefill, self._dialect) if in_content else None,
            is_open=in_content and not prefill.closed,
            earlier=prefill.text,
            asked_for=asked_for,
        )
        if self.continues_answer and not in_content:
            splitter.reasoning_came_apart(may_run_on=False)
        return splitter

    @property
    def form(self) -> str:
        return self.field or (self._splitter.form if self._has_said_anything else "")

    @property
    def continues_answer(self) -> bool:
        return bool(self._prefill.text) and not self._prefill.opens_call

    def think(self, text: str, pieces: int, field: str) -> None:
        """Take reasoning that came in a field of its own."""
        if not self.field:
            self.field = field
            self._splitter.reasoning_came_apart(may_run_on=False)
        self.thought_pieces += pieces
        self._take([("reasoning", text)])

    def say(self, text: str, *, final: bool = False, is_cut: bool = False) -> None:
        """Take content, which may have a trace in it."""
        if not (text or self._has_said_anything or self._request.prefill):
            return
        if self.field and not self._has_said_anything:
            self._splitter.reasoning_came_apart(may_run_on=self._was_shut())
        self._has_said_anything = True
        if self._echo:
            text = self._echo.feed(text)
        # With no thought before it, the tag is part of an honest answer.
        if self._wrapper and (self.field or self._prefill.reasoning):
            text = self._wrapper.feed(text) + (self._wrapper.finish() if final else "")
        self._take(self._splitter.feed(text, final, is_cut=is_cut))

    def take_back(self, musing: str, answer: str) -> None:
        """Of what has been said, only `answer` turns out to be one."""
        self.said, self._has_spilt = [], True
        self.deltas.append(("discard", ""))
        self._take([("reasoning", "\n\n" * bool(self.thought) + musing)])
        self._take([("text", answer)] if answer else [])

    def _take(self, deltas: list[Delta]) -> None:
        for delta in deltas:
            kind, text = delta
            if kind == "discard":
                self._recant(opener=text)
                continue
            self.deltas.append(delta)
            if kind == "text":
                self.said.append(text)
                self.said_bytes += len(text)
                self.is_thinking = self.is_thinking and text.isspace()
            else:
                self.thought.append(text)
                self.thought_bytes += len(text.encode())
                self.is_thinking = True
                self.last_thought_at = monotonic()

    def _recant(self, opener: str) -> None:
        """A closer has shown that the text so far was thinking."""
        self.deltas.append(("discard", ""))
        text, self.said = "".join(self.said).lstrip().removeprefix(opener).lstrip(), []
        self._take([("reasoning", text)] if text else [])
        self.is_thinking = self._may_spill = False
        self.recanted = True

    # Watching.

    def watch(self, pieces: int, has_calls: bool) -> Stop | None:
        """Why the thinking so far calls for hanging up, if it does."""
        wants_a_call = self._request.stops_at_prose or self._request.trial in _TRIALS_OF_CALLS
        if wants_a_call and not has_calls and self._is_prose():
            return Stop("prose")
        if not self.is_thinking:
            is_spilling = self._may_spill and not has_calls and self._take_back_spill(pieces)
            return Stop("allowance") if is_spilling else None
        new, self._watched = "".join(self.thought[self._watched :]), len(self.thought)
        return self._watchers.feed(
            new, self._thought_tokens(0 if self.said or has_calls else pieces)
        )

    def watch_after_cut(self, pieces: int) -> Stop | None:
        """The same, for a thought that the server's limit has ended first."""
        if (stop := self.watch(pieces, has_calls=False)) and stop.reason:
            return stop
        # The allowance is left to the core, which now has the server's own count.
        return Stop("repetition") if self._watchers.is_repeating() else None

    def _is_prose(self) -> bool:
        """Whether the text has begun as no call would."""
        start = "".join(self.said[:16]).lstrip()
        return bool(start) and start[0] not in "<[{]`" and not self._prefill.opens_call

    def output_tokens(self, pieces: int) -> int:
        return max(pieces, (self.thought_bytes + self.said_bytes) // BYTES_PER_TOKEN)

    def _thought_tokens(self, at_least: int = 0) -> int:
        return max(at_least, self.thought_pieces, -(-self.thought_bytes // BYTES_PER_TOKEN))

    def _was_shut(self) -> bool:
        """Whether the thought was ended for the model, which may then think on and end it again."""
        if self._prefill.closed:
            return True
        # A thought that ended far short of its allowance was not shut by it.
        is_near = self._thought_tokens() * 2 > (self._request.reasoning_tokens or math.inf)
        return is_near and bool(self._dialect.thinking_budget_field)

    def _take_back_spill(self, pieces: int) -> bool:
        """Count the answer so far as thought, if it is that and has passed the allowance."""
        if self.output_tokens(pieces) <= (self._request.reasoning_tokens or math.inf):
            return False
        said = "".join(self.said)
        if not (self._was_shut() and is_spill(said)):
            self._may_spill = len(said) < SPILL_SAMPLE
            return False
        self.take_back(said, "")
        return True

    # The whole.

    def whole(self, *, is_cut: bool, has_calls: bool) -> tuple[str, str, bool]:
        """The new reasoning and text, and whether the server began afresh instead of going on."""
        reasoning, text, prefill = "".join(self.thought), "".join(self.said), self._prefill
        if self.form and not (self.field or is_cut or self._splitter.is_inside):
            reasoning = reasoning.rstrip()
        if prefill is _NO_PREFILL or not (reasoning or text):
            return reasoning, text, False
        if self._opens_another_thought(reasoning):
            return reasoning.lstrip().removeprefix(self._opener()), text, True
        if not (new := self._after_prefill(reasoning, text, is_cut and not has_calls)):
            return reasoning, text, True
        reasoning, text = new
        if prefill.closed and not reasoning.strip():
            reasoning = ""
        return reasoning, text, bool(prefill.text and reasoning and not self.recanted)

    def _opens_another_thought(self, reasoning: str) -> bool:
        """Going on from an open turn, the model would open none, and the server would see none."""
        if self._dialect.prefill != "open_turn" or self._prefill.closed:
            return False
        return bool(self.field) or reasoning.lstrip().startswith(self._opener())

    def _opener(self) -> str:
        return (family_for(self._prefill, self._dialect).trace or ("",))[0]

    def _after_prefill(self, reasoning: str, text: str, is_cut: bool) -> tuple[str, str] | None:
        """What follows the prefill, or None if the reply does not follow it."""
        prefill = self._prefill
        if not self._echoes:
            # A spill, or the paragraph after a pause, may well begin as the thought first did.
            may_differ = self._has_spilt or self._request.follows_trial
            thinks_afresh = not may_differ and starts_over(prefill.reasoning, reasoning)
            return None if thinks_afresh or starts_over(prefill.text, text) else (reasoning, text)
        new_reasoning, new_text = (
            after_echo(prefill.reasoning, reasoning),
            after_echo(prefill.text, text),
        )
        if new_reasoning is None or new_text is None:
            return None
        if is_cut and not (new_reasoning.strip() or new_text):
            return None  # the same words again, cut at the same place
        return new_reasoning, new_text
