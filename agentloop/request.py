"""What passes between the loop and a model, whatever the wire looks like."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Protocol

from propcache import cached_property

from .errors import ConfigError
from .messages import NO_USAGE, Message, Recovery, ToolCall, Usage
from .util.text import estimate_tokens, with_strings

EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
Trial = Literal["draft", "call_probe", "answer_probe"]
AutoMethod = Literal["probes", "drafts", "efforts"]
_MARKS = re.compile(r'(["{}\[\]:,])["{}\[\]:,]')
PLAIN_TEMPLATE = 48
"""The tokens that a chat template adds if it has no system prompt of its own."""


@dataclass(frozen=True)
class Price:
    """Money per million tokens. Input that is read from the cache, or written to it, costs as
    much as other input unless given."""

    input: float
    output: float
    cached_input: float | None = None
    cache_write: float | None = None

    def __post_init__(self) -> None:
        for rate in (self.input, self.output, self.cached_input or 0, self.cache_write or 0):
            if not isinstance(rate, int | float) or not 0 <= rate < math.inf:
                raise ConfigError(f"A price must be a number, zero or more, not {rate!r}.")

    def of(self, input_tokens: float, output_tokens: float) -> float:
        """The most that so many tokens can cost."""
        dearest_input = max(self.input, self.cache_write or 0)
        return (input_tokens * dearest_input + output_tokens * self.output) / 1e6

    def of_usage(self, usage: Usage) -> float:
        cost = usage.input_tokens * self.input + usage.output_tokens * self.output
        if self.cached_input is not None:
            cost += usage.cached_tokens * (self.cached_input - self.input)
        if self.cache_write is not None:
            cost += usage.cache_write_tokens * (self.cache_write - self.input)
        return cost / 1e6


@dataclass(frozen=True)
class ModelInfo:
    """What the loop needs to know of a model. It changes as the server teaches us."""

    name: str
    context_window: int | None = None
    max_output_tokens: int | None = None
    continues: bool = False
    streams: bool = True
    price: Price | None = None
    retries: int = 4
    template_tokens: int = PLAIN_TEMPLATE
    """What to expect the server to add to a prompt, until it has counted one."""
    continues_answers: bool = False
    """It can go on with an answer, though perhaps not with a thought."""
    auto_method: AutoMethod = "efforts"
    """The most that the server allows for the effort "auto"."""
    ignores_effort: bool = False


@dataclass(frozen=True)
class ToolSchema:
    """A tool as the model sees it."""

    name: str
    description: str
    parameters: dict[str, Any]

    @cached_property
    def estimated_tokens(self) -> int:
        """Tokenizers join the marks in JSON: `": "` and `"}, "` are one token or two."""
        parameters = _MARKS.sub(r"\1", json.dumps(self.parameters, ensure_ascii=False))
        return 24 + estimate_tokens(self.name + self.description + parameters)


@dataclass(frozen=True)
class Prefill:
    """The start of the model's own turn, for the server to go on from."""

    reasoning: str
    text: str
    closed: bool
    """The thinking is over, so what follows is an answer or a call."""
    form: str
    opens_call: bool = False
    """`text` is the start of a forced call. The model has not written it, so its reply gets it."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Request:
    """One attempt to get a reply."""

    messages: Sequence[Message]
    max_tokens: int
    tools: Sequence[ToolSchema] = ()
    tool_choice: str = "auto"
    """A keyword or a tool's name."""
    may_open_call: bool = False
    """If the server cannot force that choice, the call may be begun for the model."""
    owes_a_call: bool = False
    """The loop has forced the choice, as the work is not done. A thought and one call will do."""
    stops_at_prose: bool = False
    """Hang up if prose follows the thought, so that the call can be begun for the model."""
    effort: str | None = None
    hurried: bool = False
    """Think as little as the server allows, whatever `effort` says."""
    prefill: Prefill | None = None
    reasoning_tokens: int | None = None
    """Hang up on thinking that goes past this."""
    watch_for_spill: bool = False
    """Also hang up on thinking that goes on in the answer, after the thought was forced shut."""
    seconds: float | None = None
    seconds_to_answer: float | None = None
    """Hang up if no answer has begun by then, while there is still time to ask for one."""
    time_limit: float | None = None
    """The run's whole limit. With it, `seconds_to_answer` follows the speed of this reply."""
    prompt_tokens: int = 0
    """An estimate, charged if the server reports no count."""
    model: int = 0
    """0 for the agent's model, 1 for its fallback, and so on."""
    failures: int = 0
    """How many attempts in a row have failed before it."""
    waited: float = 0
    """The seconds that were let pass after the last of those."""
    is_summary: bool = False
    trial: Trial | None = None
    """It is a draft or a probe, which may be thrown away."""
    follows_trial: bool = False
    """A probe in this step has shown that the server goes on from a prefill."""
    pause_after: int | None = None
    """Hang up for a probe at the first paragraph's end after this much thinking."""
    recoveries: Sequence[Recovery] = ()
    """What led to this attempt."""
    seen_messages: int = 0
    """How many of `messages` an earlier step carried too."""

    def copy(self) -> Request:
        """The same request, with arguments and schemas that are its own."""
        tools = (
            replace(each, parameters=with_strings(each.parameters, str)) for each in self.tools
        )
        return replace(self, messages=tuple(m.copy() for m in self.messages), tools=tuple(tools))

    def later(self, passed: float) -> Request:
        """The same request after some seconds, with its deadlines where they were."""
        seconds, to_answer = self.seconds, self.seconds_to_answer
        return replace(
            self,
            seconds=None if seconds is None else seconds - passed,
            seconds_to_answer=None if to_answer is None else to_answer - passed,
        )


