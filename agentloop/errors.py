"""Everything that agentloop raises."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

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
