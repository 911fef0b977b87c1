"""What to do when a request fails."""

from __future__ import annotations

from ..exchange import Fault, Reply
from ..messages import Remedy
from ..text import counted
from .remedies import MOST_REASKS, Verdict, ask_again, failed, is_bare, recover
from .situation import Situation

_MOST_ADAPTATIONS = 10
_LONGEST_RETRY_AFTER = 300
_DROPPED = (
    "The server counted only {count:,} prompt tokens, so it silently dropped part of the prompt. "
    "Raise its context size (Ollama: OLLAMA_CONTEXT_LENGTH or num_ctx; LM Studio: Context Length), "
    "or give the true size as Model(context_window=...)."
)


def after_fault(now: Situation, fault: Fault) -> Verdict:
    turn, reply = now.state.turn, now.state.reply
    assert reply
    if fault.kind == "transient":
        wait = fault.retry_after or 0
        if wait > min(_LONGEST_RETRY_AFTER, now.seconds):
            return failed(now, f"{fault.message} It asks for a wait of {wait:,.0f} seconds.")
        if turn.failures >= now.traits.retries:
            attempts = counted(turn.failures + 1, "attempt")
            return failed(now, f"{fault.message} Gave up after {attempts}.")
        is_own = now.state.request and now.state.request.summary_before is None
        if (
            now.traits.continues
            and is_own
            and reply.reasoning
            and not (reply.restarted or turn.text)
        ):
            return recover(now, "transport", "retry", fault.message, keep="trace")
        return recover(now, "transport", "retry", fault.message)
    if fault.kind == "adapted" and turn.times("refused_setting") < _MOST_ADAPTATIONS:
        return recover(now, "refused_setting", "adapt", fault.message)
    if fault.kind == "overflow":
        return _after_overflow(now, fault)
    if fault.kind == "bad_call":
        note = "The server rejected your last tool call. Follow the tool's schema exactly."
        return ask_again(now, "unusable_call", note, fault.message)
    return failed(now, fault.message)


def _after_overflow(now: Situation, fault: Fault) -> Verdict:
    state, request = now.state, now.state.request
    assert request
    prompt = fault.prompt_tokens or request.prompt_tokens
    too_long = prompt >= now.window if fault.prompt_tokens else request.max_tokens <= 256
    if state.turn.times("context_full") >= _MOST_ADAPTATIONS or (too_long and is_bare(now)):
        advice = "Shorten the prompt, or use a model with a larger context."
        return failed(now, f"{fault.message} {advice}")
    # If what we now know does not explain the refusal, the window is smaller than we think.
    asked = prompt + request.max_tokens
    window = None if asked > now.window else int(asked * 0.6)
    remedy: Remedy = "compact" if prompt > (window or now.window) * 0.75 else "adapt"
    return recover(now, "context_full", remedy, fault.message, window=window)


def after_dropped_prompt(now: Situation, reply: Reply) -> Verdict:
    message = _DROPPED.format(count=reply.usage.input_tokens)
    if is_bare(now) or now.state.turn.times("prompt_dropped") >= MOST_REASKS:
        return failed(now, message)
    window = int(min(now.state.context.largest_count, now.window * 0.7))
    return recover(now, "prompt_dropped", "compact", message, keep="nothing", window=window)
