"""Read a function's signature and docstring as a tool's parameters."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from types import SimpleNamespace, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from pydantic import ConfigDict, Field, PydanticUserError, TypeAdapter, create_model
from pydantic.fields import FieldInfo

from ..context import RunContext
from ..errors import ConfigError
from .docstrings import read_docstring
from .json_schema import for_pydantic, inlined, validated

_STRICT = ConfigDict(extra="forbid", coerce_numbers_to_str=True)


def classes_of(parameter: inspect.Parameter, function: Callable[..., Any]) -> set[Any]:
    """The classes that a parameter may be. Raises `ConfigError` if its type cannot be resolved."""
    return _classes(_hint(parameter, _innermost(function)))


def wants_context(parameter: inspect.Parameter, function: Callable[..., Any]) -> bool:
    try:
        return RunContext in classes_of(parameter, function)
    except ConfigError:
        return False


class Signature:
    def __init__(self, function: Callable[..., Any], name: str) -> None:
        inner = _innermost(function)
        if inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner):
            raise ConfigError(f"{name} is a generator, so it cannot be a tool. Return one value.")
        try:
            parameters = list(inspect.signature(function).parameters.values())
        except (TypeError, ValueError):
            raise ConfigError(f"{name} has no signature to read. Wrap it in a function.") from None
        self.is_unbound = bool(parameters) and parameters[0].name in ("self", "cls")
        # What a partial has fixed is not the model's to choose.
        fixed = function.keywords if isinstance(function, functools.partial) else {}
        self._parameters = [p for p in parameters[self.is_unbound :] if p.name not in fixed]
        fields = self._fields(inner, name)
        self._injected = {n for n in range(len(self._parameters)) if f"p{n}" not in fields}
        try:
            self._adapter = TypeAdapter(create_model(name, __config__=_STRICT, **fields))
            self.schema = inlined(self._adapter.json_schema())
        except (PydanticUserError, TypeError) as error:
            raise ConfigError(
                f"{name} has a parameter that cannot come from JSON. Use plain types, dataclasses "
                f"or pydantic models, and pass other objects through RunContext.deps. "
                f"({str(error).partition('. ')[0]})"
            ) from error
        del self.schema["additionalProperties"]
        self.description = self._describe(function)

    def _fields(self, inner: Any, name: str) -> dict[str, Any]:
        """Numbered and aliased, because a parameter may have a name that pydantic keeps."""
        fields: dict[str, Any] = {}
        for number, parameter in enumerate(self._parameters):
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                raise ConfigError(
                    f"{name} takes {parameter}, which no schema describes. Name each parameter."
                )
            if RunContext not in _classes(hint := _hint(parameter, inner)):
                default = ... if parameter.default is parameter.empty else parameter.default
                field = Field(alias=parameter.name, **_described_in(hint))
                fields[f"p{number}"] = (Annotated[for_pydantic(hint), field], default)
        return fields

    def _describe(self, function: Any) -> str:
        """Describe the parameters in the schema, and return the tool's own description."""
        description, parameters = read_docstring(function)
        for name, words in parameters.items():
            if (described := self.schema["properties"].get(name)) is not None:
                both = dict.fromkeys(filter(None, (words, described.get("description"))))
                described["description"] = " ".join(both)
            elif name not in inspect.signature(function).parameters:  # a note among the entries
                description += f"\n{name}: {words}"
        return description.strip()

    def bind(
        self, arguments: dict[str, Any], context: RunContext
    ) -> tuple[list[Any], dict[str, Any]]:
        model = validated(self._adapter, self.schema, arguments)
        positional, named = [], {}
        for number, parameter in enumerate(self._parameters):
            if number in self._injected:
                value = context
            elif f"p{number}" in model.model_fields_set or _is_pydantics(parameter.default):
                value = getattr(model, f"p{number}")
            else:
                value = parameter.default  # the very object, not pydantic's copy
            if parameter.kind is parameter.POSITIONAL_ONLY:
                positional.append(value)
            else:
                named[parameter.name] = value
        return positional, named


def _described_in(hint: Any) -> dict[str, Any]:
    """The text in `Annotated[int, "..."]` or in its `Doc(...)`, also within a union."""
    members = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
    notes = [
        note for each in members if get_origin(each) is Annotated for note in get_args(each)[1:]
    ]
    texts = [getattr(note, "documentation", note) for note in notes]
    if not (texts := [text for text in texts if isinstance(text, str)]):
        return {}
    texts += [
        note.description for note in notes if isinstance(note, FieldInfo) and note.description
    ]
    return {"description": " ".join(texts)}


def _is_pydantics(default: object) -> bool:
    return default is inspect.Parameter.empty or isinstance(default, FieldInfo)


def _innermost(function: Any) -> Any:
    while isinstance(function, functools.partial):
        function = function.func
    if not (inspect.isroutine(function) or inspect.isclass(function)):
        function = type(function).__call__
    return inspect.unwrap(function)


def _classes(hint: Any) -> set[Any]:
    if get_origin(hint) is Annotated:
        return _classes(get_args(hint)[0])
    if get_origin(hint) in (Union, UnionType):
        return {each for member in get_args(hint) for each in _classes(member)}
    if alias_of := getattr(hint, "__value__", None):  # a `type` statement
        return _classes(alias_of)
    return {get_origin(hint) or hint}


def _hint(parameter: inspect.Parameter, function: Any) -> Any:
    if parameter.annotation is parameter.empty:
        return Any
    holder = SimpleNamespace(__annotations__={"hint": parameter.annotation})
    names = {"RunContext": RunContext, **getattr(function, "__globals__", {})}
    try:
        return get_type_hints(holder, names, _enclosing_names(function), include_extras=True)[
            "hint"
        ]
    except (NameError, AttributeError, SyntaxError, TypeError) as error:
        raise ConfigError(
            f"The type of {function.__name__}'s parameter {parameter.name!r} cannot be resolved "
            f"({error}). Import or define it before the function, outside TYPE_CHECKING."
        ) from None


def _enclosing_names(function: Any) -> dict[str, Any]:
    """A postponed annotation may name a type that is local to the function around the tool."""
    names: dict[str, Any] = {}
    qualified, frame = getattr(function, "__qualname__", ""), inspect.currentframe()
    while "." in qualified and frame:
        if qualified.startswith(f"{frame.f_code.co_qualname}."):
            names = dict(frame.f_locals) | names
        frame = frame.f_back
    return names
