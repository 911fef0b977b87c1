"""A whole run: its entries in order, and the state of each agent in it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from .. import events
from ..errors import ConfigError
from ..messages import ToolCall
from . import facts
from .budget import Budget
from .ledger import Amount
from .spec import FINAL_RESULT
from .state import State


def path_to(path: str, call_id: str) -> str:
    return f"{path}/{call_id}" if path else call_id


class Record:
    def __init__(self, run_id: str, entries: Iterable[facts.Entry] = ()) -> None:
        self.run_id = run_id
        self.entries: list[facts.Entry] = []
        self.states: dict[str, State] = {}
        for entry in entries:
            self.add(entry)

    @property
    def root(self) -> State:
        return self.states[""]

    def add(self, entry: facts.Entry) -> None:
        path, at, fact = entry
        self.entries.append(entry)
        if isinstance(fact, facts.Started):
            self.states[path] = State(fact, at)
            return
        if isinstance(fact, facts.Resumed):
            for _, state in list(self._active())[1:]:
                state.clock = at
                if not state.ended or state.ended.status in ("paused", "failed"):
                    state.reopen(state.budget)
        self.states[path].apply(fact)
        # Time spent stopped, or waiting for a person, is not the run's.
        waited = isinstance(fact, facts.Resumed | facts.Decided)
        while True:
            state = self.states[path]
            state.elapsed += 0 if waited else max(at - state.clock, 0)
            state.clock = at
            if isinstance(fact, facts.Replied):
                state.usage += fact.reply.usage
            if not path:
                return
            path = path.rpartition("/")[0]

    def add_and_tell(self, entry: facts.Entry) -> list[events.Event]:
        """Add an entry, and return what a front end should hear of it."""
        path, _, fact = entry
        if isinstance(fact, facts.Started):
            self.add(entry)
            return []
        state = self.states[path]
        agent, recoveries, calls = state.started.agent, len(state.recoveries), state.calls.open
        shown = state.turn.text + (state.reply.text if state.reply else "")
        self.add(entry)
        told: list[events.Event] = []
        kept: str | None = None
        match fact:
            case facts.Replied(reply):
                told.append(events.Spent(reply.usage, self.root.usage, agent=agent, path=path))
            case facts.Recovered():
                kept = state.turn.text
            case facts.Checked(objection) if objection:
                shown, kept = state.steps[-1].message.content, ""
            case facts.Accepted():
                message = state.steps[-1].message
                kept = message.content
                for call in message.tool_calls:
                    if call.name != FINAL_RESULT:
                        told.append(events.ToolCalled(_seen(path, call), agent=agent, path=path))
            case facts.Held(call_id):
                call = _seen(path, calls[call_id])
                told.append(events.ApprovalNeeded(call, agent=agent, path=path))
            case facts.ToolFinished(call_id, content, is_error):
                call = _seen(path, calls[call_id])
                told.append(events.ToolResult(call, content, is_error, agent=agent, path=path))
            case facts.Ended(status, _, error):
                outcome = (self.run_id, status, state.stop_reason, state.output, error or None)
                told.append(events.Done(*outcome, agent=agent, path=path))
        for recovery in state.recoveries[recoveries:]:
            told.append(events.Retry(**vars(recovery), agent=agent, path=path))
        if kept is not None and kept.strip() != shown.strip():
            again = [events.TextDelta(kept, agent=agent, path=path)] if kept else []
            told[:0] = [events.Discard(agent=agent, path=path), *again]
        return told

    def replay(self, entry: facts.Entry) -> list[events.Event]:
        """Like `add_and_tell`, for one who did not hear the reply as it streamed."""
        path, _, fact = entry
        heard: list[events.Event] = []
        if isinstance(fact, facts.Replied):
            state, reply = self.states[path], fact.reply
            if state.request and state.request.summary_before is None:
                deltas = ("reasoning", reply.reasoning), ("text", reply.text)
                heard = [events.of_delta(k, t, state.started.agent, path) for k, t in deltas if t]
        return heard + self.add_and_tell(entry)

    def pending(self) -> list[ToolCall]:
        """The calls that await a decision, those of sub-agents too."""
        return [
            _seen(path, call)
            for path, state in self._active()
            for call in state.calls.open.values()
            if call.id in state.calls.held and call.id not in state.calls.decisions
        ]

    def resumption(
        self, agent: str, approve: Iterable[str], deny: Mapping[str, str], budget: Budget, at: float
    ) -> list[facts.Entry]:
        """The entries that set this run going again; none if it has nothing left to do."""
        if both := deny.keys() & set(approve):
            raise ConfigError(f"{min(both)!r} is both approved and denied. Choose one.")
        root = self.root
        if root.started.agent != agent:
            raise ConfigError(
                f"Run {self.run_id!r} belongs to the agent {root.started.agent!r}, not to "
                f"{agent!r}. Resume it with that agent."
            )
        status = root.ended.status if root.ended else None
        if status == "completed" or (status == "wrapped_up" and not _has_more_room(root, budget)):
            return []
        entries = [facts.Entry("", at, facts.Resumed(budget.settings))]
        pending = [call.id for call in self.pending()]
        earlier = {
            path_to(path, fact.call_id): fact.approved
            for path, _, fact in self.entries
            if isinstance(fact, facts.Decided)
        }
        for call_id in dict.fromkeys([*approve, *deny]):
            approved = call_id not in deny
            if call_id in pending:
                path, _, own_id = call_id.rpartition("/")
                decided = facts.Decided(own_id, approved, deny.get(call_id, ""))
                entries.append(facts.Entry(path, at, decided))
            elif earlier.get(call_id) != approved:
                raise ConfigError(
                    f"{call_id!r} does not await approval in run {self.run_id!r}. "
                    f"Pending: {', '.join(pending) or 'nothing'}."
                )
        return entries

    def _active(self, path: str = "") -> Iterator[tuple[str, State]]:
        """An agent, and the sub-agents that it is waiting for."""
        state = self.states[path]
        yield path, state
        for call_id in state.calls.open:
            if call_id not in state.calls.results and path_to(path, call_id) in self.states:
                yield from self._active(path_to(path, call_id))


def _has_more_room(state: State, budget: Budget) -> bool:
    """Whether what made a run wrap up has eased. If not, going on would only lose its answer."""
    used = {"steps": len(state.steps), "seconds": state.elapsed}
    used |= {"total_tokens": state.usage.total_tokens, "cost": state.usage.cost or 0}
    if any(amount >= (budget.settings[name] or math.inf) for name, amount in used.items()):
        return False
    if state.stop_reason in (None, "loop"):
        return any(budget.settings[name] != state.budget.settings[name] for name in used)
    old, new = (each.settings[state.stop_reason] or math.inf for each in (state.budget, budget))
    if new > old or not budget.pool or state.stop_reason not in ("total_tokens", "cost"):
        return bool(new > old)
    spent, free = Amount.of(state.usage), budget.pool.room().free
    own_limit_is_far = new > 2 * (spent.cost if state.stop_reason == "cost" else spent.tokens)
    return own_limit_is_far and free.at_least(spent) == free


def _seen(path: str, call: ToolCall) -> ToolCall:
    """A call as the user sees it, with an id that is unique among all sub-agents."""
    return replace(call, id=path_to(path, call.id)) if path else call
