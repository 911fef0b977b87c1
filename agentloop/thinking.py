"""When to stop a thought.

Each attempt has watchers, which are fed its reasoning as it arrives. When one gives a reason, the
loop hangs up, closes the thought and asks for the answer. One watcher is always there, and stops a
thought that repeats itself or passes its allowance. A `ThinkingPolicy` adds another.
With the effort "auto", the loop also pauses a thought to try for its outcome: see `core/trials`.
"""

from __future__ import annotations

import math
from typing import Literal, NamedTuple, Protocol

from .errors import AgentError

AUTO = "auto"
# These two stand in a journal where an effort would.
EACH_STEP = "each step"
SERVERS_OWN = "the server's own"
ALLOWANCES = {"minimal": 128, "low": 512, "medium": 2048, "high": 8192, "xhigh": 32_768}
"""The thinking that each level is held to in one step, where the server ignores levels."""


class Watcher(Protocol):
    def feed(self, reasoning: str, tokens: int) -> str | None:
        """Take the next piece of a thought, and return a reason to stop it, or None.

        `tokens` estimates this attempt's reasoning so far. It runs on the event loop.
        """


class ThinkingPolicy:
    """Your own rule for when a model has thought enough. Give it as `reasoning_effort`."""

    effort: str | None = None
    """The effort to ask the server for, or "auto"."""
    call_confidence: float = 0.75
    """With "auto", how sure of a drafted or probed call the model must be, for it to be kept."""
    answer_confidence: float = 0.95
    """With "auto", how sure of a probed answer it must be, for its thought to be closed."""

    def watch(self, earlier: str) -> Watcher | None:
        """A watcher for one attempt. `earlier` is the thought that it goes on from, if any."""
        return None


class WatcherFailed(AgentError):
    pass


class Stop(NamedTuple):
    cause: Literal["repetition", "allowance", "pause", "prose"]
    reason: str = ""
    """What a policy's watcher said."""


class Repetition(NamedTuple):
    """A trace is in a loop when its last `echo` characters have come round `rounds` times."""

    echo: int
    rounds: int
    memory: int
    """How far back to look, in characters."""

    def period(self, trace: str) -> int | None:
        """The length of the passage that the end of a trace keeps repeating, if it does."""
        if len(trace) <= self.echo:
            return None
        backwards = trace[: -self.memory - 1 : -1]  # `find` is linear where `rfind` is not
        length = backwards.find(backwards[: self.echo], 1)
        span = self.echo + (self.rounds - 1) * length
        if length > 0 and backwards[:span] == backwards[length : length + span]:
            return length
        return None

    def first_round_end(self, trace: str) -> int:
        """Where the first round of a trace's loop ends. With no loop, that is the trace's end."""
        end = len(trace)
        if length := self.period(trace):
            while end > length and trace[end - 1] == trace[end - 1 - length]:
                end -= 1
        return end


# Honest thinking quotes itself at less length than this, or less often.
REPETITION = Repetition(echo=2400, rounds=3, memory=32_768)
_LEAST_LETTERS = 0.3  # the share of a passage that makes it prose
_LONGEST_EQUAL_ROWS = 24_000
_LONGEST_PARAGRAPH = 96  # tokens
_CHECK_EVERY = 768  # characters, which keeps the cost of each one constant


class Watchers:
    """All that watch one attempt."""

    def __init__(
        self,
        earlier: str,
        allowance: float | None,
        policy: ThinkingPolicy | None,
        pause_after: int | None = None,
    ) -> None:
        self._pause_after = pause_after or math.inf
        self._allowance = allowance or math.inf
        self._own = policy.watch(earlier) if policy else None
        self._pieces = [earlier[-REPETITION.memory :]]
        self._unchecked = 0

    def feed(self, reasoning: str, tokens: int) -> Stop | None:
        ends_a_paragraph = "\n\n" in self._pieces[-1][-1:] + reasoning
        self._pieces.append(reasoning)
        self._unchecked += len(reasoning)
        if self._unchecked >= _CHECK_EVERY and self.is_repeating():
            return Stop("repetition")
        if tokens > self._allowance:
            return Stop("allowance")
        try:
            reason = self._own.feed(reasoning, tokens) if self._own and reasoning else None
        except Exception as error:  # which must not be taken for a fault of the connection
            raise WatcherFailed(f"A ThinkingPolicy raised {type(error).__name__}.") from error
        if reason:
            return Stop("allowance", str(reason))
        overdue = tokens - self._pause_after
        return Stop("pause") if overdue >= (0 if ends_a_paragraph else _LONGEST_PARAGRAPH) else None

    def is_repeating(self) -> bool:
        tail = "".join(self._pieces)[-REPETITION.memory :]
        self._pieces = [tail]
        self._unchecked = 0
        length = REPETITION.period(tail)
        if not length:
            return False
        # A grid or a table may well have equal rows, so it may go on for longer.
        passage = tail[-length:]
        is_data = sum(map(str.isalpha, passage)) < len(passage) * _LEAST_LETTERS
        return not is_data or len(tail) - REPETITION.first_round_end(tail) > _LONGEST_EQUAL_ROWS
