"""What an API must say about itself. To add one, write a subclass and list it in `APIS`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from ...messages import Message
from ...request import Prefill, Request, ToolSchema
from ..providers import Dialect
from .reader import Reader


class Api(ABC):
    path: ClassVar[str]
    """Where requests go, below the base URL."""
    messages_field: ClassVar[str]
    reader: ClassVar[type[Reader]]
    """Reads one reply, and knows the names of its usage fields."""
    lacks: ClassVar[Mapping[str, Any]] = {}
    """Fields of a `Dialect` that this API cannot send, with the values that turn them off."""

    def auth_headers(self, key: str) -> dict[str, str]:
        return {"authorization": f"Bearer {key}"}

    @abstractmethod
    def settings(self, request: Request, dialect: Dialect, effort: str | None) -> dict[str, Any]:
        """The body, without its model, messages and tools."""

    @abstractmethod
    def tool(self, schema: ToolSchema) -> dict[str, Any]: ...

    @abstractmethod
    def turns(
        self, messages: Sequence[Message], index: int, dialect: Dialect, origin: str
    ) -> list[Any]:
        """The wire form of one message, with any turn that must stand before or after it."""

    def prefill_turn(self, prefill: Prefill, dialect: Dialect) -> dict[str, Any]:
        """The start of the model's own turn. An API that `lacks` prefill is never asked."""
        raise NotImplementedError
