"""Functions as tools."""

from __future__ import annotations

import inspect
import os
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from copy import copy
from functools import partial
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Generic,
    ParamSpec,
    Protocol,
    TypedDict,
    TypeVar,
    Unpack,
    overload,
    runtime_checkable,
)

from ..context import RunContext
from ..core.spec import ToolSpec
from ..errors import ConfigError, check_positive
from ..request import ToolSchema
from ..util.aio import is_async
from .from_schema import SchemaSignature
from .retry import checked_policy
from .signature import Signature

if TYPE_CHECKING:
    from tenacity import BaseRetrying

P = ParamSpec("P")
Rest = ParamSpec("Rest")
R = TypeVar("R")
MAX_RESULT_CHARACTERS = 50_000


class ToolError(Exception):
    """Raise it in a tool to give the model this message, as an error, with nothing added."""


class BaseTool:
    """Anything that a model can call."""

    is_agent = False
    runs_in_thread = False

    def __init__(
        self,
        schema: ToolSchema,
        *,
        requires_approval: bool | Callable[..., bool | Awaitable[bool]] = False,
        idempotent: bool = False,
        sequential: bool = False,
        timeout: float | None = None,
        max_characters: int = MAX_RESULT_CHARACTERS,
        polls: bool = False,
        retry: Any = None,
        folder: str | os.PathLike[str] = "",
        on_demand: bool | None = False,
        enabled: Callable[[RunContext], bool | Awaitable[bool]] | None = None,
    ) -> None:
        if not (enabled is None or callable(enabled)):
            raise ConfigError("enabled is a function of the RunContext.")
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", schema.name):
            raise ConfigError(
                f"{schema.name!r} cannot name a tool: use up to 64 ASCII letters, digits, _ and -, "
                "as in tool(function, name='search')."
            )
        check_positive("timeout", timeout, whole=False)
        check_positive("max_characters", max_characters, whole=True)
        self.name, self.requires_approval, self.enabled = schema.name, requires_approval, enabled
        self.timeout, self.max_characters, self.on_demand = timeout, max_characters, on_demand
        self.retry: BaseRetrying | None = None if retry is None else checked_policy(retry)
        where = os.path.realpath(folder) if folder else ""
        self.spec = ToolSpec(
            schema, bool(requires_approval), idempotent, sequential, self.is_agent, polls, where
        )

    def bind(self, arguments: dict[str, Any], context: RunContext) -> partial[Any]:
        """The call, ready to make. Raises `InvalidArguments`."""
        raise NotImplementedError


class Options(TypedDict, total=False):
    requires_approval: bool | Callable[..., bool | Awaitable[bool]]
    """True, or a function that takes any of the tool's parameters and says if this call does.

    If that raises `ToolError`, the call fails and no one is asked.
    """
    idempotent: bool
    """It is safe to run again when its outcome is unknown."""
    sequential: bool
    """It runs alone, in the order that the model called it."""
    timeout: float | None
    max_characters: int
    """A longer result loses its middle."""
    polls: bool
    """The same call with the same result is no loop."""
    retry: Any
    """A tenacity policy. A call that raises is tried again by it, with no turn of the model."""
    folder: str | os.PathLike[str]
    """Where it acts, if not in the working directory. An approval is good only for that folder."""
    on_demand: bool | None
    """The model sees only its name until it loads it. None means: if there are many such tools."""
    enabled: Callable[[RunContext], bool | Awaitable[bool]] | None
    """Asked before each step. A tool that is off is neither offered nor run."""


