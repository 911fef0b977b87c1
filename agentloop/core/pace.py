"""How fast the model has been in this run, and so how much time its last step needs."""

from __future__ import annotations

from typing import NamedTuple

from ..request import Reply

TELLING_TOKENS = 16  # fewer than this say little about speed
BRIEF_ANSWER = 256
_LONG_ANSWER = 4096
_DRIFT = 1.25  # a model slows as its context grows
_LEAST_SECONDS = 2  # enough for a new connection, and a retry
_UNMEASURED_SECONDS = 120


class Pace(NamedTuple):
    wait: float
    """Seconds from sending a request to its first output."""
    writing: float
    """Seconds for each token of output."""
    reading: float = 0
    """Seconds for each token of a prompt that the server has not cached."""

    def seconds_for(self, tokens: int) -> float:
        return (self.wait + tokens * self.writing) * _DRIFT


def pace_after(reply: Reply, earlier: Pace | None) -> Pace | None:
    """The pace once this reply has come: its speed of writing, and the run's worst wait."""
    usage, wait = reply.usage, reply.first_output
    if reply.fault or wait is None or reply.seconds is None:
        return earlier
    came_whole = wait > reply.seconds * 0.99
    if came_whole or (usage.reasoning_tokens and not reply.reasoning):
        wait = 0  # it was writing all along, out of sight
    writing = (reply.seconds - wait) / max(usage.output_tokens, 1)
    if usage.output_tokens < TELLING_TOKENS:
        if not earlier:
            return None
        writing = earlier.writing
    # The wait for a short prompt is mostly the network's.
    reading = wait / max(usage.input_tokens - usage.cached_tokens, BRIEF_ANSWER)
    earlier = earlier or Pace(0, 0)
    return Pace(max(wait, earlier.wait), writing, max(reading, earlier.reading))


def time_reserve(limit: float, pace: Pace | None) -> float:
    """The seconds to keep back for a last step, out of a run's `limit`.

    It is an eighth of the limit, but no less than a brief answer takes and no more than a long one.
    The work before it always gets half.
    """
    if pace is None:
        return min(limit / 4, _UNMEASURED_SECONDS)
    least = max(pace.seconds_for(BRIEF_ANSWER), min(limit / 4, _LEAST_SECONDS))
    return min(max(min(limit / 8, pace.seconds_for(_LONG_ANSWER)), least), limit / 2)
