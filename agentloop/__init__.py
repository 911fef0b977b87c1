"""The agent loop for reasoning models."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .agent import Agent
    from .core.budget import Budget
    from .core.ledger import Pool
    from .core.state import Step
    from .errors import AgentError, BudgetExhausted, ConfigError, ModelError
    from .events import Event
    from .exchange import Price, Reply, Request
    from .history import Messages
    from .hooks import Hooks
    from .journal import SQLiteJournal
    from .messages import Image, Message, Recovery, ToolCall, Usage
    from .models import Model
    from .result import Result
    from .run_context import RunContext
    from .telemetry.setup import instrument
    from .tools import Tool, ToolError, tool

__all__ = [
    "Agent", "AgentError", "Budget", "BudgetExhausted", "ConfigError", "Event", "Hooks", "Image",
    "Message", "Messages", "Model", "ModelError", "Pool", "Price", "Recovery", "Reply", "Request",
    "Result", "RunContext", "SQLiteJournal", "Step", "Tool", "ToolCall", "ToolError", "Usage",
    "instrument", "tool",
]  # fmt: skip

# Each name loads on first use, so that importing the package costs nothing.
_HOMES = {
    "errors": "AgentError BudgetExhausted ConfigError ModelError",
    "messages": "Image Message Recovery ToolCall Usage",
    "exchange": "Price Reply Request",
    "events": "Event",
    "run_context": "RunContext",
    "core.budget": "Budget",
    "core.ledger": "Pool",
    "core.state": "Step",
    "models": "Model",
    "history": "Messages",
    "hooks": "Hooks",
    "result": "Result",
    "tools": "Tool ToolError tool",
    "journal": "SQLiteJournal",
    "agent": "Agent",
    "telemetry.setup": "instrument",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names.split():
                globals()[name] = getattr(import_module(f".{home}", __name__), name)
                return globals()[name]
        raise AttributeError(f"module 'agentloop' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
