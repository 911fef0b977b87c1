"""What can be said to one run, checked before anything is spent."""

from __future__ import annotations

import inspect
import json
import secrets
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypedDict

from pydantic_core import to_json

from ..context import RunContext, RunState
from ..core.budget.limits import Budget
from ..core.resume import Decisions
from ..core.spec import KEYWORD_CHOICES, Overrides
from ..errors import ConfigError
from ..history import Prompt, conversation
from ..messages import Message, ToolCall
from ..request import EFFORTS
from ..thinking import AUTO, ThinkingPolicy
from ..tools.signature import classes_of
from ..tools.tool import BaseTool, Tool
from ..util.text import encodable
from .config import AgentConfig, Choice, Effort, level_of

ToolChoice = str | Mapping[str, Any] | BaseTool | Callable[..., Any]


class RunOptions(TypedDict, total=False):
    """`deps` stands apart from these, since its type is the agent's."""

    history: Iterable[Any] | None
    """An earlier `result.messages`, OpenAI-style dicts or the SDK's message objects."""
    run_id: str | None
    tool_choice: ToolChoice | None
    reasoning_effort: Effort
    budget: Budget | None
    """Overrides the agent's, field by field."""
    conversation_id: str | None
    user_id: str | None
    metadata: Mapping[str, Any] | None


class ResumeOptions(TypedDict, total=False):
    approve: Iterable[str] | Mapping[str, bool | Mapping[str, Any]]
    """Call ids, or a map from ids to True, False or the arguments to run the call with."""
    deny: Iterable[str] | Mapping[str, str]
    """Call ids, or a map from ids to reasons."""
    moved: bool
    """The run now works in another folder, and the decisions given here are about that one."""
    budget: Budget | None


@dataclass(frozen=True, slots=True)
class RunSettings:
    """What one run starts with, in this process or on Temporal."""

    run_id: str
    messages: list[Message]
    budget: Budget
    tool_choice: Choice
    effort: Effort
    deps: Any
    labels: dict[str, Any]

    def overrides(self) -> Overrides:
        """The part that is data, and goes in the run's first fact."""
        live = {"deps": self.deps, "pool": self.budget.pool}
        overrides = Overrides(
            budget=self.budget.settings,
            effort=level_of(self.effort),
            needs=tuple(name for name, value in live.items() if value is not None),
        )
        if isinstance(self.tool_choice, str):
            overrides["tool_choice"] = self.tool_choice
        return overrides


def run_settings(config: AgentConfig, prompt: Prompt, options: Mapping[str, Any]) -> RunSettings:
    _refuse_unknown(options, RunOptions)
    run_id, choice = options.get("run_id"), options.get("tool_choice")
    if run_id is not None and not (isinstance(run_id, str) and run_id and run_id.isprintable()):
        raise ConfigError(f"run_id must be a line of text, not {run_id!r}.")
    instructions = config.instructions if isinstance(config.instructions, str) else ""
    return RunSettings(
        run_id or secrets.token_hex(8),
        conversation(options.get("history"), prompt, instructions),
        config.budget.overridden_by(options.get("budget")),
        config.tool_choice if choice is None else settled_choice(config, choice),
        checked_effort(options.get("reasoning_effort")) or config.effort,
        options.get("deps"),
        _labels(options),
    )


def turn_settings(
    config: AgentConfig,
    conversation_id: str,
    prompt: Prompt,
    options: Mapping[str, Any],
    *,
    is_first: bool,
) -> RunSettings:
    if options.get("conversation_id") not in (None, conversation_id):
        raise ConfigError("A conversation's turns have its own id as their conversation_id.")
    settings = run_settings(config, prompt, {**options, "conversation_id": conversation_id})
    if len(settings.messages) > 1 and not is_first:
        raise ConfigError("A conversation keeps its own history. Only its first turn takes one.")
    if any(message.role == "system" for message in settings.messages):
        raise ConfigError("A conversation holds no system message. Give that as instructions.")
    return settings


def _labels(options: Mapping[str, Any]) -> dict[str, Any]:
    names = ("conversation_id", "user_id")
    labels: dict[str, Any] = {
        n: encodable(str(options[n])) for n in names if options.get(n) is not None
    }
    if metadata := options.get("metadata"):
        if not isinstance(metadata, Mapping):
            raise ConfigError("metadata must be a dict.")
        labels["metadata"] = json.loads(json.dumps(dict(metadata), default=str))
    return labels


