"""What a conversation is made of."""

from __future__ import annotations

import base64
import mimetypes
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from propcache import cached_property

from .errors import ConfigError
from .util.text import clip, estimate_tokens, json_at, json_text, with_strings

SIGNATURE_FIELDS = ("extra_content", "thought_signature")  # where servers put one on the wire
_IMAGE_TOKENS = 2000
FRAME_TOKENS = 16  # what a chat template puts around a message or a call


@dataclass(frozen=True)
class Image:
    """A picture in a prompt or a tool result, by its `https:` or `data:` URL."""

    url: str

    def __post_init__(self) -> None:
        if not self.url.startswith(("https://", "http://", "data:")):
            raise ConfigError("Image takes an http(s) or data URL. For a file: Image.from_file.")

    @classmethod
    def from_bytes(cls, data: bytes, media_type: str) -> Image:
        return cls(f"data:{media_type};base64,{base64.b64encode(data).decode()}")

    @classmethod
    def from_file(cls, path: str | Path) -> Image:
        media_type = mimetypes.guess_type(path)[0] or ""
        if not media_type.startswith("image/"):
            raise ConfigError(f"{path} is not named like an image. Use Image.from_bytes.")
        return cls.from_bytes(Path(path).read_bytes(), media_type)


@dataclass(frozen=True)
class Reasoning:
    """A model's thinking, with what is needed to send it back as it came."""

    text: str
    form: str = "reasoning_content"
    """The field or tag that it arrived in."""
    origin: str = ""
    """The endpoint that produced it, and the only one that gets it back. Empty means any."""
    opaque: dict[str, Any] | None = None
    """Signatures and encrypted items, which go back untouched."""

    @property
    def stands_for_its_message(self) -> bool:
        """`opaque` holds the whole turn as it came, and goes back in place of its text."""
        return self.form == "items"

    @cached_property
    def estimated_tokens(self) -> int:
        """Encrypted thinking is not in the text, but the server counts it."""
        return max(estimate_tokens(self.text), len(str(self.opaque or "")) // 4)


@dataclass(frozen=True)
class ToolCall:
    """A model's request to run a tool. `id` is unique in the run."""

    id: str
    name: str
    arguments: dict[str, Any] = field(default_factory=dict)
    malformed: str | None = None
    """The arguments as written, if they were not a JSON object. Such a call never runs."""
    signature: dict[str, Any] | None = None

    @classmethod
    def parse(
        cls, id: str, name: str, written: object, signature: dict[str, Any] | None = None
    ) -> ToolCall:
        """Read arguments as servers send them: an object, JSON, JSON of JSON, or nothing."""
        arguments = written
        for _ in range(2):
            if isinstance(arguments, str):
                text = arguments.strip() or "{}"
                if (found := json_at(text, 0)) and found[1] == len(text):
                    arguments = found[0]
        if arguments is None or (isinstance(arguments, dict) and not too_deep(arguments)):
            return cls(id, name, arguments or {}, signature=signature)
        return cls(id, name, malformed=clip(str(written), 2000), signature=signature)

    def copy(self) -> ToolCall:
        """The same call, with arguments that can be changed without touching these."""
        arguments = with_strings(self.arguments, str)
        return ToolCall(self.id, self.name, arguments, self.malformed, self.signature)


def too_deep(value: object, levels: int = 64) -> bool:
    """Whether JSON data nests further than a journal could be trusted to read back."""
    if not isinstance(value, dict | list):
        return False
    items = value.values() if isinstance(value, dict) else value
    nested = [item for item in items if isinstance(item, (dict, list))]
    return not levels or any(too_deep(item, levels - 1) for item in nested)


@dataclass(frozen=True)
class Message:
    """One turn of a conversation."""

    role: Literal["system", "user", "assistant", "tool"]
    content: str = ""
    images: tuple[Image, ...] = ()
    reasoning: Reasoning | None = None
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None
    is_error: bool = False
    is_partial: bool = False
    """The run was stopped while the model wrote it."""
    summary_of_earlier: str = ""
    """Notes that the model is sent in place of the turns before this one."""
    masks_earlier: bool = False
    """The results and reasoning before it are no longer sent."""

    def copy(self) -> Message:
        """The same message, with calls that can be changed without touching these."""
        calls = tuple(call.copy() for call in self.tool_calls)
        return replace(self, tool_calls=calls) if calls else self

    @cached_property
    def estimated_tokens(self) -> int:
        """A high guess at the tokens that this message adds to a prompt."""
        total = FRAME_TOKENS + estimate_tokens(self.content) + _IMAGE_TOKENS * len(self.images)
        total += self.reasoning.estimated_tokens if self.reasoning else 0
        for call in self.tool_calls:
            arguments = json_text(call.arguments)
            total += 2 * FRAME_TOKENS + estimate_tokens(call.name + arguments)
        return total


@dataclass(frozen=True, slots=True)
class Usage:
    """Tokens and money spent. `output_tokens` includes `reasoning_tokens`."""

    input_tokens: int = 0
    output_tokens: int = 0
    reasoning_tokens: int = 0
    cached_tokens: int = 0
    cost: float | None = None
    """None when no price is known."""
    estimated: bool = False
    """Some count was not reported, if only the share of the output that was reasoning."""
    totals_estimated: bool = False
    """Even the input and output counts were not all reported."""
    cache_write_tokens: int = 0
    """Input that the server stored in its cache, where that is reported."""

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: Usage) -> Usage:
        if self is NO_USAGE:
            return other
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
            self.cached_tokens + other.cached_tokens,
            self.cost if other.cost is None else (self.cost or 0) + other.cost,
            self.estimated or other.estimated,
            self.totals_estimated or other.totals_estimated,
            self.cache_write_tokens + other.cache_write_tokens,
        )


NO_USAGE = Usage()

Cause = Literal[
    "cut_in_reasoning", "cut_in_call", "cut_in_answer", "repetition", "allowance",
    "continuation_ignored", "context_full", "prompt_dropped",
    "no_answer", "unparsed_reasoning", "choice_ignored", "unusable_call", "invalid_answer",
    "transport", "refused_setting", "model_failed",
    "loop", "total_tokens", "cost", "seconds", "steps", "check_failed",
    "draft", "pause", "probe",
]  # fmt: skip
Remedy = Literal[
    "continue", "raise_limit", "close_thought", "ask_smaller", "compact", "ask_again",
    "retry", "adapt", "fall_back", "warn", "wrap_up",
    "draft", "call_probe", "answer_probe",
]  # fmt: skip
ROUTINE = ("draft", "pause", "probe")
"""The turns that the effort "auto" takes. They are stored as recoveries are, but are none."""


@dataclass(frozen=True)
class Recovery:
    """Something that went wrong in a run, and what was done about it."""

    cause: Cause
    remedy: Remedy
    detail: str = ""
    usage: Usage = NO_USAGE
    """What the attempt that went wrong cost."""
    wasted_tokens: int = 0
    """The part of that which bought nothing: its prompt, and any output that was not kept."""
