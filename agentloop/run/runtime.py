"""What the driver needs of the world. One runtime does it in this process, one on Temporal."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Any, Protocol

from ..context import RunContext, RunState
from ..core import facts
from ..core.record import Record
from ..core.spec import AgentSpec
from ..core.state import State
from ..core.to_events import add_with_events
from ..events import Event
from ..messages import ToolCall
from ..request import Listener, Reply, Request


class Runtime(Protocol):
    """Acts for one agent in one run. Arguments and results are plain data, but for `deps`."""

    def now(self) -> float: ...

    def for_sub_agent(self, call: ToolCall) -> Runtime: ...

    def observed(
        self, context: RunContext, state: Callable[[], State | None]
    ) -> AbstractAsyncContextManager[str]:
        """The agent's span, as a W3C traceparent."""

    async def take_turn(self) -> None:
        """Let other work go first, before this agent makes its first move."""

    async def describe(self, need_price: bool) -> AgentSpec: ...

    async def back_off(self, failures: int, retry_after: float | None, at_most: float) -> None: ...

    async def ask(
        self, context: RunContext, request: Request, listener: Listener
    ) -> facts.Replied: ...

    async def choose(self, context: RunState) -> str: ...

    async def needs_approval(self, context: RunContext, call: ToolCall) -> bool: ...

    async def approve(self, context: RunContext, call: ToolCall) -> facts.Decided | None: ...

    async def run_tool(
        self, context: RunContext, call: ToolCall, seconds: float | None
    ) -> facts.ToolFinished: ...

    async def check(self, context: RunContext, answer: str | dict[str, Any]) -> facts.Checked: ...

    async def before_request(self, context: RunContext, request: Request) -> None: ...

    async def after_reply(self, context: RunContext, reply: Reply) -> None: ...

    async def before_tool(self, context: RunContext, call: ToolCall) -> str | None: ...

    async def after_tool(
        self, context: RunContext, call: ToolCall, result: facts.ToolFinished
    ) -> facts.ToolFinished: ...


@dataclass
class Run:
    """What all the agents in a run share."""

    record: Record
    deps: Any = None
    labels: dict[str, Any] = field(default_factory=dict)
    store: Callable[[int, facts.Entry], None] | None = None
    publish: Callable[[Event], Awaitable[None]] | None = None
    should_suspend: Callable[[], bool] = bool
    """When true, each agent stops between two commands, to be driven on later."""

    def note(self, entry: facts.Entry) -> list[Event]:
        """Store a fact and fold it in. There is no await, so cancellation cannot split the two."""
        if self.store:
            self.store(len(self.record.entries), entry)
        if self.publish:
            return add_with_events(self.record, entry)
        self.record.add(entry)
        return []
