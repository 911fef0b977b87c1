"""One adaptive pace for all the runs on a model, so that a rate limit slows a batch down.

Until a server refuses for rate, nothing waits. After that, requests leave in order with a gap
between them. Each refusal widens the gap, but never to slower than requests have been getting
through. Each request that leaves with no refusal since narrows it, by more and more, until it is
gone. Only sending is timed, so the pace does not depend on how long replies take.
"""

from __future__ import annotations

import asyncio
from collections import deque
from dataclasses import dataclass
from time import monotonic

_FIRST_GAP = 0.005
_NO_GAP = 0.0002
_LONGEST_GAP = 5
_CLOSED_GAP = 0.1  # while nothing at all gets through, and each run's own back-off sets the pace
_WIDENING = 1.5
_NARROWING = 0.002  # times the requests since the last refusal, up to the next figure
_MOST_NARROWING = 0.1
_HEADROOM = 0.8  # a little too fast, or refusals that are not about our rate would slow us for ever
_MEMORY_SECONDS = 90
_MEMORY_REQUESTS = 1024
OUTAGE_SECONDS = 90
"""How long a server that has answered before may be away, or refuse everything."""


@dataclass(slots=True)
class Ticket:
    sent_at: float
    is_refused: bool = False


class Throttle:
    """Threads may race on its figures, which only blurs the pace."""

    def __init__(self) -> None:
        self._gap = 0.0
        self._last_sent = self._widened_at = 0.0
        self._streak = 0
        self._recent: deque[Ticket] = deque(maxlen=_MEMORY_REQUESTS)
        self._admitted_at: float | None = None
        self._failing_since: float | None = None

    async def wait(self, line: asyncio.Lock) -> Ticket:
        """`line` keeps the order among one event loop's requests."""
        if self._gap:
            async with line:
                while (delay := self._last_sent + self._gap - monotonic()) > 0:
                    await asyncio.sleep(delay)
                self._narrow()
        # A timer that is late by less than a gap takes nothing from the rate.
        now = monotonic()
        self._last_sent = max(self._last_sent + self._gap, now - self._gap) if self._gap else now
        self._recent.append(ticket := Ticket(now))
        return ticket

    def admitted(self) -> None:
        self._admitted_at, self._failing_since = monotonic(), None

    def refused(self, ticket: Ticket) -> None:
        ticket.is_refused, self._streak = True, 0
        if ticket.sent_at >= self._widened_at:  # or else it left before the last widening
            self._widened_at = monotonic()
            self._gap = min(max(self._gap * _WIDENING, _FIRST_GAP), self._gap_of_those_admitted())

    def has_admitted_since(self, moment: float) -> bool:
        return self._admitted_at is not None and self._admitted_at > moment

    def may_come_back(self) -> bool:
        """Asked when the server is away or closed. The first asking starts the clock."""
        if self._failing_since is None:
            self._failing_since = monotonic()
        return self._admitted_at is not None and monotonic() - self._failing_since < OUTAGE_SECONDS

    def _narrow(self) -> None:
        self._streak += 1
        self._gap *= 1 - min(self._streak * _NARROWING, _MOST_NARROWING)
        if self._gap < _NO_GAP:
            self._gap = 0

    def _gap_of_those_admitted(self) -> float:
        now = monotonic()
        recent = (each for each in tuple(self._recent) if now - each.sent_at < _MEMORY_SECONDS)
        admitted = [each.sent_at for each in recent if not each.is_refused]
        if not admitted:
            return _CLOSED_GAP
        return min(max((now - admitted[0]) / len(admitted) * _HEADROOM, _NO_GAP), _LONGEST_GAP)
