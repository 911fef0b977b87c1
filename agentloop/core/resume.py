"""Whether a stopped run may go on, and with which decisions."""

import math
from dataclasses import dataclass, field
from typing import Any

from ..errors import ConfigError
from . import facts
from .budget.ledger import Amount
from .budget.limits import Budget
from .record import Record, path_to
from .state import State


@dataclass(frozen=True)
class Decisions:
    """What a resume says of the calls that are held, by their ids."""

    approve: list[str]
    deny: dict[str, str]
    """With the reasons."""
    arguments: dict[str, dict[str, Any]] = field(default_factory=dict)
    """For those that are approved with others than the model's."""
    moved: bool = False


def resumption(
    record: Record, agent: str, decisions: Decisions, budget: Budget, at: float
) -> list[facts.Entry]:
    """The entries that set this run going again; none if it has nothing left to do."""
    if both := decisions.deny.keys() & set(decisions.approve):
        raise ConfigError(f"{min(both)!r} is both approved and denied. Choose one.")
    root = record.root
    if (owner := root.started.owner or root.started.agent) != agent:
        raise ConfigError(
            f"Run {record.run_id!r} belongs to the agent {owner!r}, not to "
            f"{agent!r}. Resume it with that agent."
        )
    decided = _decided(record, decisions, at)
    status = record.status()
    if status == "completed" or (status == "wrapped_up" and not _has_more_room(root, budget)):
        return []
    return [facts.Entry("", at, facts.Resumed(budget.settings)), *decided]


def calling_off(record: Record, at: float) -> list[facts.Entry]:
    """The entries that end a run, so that no call of its own can later be approved."""
    held = (call_id.rpartition("/") for call_id in sorted(record.revocable()))
    denials = [facts.Entry(path, at, facts.Decided(own_id, False)) for path, _, own_id in held]
    return [*denials, facts.Entry("", at, facts.Ended("cancelled"))]


def _decided(record: Record, decisions: Decisions, at: float) -> list[facts.Entry]:
    """Saying the same again is harmless. An approval can be changed until its call begins."""
    pending, revocable = [call.id for call in record.pending()], record.revocable()
    earlier = {
        path_to(path, fact.call_id): fact
        for path, _, fact in record.entries
        if isinstance(fact, facts.Decided)
    }
    entries, undecided = [], set(pending)
    if decisions.moved:  # each call is held afresh, so that no decision about the old folder counts
        pending = sorted(revocable)
        for path, _, own_id in (call_id.rpartition("/") for call_id in pending):
            entries.append(facts.Entry(path, at, facts.Held(own_id)))
    for call_id in dict.fromkeys([*decisions.approve, *decisions.deny]):
        path, _, own_id = call_id.rpartition("/")
        reason, arguments = decisions.deny.get(call_id), decisions.arguments.get(call_id)
        old = earlier.get(call_id)
        if old and reason is None and arguments is None and call_id not in undecided:
            arguments = old.arguments  # a plain yes does not bring back what someone had changed
        new = facts.Decided(own_id, reason is None, reason or "", arguments)
        if call_id in pending or (call_id in revocable and _may_replace(old, new)):
            entries.append(facts.Entry(path, at, new))
        else:
            _check_it_is_a_repeat(call_id, old, new, record)
    return entries


def _may_replace(old: facts.Decided | None, new: facts.Decided) -> bool:
    """A denial is final."""
    return not new.approved or bool(old and old.approved and old.arguments != new.arguments)


def _check_it_is_a_repeat(
    call_id: str, old: facts.Decided | None, new: facts.Decided, record: Record
) -> None:
    if old and (old.approved, old.arguments) == (new.approved, new.arguments):
        return
    if old and old.approved:
        how = "changed" if new.approved else "denied"
        raise ConfigError(f"{call_id!r} was approved and has begun, so it cannot be {how}.")
    pending = ", ".join(call.id for call in record.pending()) or "nothing"
    raise ConfigError(
        f"{call_id!r} does not await approval in run {record.run_id!r}. Pending: {pending}."
    )


def _has_more_room(state: State, budget: Budget) -> bool:
    """Whether what made a run wrap up has eased. If not, going on would only lose its answer."""
    used = {"steps": len(state.steps), "seconds": state.elapsed}
    used |= {"total_tokens": state.usage.total_tokens, "cost": state.usage.cost or 0}
    if any(amount >= (budget.settings[name] or math.inf) for name, amount in used.items()):
        return False
    if state.stop_reason == "check_failed":
        return True
    if state.stop_reason in (None, "loop"):
        return any(budget.settings[name] != state.budget.settings[name] for name in used)
    old, new = (each.settings[state.stop_reason] or math.inf for each in (state.budget, budget))
    if new > old or not budget.pool or state.stop_reason not in ("total_tokens", "cost"):
        return bool(new > old)
    spent, free = Amount.of(state.usage), budget.pool.room().free
    own_limit_is_far = new > 2 * (spent.cost if state.stop_reason == "cost" else spent.tokens)
    return own_limit_is_far and free.at_least(spent) == free
