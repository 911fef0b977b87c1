"""One self-contained HTML page for a run."""

from __future__ import annotations

import base64
import hashlib
import html
import json
from collections.abc import Iterator
from datetime import UTC, datetime
from importlib.resources import files

from ..core.record import Record
from ..messages import Recovery
from ..util.text import counted, printable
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


class _Html(str):
    """Markup that we made. Any other string is text, and is escaped."""


def _tag(name: str, css: str = "", *children: object, **attributes: object) -> _Html:
    pairs = ({"class": css} if css else {}) | {k.rstrip("_"): v for k, v in attributes.items()}
    opening = "".join(
        f' {k.replace("_", "-")}="{html.escape(str(v))}"' for k, v in pairs.items() if v is not None
    )
    inner = (c if isinstance(c, _Html) else html.escape(printable(str(c))) for c in children if c)
    return _Html(f"<{name}{opening}>{''.join(inner)}</{name}>")


def render_page(record: Record) -> str:
    run, assets = timeline(record), files(__package__)
    style, script = (assets.joinpath(name).read_text("utf-8") for name in ("page.css", "page.js"))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    started = datetime.fromtimestamp(record.entries[0].at, UTC)
    controls = _tag(
        "nav",
        "",
        _tag("b", "brand", "agentloop"),
        _tag("span", "faint run-id", f"{record.run_id} · {started:%Y-%m-%d %H:%M} UTC"),
        _Html('<input id="search" type="search" placeholder="Search  /" aria-label="Search">'),
        _tag("span", "faint", id="found", role="status"),
        _tag("button", "", "Fold all", id="fold"),
        _tag("button", "", "Theme", id="theme"),
    )
    body = _tag("main", "", _header(run, record), _overview(run), _agent(run, "step"))
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
        f"{_tag('title', '', run.state.started.messages[-1].content[:60], ' · agentloop')}"
        f"<style>{style}</style><body>{controls}{body}<script>{script}</script></html>"
    )


def _header(run: Timeline, record: Record) -> _Html:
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
    return _tag(
        "header",
        "",
        _tag("p", "faint", _status(run), f"{state.started.agent} on {state.started.model}"),
        _tag("h1", "", prompt) if len(prompt) < 240 else _long("prompt", prompt),
        _tag(
            "dl",
            "",
            *(_tag("div", "", _tag("dt", "", k), _tag("dd", "", v)) for k, v in figures.items()),
        ),
    )


def _status(run: Timeline) -> _Html:
    reason = f": {run.state.stop_reason}" if run.state.stop_reason else ""
    return _tag("span", f"status {run.status}", f"{run.status}{reason}".replace("_", " "))


def _attempts(run: Timeline, anchor: str) -> Iterator[tuple[str, Attempt]]:
    for number, step in enumerate(run.steps, 1):
        yield from ((f"{anchor}-{number}", attempt) for attempt in step.attempts)
        for index, call in enumerate(step.calls.values()):
            if call.agent:
                yield from _attempts(call.agent, f"{anchor}-{number}-{index}")


def _overview(run: Timeline) -> _Html:
    attempts = list(_attempts(run, "step"))
    tallest = max((attempt.reply.usage.output_tokens for _, attempt in attempts), default=0) or 1
    columns = []
    for anchor, attempt in attempts:
        usage = attempt.reply.usage
        parts = (
            ("answer", usage.output_tokens - usage.reasoning_tokens),
            ("thought", usage.reasoning_tokens),
        )
        bars = (_tag("i", css, style=f"height:{100 * n / tallest:.1f}%") for css, n in parts if n)
        css = "rescued" if attempt.before else ""
        columns.append(_tag("a", css, *bars, href=f"#{anchor}", title=describe_usage(usage)))
    keys = {
        "thought": "reasoning",
        "answer": "answer or call",
        "unused": "unused",
        "mark": "recovery",
    }
    legend = (_tag("span", "", _tag("i", css), label) for css, label in keys.items())
    return _tag(
        "section",
        "overview",
        _tag(
            "p", "legend", _tag("b", "", f"Output of {counted(len(attempts), 'request')}"), *legend
        ),
        _tag("div", "columns", *columns),
    )


def _agent(run: Timeline, anchor: str) -> _Html:
    count, ended = len(run.steps), run.state.ended
    steps = (
        _step(step, number, f"{anchor}-{number}", count <= _OPEN_UP_TO_STEPS or number == count)
        for number, step in enumerate(run.steps, 1)
    )
    failure = _tag("p", "failure", ended.message) if ended and ended.message else None
    return _tag("div", "steps", *steps, *map(_recovery, run.last_recoveries), failure)


