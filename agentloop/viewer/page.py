"""One self-contained HTML page for a run."""

from __future__ import annotations

import base64
import hashlib
import json
from collections.abc import Iterator
from datetime import UTC, datetime
from importlib.resources import files

from ..core.record import Record
from ..messages import Recovery
from ..util.text import counted
from .html import Html, tag
from .timeline import (
    Attempt,
    Call,
    Step,
    Timeline,
    describe_recovery,
    describe_usage,
    timeline,
)

_FOLD_AFTER_CHARACTERS = 700
_FOLD_AFTER_LINES = 9
_OPEN_UP_TO_STEPS = 30


def render_page(record: Record) -> str:
    run, assets = timeline(record), files(__package__)
    style, script = (assets.joinpath(name).read_text("utf-8") for name in ("page.css", "page.js"))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    started = datetime.fromtimestamp(record.entries[0].at, UTC)
    controls = tag(
        "nav",
        "",
        tag("b", "brand", "agentloop"),
        tag("span", "faint run-id", f"{record.run_id} · {started:%Y-%m-%d %H:%M} UTC"),
        Html('<input id="search" type="search" placeholder="Search  /" aria-label="Search">'),
        tag("span", "faint", id="found", role="status"),
        tag("button", "", "Fold all", id="fold"),
        tag("button", "", "Theme", id="theme"),
    )
    body = tag("main", "", _header(run, record), _overview(run), _agent(run, "step"))
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
        f"{tag('title', '', run.state.started.messages[-1].content[:60], ' · agentloop')}"
        f"<style>{style}</style><body>{controls}{body}<script>{script}</script></html>"
    )


def render_steps(record: Record, anchor: str) -> Html:
    """A run's steps alone, for a page that holds several runs."""
    return _agent(timeline(record), anchor)


def _header(run: Timeline, record: Record) -> Html:
    state, usage = run.state, run.state.usage
    recoveries = [recovery for each in record.states.values() for recovery in each.recoveries]
    roughly = "~" * usage.totals_estimated
    figures = {
        "steps": f"{len(state.steps):,}",
        "input tokens": f"{roughly}{usage.input_tokens:,}",
        "reasoning": f"{'~' * usage.estimated}{usage.reasoning_tokens:,}",
        "other output": f"{'~' * usage.estimated}{usage.output_tokens - usage.reasoning_tokens:,}",
        "recoveries": f"{len(recoveries):,}",
        "time": _duration(state.elapsed),
        **({"cost": f"${usage.cost:.4f}"} if usage.cost else {}),
    }
    prompt = state.started.messages[-1].content
    return tag(
        "header",
        "",
        tag("p", "faint", _status(run), f"{state.started.agent} on {state.started.model}"),
        tag("h1", "", prompt) if len(prompt) < 240 else _long("prompt", prompt),
        tag(
            "dl",
            "",
            *(tag("div", "", tag("dt", "", k), tag("dd", "", v)) for k, v in figures.items()),
        ),
    )


def _status(run: Timeline) -> Html:
    reason = f": {run.state.stop_reason}" if run.state.stop_reason else ""
    return tag("span", f"status {run.status}", f"{run.status}{reason}".replace("_", " "))


def _attempts(run: Timeline, anchor: str) -> Iterator[tuple[str, Attempt]]:
    for number, step in enumerate(run.steps, 1):
        yield from ((f"{anchor}-{number}", attempt) for attempt in step.attempts)
        for index, call in enumerate(step.calls.values()):
            if call.agent:
                yield from _attempts(call.agent, f"{anchor}-{number}-{index}")


def _overview(run: Timeline) -> Html:
    attempts = list(_attempts(run, "step"))
    tallest = max((attempt.reply.usage.output_tokens for _, attempt in attempts), default=0) or 1
    columns = []
    for anchor, attempt in attempts:
        usage = attempt.reply.usage
        parts = (
            ("answer", usage.output_tokens - usage.reasoning_tokens),
            ("thought", usage.reasoning_tokens),
        )
        bars = (tag("i", css, style=f"height:{100 * n / tallest:.1f}%") for css, n in parts if n)
        css = "rescued" if attempt.before else ""
        columns.append(tag("a", css, *bars, href=f"#{anchor}", title=describe_usage(usage)))
    keys = {
        "thought": "reasoning",
        "answer": "answer or call",
        "unused": "unused",
        "mark": "recovery",
    }
    legend = (tag("span", "", tag("i", css), label) for css, label in keys.items())
    return tag(
        "section",
        "overview",
        tag("p", "legend", tag("b", "", f"Output of {counted(len(attempts), 'request')}"), *legend),
        tag("div", "columns", *columns),
    )


def _agent(run: Timeline, anchor: str) -> Html:
    count, ended = len(run.steps), run.state.ended
    steps = []
    for number, step in enumerate(run.steps, 1):
        is_open = count <= _OPEN_UP_TO_STEPS or number == count
        steps += [tag("p", "faint", news) for news in step.after]
        steps.append(_step(step, number, f"{anchor}-{number}", is_open))
    failure = tag("p", "failure", ended.message) if ended and ended.message else None
    return tag("div", "steps", *steps, *map(_recovery, run.last_recoveries), failure)


