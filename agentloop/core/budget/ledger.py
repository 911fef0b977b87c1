"""Who may spend what, when runs share a limit.

Accounts form a tree: a pool, its runs, their sub-agents. Before an attempt is sent, its worst case
(the prompt, all of `max_tokens` and the reserve for a last step) is held in every account above it.
When the reply comes, what it cost is charged and the rest is let go. So no interleaving overspends.

Holding alone would let the first run take everything. So what an account has left is split evenly
among its members, and split again whenever one comes or goes: that is a round. A member's `share`
is its even part, less what it has spent in this round. `free` is all that no one else holds, which
a run may reach into to begin or to finish. A member holds the cost of a last step from the moment
it joins, so none can be left without an answer. Each call costs only the depth of the tree.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from threading import RLock
from typing import NamedTuple, Self

from ...errors import ConfigError, check_positive
from ...messages import Usage
from ...util.fork import this_process


class Amount(NamedTuple):
    tokens: float = 0
    cost: float = 0

    @classmethod
    def of(cls, usage: Usage) -> Amount:
        return cls(usage.total_tokens, usage.cost or 0)

    @classmethod
    def limit(cls, tokens: int | None, cost: float | None) -> Amount:
        return cls(tokens or math.inf, cost or math.inf)

    def plus(self, other: Amount) -> Amount:
        return Amount(self.tokens + other.tokens, self.cost + other.cost)

    def minus(self, other: Amount) -> Amount:
        return Amount(self.tokens - other.tokens, self.cost - other.cost)

    def times(self, factor: float) -> Amount:
        return Amount(self.tokens * factor, self.cost * factor)

    def at_most(self, other: Amount) -> Amount:
        return Amount(min(self.tokens, other.tokens), min(self.cost, other.cost))

    def at_least(self, other: Amount) -> Amount:
        return Amount(max(self.tokens, other.tokens), max(self.cost, other.cost))


NOTHING = Amount()
UNLIMITED = Amount(math.inf, math.inf)


class Room(NamedTuple):
    """What a run may still spend."""

    share: Amount = UNLIMITED
    """Its fair part."""
    free: Amount = UNLIMITED
    """The most that it can have without taking what another run holds."""
    crowded: bool = False
    """Others have requests in flight, and will give back what those do not use."""


_ALL_THE_ROOM = Room()
_SINGLE_FILE = 32  # more members than this take too long in turn, so they wait only for a crowd


class Account:
    """One spender. Hold `lock` from reading `room()` until `hold()`."""

    def __init__(self, parent: Account | None = None) -> None:
        self._parent = parent
        self.lock: RLock = parent.lock if parent else RLock()
        self._limit = UNLIMITED
        self._bounded: bool = bool(parent and parent._bounded)  # by its own limit or one above
        self._spent = NOTHING
        self._own_hold = self._held = NOTHING  # `_held` includes the accounts below
        self._own_flights = self._flights = 0
        # As a parent.
        self._members = 0
        self._newcomers = 0  # members that have yet to say what a last step costs them
        self._usual_reserve = NOTHING
        self._round = 0
        self._even_part = NOTHING
        self._split_round = -1  # when `_even_part` was worked out
        # As a member.
        self._my_round = -1
        self._spent_this_round = NOTHING
        self._is_newcomer = parent is not None
        if parent:
            with self.lock:
                parent._newcomers += 1
                parent._count_member(+1)

    def open(self, limit: Amount, spent: Amount = NOTHING) -> None:
        """Set its own limit. A resumed run has spent some already."""
        self._limit, self._spent = limit, spent
        self._bounded |= limit != UNLIMITED

    @property
    def limits_cost(self) -> bool:
        return any(account._limit.cost < math.inf for account in self._lineage())

    @property
    def shares_a_limit(self) -> bool:
        return bool(self._parent and self._parent._bounded)

    def room(self) -> Room:
        if not self._bounded:
            return _ALL_THE_ROOM
        left, parent = self._limit.minus(self._spent), self._parent
        if parent is None or not parent._bounded:
            return Room(left, left)
        above = parent.room()
        if parent._split_round != parent._round:
            divisible = above.share.minus(parent._own_hold)
            parent._even_part = divisible.times(1 / parent._members)
            parent._split_round = parent._round
        unclaimed = above.free.minus(parent._held)
        if not self._is_newcomer:
            owed = parent._usual_reserve.times(parent._newcomers)
            unclaimed = unclaimed.minus(owed.at_most(unclaimed).at_least(NOTHING))
        free = unclaimed.plus(self._held).at_most(left)
        share = parent._even_part.minus(self._recent(parent)).at_least(self._held).at_most(free)
        crowd = max((parent._members - _SINGLE_FILE) / 8, 1)
        return Room(share, free, above.crowded or parent._flights - self._flights >= crowd)

    def join(self, reserve: Amount) -> None:
        """Set aside a last step, if there is room. Those yet to join are taken to need the same."""
        with self.lock:
            if reserve.at_most(self.room().free) == reserve:
                self.hold(reserve)
            if self._parent:
                self._parent._usual_reserve = reserve
            self._end_newcomer()

    def hold(self, amount: Amount, in_flight: bool = False) -> None:
        """Set aside `amount`, in place of what this account held before."""
        if not self._bounded:
            return
        with self.lock:
            change, flights = amount.minus(self._own_hold), in_flight - self._own_flights
            self._own_hold, self._own_flights = amount, int(in_flight)
            for account in self._lineage():
                account._held = account._held.plus(change)
                account._flights += flights

    def settle(self, usage: Usage, keep: Amount) -> None:
        """Charge an attempt, and release the rest of its hold, but for `keep`."""
        if not self._bounded:
            return
        spent = Amount.of(usage)
        with self.lock:
            for account in self._lineage():
                account._spent = account._spent.plus(spent)
                if parent := account._parent:
                    account._spent_this_round = account._recent(parent).plus(spent)
                    account._my_round = parent._round
            self.hold(keep.at_most(self._own_hold.minus(spent)).at_least(NOTHING))

    def close(self) -> None:
        with self.lock:
            self.hold(NOTHING)
            self._end_newcomer()
            if self._parent:
                self._parent._count_member(-1)

    def _end_newcomer(self) -> None:
        if self._parent and self._is_newcomer:
            self._parent._newcomers -= 1
            self._is_newcomer = False

    def _count_member(self, change: int) -> None:
        self._members += change
        self._round += 1

    def _recent(self, parent: Account) -> Amount:
        return self._spent_this_round if self._my_round == parent._round else NOTHING

    def _lineage(self) -> Iterator[Account]:
        yield self
        if self._parent:
            yield from self._parent._lineage()


class Pool(Account):
    """Tokens and money that many runs of one process draw on, from any thread."""

    def __init__(self, total_tokens: int | None = None, cost: float | None = None) -> None:
        check_positive("total_tokens", total_tokens, whole=True)
        check_positive("cost", cost, whole=False)
        if total_tokens is None and cost is None:
            raise ConfigError("A Pool needs a limit: give total_tokens, cost or both.")
        super().__init__()
        self.open(Amount.limit(total_tokens, cost))
        self.total_tokens, self.cost = total_tokens, cost
        self._process = this_process()

    def __copy__(self) -> Self:
        """A copy would be the same allowance a second time."""
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def check_process(self) -> None:
        if self._process != this_process():
            raise ConfigError(
                "This Pool was made before a fork, so each process would spend all of it. "
                "Make a Pool in each process, with its part of the limit."
            )

    @property
    def spent_tokens(self) -> int:
        return int(self._spent.tokens)

    @property
    def spent_cost(self) -> float:
        return self._spent.cost
