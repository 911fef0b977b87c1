"""What a front end hears of each fact."""

from .. import events
from ..request import deltas_of
from . import facts
from .record import Record, as_seen
from .spec import FINAL_RESULT


def add_with_events(record: Record, entry: facts.Entry) -> list[events.Event]:
    """Add an entry, and return what a front end should hear of it."""
    path, _, fact = entry
    if isinstance(fact, facts.Started):
        record.add(entry)
        return []
    state = record.states[path]
    agent, recoveries, calls = state.started.agent, len(state.recoveries), state.calls.open
    shown = state.turn.text + (state.reply.text if state.reply else "")
    record.add(entry)
    told: list[events.Event] = []
    kept: str | None = None
    match fact:
        case facts.Replied(reply):
            told.append(events.Spent(reply.usage, record.root.usage, agent=agent, path=path))
        case facts.Recovered():
            kept = state.turn.text
        case facts.Checked(objection) if objection:
            shown, kept = state.steps[-1].message.content, ""
        case facts.Accepted():
            message = state.steps[-1].message
            kept = message.content
            for call in message.tool_calls:
                if call.name != FINAL_RESULT:
                    told.append(events.ToolCalled(as_seen(path, call), agent=agent, path=path))
        case facts.Held(call_id):
            call = as_seen(path, calls[call_id])
            told.append(events.ApprovalNeeded(call, agent=agent, path=path))
        case facts.ToolFinished(call_id, content, is_error):
            call = as_seen(path, calls[call_id])
            told.append(events.ToolResult(call, content, is_error, agent=agent, path=path))
        case facts.Ended(status, _, error):
            outcome = (record.run_id, status, state.stop_reason, state.output, error or None)
            told.append(events.Done(*outcome, agent=agent, path=path))
    for recovery in state.recoveries[recoveries:]:
        told.append(events.Retry(**vars(recovery), agent=agent, path=path))
    if kept is not None and kept.strip() != shown.strip():
        again = [events.TextDelta(kept, agent=agent, path=path)] if kept else []
        told[:0] = [events.Discard(agent=agent, path=path), *again]
    return told


def replay(record: Record, entry: facts.Entry) -> list[events.Event]:
    """Like `add_with_events`, for one who did not hear the reply as it streamed."""
    path, _, fact = entry
    heard: list[events.Event] = []
    if isinstance(fact, facts.Replied):
        state, reply = record.states[path], fact.reply
        if state.request and state.request.summary_before is None:
            heard = [events.of_delta(*each, state.started.agent, path) for each in deltas_of(reply)]
    return heard + add_with_events(record, entry)
