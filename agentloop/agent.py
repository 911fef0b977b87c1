"""The public face."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any, Generic, TypedDict, TypeVar, Unpack, overload

from typing_extensions import TypeForm

from .context import Hooks, RunContext, checked_hooks
from .conversation import Conversation
from .core.budget.limits import Budget
from .errors import ConfigError
from .history import Prompt
from .journal.base import Journal
from .journal.memory import MemoryJournal
from .messages import ToolCall
from .models import Model
from .result import OutputT, Result
from .run.config import AgentConfig, Choice, Effort, HandOff, SubAgent
from .run.options import ResumeOptions, ToolChoice, checked_effort, settled_choice
from .run.runnable import DepsT, Runnable
from .run.start import Launch
from .run.stream import RunStream
from .tools.output import Output
from .tools.tool import by_name, collect
from .util.sync import run_blocking
from .util.text import encodable

NewOutput = TypeVar("NewOutput")
Instructions = str | Callable[[RunContext[DepsT]], str | Awaitable[str | None] | None] | None
Validator = (
    Callable[[OutputT], object]
    | Callable[[OutputT, RunContext[DepsT]], object]
    | Callable[[RunContext[DepsT], OutputT], object]
)


class Settings(TypedDict, Generic[OutputT, DepsT], total=False):
    """An agent's, apart from its model and the two that give it its type."""

    name: str
    description: str
    instructions: Instructions[DepsT]
    tools: Iterable[Any]
    handoffs: Iterable[Agent[Any, Any]]
    validators: Sequence[Validator[OutputT, DepsT]]
    tool_choice: ToolChoice
    reasoning_effort: Effort
    budget: Budget | None
    journal: Journal | None
    approver: Callable[[ToolCall], Any] | None
    hooks: Sequence[Hooks]
    allow_empty_answer: bool