def _step(step: Step, number: int, anchor: str, is_open: bool) -> _Html:
    calls = list(step.calls.values())
    gist = "  ".join(f"{c.call.name}({_arguments(c, indent=None)[1:-1][:120]})" for c in calls)
    recoveries = sum(len(attempt.before) for attempt in step.attempts)
    tokens = sum(attempt.reply.usage.output_tokens for attempt in step.attempts)
    summary = _tag(
        "summary",
        "",
        _tag("b", "number", number),
        _tag("span", "gist code" if gist else "gist", gist or step.text[:200] or "No usable reply"),
        any(call.is_error for call in calls) and _tag("span", "status failed", "error"),
        recoveries and _tag("span", "status wrapped_up", counted(recoveries, "recovery")),
        _tag("span", "faint", f"{tokens:,} out"),
    )
    thinking = (part for attempt in step.attempts for part in _attempt(attempt, step))
    doing = [_long("said", step.text)] if step.text else []
    nested = []
    for index, call in enumerate(calls):
        doing.append(_call(call))
        if agent := call.agent:
            about = f"{agent.state.started.agent} · {describe_usage(agent.state.usage)}"
            task = _tag("span", "gist", agent.state.started.messages[-1].content[:200])
            title = _tag("summary", "", _status(agent), task, _tag("span", "faint", about))
            nested.append(
                _tag("details", "sub", title, _agent(agent, f"{anchor}-{index}"), open="")
            )
    columns = _tag("div", "pair", _tag("div", "", *thinking), _tag("div", "", *doing))
    return _tag(
        "details", "step", summary, columns, *nested, id=anchor, open="" if is_open else None
    )


def _attempt(attempt: Attempt, step: Step) -> Iterator[_Html]:
    reply, usage = attempt.reply, attempt.reply.usage
    yield from map(_recovery, attempt.before)
    answer = usage.output_tokens - usage.reasoning_tokens
    parts = (("thought", usage.reasoning_tokens), ("answer", answer))
    bars = (_tag("i", css, style=f"width:{100 * n / attempt.limit:.2f}%") for css, n in parts if n)
    unused = max(attempt.limit - usage.output_tokens, 0)
    label = f"{usage.reasoning_tokens:,} reasoning + {answer:,} answer + {unused:,} unused"
    ending = "failed" if reply.fault else "hung up" if reply.hung_up else "cut" * reply.truncated
    yield _tag(
        "div",
        "meter",
        _tag("div", "bar", *bars, role="img", aria_label=label, title=label),
        _tag(
            "span",
            "faint",
            f"{usage.output_tokens:,} of {attempt.limit:,} · {_duration(attempt.seconds)}",
        ),
        ending and _tag("b", "ending", ending),
    )
    if reply.reasoning.strip():
        yield _long("reasoning", reply.reasoning.strip())
    if reply.text.strip() and (attempt.is_summary or reply.text.strip() not in step.text):
        yield _tag("p", "faint", "Summary of earlier steps:" if attempt.is_summary else "Not used:")
        yield _long("dropped", reply.text.strip())


def _recovery(recovery: Recovery) -> _Html:
    words = describe_recovery(
        recovery.cause, recovery.remedy, recovery.usage, recovery.wasted_tokens
    )
    return _tag("p", "recovery", _tag("b", "", words), _tag("span", "", recovery.detail))


def _call(call: Call) -> _Html:
    notes = (call.approval, "" if call.seconds is None else _duration(call.seconds))
    return _tag(
        "div",
        "call error" if call.is_error else "call",
        _tag(
            "p",
            "",
            _tag("b", "code", call.call.name),
            _tag("span", "faint", " · ".join(filter(None, notes))),
        ),
        _long(
            "code arguments",
            _arguments(call, indent=None if len(_arguments(call, None)) < 80 else 2),
        ),
        _long("code result", "No result yet." if call.result is None else call.result or "(empty)"),
    )


def _arguments(call: Call, indent: int | None) -> str:
    return call.call.malformed or json.dumps(call.call.arguments, ensure_ascii=False, indent=indent)


def _long(css: str, text: str) -> _Html:
    if len(text) <= _FOLD_AFTER_CHARACTERS and text.count("\n") < _FOLD_AFTER_LINES:
        return _tag("div", f"text {css}", text)
    more = _tag("button", "more", f"{len(text):,} characters")
    return _tag("div", "folded", _tag("div", f"text {css}", text), more)


def _duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    return f"{seconds:.1f} s" if seconds < 120 else f"{seconds / 60:.1f} min"
