"""What to do when a request fails."""

from __future__ import annotations

from ...messages import Remedy
from ...request import Fault, Reply
from ...util.text import counted
from .. import prompts
from ..snapshot import Snapshot
from ..window.outgoing import FULL_ENOUGH
from .actions import MOST_REASKS, Verdict, ask_again, failed, is_bare, recover

_MOST_ADAPTATIONS = 10
_LONGEST_RETRY_AFTER = 300
# A window that the server does not state is found by shrinking: a few tries reach any size, and
# the last is not far under the truth.
_AFTER_OVERFLOW = 0.6
_AFTER_DROPPING = 0.7
_DROPPED = (
    "The server counted only {count:,} prompt tokens, so it silently dropped part of the prompt. "
    "Raise its context size (Ollama: OLLAMA_CONTEXT_LENGTH or num_ctx; LM Studio: Context Length), "
    "or give the true size as Model(context_window=...)."
)


def after_fault(snapshot: Snapshot, fault: Fault) -> Verdict:
    if fault.kind == "transient":
        return _retry(snapshot, fault)
    if fault.kind == "adapted" and snapshot.state.turn.times("refused_setting") < _MOST_ADAPTATIONS:
        return recover(snapshot, "refused_setting", "adapt", fault.message)
    if fault.kind == "overflow":
        return _after_overflow(snapshot, fault)
    if fault.kind == "bad_call":
        return ask_again(snapshot, "unusable_call", prompts.REJECTED_CALL, fault.message)
    return failed(snapshot, fault.message)


def _retry(snapshot: Snapshot, fault: Fault) -> Verdict:
    turn, reply, request = snapshot.state.turn, snapshot.state.reply, snapshot.state.request
    assert reply and request
    wait = fault.retry_after or 0
    if wait > min(_LONGEST_RETRY_AFTER, snapshot.seconds):
        return failed(snapshot, f"{fault.message} It asks for a wait of {wait:,.0f} seconds.")
    if turn.strikes >= snapshot.model.retries and not fault.is_excused:
        attempts = counted(turn.failures + 1, "attempt")
        return failed(snapshot, f"{fault.message} Gave up after {attempts}.")
    has_a_thought = reply.reasoning and request.summary_before is None
    if has_a_thought and snapshot.model.continues and not (reply.restarted or turn.text):
        return recover(snapshot, "transport", "retry", fault.message, keep="trace")
    return recover(snapshot, "transport", "retry", fault.message)


def _after_overflow(snapshot: Snapshot, fault: Fault) -> Verdict:
    state, request = snapshot.state, snapshot.state.request
    assert request
    prompt = fault.prompt_tokens or request.prompt_tokens
    too_long = prompt >= snapshot.window if fault.prompt_tokens else request.max_tokens <= 256
    if state.turn.times("context_full") >= _MOST_ADAPTATIONS or (too_long and is_bare(snapshot)):
        advice = "Shorten the prompt, or use a model with a larger context."
        return failed(snapshot, f"{fault.message} {advice}")
    # If what we now know does not explain the refusal, the window is smaller than we think.
    asked = prompt + request.max_tokens
    window = None if asked > snapshot.window else int(asked * _AFTER_OVERFLOW)
    remedy: Remedy = "compact" if prompt > (window or snapshot.window) * FULL_ENOUGH else "adapt"
    return recover(snapshot, "context_full", remedy, fault.message, window=window)


def after_dropped_prompt(snapshot: Snapshot, reply: Reply) -> Verdict:
    message = _DROPPED.format(count=reply.usage.input_tokens)
    if is_bare(snapshot) or snapshot.state.turn.times("prompt_dropped") >= MOST_REASKS:
        return failed(snapshot, message)
    window = int(min(snapshot.state.context.largest_count, snapshot.window * _AFTER_DROPPING))
    return recover(snapshot, "prompt_dropped", "compact", message, keep="nothing", window=window)
