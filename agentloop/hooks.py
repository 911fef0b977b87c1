"""Guardrails and auditing."""

from collections.abc import Awaitable

from .exchange import Reply, Request
from .messages import ToolCall
from .run_context import RunContext


class Hooks:
    """Override any of these, as plain or async methods. Sub-agents are covered too.

    An exception stops the run, which can be resumed. Plain methods run on the event loop.
    """

    def before_request(self, context: RunContext, request: Request) -> Awaitable[None] | None:
        """Before each attempt is sent."""

    def after_reply(self, context: RunContext, reply: Reply) -> Awaitable[None] | None:
        """After each attempt, failed ones too, before anything is done with it."""

    def before_tool(
        self, context: RunContext, call: ToolCall
    ) -> Awaitable[str | None] | str | None:
        """Just before a call runs. Return a reason to refuse it: the model is told that."""

    def after_tool(
        self, context: RunContext, call: ToolCall, result: str
    ) -> Awaitable[str | None] | str | None:
        """Before a result is recorded. Return text to put in its place."""
