"""A tool's parameters as a JSON schema that its author wrote."""

from __future__ import annotations

import inspect
import json
from collections.abc import Callable, Mapping
from itertools import islice
from typing import Any

from ..context import RunContext
from ..errors import ConfigError
from ..markup.arguments import fitted
from ..util.text import clip
from .docstrings import read_docstring
from .json_schema import InvalidArguments, inlined
from .signature import wants_context


class SchemaSignature:
    """Stands in for a `Signature`. The function takes the arguments by keyword."""

    is_unbound = False

    def __init__(self, function: Callable[..., Any], name: str, schema: Mapping[str, Any]) -> None:
        self._validator = _validator(name, schema)
        self.schema = inlined({"type": "object", "properties": {}, **schema})
        self.description = read_docstring(function).description
        parameters = inspect.signature(function).parameters.values()
        self._injected = [each.name for each in parameters if wants_context(each, function)]
        self._takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters)
        self._names = {each.name for each in parameters} - set(self._injected)
        missing = self.schema["properties"].keys() - self._names
        if missing and not self._takes_any:
            raise ConfigError(
                f"The schema of {name} has {min(missing)!r}, which the function does not take."
            )

    def bind(
        self, arguments: dict[str, Any], context: RunContext
    ) -> tuple[list[Any], dict[str, Any]]:
        if not self._validator.is_valid(arguments):
            arguments = fitted(arguments, self.schema)
        problems = [
            f"{'.'.join(map(str, error.absolute_path)) or 'arguments'}: {clip(error.message, 300)}"
            for error in islice(self._validator.iter_errors(arguments), 10)
        ]
        unknown = (
            arguments.keys() & self._injected if self._takes_any else arguments.keys() - self._names
        )
        problems += [f"{name}: there is no such parameter" for name in sorted(unknown)]
        if problems:
            raise InvalidArguments(clip("; ".join(problems), 2000))
        return [], arguments | dict.fromkeys(self._injected, context)


def _validator(name: str, schema: Mapping[str, Any]) -> Any:
    import jsonschema
    from referencing import Registry

    if not isinstance(schema, Mapping) or schema.get("type", "object") != "object":
        raise ConfigError(
            f"The parameters of {name} must be the JSON schema of an object, such as "
            '{"type": "object", "properties": {...}}.'
        )
    kind = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    try:
        plain = json.loads(json.dumps(dict(schema), allow_nan=False))
        kind.check_schema(plain)
    except (TypeError, ValueError, jsonschema.SchemaError) as error:
        why = getattr(error, "message", error)
        raise ConfigError(f"The parameters of {name} are not a JSON schema: {why}") from None
    return kind(plain, registry=Registry())  # which fetches no reference from the network