def decisions(options: Mapping[str, Any]) -> Decisions:
    _refuse_unknown(options, ResumeOptions)
    verdicts, reasons = _by_id(options.get("approve"), True), _by_id(options.get("deny"), "")
    for call_id, verdict in verdicts.items():
        if not isinstance(verdict, bool | Mapping):
            raise ConfigError(
                f"approve maps {call_id!r} to True, False or a dict of arguments, not to "
                f"{verdict!r:.60}."
            )
    for call_id, reason in reasons.items():
        if isinstance(reason, bool):
            raise ConfigError(f"deny maps {call_id!r} to a reason. For True or False, use approve.")
    denied = {call_id: "" for call_id, verdict in verdicts.items() if verdict is False}
    denied |= {call_id: encodable(str(reason or "")) for call_id, reason in reasons.items()}
    approved = [call_id for call_id, verdict in verdicts.items() if verdict is not False]
    changed = {
        i: as_arguments(given) for i, given in verdicts.items() if isinstance(given, Mapping)
    }
    return Decisions(approved, denied, changed, bool(options.get("moved")))


def as_arguments(given: Mapping[str, Any]) -> dict[str, Any]:
    """As a model would have sent them, so that they can be stored."""
    try:
        call = ToolCall.parse("", "", to_json(dict(given)).decode())
    except ValueError as error:
        raise ConfigError(f"A call's arguments must be JSON data: {error}") from None
    if call.malformed is not None:
        raise ConfigError(f"A call's arguments must be JSON data, not {call.malformed:.60}.")
    return call.arguments


def _by_id(given: Any, default: object) -> Mapping[str, object]:
    ids = [given] if isinstance(given, str) else given or ()
    ids = list(ids) if isinstance(ids, Iterable) else [ids]
    if not all(isinstance(call_id, str) for call_id in ids):
        raise ConfigError("approve and deny take call ids, as in approve=[call.id].")
    return given if isinstance(given, Mapping) else dict.fromkeys(ids, default)


def _refuse_unknown(options: Mapping[str, object], known: Any) -> None:
    if unknown := options.keys() - (keys := {"deps", *known.__optional_keys__}):
        names = ", ".join(sorted(keys))
        raise ConfigError(f"There is no option {min(unknown)!r}. The options are: {names}.")


def checked_effort(effort: Effort) -> Effort:
    if isinstance(effort, type):
        raise ConfigError(f"reasoning_effort takes an instance: write {effort.__name__}().")
    if isinstance(effort, ThinkingPolicy):
        checked_level(effort.effort)
        for bar in (effort.call_confidence, effort.answer_confidence):
            if not (isinstance(bar, int | float) and 0 < bar <= 1):
                raise ConfigError(f"A confidence is above 0 and at most 1, not {bar!r}.")
    elif not callable(effort):
        checked_level(effort)
    return effort


def checked_level(level: object) -> str | None:
    if level is None or (isinstance(level, str) and level in (AUTO, *EFFORTS)):
        return level
    raise ConfigError(
        f"reasoning_effort must be one of {', '.join((AUTO, *EFFORTS))}, a function that returns "
        f"one, or a {ThinkingPolicy.__name__}, not {level!r}."
    )


def settled_choice(config: AgentConfig, choice: ToolChoice) -> Choice:
    for name, each in config.tools.items():
        if isinstance(each, Tool) and each.function == choice:
            return name
    if callable(choice) and _is_chooser(choice):
        return choice
    output = [config.output.schema.name] if config.output.schema else []
    return checked_choice(choice, None if config.tool_sources else [*config.tools, *output])


def _is_chooser(function: Callable[..., Any]) -> bool:
    """A tool that was left out of `tools` must not be run as if it were a chooser."""
    if isinstance(function, BaseTool):
        return False
    parameters = inspect.signature(function).parameters.values()
    required = [each for each in parameters if each.default is each.empty]
    if len(required) != 1:
        return False
    try:
        classes = classes_of(required[0], function)
    except ConfigError:  # a name that only type checkers see, where a tool's would have to resolve
        return True
    return bool({RunState, RunContext, Any, object} & classes)


def checked_choice(choice: object, names: Collection[str] | None) -> str:
    """A keyword or a tool's name. `names` is None while the tools are not all known."""
    name = choice
    if isinstance(choice, Mapping):
        function = choice.get("function", choice)
        name = function.get("name") if isinstance(function, Mapping) else None
    elif not isinstance(choice, str):
        name = getattr(choice, "name", getattr(choice, "__name__", None))
    if not isinstance(name, str) or (names is not None and name not in (*KEYWORD_CHOICES, *names)):
        raise ConfigError(
            f"tool_choice must be 'auto', 'none', 'required' or one of the tools "
            f"({', '.join(names or ()) or 'there are none'}), not {name or choice!r}."
        )
    if name == "required" and names is not None and not names:
        raise ConfigError("tool_choice='required' needs at least one tool.")
    return name
