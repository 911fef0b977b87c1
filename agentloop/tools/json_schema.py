"""Python types as JSON schemas, and a model's arguments as Python values."""

from __future__ import annotations

import math
from contextlib import suppress
from typing import Any

from jiter import from_json
from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_json

from ..util.text import clip

_NAMED_SCHEMAS = ("properties", "patternProperties")
_DATA = ("default", "const", "enum", "examples")


class InvalidArguments(ValueError):
    """Its text is written for the model."""


def inlined(schema: dict[str, Any]) -> dict[str, Any]:
    """Resolve references, which many servers cannot read, and drop titles, which cost tokens.

    A type that contains itself keeps its reference.
    """
    definitions, recursive = schema.get("$defs", {}), list[str]()

    def walk(node: Any, within: tuple[str, ...]) -> Any:
        if isinstance(node, list):
            return [walk(item, within) for item in node]
        if not isinstance(node, dict):
            return node
        name = str(node.get("$ref", "")).removeprefix("#/$defs/")
        if name in within:
            recursive.append(name)
        elif name in definitions:
            siblings = {key: value for key, value in node.items() if key != "$ref"}
            return walk(definitions[name] | siblings, (*within, name))
        result = {}
        for key, value in node.items():
            if key in _NAMED_SCHEMAS:
                result[key] = {field: walk(inner, within) for field, inner in value.items()}
            elif isinstance(value, float) and not math.isfinite(value):
                continue  # JSON cannot say it
            elif key not in ("title", "$defs", "discriminator"):
                result[key] = value if key in _DATA else walk(value, within)
        return result

    result: dict[str, Any] = walk(schema, ())
    for name in recursive:  # the list grows as more are found
        if name not in result.setdefault("$defs", {}):
            result["$defs"][name] = walk(definitions[name], (name,))
    return result


def validated(adapter: TypeAdapter[Any], arguments: dict[str, Any]) -> Any:
    try:
        return adapter.validate_json(to_json(arguments))
    except ValidationError as error:
        problems = error.errors(include_url=False, include_input=False)
    # Some servers send a list or an object as a string of JSON. Only what failed is decoded.
    decoded = dict(arguments)
    for name in {str(problem["loc"][0]) for problem in problems if problem["loc"]}:
        if isinstance(text := arguments.get(name), str):
            with suppress(ValueError):
                decoded[name] = from_json(text.encode())
    try:
        return adapter.validate_json(to_json(decoded))
    except ValidationError as error:
        raise InvalidArguments(_explain(error.errors(include_url=False), adapter)) from None


def _explain(problems: list[Any], adapter: TypeAdapter[Any]) -> str:
    lines = [f"{'.'.join(map(str, p['loc'])) or 'arguments'}: {p['msg']}" for p in problems]
    if any(p["type"] == "extra_forbidden" and len(p["loc"]) == 1 for p in problems):
        names = ", ".join(inlined(adapter.json_schema()).get("properties", ()))
        lines.append(f"the parameters are {names}" if names else "call it again with no arguments")
    return clip("; ".join(lines), 2000)
