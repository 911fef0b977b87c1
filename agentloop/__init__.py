"""The agent loop for reasoning models."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .agent import Agent as Agent
    from .context import Hooks as Hooks
    from .context import RunContext as RunContext
    from .conversation import Conversation as Conversation
    from .core.budget.ledger import Pool as Pool
    from .core.budget.limits import Budget as Budget
    from .core.step import Step as Step
    from .errors import AgentError as AgentError
    from .errors import BudgetExhausted as BudgetExhausted
    from .errors import ConfigError as ConfigError
    from .errors import ModelError as ModelError
    from .events import Event as Event
    from .history import Messages as Messages
    from .journal.sqlite import SQLiteJournal as SQLiteJournal
    from .messages import Image as Image
    from .messages import Message as Message
    from .messages import Recovery as Recovery
    from .messages import ToolCall as ToolCall
    from .messages import Usage as Usage
    from .models import Model as Model
    from .request import Price as Price
    from .request import Reply as Reply
    from .request import Request as Request
    from .result import Result as Result
    from .telemetry.setup import instrument as instrument
    from .thinking import ThinkingPolicy as ThinkingPolicy
    from .tools.tool import Tool as Tool
    from .tools.tool import ToolError as ToolError
    from .tools.tool import tool as tool
    from .tools.toolkit import Toolkit as Toolkit

# Each name loads on first use, so that importing the package costs nothing.
_MODULE_OF = {
    "Agent": "agent",
    "AgentError": "errors",
    "Budget": "core.budget.limits",
    "BudgetExhausted": "errors",
    "ConfigError": "errors",
    "Conversation": "conversation",
    "Event": "events",
    "Hooks": "context",
    "Image": "messages",
    "Message": "messages",
    "Messages": "history",
    "Model": "models",
    "ModelError": "errors",
    "Pool": "core.budget.ledger",
    "Price": "request",
    "Recovery": "messages",
    "Reply": "request",
    "Request": "request",
    "Result": "result",
    "RunContext": "context",
    "SQLiteJournal": "journal.sqlite",
    "Step": "core.step",
    "ThinkingPolicy": "thinking",
    "Tool": "tools.tool",
    "ToolCall": "messages",
    "ToolError": "tools.tool",
    "Toolkit": "tools.toolkit",
    "Usage": "messages",
    "instrument": "telemetry.setup",
    "tool": "tools.tool",
}

if not TYPE_CHECKING:
    __all__ = list(_MODULE_OF)

    def __getattr__(name: str) -> object:
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'agentloop' has no attribute {name!r}")
        globals()[name] = getattr(import_module(f".{_MODULE_OF[name]}", __name__), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return __all__