class Agent(Runnable[OutputT, DepsT]):
    """A model, its tools and its limits. One agent serves any number of runs at once.

    Args:
        description: What it is for, as told to an agent that can hand off to it.
        instructions: Text, or a function of the `RunContext` that is asked before each step.
        tools: Functions, tools, toolkits and sub-agents.
        handoffs: Agents that the model may hand the run over to.
        output_type: A type for `result.output`, which the model fills in through `final_result`.
        deps_type: The type of the `deps` that each run must then be given.
        validators: Functions of the output that raise `ValueError` to send it back with a reason.
        tool_choice: "auto", "none", "required", a tool, or a function that picks one at each step.
        approver: Asked about each call that needs approval. It returns True, False, a reason to
            deny, a dict of other arguments, or None to pause the run.
        allow_empty_answer: Let the model end with no text once it has used a tool, where the calls
            are the whole job. Otherwise it is asked again.
    """

    @overload
    def __init__(
        self: Agent[str, DepsT],
        model: Model | str,
        *,
        output_type: None = None,
        deps_type: TypeForm[DepsT] | None = None,
        **settings: Unpack[Settings[str, DepsT]],
    ) -> None: ...
    @overload
    def __init__(
        self,
        model: Model | str,
        *,
        output_type: TypeForm[OutputT],
        deps_type: TypeForm[DepsT] | None = None,
        **settings: Unpack[Settings[OutputT, DepsT]],
    ) -> None: ...
    def __init__(
        self,
        model: Model | str,
        *,
        name: str = "agent",
        description: str = "",
        instructions: Instructions[DepsT] = None,
        tools: Iterable[Any] = (),
        handoffs: Iterable[Agent[Any, Any]] = (),
        output_type: Any = None,
        deps_type: Any = None,
        validators: Sequence[Callable[..., object]] = (),
        tool_choice: ToolChoice = "auto",
        reasoning_effort: Effort = None,
        budget: Budget | None = None,
        journal: Journal | None = None,
        approver: Callable[[ToolCall], Any] | None = None,
        hooks: Sequence[Hooks] = (),
        allow_empty_answer: bool = False,
    ) -> None:
        if not (isinstance(instructions, str | None) or callable(instructions)):
            kind = type(instructions).__name__
            raise ConfigError(f"instructions must be text or a function, not a {kind}.")
        if not isinstance(journal, Journal | None):
            raise ConfigError("journal must be a SQLiteJournal(path).")
        self.model = model if isinstance(model, Model) else Model(model)
        self.name, self.description = name, description
        self.instructions = (
            instructions if callable(instructions) else encodable(instructions or "")
        )
        self.output_type, self.deps_type, self.validators = output_type, deps_type, validators
        self.output = Output(output_type, validators)
        known, self.tool_sources = collect(tools)
        self.tools = by_name(known, self.output.schema)
        self.handoffs = list(handoffs) if isinstance(handoffs, Iterable) else [handoffs]
        self.reasoning_effort = checked_effort(reasoning_effort)
        self.budget = Budget().overridden_by(budget)
        self.journal = journal
        self.approver = approver
        self.hooks = checked_hooks(hooks)
        self.allow_empty_answer = allow_empty_answer
        self.tool_choice: Choice = "auto"
        self.tool_choice = settled_choice(self.config(), tool_choice)
        self._memory = MemoryJournal()

    def conversation(self, id: str) -> Conversation[OutputT, DepsT]:
        """The conversation of this id, in the journal or else in this agent's memory."""
        return Conversation(id, self.config, self.journal or self._memory)

    @overload
    async def resume(
        self: Agent[OutputT, None], run_id: str, *, deps: Any = ..., **o: Unpack[ResumeOptions]
    ) -> Result[OutputT]: ...
    @overload
    async def resume(
        self, run_id: str, *, deps: DepsT, **o: Unpack[ResumeOptions]
    ) -> Result[OutputT]: ...
    async def resume(self, run_id: str, **options: Any) -> Result[OutputT]:
        """Go on with a run that was paused, wrapped up, cancelled, failed or killed."""
        return await self._launch().resume(run_id, options)

    @overload
    def resume_sync(
        self: Agent[OutputT, None], run_id: str, *, deps: Any = ..., **o: Unpack[ResumeOptions]
    ) -> Result[OutputT]: ...
    @overload
    def resume_sync(
        self, run_id: str, *, deps: DepsT, **o: Unpack[ResumeOptions]
    ) -> Result[OutputT]: ...
    def resume_sync(self, run_id: str, **options: Any) -> Result[OutputT]:
        return run_blocking(lambda: self.resume(run_id, **options))

    @overload
    def resume_stream(
        self: Agent[OutputT, None], run_id: str, *, deps: Any = ..., **o: Unpack[ResumeOptions]
    ) -> RunStream[OutputT]: ...
    @overload
    def resume_stream(
        self, run_id: str, *, deps: DepsT, **o: Unpack[ResumeOptions]
    ) -> RunStream[OutputT]: ...
    def resume_stream(self, run_id: str, **options: Any) -> RunStream[OutputT]:
        return RunStream(launch := self._launch(), lambda: launch.resume(run_id, options))

    def discard(self, run_id: str) -> None:
        """Forget a run that will not be resumed, in the journal or in this agent's memory."""
        (self.journal or self._memory).delete(run_id)

    def as_tool(
        self,
        name: str,
        description: str,
        *,
        requires_approval: bool = False,
        enabled: Callable[[RunContext], bool | Awaitable[bool]] | None = None,
    ) -> SubAgent:
        """This agent as a tool for another, whose budget it then spends."""
        return SubAgent(self.config, name, description, requires_approval, enabled)

    @overload
    def clone(
        self, *, model: Model | str = ..., **changes: Unpack[Settings[OutputT, DepsT]]
    ) -> Agent[OutputT, DepsT]: ...
    @overload
    def clone(
        self,
        *,
        model: Model | str = ...,
        output_type: TypeForm[NewOutput],
        **changes: Unpack[Settings[NewOutput, DepsT]],
    ) -> Agent[NewOutput, DepsT]: ...
    def clone(self, **changes: Any) -> Agent[Any, DepsT]:
        """A copy with other settings. It shares this agent's conversations and paused runs."""
        names = {"model", "output_type", "deps_type", *Settings.__optional_keys__}
        if unknown := changes.keys() - names:
            raise ConfigError(f"An agent has no setting {min(unknown)!r}.")
        settings = {name: getattr(self, name) for name in names}
        settings["tools"] = [*self.tools.values(), *self.tool_sources]
        twin: Agent[Any, DepsT] = Agent(**settings | changes)
        twin._memory = self._memory
        return twin

    def config(self) -> AgentConfig:
        """The settings as they stand, which a run keeps to from its start."""
        tools = self.tools
        if self.handoffs:
            tools = by_name([*tools.values(), *self._hand_offs()], self.output.schema)
        return AgentConfig(
            name=self.name,
            model=self.model,
            instructions=self.instructions,
            tools=tools,
            tool_sources=tuple(self.tool_sources),
            output=self.output,
            tool_choice=self.tool_choice,
            effort=self.reasoning_effort,
            budget=self.budget,
            approver=self.approver,
            hooks=self.hooks,
            allow_empty_answer=self.allow_empty_answer,
            needs_deps=self.deps_type not in (None, type(None)),
        )

    def _hand_offs(self) -> list[HandOff]:
        if not all(isinstance(each, Agent) for each in self.handoffs):
            raise ConfigError("handoffs must be a list of agents.")
        names = [self.name, *(each.name for each in self.handoffs)]
        if len(set(names)) < len(names):
            raise ConfigError("A hand-off finds its agent by name. Give each a different name=.")
        return [HandOff(each.config, each.name, each.description) for each in self.handoffs]

    def _launch(self) -> Launch:
        return Launch(self.config(), self.journal or self._memory)

    async def _start(
        self, launch: Launch, prompt: Prompt, options: Mapping[str, Any]
    ) -> Result[OutputT]:
        return await launch.start(prompt, options)