class Tool(BaseTool, Generic[P, R]):
    """A function with its schema. It can still be called."""

    _options: Options
    _parameters: Mapping[str, Any] | None

    def __init__(
        self,
        function: Callable[P, R],
        name: str | None = None,
        description: str | None = None,
        *,
        parameters: Mapping[str, Any] | None = None,
        **options: Unpack[Options],
    ) -> None:
        if isinstance(function, Tool):
            parameters = function._parameters if parameters is None else parameters
            name, options = name or function.name, function._options | options
            description = description or function.spec.schema.description
            function = function.function
        elif inner := _tool_within(function):  # wrapping a tool must not lift its approval
            name, options = name or inner.name, inner._options | options
        if isinstance(function, classmethod | staticmethod):
            raise ConfigError(f"Put @{type(function).__name__} above @tool, not below it.")
        if not callable(function):
            raise ConfigError(f"{function!r} cannot be a tool. Give a function or a toolkit.")
        named = function.func if isinstance(function, partial) else function
        name = name or getattr(named, "__name__", type(named).__name__)
        self.function: Callable[P, R] = function
        self._parameters, self._options = parameters, options
        self._signature = _signature_of(function, name, parameters)
        self.runs_in_thread = not is_async(function)
        self.is_unbound = self._signature.is_unbound
        self.__name__, self.__doc__, self.__wrapped__ = name, function.__doc__, function
        schema = ToolSchema(
            name, description or self._signature.description, self._signature.schema
        )
        super().__init__(schema, **options)
        if callable(rule := self.requires_approval):
            _check_rule(
                rule,
                [*inspect.signature(function).parameters, *schema.parameters["properties"]],
                name,
            )

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    @overload
    def __get__(self, instance: None, owner: type) -> Tool[P, R]: ...
    @overload
    def __get__(
        self: Tool[Concatenate[Any, Rest], R], instance: object, owner: type
    ) -> Tool[Rest, R]: ...
    def __get__(self, instance: object, owner: type | None = None) -> Tool[..., R]:
        if instance is None or not self.is_unbound:
            return self
        bound: Tool[..., R] = copy(self)
        bound.function, bound.is_unbound = self.function.__get__(instance), False
        bound.__wrapped__ = bound.function
        return bound

    def bind(self, arguments: dict[str, Any], context: RunContext) -> partial[Any]:
        positional, named = self._signature.bind(arguments, context)
        return partial(self.function, *positional, **named)


def _signature_of(
    function: Callable[..., Any], name: str, parameters: Mapping[str, Any] | None
) -> Signature | SchemaSignature:
    if parameters is None:
        return Signature(function, name)
    return SchemaSignature(function, name, parameters)


def _check_rule(rule: Callable[..., Any], names: list[str], name: str) -> None:
    own = dict.fromkeys(names)
    for wanted in inspect.signature(rule).parameters.values():
        is_required = wanted.default is wanted.empty and wanted.kind is not wanted.VAR_KEYWORD
        if is_required and wanted.name not in own:
            raise ConfigError(
                f"requires_approval takes {wanted.name!r}, but {name}'s parameters are "
                f"{', '.join(own) or 'none'}. Use their names, or **arguments."
            )


def _tool_within(function: object) -> Tool[..., Any] | None:
    inner = (
        function.func if isinstance(function, partial) else getattr(function, "__wrapped__", None)
    )
    return inner if inner is None or isinstance(inner, Tool) else _tool_within(inner)


@runtime_checkable
class ToolSource(Protocol):
    """A toolkit whose tools are known only once it has connected to something."""

    async def list_tools(self) -> Iterable[BaseTool]: ...


@overload
def tool(
    function: Callable[P, R],
    /,
    *,
    name: str = ...,
    description: str = ...,
    parameters: Mapping[str, Any] = ...,
    **options: Unpack[Options],
) -> Tool[P, R]: ...
@overload
def tool(
    name: str | None = None,
    description: str | None = None,
    *,
    parameters: Mapping[str, Any] = ...,
    **options: Unpack[Options],
) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(*args: Any, **options: Any) -> Any:
    """Make a function a tool. Its type hints give the schema, and its docstring the descriptions.

    Write `@tool`, `@tool(name=..., ...)` or `tool(function, ...)`. With `parameters`, a JSON
    schema, the function takes keyword arguments, which are checked against that.
    """
    if args and not isinstance(args[0], str | None):
        return Tool(*args, **options)
    return lambda function: Tool(function, *args, **options)


def collect(items: Iterable[Any]) -> tuple[list[BaseTool], list[ToolSource]]:
    """Sort what was given as `tools=`, opening toolkits and wrapping plain functions."""
    if isinstance(items, str) or not isinstance(items, Iterable):
        raise ConfigError("tools must be a list, as in tools=[get_weather].")
    tools: list[BaseTool] = []
    sources: list[ToolSource] = []
    for item in items:
        if inspect.ismethod(item) and isinstance(item.__func__, Tool):  # under @classmethod
            item = item.__func__.__get__(item.__self__, type)
        if isinstance(item, ToolSource):
            sources.append(item)
        elif isinstance(item, Iterable) and not isinstance(item, str | dict):
            more_tools, more_sources = collect(item)
            tools, sources = tools + more_tools, sources + more_sources
        else:
            tools.append(item if isinstance(item, BaseTool) else Tool(item))
            if getattr(tools[-1], "is_unbound", False):
                raise ConfigError(f"{tools[-1].name} is a method. Take it from an instance.")
    return tools, sources


def by_name(tools: Iterable[BaseTool], output: ToolSchema | None) -> dict[str, BaseTool]:
    named: dict[str, BaseTool] = {}
    for each in tools:
        if each.name in named or (output and each.name == output.name):
            raise ConfigError(
                f"Two tools are named {each.name!r}. Rename one, as in tool(function, name=...)."
            )
        named[each.name] = each
    return named
