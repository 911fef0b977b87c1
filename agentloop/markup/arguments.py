"""Read arguments as models really send them, by the tool's schema."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from ..messages import too_deep
from ..util.text import json_at

_PYTHON_WORDS = {"True": True, "False": False, "None": None}
_TYPES = {
    type(None): "null", bool: "boolean", int: "integer", float: "number",
    str: "string", list: "array", dict: "object",
}  # fmt: skip
_Schema = Mapping[str, Any]


def fitted(
    arguments: dict[str, Any], schema: _Schema, untyped: Collection[str] = ()
) -> dict[str, Any]:
    """The arguments, with each one that cannot be meant as it stands read as it must be meant.

    A value that fits its schema is left alone, unless it is `untyped`: text that could not have
    been written in any other way, so that "null" or "[1]" may be just that.
    """
    return _Fitting(schema).fields(arguments, schema, untyped)


class _Fitting:
    def __init__(self, root: _Schema) -> None:
        self._definitions = root.get("$defs") or root.get("definitions") or {}

    def fields(
        self, given: dict[str, Any], schema: _Schema, untyped: Collection[str]
    ) -> dict[str, Any]:
        known, required = _part(schema, "properties"), schema.get("required") or ()
        others = None if "patternProperties" in schema else schema.get("additionalProperties")
        result = {}
        for key, value in given.items():
            if key not in untyped and _plainly_fits(value, known.get(key)):
                result[key] = value
                continue
            options = self._options(known.get(key, others))
            value = self._value(value, options, key in untyped)
            # Models fill in what they mean to leave out.
            is_blank = value is None or value == ""
            if not is_blank or key in required or key not in known or _allows(options, value):
                result[key] = value
        return result

    def _value(self, value: Any, options: list[_Schema], is_untyped: bool) -> Any:
        if isinstance(value, str):
            read = _decoded(value, options, is_untyped)
            is_untyped = is_untyped and read is value
            value = read
        elif type(value) is int and not _allows(options, value) and _allows(options, ""):
            return str(value)
        shapes = [each for each in options if _TYPES[type(value)] in _types(each)]
        if len(shapes) != 1:  # in a union of objects, only validation can tell which is meant
            return value
        if isinstance(value, dict):
            return self.fields(value, shapes[0], value if is_untyped else ())
        if isinstance(value, list):
            items = self._options(None if "prefixItems" in shapes[0] else shapes[0].get("items"))
            return [self._value(item, items, is_untyped) for item in value]
        return value

    def _options(self, schema: Any, depth: int = 8) -> list[_Schema]:
        """The schemas that a value may fit, with unions and references opened."""
        if not isinstance(schema, Mapping) or not depth:
            return [{}]
        if isinstance(reference := schema.get("$ref"), str):
            return self._options(self._definitions.get(reference.rpartition("/")[2]), depth - 1)
        members = schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf")
        if not isinstance(members, list):
            return [schema]
        return [option for member in members for option in self._options(member, depth - 1)]


def _plainly_fits(value: Any, schema: Any) -> bool:
    """As most arguments do."""
    is_simple = type(value) in (str, int, float, bool) and value != ""
    return is_simple and type(schema) is dict and schema.get("type") == _TYPES[type(value)]


def _decoded(text: str, options: list[_Schema], is_untyped: bool) -> Any:
    if _allows(options, text) and not (is_untyped and all(map(_types, options))):
        return text
    if is_untyped and not text.strip() and not _allows(options, text):
        return _empty(options)
    value = _spelt_out(text.strip())
    if isinstance(value, str):
        return text
    if isinstance(value, float) and not _allows(options, 0.5):
        return int(value) if abs(value) < 2**53 and _allows(options, value) else text
    means_nothing = value is None and not _allows(options, text)
    return value if means_nothing or _allows(options, value) else text


def _empty(options: list[_Schema]) -> Any:
    return [] if _allows(options, []) else {} if _allows(options, {}) else ""


def _spelt_out(text: str) -> Any:
    """The value that a text spells, or else the text."""
    if text in _PYTHON_WORDS:
        return _PYTHON_WORDS[text]
    found = json_at(text, 0)
    return found[0] if found and found[1] == len(text) and not too_deep(found[0], 32) else text


def _allows(options: list[_Schema], value: Any) -> bool:
    kind = _TYPES[type(value)]
    kinds = {kind, "number"} if kind == "integer" else {kind}
    if kind == "number" and value.is_integer():
        kinds.add("integer")
    for option in options:
        is_unlisted = (
            value == "" and isinstance(option.get("enum"), list) and "" not in option["enum"]
        )
        if (not (types := _types(option)) or types & kinds) and not is_unlisted:
            return True
    return False


def _types(schema: _Schema) -> set[str]:
    """Empty if it allows any."""
    named, listed = schema.get("type"), schema.get("enum")
    if isinstance(named, str | list):
        return {named} if isinstance(named, str) else set(map(str, named))
    return {_TYPES.get(type(each), "") for each in listed} if isinstance(listed, list) else set()


def _part(schema: _Schema, key: str) -> _Schema:
    return part if isinstance(part := schema.get(key), Mapping) else {}
