"""What a front end hears of each fact."""

from .. import events
from ..request import deltas_of
from . import facts
from .conversation import is_streamed, shown_text
from .record import Record, as_seen
from .spec import FINAL_RESULT
from .state import State


def add_with_events(record: Record, entry: facts.Entry) -> list[events.Event]:
    """Add an entry, and return what a front end should hear of it."""
    path, _, fact = entry
    if isinstance(fact, facts.Started):
        record.add(entry)
        return []
    state = record.states[path]
    agent, older_recoveries = state.agent, len(state.recoveries)
    shown = shown_text(state)
    about_a_call = _call_events(state, fact, path)  # a step's last result closes its calls
    heard = state.unheard if isinstance(fact, facts.Heard) else []
    record.add(entry)
    told = [*_correction(state, fact, shown, path), *about_a_call, *_news(record, fact, path)]
    told += [events.Heard(message.content, agent=agent, path=path) for message in heard]
    for recovery in state.recoveries[older_recoveries:]:
        told.append(events.Retry(**vars(recovery), agent=agent, path=path))
    return told


def replay(record: Record, entry: facts.Entry) -> list[events.Event]:
    """Like `add_with_events`, for one who did not hear the reply as it streamed."""
    path, _, fact = entry
    heard: list[events.Event] = []
    if isinstance(fact, facts.Replied):
        state, reply = record.states[path], fact.reply
        if is_streamed(state):
            heard = [events.of_delta(*each, state.agent, path) for each in deltas_of(reply)]
    return heard + add_with_events(record, entry)


def _correction(state: State, fact: facts.Fact, shown: str, path: str) -> list[events.Event]:
    """Withdraw the text that was shown, if the run has not kept it as it was."""
    match fact:
        case facts.Recovered():
            kept = state.turn.text
        case facts.Accepted():
            kept = state.steps[-1].message.content
        case facts.Checked(objection) if objection:
            shown, kept = state.steps[-1].message.content, ""
        case _:
            return []
    if kept.strip() == shown.strip():
        return []
    agent = state.agent
    again = [events.TextDelta(kept, agent=agent, path=path)] if kept else []
    return [events.Discard(agent=agent, path=path), *again]


def _call_events(state: State, fact: facts.Fact, path: str) -> list[events.Event]:
    if not isinstance(fact, facts.Held | facts.ToolFinished):
        return []
    call, agent = as_seen(path, state.calls.open[fact.call_id]), state.agent
    if isinstance(fact, facts.Held):
        return [events.ApprovalNeeded(call, agent=agent, path=path)]
    return [events.ToolResult(call, fact.content, fact.is_error, agent=agent, path=path)]


def _news(record: Record, fact: facts.Fact, path: str) -> list[events.Event]:
    state = record.states[path]
    agent = state.agent
    match fact:
        case facts.Replied(reply):
            return [events.Spent(reply.usage, record.root.usage, agent=agent, path=path)]
        case facts.Accepted():
            calls = (call for call in state.calls.open.values() if call.name != FINAL_RESULT)
            return [events.ToolCalled(as_seen(path, c), agent=agent, path=path) for c in calls]
        case facts.HandedOff():
            return [events.HandedOff(agent=agent, path=path)]
        case facts.Ended(status, _, error):
            outcome = (record.run_id, status, state.stop_reason, state.output, error or None)
            return [events.Done(*outcome, agent=agent, path=path)]
    return []
