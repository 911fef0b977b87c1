"""A whole run: its entries in order, and the state of each agent in it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Literal

from ..messages import Message, ToolCall
from . import facts
from .state import State

Status = facts.Status | Literal["running", "interrupted"]


def path_to(path: str, call_id: str) -> str:
    return f"{path}/{call_id}" if path else call_id


class Record:
    def __init__(
        self, run_id: str, entries: Iterable[facts.Entry] = (), earlier: Sequence[Message] = ()
    ) -> None:
        self.run_id, self.earlier = run_id, earlier
        self.entries: list[facts.Entry] = []
        self.states: dict[str, State] = {}
        self.is_running = True
        """False if it was read from a journal, and no process holds it."""
        for entry in entries:
            self.add(entry)

    @property
    def root(self) -> State:
        return self.states[""]

    def status(self, path: str = "") -> Status:
        if ended := self.states[path].ended:
            return ended.status
        return "running" if self.is_running else "interrupted"

    def add(self, entry: facts.Entry) -> None:
        path, at, fact = entry
        self.entries.append(entry)
        if isinstance(fact, facts.Started):
            self.states[path] = State(fact, at, () if path else self.earlier)
            return
        if is_resumed := isinstance(fact, facts.Resumed):
            self._resume(at)
        state = self.states[path]
        state.apply(fact)
        # Time spent stopped, or waiting for a person, is not the run's.
        is_own_time = not (is_resumed or isinstance(fact, facts.Decided))
        while True:
            if is_own_time and at > state.clock:
                state.elapsed += at - state.clock
            state.clock = at
            if isinstance(fact, facts.Replied):
                state.usage += fact.reply.usage
            if not path:
                return
            state = self.states[path := path.rpartition("/")[0]]

    def _resume(self, at: float) -> None:
        self.root.resumed_at = at
        for _, state in list(self._active())[1:]:
            state.clock = state.resumed_at = at
            if not state.ended or state.ended.status in ("paused", "failed", "cancelled"):
                state.reopen(state.budget)

    def pending(self) -> list[ToolCall]:
        """The calls that await a decision, those of sub-agents too."""
        return [
            as_seen(path, call)
            for path, state in self._active()
            for call in state.calls.not_begun()
            if call.id in state.calls.held and call.id not in state.calls.decisions
        ]

    def revocable(self) -> set[str]:
        """The ids of the calls that were held and have not begun, whatever was decided."""
        return {
            path_to(path, call.id)
            for path, state in self._active()
            for call in state.calls.not_begun()
            if call.id in state.calls.held
        }

    def _active(self, path: str = "") -> Iterator[tuple[str, State]]:
        """An agent, and the sub-agents that it is waiting for."""
        state = self.states[path]
        yield path, state
        for call_id in state.calls.open:
            if call_id not in state.calls.results and path_to(path, call_id) in self.states:
                yield from self._active(path_to(path, call_id))


def as_seen(path: str, call: ToolCall) -> ToolCall:
    """A call as the user sees it, with an id that is unique among all sub-agents."""
    return replace(call.copy(), id=path_to(path, call.id)) if path else call.copy()