@dataclass(frozen=True)
class Fault:
    """Why an attempt gave no usable reply."""

    kind: Literal["transient", "adapted", "overflow", "bad_call", "fatal"]
    message: str
    retry_after: float | None = None
    prompt_tokens: int | None = None
    """The server's own count of a prompt that it refused as too long."""
    wait: float | None = None
    """The seconds to let pass before trying again."""
    is_excused: bool = False
    """It uses up no retry: other requests are getting through, or the server may be restarting."""
    blames_the_input: bool = False
    """The same messages would probably be refused again."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Reply:
    """What one request brought back."""

    reasoning: str = ""
    text: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    calls_in_text: bool = False
    """The calls came as text, as was agreed with the model."""
    usage: Usage = NO_USAGE
    truncated: bool = False
    finish_reason: str = ""
    form: str = ""
    """`form`, `origin` and `opaque` are those of `Reasoning`."""
    origin: str = ""
    opaque: dict[str, Any] | None = None
    hung_up: Literal["repetition", "allowance", "seconds", "pause", "prose"] | None = None
    hung_up_because: str = ""
    """The reason that a `ThinkingPolicy` gave."""
    confidence: float | None = None
    """Of a draft or a probe: the least share that a token had against its runner-up."""
    restarted: bool = False
    """The server was given a prefill and began afresh all the same."""
    recanted: bool = False
    """A late closing tag showed that the prefill's text was thinking too."""
    fault: Fault | None = None
    id: str = ""
    model: str = ""
    first_output: float | None = None
    """Seconds after the request was sent, as are the two ends of `thinking`."""
    thinking: tuple[float, float] | None = None
    seconds: float | None = None
    """How long the attempt took."""


DeltaKind = Literal["reasoning", "text", "discard"]
Delta = tuple[DeltaKind, str]


def deltas_of(reply: Reply) -> list[Delta]:
    """A reply that came whole, as if it had been streamed."""
    parts: list[Delta] = [("reasoning", reply.reasoning), ("text", reply.text)]
    return [(kind, text) for kind, text in parts if text]


class Listener(Protocol):
    """Follows one attempt as it happens."""

    async def sending(self) -> None:
        """The attempt has left any queue, and is sent when this returns."""

    async def on_deltas(self, deltas: list[Delta]) -> None: ...

    def interrupted(self, reply: Reply) -> None:
        """The attempt was cancelled, and this much had arrived."""
