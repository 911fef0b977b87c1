"""What crosses Temporal, as compressed JSON. It holds no key and no `deps`."""

from __future__ import annotations

import zlib
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeVar, get_args

from pydantic import TypeAdapter

from ..core.facts import Entry
from ..core.resume import Decisions
from ..core.spec import Overrides
from ..journal.codec import dump_fact, load_fact
from ..messages import Message, ToolCall
from ..run.effects import Effect

T = TypeVar("T")
WORKFLOW = "agentloop"
LARGEST_PAYLOAD = 1_900_000  # Temporal refuses one over 2 MB
USER_ERROR = "agentloop.error"
OUT_OF_TIME = "agentloop.out_of_time"
_PAGE_CHARACTERS = 1_000_000


@dataclass
class Resumption:
    agent: str
    approve: list[str]
    deny: dict[str, str]
    budget: dict[str, Any]
    moved: bool = False
    arguments: dict[str, dict[str, Any]] = field(default_factory=dict)

    @classmethod
    def of(cls, agent: str, given: Decisions, budget: dict[str, Any]) -> Resumption:
        return cls(agent, given.approve, given.deny, budget, given.moved, given.arguments)

    @property
    def decisions(self) -> Decisions:
        return Decisions(self.approve, self.deny, self.arguments, self.moved)


@dataclass
class Start:
    agent: str
    heartbeat_seconds: float
    resumable_seconds: float
    traceparent: str = ""
    messages: list[Message] = field(default_factory=list)
    settings: Overrides = field(default_factory=Overrides)
    labels: dict[str, Any] = field(default_factory=dict)
    earlier: str | None = None
    """The execution of this workflow that holds the run so far."""


@dataclass
class Target:
    """Which agent an activity is for."""

    agent: str
    route: list[ToolCall]
    """The calls that lead from it to a sub-agent."""
    need_price: bool
    traceparent: str
    callers: list[str] = field(default_factory=list)
    """The agent that made each of those calls, since any may have been handed off to."""


@dataclass
class Page:
    """Some of a run's entries. A run can outgrow any one payload, so it is always read in pages."""

    rows: list[tuple[str, float, str, str]]
    more: bool
    stopped: bool

    @classmethod
    def of(cls, entries: list[Entry], start: int, stopped: bool) -> Page:
        rows, size = list[tuple[str, float, str, str]](), 0
        for path, at, fact in entries[start : start + 2000]:
            kind, data = dump_fact(fact)
            if (size := size + len(data)) > _PAGE_CHARACTERS and rows:
                break
            rows.append((path, at, kind, data))
        more = start + len(rows) < len(entries)
        return cls(rows, more, stopped and not more)

    def entries(self) -> list[Entry]:
        return [Entry(path, at, load_fact(kind, data)) for path, at, kind, data in self.rows]


def result_type(effect: type[Effect[Any]]) -> Any:
    """The `T` in its `Effect[T]`."""
    return get_args(vars(effect)["__orig_bases__"][0])[0]


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def pack(value: object, kind: Any = None) -> bytes:
    kind = kind or type(value)
    return zlib.compress(_adapter(kind).dump_json(value), 1)


def unpack(payload: bytes, kind: type[T]) -> T:
    key: Any = kind
    value: T = _adapter(key).validate_json(zlib.decompress(payload))
    return value
