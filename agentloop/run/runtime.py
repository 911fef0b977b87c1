"""What the loop needs of the world. One runtime does it in this process, one on Temporal."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from ..context import RunContext
from ..core import facts
from ..core.record import Record
from ..core.state import State
from ..journal.base import Log
from ..messages import ToolCall
from ..request import DeltaKind, Listener
from .effects import Effect
from .inbox import Inbox

if TYPE_CHECKING:
    from ..events import Event

T = TypeVar("T")


class Runtime(Protocol):
    """Acts for one agent in one run."""

    is_observed: bool
    """Whether anything takes spans, metrics or logs."""

    async def perform(self, effect: Effect[T], listener: Listener | None = None) -> T:
        """`listener` follows an `Ask`."""

    def for_sub_agent(self, call: ToolCall) -> Runtime: ...

    def now(self) -> float: ...

    def folder(self) -> str:
        """The working directory that tools run in, or "" if there is no one such."""

    async def sleep(self, seconds: float) -> None: ...

    async def take_turn(self) -> None:
        """Let other work go first, before this agent makes its first move."""

    def observed(
        self, context: RunContext, state: Callable[[], State | None]
    ) -> AbstractAsyncContextManager[str]:
        """The agent's span, as a W3C traceparent."""

    def report(self, tell: Callable[[], None]) -> None:
        """Call `tell` once, under the agent's span."""


@dataclass
class Run:
    """What all the agents in a run share."""

    record: Record
    log: Log | None = None
    deps: Any = None
    labels: dict[str, Any] = field(default_factory=dict)
    publish: Callable[[Event], Awaitable[None]] | None = None
    should_suspend: Callable[[], bool] = lambda: False
    """When true, each agent stops between two commands, to be driven on later."""
    inbox: Inbox | None = None

    def add(self, entry: facts.Entry) -> list[Event]:
        """Queue a fact for the journal and fold it in. No await can come between the two."""
        if self.log:
            self.log.append(entry)
        if self.publish:
            from ..core.to_events import add_with_events  # only a streamed run pays for events

            return add_with_events(self.record, entry)
        self.record.add(entry)
        return []

    @cached_property
    def event_of_delta(self) -> Callable[[DeltaKind, str, str, str], Event]:
        """Imported once, since even a cached import is slow beside one token's other work."""
        from ..events import of_delta

        return of_delta

    async def flush(self) -> None:
        if self.log:
            await self.log.flush()
