"""An agent's steps: each one's requests on one side, and what it said and did on the other."""

from __future__ import annotations

from collections.abc import Iterator

from ..core.prompts import BRIEFING
from ..messages import Recovery, ToolCall, Usage
from ..request import Reply
from ..util.text import counted, json_text
from . import content
from .html import Html, tag
from .timeline import Attempt, Call, Note, Step, Timeline, describe_recovery, describe_usage

_OPEN_UP_TO_STEPS = 30
_WHY_STOPPED = {
    "repetition": "It was repeating itself.",
    "allowance": "It had used its allowance.",
    "seconds": "The run's time was nearly up.",
    "pause": "It was paused for a probe.",
    "prose": "It began with prose, where a call was asked for.",
}


def steps_of(run: Timeline, anchor: str, whole: Usage | None = None) -> Html:
    """`whole` is what the run spent, of which each step shows its share."""
    count, ended, steps = len(run.steps), run.state.ended, []
    for number, step in enumerate(run.steps, 1):
        is_open = count <= _OPEN_UP_TO_STEPS or number == count
        steps.append(_step(run, step, f"{anchor}-{number}", whole or run.state.usage, is_open))
    last = [*map(_note, run.last_notes), *map(_recovery, run.last_recoveries)]
    if why := ended.message if ended else "Its process was killed." * (run.status == "interrupted"):
        last.append(content.plain("failure" + " error" * run.has_a_bad_ending, why))
    return tag("div", "steps", *steps, *last)


def status(run: Timeline) -> Html:
    reason = f": {run.state.stop_reason}" if run.state.stop_reason else ""
    return tag("span", f"status {run.status}", f"{run.status}{reason}".replace("_", " "))


def error_count(errors: int) -> Html | None:
    return tag("span", "status failed", counted(errors, "error")) if errors else None


def share(part: Usage, whole: Usage) -> str:
    if whole.cost:
        return f"{(part.cost or 0) / whole.cost:.0%} of the cost"
    return f"{part.total_tokens / max(whole.total_tokens, 1):.0%} of the tokens"


def _step(run: Timeline, step: Step, anchor: str, whole: Usage, is_open: bool) -> Html:
    gist = "  ".join(_gist(each.call) for each in step.calls.values())
    recoveries = sum(len(attempt.before) for attempt in step.attempts)
    summary = tag(
        "summary",
        "",
        tag("b", "number", anchor.rpartition("-")[2]),
        tag("span", "gist" + " code" * bool(gist), gist or _words(step), dir="auto"),
        step.agent != run.state.started.agent and tag("span", "status", step.agent),
        error_count(step.errors),
        recoveries and tag("span", "status wrapped_up", counted(recoveries, "recovery")),
        tag("span", "faint spent", f"{describe_usage(step.usage)} · {share(step.usage, whole)}"),
    )
    model = run.state.started.model
    thinking = (part for each in step.attempts for part in _attempt(each, step, model))
    link = tag("a", "link faint", "Link to this step", href=f"#{anchor}")
    doing = [*_said(run, step), *map(_call, step.calls.values()), link]
    nested = (
        _sub_agent(call.agent, f"{anchor}-{index}", whole)
        for index, call in enumerate(step.calls.values())
        if call.agent
    )
    return tag(
        "details",
        "step" + " has-errors" * bool(step.errors),
        summary,
        tag("div", "pair", tag("div", "", *thinking), tag("div", "", *doing)),
        *nested,
        id=anchor,
        open="" if is_open else None,
    )


def _gist(call: ToolCall) -> str:
    return f"{call.name}({(call.malformed or json_text(call.arguments)[1:-1])[:120]})"


def _words(step: Step) -> str:
    return step.text[:200] or ("(empty)" if step.accepted else "No usable reply")


def _sub_agent(agent: Timeline, anchor: str, whole: Usage) -> Html:
    started = agent.state.started
    about = f"{started.agent} on {started.model} · {describe_usage(agent.state.usage)}"
    summary = tag(
        "summary",
        "",
        status(agent),
        tag("span", "gist", started.messages[-1].content[:200], dir="auto"),
        error_count(agent.errors),
        tag("span", "faint spent", about),
    )
    css = "sub" + " has-errors" * bool(agent.errors)
    given = tag("div", "given", *what_it_was_given(agent))
    return tag("details", css, summary, given, steps_of(agent, anchor, whole), open="")


def what_it_was_given(run: Timeline) -> Iterator[Html]:
    started = run.state.started
    if started.instructions:
        yield fold("Instructions", content.plain("", started.instructions))
    if briefing := task_and_briefing(run)[1]:
        yield fold("Briefing", content.plain("code", briefing))


def task_and_briefing(run: Timeline) -> tuple[str, str]:
    task, _, briefing = run.state.started.messages[-1].content.partition(BRIEFING)
    return task, briefing


def fold(title: str, *parts: Html) -> Html:
    return tag("details", "fold", tag("summary", "", title), tag("div", "", *parts))


