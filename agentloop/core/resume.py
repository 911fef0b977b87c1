"""Whether a stopped run may go on, and with which decisions."""

import math
from collections.abc import Iterable, Mapping

from ..errors import ConfigError
from . import facts
from .budget.ledger import Amount
from .budget.limits import Budget
from .record import Record, path_to
from .state import State


def resumption(
    record: Record,
    agent: str,
    approve: Iterable[str],
    deny: Mapping[str, str],
    budget: Budget,
    at: float,
    moved: bool = False,
) -> list[facts.Entry]:
    """The entries that set this run going again; none if it has nothing left to do."""
    if both := deny.keys() & set(approve):
        raise ConfigError(f"{min(both)!r} is both approved and denied. Choose one.")
    root = record.root
    if root.started.agent != agent:
        raise ConfigError(
            f"Run {record.run_id!r} belongs to the agent {root.started.agent!r}, not to "
            f"{agent!r}. Resume it with that agent."
        )
    decided = _decisions(record, approve, deny, at, moved)
    status = record.status()
    if status == "completed" or (status == "wrapped_up" and not _has_more_room(root, budget)):
        return []
    return [facts.Entry("", at, facts.Resumed(budget.settings)), *decided]


def _decisions(
    record: Record, approve: Iterable[str], deny: Mapping[str, str], at: float, moved: bool
) -> list[facts.Entry]:
    """Saying the same again is harmless. An approval can be taken back until its call begins."""
    pending, revocable = [call.id for call in record.pending()], record.revocable()
    earlier = {
        path_to(path, fact.call_id): fact.approved
        for path, _, fact in record.entries
        if isinstance(fact, facts.Decided)
    }
    entries = []
    if moved:  # each call is held afresh, so that no decision about the old folder counts
        pending = sorted(revocable)
        for path, _, own_id in (call_id.rpartition("/") for call_id in pending):
            entries.append(facts.Entry(path, at, facts.Held(own_id)))
    for call_id in dict.fromkeys([*approve, *deny]):
        approved = call_id not in deny
        if call_id in pending or (call_id in revocable and not approved):
            path, _, own_id = call_id.rpartition("/")
            decided = facts.Decided(own_id, approved, deny.get(call_id, ""))
            entries.append(facts.Entry(path, at, decided))
        elif earlier.get(call_id) and not approved:
            raise ConfigError(f"{call_id!r} was approved and has begun, so it cannot be denied.")
        elif earlier.get(call_id) != approved:
            raise ConfigError(
                f"{call_id!r} does not await approval in run {record.run_id!r}. "
                f"Pending: {', '.join(pending) or 'nothing'}."
            )
    return entries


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
