"""How long to wait before a request is tried again. Whether it is tried is the core's decision."""

from __future__ import annotations

import random
from collections.abc import Callable
from typing import TYPE_CHECKING

from ..errors import ConfigError, ModelError
from ..request import Fault

if TYPE_CHECKING:
    from tenacity import RetryCallState

Backoff = Callable[["RetryCallState"], float]
_FIRST_WAIT = 0.25
_LONGEST_WAIT = 30
_LONGEST_EXCUSED_WAIT = 2.25  # the throttle sets the pace, and a server that is back should be used


def seconds_to_wait(strategy: Backoff | None, fault: Fault, failures: int) -> float:
    """`failures` counts this one. The jitter keeps runs that failed together from staying so."""
    if strategy:
        return max(_ask(strategy, fault, failures), fault.retry_after or 0)
    if fault.retry_after is not None:
        return fault.retry_after * random.uniform(1, 1.1)
    longest = _LONGEST_EXCUSED_WAIT if fault.is_excused else _LONGEST_WAIT
    return min(_FIRST_WAIT * 3.0 ** min(failures - 1, 9), longest) + random.uniform(0, 0.25)


def _ask(strategy: Backoff, fault: Fault, failures: int) -> float:
    from tenacity import RetryCallState, Retrying

    # The attempts are the loop's, and may be in other processes, so tenacity is told of them.
    attempts = RetryCallState(Retrying(), None, (), {})
    attempts.attempt_number = failures
    attempts.set_exception((ModelError, ModelError(fault.message), None))
    if not isinstance(seconds := strategy(attempts), int | float) or not 0 <= seconds < float(
        "inf"
    ):
        raise ConfigError(f"backoff must give a number of seconds, not {seconds!r}.")
    return seconds
