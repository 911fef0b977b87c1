"""When to stop a thought.

Each attempt has watchers, which are fed its reasoning as it arrives. When one gives a reason, the
loop hangs up, closes the thought and asks for the answer. One watcher is always there, and stops a
thought that repeats itself or passes its allowance. A `ThinkingPolicy` adds another.
"""

from __future__ import annotations

import math
from typing import Literal, NamedTuple, Protocol

from .errors import AgentError


class Watcher(Protocol):
    def feed(self, reasoning: str, tokens: int) -> str | None:
        """Take the next piece of a thought, and return a reason to stop it, or None.

        `tokens` estimates this attempt's reasoning so far. It runs on the event loop.
        """


class ThinkingPolicy:
    """Your own rule for when a model has thought enough. Give it as `reasoning_effort`."""

    effort: str | None = None
    """The effort to ask the server for."""

    def watch(self, earlier: str) -> Watcher:
        """A watcher for one attempt. `earlier` is the thought that it goes on from, if any."""
        raise NotImplementedError


class WatcherFailed(AgentError):
    pass


class Stop(NamedTuple):
    cause: Literal["repetition", "allowance"]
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
_CHECK_EVERY = 768  # characters, which keeps the cost of each one constant


class Watchers:
    """All that watch one attempt."""

    def __init__(self, earlier: str, allowance: float | None, policy: ThinkingPolicy | None):
        self._allowance = allowance or math.inf
        self._own = policy.watch(earlier) if policy else None
        self._pieces = [earlier[-REPETITION.memory :]]
        self._unchecked = 0

    def feed(self, reasoning: str, tokens: int) -> Stop | None:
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
        return Stop("allowance", str(reason)) if reason else None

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
