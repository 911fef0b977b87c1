"""Tools that come with more than their schemas."""

from __future__ import annotations

from collections.abc import Iterable

from ..context import RunState
from ..core.spec import Briefing
from .tool import BaseTool


class Toolkit:
    """Override any of these, and put an instance in `tools=`."""

    reasoning_tokens: int | None = None
    """What a step may think, if the server ignores efforts and the user has set no effort or limit.

    The step after a failed check has as much again for each that has failed.
    """

    async def list_tools(self) -> Iterable[BaseTool]:
        """Asked as a run starts and after each step's calls, so the tools may change."""
        return ()

    async def instructions(self) -> str:
        """Added to the agent's own."""
        return ""

    async def briefing(self, task: str, context: RunState) -> str | Briefing:
        """Asked once, as a run starts. The model reads it after the task.

        `context.messages` is the history before the task.
        """
        return ""

    async def check(self, context: RunState) -> str | None:
        """Asked when the model answers. Return why the work is not done, to send it back.

        `context.messages` ends with the answer.
        """
        return None


def overrides(toolkit: Toolkit, method: str) -> bool:
    return getattr(type(toolkit), method) is not getattr(Toolkit, method)
