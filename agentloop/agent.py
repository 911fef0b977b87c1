"""The public face."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic, Unpack

from .context import Hooks, checked_hooks
from .core.budget.limits import Budget
from .errors import ConfigError
from .history import Prompt
from .journal.base import Journal
from .journal.memory import MemoryJournal
from .messages import ToolCall
from .models import Model
from .result import OutputT, Result
from .run.config import AgentConfig, Choice, Effort, SubAgent
from .run.options import ResumeOptions, RunOptions, ToolChoice, checked_effort, settled_choice
from .run.start import Launch
from .run.stream import RunStream
from .tools.output import Output
from .tools.tool import by_name, collect
from .util.sync import run_blocking
from .util.text import encodable


class Agent(Generic[OutputT]):
    """A model, its tools and its limits. One agent serves any number of runs at once.

    Args:
        tools: Functions, tools, toolkits and sub-agents.
        output_type: A type for `result.output`, which the model fills in through `final_result`.
        validators: Functions of the output that raise `ValueError` to send it back with a reason.
        tool_choice: "auto", "none", "required", a tool, or a function that picks one at each step.
        approver: Asked about each call that needs approval. It returns True, False, a reason to
            deny, or None to pause the run.
        allow_empty_answer: Let the model end with no text once it has used a tool, where the calls
            are the whole job. Otherwise it is asked again.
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
        reasoning_effort: Effort = None,
        budget: Budget | None = None,
        journal: Journal | None = None,
        approver: Callable[[ToolCall], Any] | None = None,
        hooks: Sequence[Hooks] = (),
        allow_empty_answer: bool = False,
    ) -> None:
        if not isinstance(instructions, str | None):
            raise ConfigError(f"instructions must be text, not a {type(instructions).__name__}.")
        if not isinstance(journal, Journal | None):
            raise ConfigError("journal must be a SQLiteJournal(path).")
        self.model = model if isinstance(model, Model) else Model(model)
        self.name = name
        self.instructions = encodable(instructions or "")
        self.output = Output(output_type, validators)
        known, self.tool_sources = collect(tools)
        self.tools = by_name(known, self.output.schema)
        self.reasoning_effort = checked_effort(reasoning_effort)
        self.budget = Budget().overridden_by(budget)
        self.journal = journal
        self.approver = approver
        self.hooks = checked_hooks(hooks)
        self.allow_empty_answer = allow_empty_answer
        self.tool_choice: Choice = "auto"
        self.tool_choice = settled_choice(self.config(), tool_choice)
        self._memory = MemoryJournal()

    async def run(self, prompt: Prompt, **options: Unpack[RunOptions]) -> Result[OutputT]:
        """Run to the end, or to a call that needs approval."""
        return await self._launch().start(prompt, options)

    def run_sync(self, prompt: Prompt, **options: Unpack[RunOptions]) -> Result[OutputT]:
        return run_blocking(lambda: self.run(prompt, **options))

    def stream(self, prompt: Prompt, **options: Unpack[RunOptions]) -> RunStream[OutputT]:
        return RunStream(launch := self._launch(), lambda: launch.start(prompt, options))

    async def resume(self, run_id: str, **options: Unpack[ResumeOptions]) -> Result[OutputT]:
        """Go on with a run that was paused, wrapped up, failed or killed."""
        return await self._launch().resume(run_id, options)

    def resume_sync(self, run_id: str, **options: Unpack[ResumeOptions]) -> Result[OutputT]:
        return run_blocking(lambda: self.resume(run_id, **options))

    def resume_stream(self, run_id: str, **options: Unpack[ResumeOptions]) -> RunStream[OutputT]:
        return RunStream(launch := self._launch(), lambda: launch.resume(run_id, options))

    def discard(self, run_id: str) -> None:
        """Forget a run that will not be resumed, in the journal or in this agent's memory."""
        (self.journal or self._memory).delete(run_id)

    def as_tool(self, name: str, description: str, *, requires_approval: bool = False) -> SubAgent:
        """This agent as a tool for another, whose budget it then spends."""
        return SubAgent(self.config, name, description, requires_approval)

    def config(self) -> AgentConfig:
        """The settings as they stand, which a run keeps to from its start."""
        return AgentConfig(
            name=self.name,
            model=self.model,
            instructions=self.instructions,
            tools=self.tools,
            tool_sources=tuple(self.tool_sources),
            output=self.output,
            tool_choice=self.tool_choice,
            effort=self.reasoning_effort,
            budget=self.budget,
            approver=self.approver,
            hooks=self.hooks,
            allow_empty_answer=self.allow_empty_answer,
        )

    def _launch(self) -> Launch:
        return Launch(self.config(), self.journal or self._memory)