def _said(run: Timeline, step: Step) -> Iterator[Html]:
    if step.objection:
        label = tag("p", "verdict", "Rejected answer")
        why = content.plain("code", step.objection)
        yield tag("div", "rejected error", label, content.markdown("", step.text), why)
    elif step.text and step is run.steps[-1] and not step.calls:
        words, css = answer_label(run)
        yield tag("div", f"said {css}", tag("p", "verdict", words), content.markdown("", step.text))
    elif step.text:
        yield content.markdown("said", step.text)


def answer_label(run: Timeline) -> tuple[str, str]:
    """Its words and its style."""
    if run.status == "completed":
        return "Answer", "accepted"
    return "Unfinished answer" if run.state.stop_reason else "Unchecked answer", "unfinished"


def _attempt(attempt: Attempt, step: Step, usual_model: str) -> Iterator[Html]:
    yield from map(_note, attempt.notes)
    yield from map(_recovery, attempt.before)
    if attempt.told:
        yield content.plain("faint", f"The model was told: {attempt.told}")
    yield _meter(attempt, step)
    model = "" if attempt.request.model == usual_model else f" · {attempt.request.model}"
    yield tag("p", "faint", describe_usage(attempt.usage), model)
    if not (reply := attempt.reply):
        return
    if reply.reasoning.strip():
        yield content.plain("reasoning", reply.reasoning.strip())
    if reply.hung_up:
        yield tag("p", "ending", f"Stopped. {reply.hung_up_because or _WHY_STOPPED[reply.hung_up]}")
    if reply.fault:
        yield content.plain("failure error" if attempt.has_failed else "faint", reply.fault.message)
    yield from _unused(attempt, reply, step)


def _meter(attempt: Attempt, step: Step) -> Html:
    usage, limit = attempt.usage, attempt.request.max_tokens
    thought, answer = usage.reasoning_tokens, usage.output_tokens - usage.reasoning_tokens
    parts = (("thought", thought), ("answer", answer))
    bars = (tag("i", css, style=f"width:{100 * n / limit:.2f}%") for css, n in parts if n)
    unused = max(limit - usage.output_tokens, 0)
    label = f"{thought:,} reasoning + {answer:,} answer + {unused:,} unused"
    figures = f"{usage.output_tokens:,} of {limit:,} · {content.duration(attempt.seconds)}"
    return tag(
        "div",
        "meter",
        tag("div", "bar", *bars, role="img", aria_label=label, title=label),
        tag("span", "faint", figures),
        (ending := _ending(attempt, step)) and tag("b", "ending", ending),
    )


def _ending(attempt: Attempt, step: Step) -> str:
    if not (reply := attempt.reply):
        return "no reply"
    if trial := attempt.request.trial:
        sure = "" if reply.confidence is None else f", {reply.confidence:.0%} sure"
        return f"{trial.replace('_', ' ')}{sure}{', kept' * _is_kept(attempt, step)}"
    return "cut" * reply.truncated


def _is_kept(attempt: Attempt, step: Step) -> bool:
    return step.accepted and attempt is step.attempts[-1]


def _unused(attempt: Attempt, reply: Reply, step: Step) -> Iterator[Html]:
    text = reply.text.strip()
    if attempt.request.summary_before is not None:
        yield tag("p", "faint", "Summary of earlier steps:")
        yield content.markdown("said", text)
    elif not _is_kept(attempt, step):
        calls = (f"{c.name} {c.malformed or json_text(c.arguments)}" for c in reply.tool_calls)
        was_continued = reply.truncated and not attempt.request.trial and text in step.text
        if dropped := "\n".join(filter(None, ["" if was_continued else text, *calls])):
            yield tag("p", "faint", "Not used:")
            yield content.plain("dropped", dropped)
    elif text not in step.text:
        yield fold("The reply as it came", content.plain("dropped", text))


def _note(note: Note) -> Html:
    detail = note.detail and content.plain("", note.detail)
    return tag("div", "note" + " error" * note.is_error, content.plain("", note.text), detail)


def _recovery(recovery: Recovery) -> Html:
    cause, remedy = recovery.cause, recovery.remedy
    words = describe_recovery(cause, remedy, recovery.usage, recovery.wasted_tokens)
    is_shown_elsewhere = cause in ("check_failed", "invalid_answer", "transport")
    detail = "" if is_shown_elsewhere and remedy != "wrap_up" else recovery.detail
    return tag("div", "recovery", tag("b", "", words), detail and content.plain("", detail))


def _call(call: Call) -> Html:
    notes = (call.approval, "" if call.seconds is None else content.duration(call.seconds))
    heading = tag(
        "p",
        "heading",
        tag("b", "code", call.call.name),
        call.failure and tag("span", "status failed", call.failure),
        tag("span", "faint", " · ".join(filter(None, notes))),
    )
    if call.result is None:
        result = tag("p", "faint result", "No result.")
    elif call.agent and not call.is_error:
        result = content.markdown("result", call.result)
    else:
        result = content.data("result", call.result or "(empty)")
    as_made = call.as_made and fold("What the model asked for", *content.arguments(call.as_made))
    parts = (*content.arguments(call.call), as_made, result, *content.pictures(call.images))
    return tag("div", "call" + " error" * bool(call.failure), heading, *parts)
