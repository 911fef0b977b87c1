"""What makes two runs the same one, so that the second need not be paid for."""

from __future__ import annotations

import hashlib
import json
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType
from typing import Any
from urllib.parse import urlsplit

from pydantic_core import to_jsonable_python

from ..models import Model
from ..run.config import AgentConfig
from ..thinking import ThinkingPolicy

_THIS_MACHINE = ("127.0.0.1", "localhost", "::1")
_PLAIN = str | int | float | None


def settings_digest(config: AgentConfig, deps: Any) -> str:
    """All that shapes a run and can be read as data."""
    family = [
        (
            [_model(model) for model in each.models()],
            each.instructions,
            [tool.spec.schema for tool in each.tools.values()],
            each.output.schema,
            each.tool_choice,
            each.effort,
            each.budget.settings,
        )
        for each in config.family()
    ]
    return digest(*family, *([] if deps is None else [_data_in(deps)]))


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, default=_described).encode()).hexdigest()[:20]


def _model(model: Model) -> dict[str, Any]:
    """An address on this machine does not count, since its port may change with each start."""
    url = model.endpoint.base_url
    return model.settings | ({} if urlsplit(url).hostname in _THIS_MACHINE else {"url": url})


def _data_in(deps: Any) -> Any:
    with suppress(ValueError):
        return to_jsonable_python(deps, fallback=lambda value: type(value).__qualname__)
    return type(deps).__qualname__


def _described(value: Any) -> Any:
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, FunctionType):
        cells = (cell.cell_contents for cell in value.__closure__ or ())
        return [value.__code__, value.__defaults__, [c for c in cells if isinstance(c, _PLAIN)]]
    if isinstance(value, CodeType):
        return [value.co_code.hex(), value.co_names, value.co_consts]
    if isinstance(value, frozenset):
        return sorted(map(repr, value))
    if name := getattr(value, "__qualname__", None):
        return name
    fields = getattr(value, "__dict__", {})
    if isinstance(value, ThinkingPolicy):  # whose settings are usually its class's
        fields = {key: getattr(value, key) for key in dir(value) if not key.startswith("_")}
    plain = {key: each for key, each in fields.items() if isinstance(each, _PLAIN | dict)}
    return [type(value).__qualname__, plain | {"estimated_tokens": None}]
