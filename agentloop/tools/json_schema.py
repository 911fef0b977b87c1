"""Python types as JSON schemas, and a model's arguments as Python values."""

from __future__ import annotations

import math
import re
import sys
import typing
from functools import cache
from types import UnionType
from typing import Any
from urllib.parse import unquote

import typing_extensions
from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_json

from ..markup.arguments import fitted
from ..util.text import clip

_NAMED_SCHEMAS = ("properties", "patternProperties")
_LEFT_OUT = ("title", "$defs", "definitions", "$schema", "discriminator")
_DATA = ("default", "const", "enum", "examples")


class InvalidArguments(ValueError):
    """Its text is written for the model."""


def inlined(schema: dict[str, Any]) -> dict[str, Any]:
    """Put a schema in the words that every server knows, and drop titles, which cost tokens.

    References are resolved, `oneOf` becomes `anyOf`, and `const` an `enum` of one. A type that
    contains itself keeps its reference. One that leads nowhere is left out.
    """
    recursive = list[str]()

    def walk(node: Any, within: tuple[str, ...]) -> Any:
        if isinstance(node, list):
            return [walk(item, within) for item in node]
        if not isinstance(node, dict):
            return node
        if isinstance(reference := node.get("$ref"), str) and reference != "#":
            siblings = {key: value for key, value in node.items() if key != "$ref"}
            if reference not in within:
                return walk(_target(schema, reference) | siblings, (*within, reference))
            recursive.append(reference)
            node = node | {"$ref": f"#/$defs/{_name_of(reference)}"}
        result = {}
        for key, value in _in_common_words(node).items():
            if key in _NAMED_SCHEMAS and isinstance(value, dict):
                result[key] = {field: walk(inner, within) for field, inner in value.items()}
            else:
                result[key] = value if key in _DATA else walk(value, within)
        return result

    result: dict[str, Any] = walk(schema, ())
    for reference in recursive:  # the list grows as more are found
        if (name := _name_of(reference)) not in result.setdefault("$defs", {}):
            result["$defs"][name] = walk(_target(schema, reference), (reference,))
    return result


def _target(schema: dict[str, Any], reference: str) -> dict[str, Any]:
    """What a JSON pointer leads to."""
    node: Any = schema
    try:
        for part in unquote(reference).removeprefix("#/").split("/"):
            key = part.replace("~1", "/").replace("~0", "~")
            node = node[int(key) if isinstance(node, list) else key]
    except (LookupError, TypeError, ValueError):
        return {}
    return node if isinstance(node, dict) else {}


def _name_of(reference: str) -> str:
    return re.sub(r"[^\w-]", ".", reference.removeprefix("#/").removeprefix("$defs/"))


def _in_common_words(node: dict[str, Any]) -> dict[str, Any]:
    result = {}
    for key, value in node.items():
        if key == "oneOf" and "anyOf" not in node:
            key = "anyOf"
        elif key == "const" and "enum" not in node:
            key, value = "enum", [value]
        is_unsayable = isinstance(value, float) and not math.isfinite(value)  # in JSON
        if key not in _LEFT_OUT and not is_unsayable:
            result[key] = value
    if node.get("type") == "array" and "prefixItems" not in node:
        result.setdefault("items", {})  # OpenAI and Gemini refuse an array without them
    return result


def validated(adapter: TypeAdapter[Any], schema: dict[str, Any], arguments: dict[str, Any]) -> Any:
    try:
        return adapter.validate_json(to_json(fitted(arguments, schema)))
    except ValidationError as error:
        raise InvalidArguments(_explain(error.errors(include_url=False), schema)) from None


def for_pydantic(hint: Any, within: tuple[Any, ...] = ()) -> Any:
    """Before Python 3.12, pydantic refuses the standard `TypedDict`. This gives it an equal one."""
    if sys.version_info >= (3, 12) or hint in within:
        return hint
    if typing.is_typeddict(hint):
        return _typed_dict(hint, within)
    if not (arguments := typing.get_args(hint)) or typing.get_origin(hint) is typing.Literal:
        return hint
    changed = tuple(for_pydantic(each, within) for each in arguments)
    if all(new is old for new, old in zip(changed, arguments, strict=True)):
        return hint
    origin = typing.get_origin(hint)
    return (typing.Union if origin is UnionType else origin)[
        changed[0] if len(changed) == 1 else changed
    ]


@cache
def _typed_dict(standard: Any, within: tuple[Any, ...]) -> Any:
    fields = {}
    for name, hint in typing.get_type_hints(standard, include_extras=True).items():
        hint = for_pydantic(hint, (*within, standard))
        is_marked = typing.get_origin(hint) in (typing.Required, typing.NotRequired)
        is_optional = name in standard.__optional_keys__ and not is_marked
        fields[name] = typing.NotRequired[hint] if is_optional else hint
    make: Any = typing_extensions.TypedDict
    made = make(standard.__name__, fields)
    made.__doc__ = standard.__doc__
    return made


def _explain(problems: list[Any], schema: dict[str, Any]) -> str:
    lines = [f"{'.'.join(map(str, p['loc'])) or 'arguments'}: {p['msg']}" for p in problems]
    if any(p["type"] == "extra_forbidden" and len(p["loc"]) == 1 for p in problems):
        names = ", ".join(schema.get("properties", ()))
        lines.append(f"the parameters are {names}" if names else "call it again with no arguments")
    return clip("; ".join(lines), 2000)
