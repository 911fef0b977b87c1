"""The public face."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Generic, Unpack

from .context import Hooks
from .core.budget.limits import Budget
from .errors import ConfigError
from .history import Prompt
from .journal.memory import Parking
from .messages import ToolCall
from .models import Model
from .result import OutputT, Result
from .run.options import ResumeOptions, RunOptions, ToolChoice, checked_effort, settled_choice
from .run.start import Launch
from .run.stream import RunStream
from .tools.output import Output
from .tools.tool import SubAgent, by_name, collect
from .util.sync import run_blocking
from .util.text import encodable

if TYPE_CHECKING:
    from .journal.sqlite import SQLiteJournal


class Agent(Generic[OutputT]):
    """A model, its tools and its limits. One agent serves any number of runs at once.

    Args:
        tools: Functions, tools, toolkits and sub-agents.
        output_type: A type for `result.output`, which the model fills in through `final_result`.
        validators: Functions of the output that raise `ValueError` to send it back with a reason.
        tool_choice: "auto", "none", "required", a tool, or a function that picks one at each step.
        approver: Asked about each call that needs approval. It returns True, False, a reason to
            deny, or None to pause the run.
    """

    def __init__(
        self,
        model: Model | str,
        *,
        name: str = "agent",
        instructions: str | None = None,
        tools: Iterable[Any] = (),
        output_type: type[OutputT] | None = None,
        validators: Sequence[Callable[..., Any]] = (),
        tool_choice: ToolChoice = "auto",
        reasoning_effort: str | None = None,
        budget: Budget | None = None,
        journal: SQLiteJournal | None = None,
        approver: Callable[[ToolCall], Any] | None = None,
        hooks: Sequence[Hooks] = (),
    ) -> None:
        if not isinstance(instructions, str | None):
            raise ConfigError(f"instructions must be text, not a {type(instructions).__name__}.")
        if journal is not None and not hasattr(journal, "hold"):
            raise ConfigError("journal must be a SQLiteJournal(path).")
        if not isinstance(hooks, Sequence) or not all(isinstance(each, Hooks) for each in hooks):
            raise ConfigError("hooks must be a list of Hooks instances.")
        self.model = model if isinstance(model, Model) else Model(model)
        self.name, self.instructions = name, encodable(instructions or "")
        self.output = Output(output_type, validators)
        known, self.tool_sources = collect(tools)
        self.tools = by_name(known, self.output.schema)
        self.tool_choice = settled_choice(self, tool_choice)
        self.reasoning_effort = checked_effort(reasoning_effort)
        self.budget = Budget().overridden_by(budget)
        self.journal, self.approver, self.hooks = journal, approver, tuple(hooks)
        self.parking = Parking()

    async def run(self, prompt: Prompt, **options: Unpack[RunOptions]) -> Result[OutputT]:
        """Run to the end, or to a call that needs approval."""
        return await Launch(self).start(prompt, options)

    def run_sync(self, prompt: Prompt, **options: Unpack[RunOptions]) -> Result[OutputT]:
        return run_blocking(lambda: self.run(prompt, **options))

    def stream(self, prompt: Prompt, **options: Unpack[RunOptions]) -> RunStream[OutputT]:
        return RunStream(launch := Launch(self), lambda: launch.start(prompt, options))

    async def resume(self, run_id: str, **options: Unpack[ResumeOptions]) -> Result[OutputT]:
        """Go on with a run that was paused, wrapped up, failed or killed."""
        return await Launch(self).resume(run_id, options)

    def resume_sync(self, run_id: str, **options: Unpack[ResumeOptions]) -> Result[OutputT]:
        return run_blocking(lambda: self.resume(run_id, **options))

    def resume_stream(self, run_id: str, **options: Unpack[ResumeOptions]) -> RunStream[OutputT]:
        return RunStream(launch := Launch(self), lambda: launch.resume(run_id, options))

    def as_tool(self, name: str, description: str, *, requires_approval: bool = False) -> SubAgent:
        """This agent as a tool for another, whose budget it then spends."""
        return SubAgent(self, name, description, requires_approval)

    def family(self) -> Iterator[Agent[Any]]:
        """This agent and its sub-agents, at any depth."""
        yield self
        for each in self.tools.values():
            if isinstance(each, SubAgent):
                yield from each.agent.family()
