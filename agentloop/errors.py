"""Everything that agentloop raises."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, cast

if TYPE_CHECKING:
    from .result import Result


class AgentError(Exception):
    """The base error. `result` is the run so far, or None if no run had started."""

    result: Result[Any] | None = None


class BudgetExhausted(AgentError):
    """A limit ended the run. If the model could wrap up, `result.output` is its best answer."""


class ModelError(AgentError):
    """The server or the model failed in a way that no recovery mended."""


class ConfigError(AgentError, ValueError):
    """A setting, a tool definition or an input is wrong."""


def check_positive(name: str, value: object, *, whole: bool, required: bool = False) -> None:
    """Refuse a setting that is not a finite number above zero. None passes, unless `required`."""
    if value is None and not required:
        return
    kinds, kind = ((int,), "a whole number") if whole else ((int, float), "a number")
    is_number = isinstance(value, kinds) and not isinstance(value, bool)
    if not (is_number and 0 < cast(float, value) < math.inf):
        raise ConfigError(f"{name} must be {kind} above zero, not {value!r}.")
