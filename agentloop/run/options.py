"""What can be said to one run, checked before anything is spent."""

from __future__ import annotations

import inspect
import json
import re
import secrets
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypedDict

from ..core.budget.limits import Budget
from ..core.spec import KEYWORD_CHOICES
from ..errors import ConfigError
from ..history import Prompt, conversation
from ..messages import Message
from ..request import EFFORTS
from ..tools.tool import BaseTool, Tool

if TYPE_CHECKING:
    from ..agent import Agent

ToolChoice = str | Mapping[str, Any] | BaseTool | Callable[..., Any]


class RunOptions(TypedDict, total=False):
    history: Iterable[Any] | None
    """An earlier `result.messages`, OpenAI-style dicts or the SDK's message objects."""
    deps: Any
    run_id: str | None
    tool_choice: ToolChoice | None
    reasoning_effort: str | None
    budget: Budget | None
    """Overrides the agent's, field by field."""
    conversation_id: str | None
    user_id: str | None
    metadata: Mapping[str, Any] | None


class ResumeOptions(TypedDict, total=False):
    approve: Iterable[str]
    deny: Iterable[str] | Mapping[str, str]
    """Call ids, or a map from ids to reasons."""
    deps: Any
    budget: Budget | None


class Opening(NamedTuple):
    run_id: str
    messages: list[Message]
    budget: Budget
    tool_choice: ToolChoice
    effort: str | None
    labels: dict[str, Any]


def opening(agent: Agent[Any], prompt: Prompt, options: RunOptions) -> Opening:
    _refuse_unknown(options, RunOptions)
    run_id, choice = options.get("run_id"), options.get("tool_choice")
    if run_id is not None and not (isinstance(run_id, str) and run_id and run_id.isprintable()):
        raise ConfigError(f"run_id must be a line of text, not {run_id!r}.")
    given: Mapping[str, Any] = options
    labels: dict[str, Any] = {
        key: str(given[key]) for key in ("conversation_id", "user_id") if given.get(key) is not None
    }
    if metadata := options.get("metadata"):
        if not isinstance(metadata, Mapping):
            raise ConfigError("metadata must be a dict.")
        labels["metadata"] = json.loads(json.dumps(dict(metadata), default=str))
    return Opening(
        run_id or secrets.token_hex(8),
        conversation(options.get("history"), prompt, agent.instructions),
        agent.budget.overridden_by(options.get("budget")),
        agent.tool_choice if choice is None else settled_choice(agent, choice),
        checked_effort(options.get("reasoning_effort")) or agent.reasoning_effort,
        labels,
    )


def decisions(options: ResumeOptions) -> tuple[list[str], dict[str, str]]:
    """The ids that are approved, and those that are denied with their reasons."""
    _refuse_unknown(options, ResumeOptions)
    approve, deny = options.get("approve") or (), options.get("deny") or ()
    approved, denied = ([ids] if isinstance(ids, str) else list(ids) for ids in (approve, deny))
    if not all(isinstance(call_id, str) for call_id in approved + denied):
        raise ConfigError("approve and deny take call ids, as in approve=[call.id].")
    return approved, {key: str(deny[key]) if isinstance(deny, Mapping) else "" for key in denied}


def _refuse_unknown(options: Mapping[str, object], known: Any) -> None:
    if unknown := options.keys() - known.__optional_keys__:
        names = ", ".join(sorted(known.__optional_keys__))
        raise ConfigError(f"There is no option {min(unknown)!r}. The options are: {names}.")


def checked_effort(effort: str | None) -> str | None:
    if effort not in (None, *EFFORTS):
        raise ConfigError(f"reasoning_effort must be one of {', '.join(EFFORTS)}, not {effort!r}.")
    return effort


def is_chooser(choice: object) -> bool:
    return callable(choice) and not isinstance(choice, BaseTool)


def settled_choice(agent: Agent[Any], choice: ToolChoice) -> ToolChoice:
    """A keyword, a tool's name, or a function to ask at each step."""
    for name, each in agent.tools.items():
        if isinstance(each, Tool) and each.function == choice:
            return name
    if callable(choice) and is_chooser(choice):
        # A tool that was left out of `tools` must not be run as if it were a chooser.
        required = [
            p for p in inspect.signature(choice).parameters.values() if p.default is p.empty
        ]
        if len(required) == 1 and re.search(
            "Run(State|Context)|_empty|Any", str(required[0].annotation)
        ):
            return choice
    output = [agent.output.schema.name] if agent.output.schema else []
    return checked_choice(choice, None if agent.tool_sources else [*agent.tools, *output])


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
