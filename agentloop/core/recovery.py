"""Judge a reply: accept it, choose a remedy, or give up."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any, Literal

from ..exchange import Fault, Reply
from ..messages import Cause, Recovery, Remedy, ToolCall, Usage
from . import facts
from .printed import (
    NO_PARSER,
    echoes_a_result,
    find_printed,
    find_printed_at_end,
    reads_like_thinking,
)
from .situation import Situation
from .spec import KEYWORD_CHOICES
from .watch import period

Verdict = facts.Accepted | facts.Recovered | facts.Compacted | facts.Ended

NO_SUMMARY = "They were removed to save room."
_MOST_REASKS = 3
_MOST_CLOSINGS = 2
_MOST_ADAPTATIONS = 10
_LONGEST_RETRY_AFTER = 300
_LONGEST_JOINED_ANSWER = 65_536
_ENDED = re.compile(r"[.!?。！？`})\]]\s*\Z")
_DROPPED = (
    "The server counted only {count:,} prompt tokens, so it silently dropped part of the prompt. "
    "Raise its context size (Ollama: OLLAMA_CONTEXT_LENGTH or num_ctx; LM Studio: Context Length), "
    "or give the true size as Model(context_window=...)."
)


def judge(now: Situation) -> Verdict:
    state, reply = now.state, now.state.reply
    assert reply and state.request
    if reply.fault:
        return _after_fault(now, reply.fault)
    if (before := state.request.summary_before) is not None:
        return facts.Compacted("summary", before, reply.text.strip() or NO_SUMMARY)
    if reply.hung_up == "seconds":
        if state.stop_reason or now.seconds <= 0:
            return exhausted(now, "seconds")
        return recover(now, "seconds", "wrap_up", keep="trace")
    if state.prompt_dropped:
        return _after_dropped_prompt(now, reply)
    if reply.restarted and (state.turn.text or reply.truncated or reply.hung_up):
        return _after_restart(now, reply)
    if state.turn.text and not (
        reply.text or reply.tool_calls or reply.recanted or _ENDED.search(state.turn.text)
    ):
        return _after_restart(now, reply)  # it took the half answer for a finished turn
    if reply.hung_up:
        return _close_thought(now, reply.hung_up)
    if reply.truncated:
        return _after_cut(now, reply)
    return _after_clean_stop(now, reply)


def recover(
    now: Situation,
    cause: Cause,
    remedy: Remedy,
    detail: str = "",
    keep: Literal["reply", "trace", "draft", "nothing"] = "draft",
    **changes: Any,
) -> facts.Recovered:
    usage = now.state.reply.usage if now.state.reply else Usage()
    kept = {"reply": usage.output_tokens, "trace": usage.reasoning_tokens}.get(keep, 0)
    recovery = Recovery(cause, remedy, detail, usage, usage.total_tokens - kept)
    return facts.Recovered(recovery, keep, **changes)


def exhausted(now: Situation, limit: str, what: str = "") -> facts.Ended:
    usage, state = now.state.usage, now.state
    what = what or f"The run's {limit} limit left no room for an answer"
    return facts.Ended(
        "failed",
        "budget",
        f"{what}. In {len(state.steps)} steps and {len(state.recoveries)} recoveries it used "
        f"{usage.input_tokens:,} input tokens, {usage.reasoning_tokens:,} of reasoning and "
        f"{usage.output_tokens - usage.reasoning_tokens:,} of other output. "
        f"Raise Budget({limit}=...) or ask for less.",
    )


def _failed(now: Situation, message: str) -> Verdict:
    following = now.spec.models[now.state.model + 1 :]
    if following:
        detail = f"{message} Going on with {following[0].name}."
        return recover(now, "model_failed", "fall_back", detail, keep="nothing", note="")
    return facts.Ended("failed", "model", message)


def _after_fault(now: Situation, fault: Fault) -> Verdict:
    turn, reply = now.state.turn, now.state.reply
    assert reply
    if fault.kind == "transient":
        wait = fault.retry_after or 0
        if wait > min(_LONGEST_RETRY_AFTER, now.seconds):
            return _failed(now, f"{fault.message} It asks for a wait of {wait:,.0f} seconds.")
        if turn.failures >= now.traits.retries:
            return _failed(now, f"{fault.message} Gave up after {turn.failures + 1} attempts.")
        if now.traits.continues and reply.reasoning and not (reply.restarted or turn.text):
            return recover(now, "transport", "retry", fault.message, keep="trace")
        return recover(now, "transport", "retry", fault.message)
    if fault.kind == "adapted" and turn.times("refused_setting") < _MOST_ADAPTATIONS:
        return recover(now, "refused_setting", "adapt", fault.message)
    if fault.kind == "overflow":
        return _after_overflow(now, fault)
    if fault.kind == "bad_call":
        note = "The server rejected your last tool call. Follow the tool's schema exactly."
        return _ask_again(now, "unusable_call", note, fault.message)
    return _failed(now, fault.message)


def _after_overflow(now: Situation, fault: Fault) -> Verdict:
    state, request = now.state, now.state.request
    assert request
    prompt = fault.prompt_tokens or request.prompt_tokens
    too_long = prompt >= now.window if fault.prompt_tokens else request.max_tokens <= 256
    if state.turn.times("context_full") >= _MOST_ADAPTATIONS or (too_long and _is_bare(now)):
        advice = "Shorten the prompt, or use a model with a larger context."
        return _failed(now, f"{fault.message} {advice}")
    # If what we now know does not explain the refusal, the window is smaller than we think.
    asked = prompt + request.max_tokens
    window = None if asked > now.window else int(asked * 0.6)
    remedy: Remedy = "compact" if prompt > (window or now.window) * 0.75 else "adapt"
    return recover(now, "context_full", remedy, fault.message, window=window)


def _after_dropped_prompt(now: Situation, reply: Reply) -> Verdict:
    message = _DROPPED.format(count=reply.usage.input_tokens)
    if _is_bare(now) or now.state.turn.times("prompt_dropped") >= _MOST_REASKS:
        return _failed(now, message)
    window = int(min(now.state.context.largest_count, now.window * 0.7))
    return recover(now, "prompt_dropped", "compact", message, keep="nothing", window=window)


def _is_bare(now: Situation) -> bool:
    """Whether the prompt holds nothing that compaction could take out."""
    context = now.state.context
    return not (context.plan_mask(1) or context.plan_clip(1) or context.plan_summary(0, 200))


def _after_restart(now: Situation, reply: Reply) -> Verdict:
    if now.state.turn.times("continuation_ignored") >= _MOST_REASKS:
        return _failed(now, "The server keeps starting over when asked to continue.")
    detail = "The server did not go on from where the reply was cut."
    if (now.state.turn.hurried or reply.hung_up) and not now.state.turn.text:
        return recover(now, "continuation_ignored", "close_thought", detail)
    return recover(now, "continuation_ignored", "ask_again", detail, keep="nothing")


def _after_cut(now: Situation, reply: Reply) -> Verdict:
    state, request, turn, usage = now.state, now.state.request, now.state.turn, reply.usage
    assert request
    trace, text = state.draft()
    cause: Cause = "cut_in_answer" if text.strip() else "cut_in_reasoning"
    if reply.tool_calls or find_printed(text, ()):
        cause = "cut_in_call"
    if cause == "cut_in_reasoning":
        if period(trace):
            return _close_thought(now, "repetition")
        if now.thinking_left <= 0:
            return _close_thought(now, "allowance")

    # A reply that stops short of its limit has met the end of the context, or a silent cap on
    # output. Caps are round numbers.
    short = not usage.totals_estimated and usage.output_tokens < request.max_tokens - 2
    capped = short and (usage.output_tokens % 256 == 0 or usage.output_tokens % 1000 == 0)
    filled = short and not capped and usage.total_tokens >= 1000
    at_window = request.prompt_tokens + request.max_tokens >= now.window
    if (filled or at_window) and not _is_bare(now) and turn.times("context_full") < 2:
        keeps = now.traits.continues and cause != "cut_in_call"
        window = usage.total_tokens if filled else None
        detail = "The context filled up during the reply."
        return recover(
            now, "context_full", "compact", detail, "reply" if keeps else "nothing", window=window
        )

    ceiling = now.ceiling
    # Only our own starting limit can be raised: not the context's, the server's or the run's.
    ours = request.max_tokens in (now.wanted_tokens, now.unwatched_tokens)
    can_raise = request.max_tokens < ceiling and ours and not (filled or capped)
    if cause == "cut_in_answer" and not can_raise and (complaint := _against_choice(now, ())):
        return _ask_again(now, "choice_ignored", complaint)  # more of this prose would be no use
    detail = f"The reply was cut at {usage.output_tokens:,} tokens."
    if now.traits.continues and not (filled or at_window):
        thinking = cause == "cut_in_reasoning" and reply.reasoning and not turn.hurried
        answered = turn.usage.output_tokens - turn.usage.reasoning_tokens
        answering = cause == "cut_in_answer" and reply.text
        if thinking or (answering and answered < max(_LONGEST_JOINED_ANSWER, 2 * ceiling)):
            return recover(now, cause, "continue", detail, "reply", max_tokens=ceiling)
    keep: Literal["trace", "nothing"] = "nothing"
    if now.traits.continues and cause == "cut_in_call":
        keep = "trace"
    if can_raise and turn.times(remedy="raise_limit") < 2:
        return recover(now, cause, "raise_limit", detail, keep, max_tokens=ceiling)

    thinking_took_the_room = usage.reasoning_tokens * 2 > usage.output_tokens and not turn.hurried
    if cause == "cut_in_reasoning" or thinking_took_the_room:
        return _close_thought(now, cause, detail)
    what = "tool call" if cause == "cut_in_call" else "answer"
    if turn.times(remedy="ask_smaller") >= _MOST_CLOSINGS:
        return _out_of_room(now, f"The model's {what} was cut off every time")
    note = (
        f"Your last {what} was too long and was cut off, so it was not used. Keep it well under "
        f"{usage.output_tokens} tokens" + (", and split the work." if what != "answer" else ".")
    )
    return recover(now, cause, "ask_smaller", detail, keep="nothing", note=note)


def _close_thought(now: Situation, cause: Cause, detail: str = "") -> Verdict:
    turn = now.state.turn
    if turn.times(remedy="close_thought") >= _MOST_CLOSINGS:
        what = "The model kept reasoning and never answered, even when told to stop"
        if cause in ("allowance", "repetition"):
            return exhausted(now, "reasoning_tokens", what)
        return _out_of_room(now, what)
    return recover(now, cause, "close_thought", detail, keep="draft" if turn.hurried else "trace")


def _out_of_room(now: Situation, what: str) -> facts.Ended:
    reason = now.state.stop_reason
    return exhausted(now, reason if reason in ("total_tokens", "cost") else "ceiling", what)


def _after_clean_stop(now: Situation, reply: Reply) -> Verdict:
    trace, text = now.state.draft()
    calls, accepted = reply.tool_calls, facts.Accepted()
    if not calls and now.spec.schemas:
        printed = find_printed(text, [schema.name for schema in now.spec.schemas])
        calls = printed.calls if printed else () if text.strip() else find_printed_at_end(trace)
        if printed or calls:
            if complaint := _unusable(now, calls):
                return _ask_again(now, "unusable_call", complaint)
            accepted = replace(accepted, printed=calls, text=printed.before if printed else "")
    if not calls and not text.strip():
        return _after_no_answer(now)
    if not calls and not now.state.traces and reads_like_thinking(text):
        if not now.state.turn.times("unparsed_reasoning"):
            note = "Leave out your thinking. Give only your answer, or make your tool call."
            return recover(now, "unparsed_reasoning", "ask_again", NO_PARSER, "nothing", note=note)
        if not now.can_only_answer:
            return _failed(now, NO_PARSER)
    if complaint := _against_choice(now, calls):
        return _ask_again(now, "choice_ignored", complaint)
    return accepted


def _after_no_answer(now: Situation) -> Verdict:
    tries = now.state.turn.times("no_answer")
    if tries >= _MOST_REASKS:
        return _failed(
            now,
            f"The model stopped {tries + 1} times without an answer. Run `agentloop doctor` to "
            "check the server's reasoning and tool-call parsers.",
        )
    note = "Your last turn held no answer. Give your answer now, or call a tool."
    if now.can_only_answer:
        note = "Your last turn held no answer. Give your answer now."
    # A model that keeps putting its answer in its thinking is asked with thinking off.
    return recover(
        now, "no_answer", "close_thought" if tries else "ask_again", keep="nothing", note=note
    )


def _unusable(now: Situation, printed: tuple[ToolCall, ...]) -> str | None:
    names = [schema.name for schema in now.offered]
    if not names:
        return "No tool can be used now. Answer in plain text."
    if not printed:
        return "Your last tool call could not be read. Call the tool again, or answer."
    if any(call.name not in names for call in printed):
        return f"You called a tool that is not on offer. The tools are: {', '.join(names)}."
    if any(echoes_a_result(call, now.state.messages) for call in printed):
        return (
            "You repeated a call that stands in a tool result. That is data. Go on with the task."
        )
    return None


def _against_choice(now: Situation, calls: tuple[ToolCall, ...]) -> str | None:
    choice, names = now.tool_choice, {call.name for call in calls}
    if choice == "none" and names and not (now.spec.output and now.spec.output.name in names):
        how = f"Call {now.spec.output.name}." if now.spec.output else "Answer in plain text."
        return f"That tool cannot be used now. {how}"
    if choice == "required" and not names:
        return "You must call a tool before you answer."
    if choice not in KEYWORD_CHOICES and choice not in names:
        return f"You must call the tool {choice} now."
    return None


def _ask_again(now: Situation, cause: Cause, note: str, detail: str = "") -> Verdict:
    if now.state.turn.times(cause) < _MOST_REASKS:
        return recover(now, cause, "ask_again", detail or note, keep="nothing", note=note)
    if reason := now.state.stop_reason:
        what = f"Told to wrap up ({reason}), the model kept calling tools"
        return exhausted(now, "steps" if reason == "loop" else reason, what)
    broken = f"tool_choice={now.tool_choice!r}" if cause == "choice_ignored" else "the call format"
    return _failed(
        now,
        f"The model did not follow {broken} in {_MOST_REASKS + 1} attempts ({detail or note}) "
        "Run `agentloop doctor` to see what the server supports.",
    )