def _step(step: Step, number: int, anchor: str, is_open: bool) -> Html:
    calls = list(step.calls.values())
    gist = "  ".join(f"{c.call.name}({_arguments(c, indent=None)[1:-1][:120]})" for c in calls)
    recoveries = sum(len(attempt.before) for attempt in step.attempts)
    tokens = sum(attempt.reply.usage.output_tokens for attempt in step.attempts)
    summary = tag(
        "summary",
        "",
        tag("b", "number", number),
        tag("span", "gist code" if gist else "gist", gist or step.text[:200] or "No usable reply"),
        any(call.is_error for call in calls) and tag("span", "status failed", "error"),
        recoveries and tag("span", "status wrapped_up", counted(recoveries, "recovery")),
        tag("span", "faint", f"{tokens:,} out"),
    )
    thinking = (part for attempt in step.attempts for part in _attempt(attempt, step))
    doing = [_long("said", step.text)] if step.text else []
    nested = []
    for index, call in enumerate(calls):
        doing.append(_call(call))
        if agent := call.agent:
            about = f"{agent.state.started.agent} · {describe_usage(agent.state.usage)}"
            task = tag("span", "gist", agent.state.started.messages[-1].content[:200])
            title = tag("summary", "", _status(agent), task, tag("span", "faint", about))
            nested.append(tag("details", "sub", title, _agent(agent, f"{anchor}-{index}"), open=""))
    columns = tag("div", "pair", tag("div", "", *thinking), tag("div", "", *doing))
    return tag(
        "details", "step", summary, columns, *nested, id=anchor, open="" if is_open else None
    )


def _attempt(attempt: Attempt, step: Step) -> Iterator[Html]:
    reply, usage = attempt.reply, attempt.reply.usage
    yield from map(_recovery, attempt.before)
    answer = usage.output_tokens - usage.reasoning_tokens
    parts = (("thought", usage.reasoning_tokens), ("answer", answer))
    bars = (tag("i", css, style=f"width:{100 * n / attempt.limit:.2f}%") for css, n in parts if n)
    unused = max(attempt.limit - usage.output_tokens, 0)
    label = f"{usage.reasoning_tokens:,} reasoning + {answer:,} answer + {unused:,} unused"
    ending = _ending(attempt, step)
    yield tag(
        "div",
        "meter",
        tag("div", "bar", *bars, role="img", aria_label=label, title=label),
        tag(
            "span",
            "faint",
            f"{usage.output_tokens:,} of {attempt.limit:,} · {_duration(attempt.seconds)}",
        ),
        ending and tag("b", "ending", ending),
    )
    if reply.reasoning.strip():
        yield _long("reasoning", reply.reasoning.strip())
    if reply.text.strip() and (attempt.is_summary or reply.text.strip() not in step.text):
        yield tag("p", "faint", "Summary of earlier steps:" if attempt.is_summary else "Not used:")
        yield _long("dropped", reply.text.strip())


def _ending(attempt: Attempt, step: Step) -> str:
    reply = attempt.reply
    if reply.fault:
        return "failed"
    if attempt.trial:
        sure = "" if reply.confidence is None else f", {reply.confidence:.0%} sure"
        kept = ", kept" * (step.accepted and attempt is step.attempts[-1])
        return f"{attempt.trial.replace('_', ' ')}{sure}{kept}"
    if reply.hung_up:
        return "paused" if reply.hung_up == "pause" else "hung up"
    return "cut" * reply.truncated


def _recovery(recovery: Recovery) -> Html:
    words = describe_recovery(
        recovery.cause, recovery.remedy, recovery.usage, recovery.wasted_tokens
    )
    return tag("p", "recovery", tag("b", "", words), tag("span", "", recovery.detail))


def _call(call: Call) -> Html:
    notes = (call.approval, "" if call.seconds is None else _duration(call.seconds))
    return tag(
        "div",
        "call error" if call.is_error else "call",
        tag(
            "p",
            "",
            tag("b", "code", call.call.name),
            tag("span", "faint", " · ".join(filter(None, notes))),
        ),
        _long(
            "code arguments",
            _arguments(call, indent=None if len(_arguments(call, None)) < 80 else 2),
        ),
        _long("code result", "No result yet." if call.result is None else call.result or "(empty)"),
    )


def _arguments(call: Call, indent: int | None) -> str:
    return call.call.malformed or json.dumps(call.call.arguments, ensure_ascii=False, indent=indent)


def _long(css: str, text: str) -> Html:
    if len(text) <= _FOLD_AFTER_CHARACTERS and text.count("\n") < _FOLD_AFTER_LINES:
        return tag("div", f"text {css}", text)
    more = tag("button", "more", f"{len(text):,} characters")
    return tag("div", "folded", tag("div", f"text {css}", text), more)


def _duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    return f"{seconds:.1f} s" if seconds < 120 else f"{seconds / 60:.1f} min"
