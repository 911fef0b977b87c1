"""One self-contained HTML page for a run: how it ended, what it was given, and its steps."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Iterator
from datetime import UTC, datetime
from importlib.resources import files
from itertools import groupby, islice

from ..core.record import Record
from ..messages import Message
from ..util.text import counted, json_text
from . import content
from .html import POLICY, Html, tag
from .overview import overview
from .steps import answer_label, fold, status, steps_of, task_and_briefing, what_it_was_given
from .timeline import Timeline, describe_cost, timeline

_KEYS = "Keys: / to search, j and k to move among the steps, e for the next error."
_LONGEST_HEADING = 240
_WHY_NO_ANSWER = {
    "paused": "It is paused.",
    "cancelled": "It was cancelled.",
    "interrupted": "Its process was killed. It can be resumed.",
    "running": "It was still running when this page was made.",
}


def render_page(record: Record) -> str:
    run, assets = timeline(record), files(__package__)
    style, *scripts = (
        assets.joinpath(name).read_text("utf-8") for name in ("page.css", "page.js", "search.js")
    )
    script = "".join(scripts)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    keys = tag("p", "faint keys", _KEYS)
    body = tag("main", "", _header(run, record), overview(run), steps_of(run, "step"), keys)
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{POLICY}; '
        f"script-src 'sha256-{digest}'\">"
        f"{tag('title', '', task_and_briefing(run)[0][:60], ' · agentloop')}"
        f"<style>{style}</style><body>{_controls(run)}{body}<script>{script}</script></html>"
    )


def _controls(run: Timeline) -> Html:
    errors = counted(run.errors, "error")
    return tag(
        "nav",
        "",
        tag("a", "skip", "Skip to the steps", href="#step-1"),
        tag("b", "brand", "agentloop"),
        tag("input", id="search", type="search", placeholder="Search  /", aria_label="Search"),
        tag("span", "faint", id="found", role="status"),
        tag("button", "", "↑", id="previous", aria_label="Previous match", hidden=""),
        tag("button", "", "↓", id="next", aria_label="Next match", hidden=""),
        tag(
            "button",
            "",
            errors,
            id="errors",
            title="Show only the steps with errors",
            aria_pressed="false",
            disabled=None if run.errors else "",
        ),
        tag("button", "", "Fold all", id="fold"),
        tag("button", "", "Theme", id="theme"),
    )


def _header(run: Timeline, record: Record) -> Html:
    started, task = run.state.started, task_and_briefing(run)[0]
    when = datetime.fromtimestamp(record.entries[0].at, UTC)
    takers = (name for name, _ in groupby(step.agent for step in run.steps))
    handed = "".join(f" → {name}" for name in islice(takers, 1, None))
    about = (
        f"{started.agent} on {started.model}{handed} · {when:%Y-%m-%d %H:%M} UTC · {record.run_id}"
    )
    is_short = len(task) < _LONGEST_HEADING
    return tag(
        "header",
        "",
        tag("p", "faint", status(run), about),
        tag("h1", "", task, dir="auto") if is_short else content.plain("prompt", task),
        *content.pictures(started.messages[-1].images),
        _outcome(run, record),
        _figures(run, record),
        tag("div", "given", *what_it_was_given(run), *_earlier_turns(run), _settings(run)),
    )


def _outcome(run: Timeline, record: Record) -> Html:
    state = run.state
    if run.status in ("completed", "wrapped_up"):
        (words, css), answer = answer_label(run), state.output
        is_text = isinstance(answer, str)
        parts = [
            content.markdown("", answer or "(empty)")
            if is_text
            else content.data("", json_text(answer))
        ]
        words += f", stopped by {state.stop_reason}".replace("_", " ") * bool(state.stop_reason)
    else:
        words, css = ("Failed", "failed") if run.status == "failed" else ("No answer", "unfinished")
        why = (state.ended and state.ended.message) or _WHY_NO_ANSWER.get(run.status, "")
        waiting = (
            f"{c.name} awaits approval ({c.id}): {json_text(c.arguments)}" for c in record.pending()
        )
        parts = [content.plain("", "\n".join([why, *waiting]))]
    return tag("section", f"outcome said {css}", tag("p", "verdict", words), *parts)


def _figures(run: Timeline, record: Record) -> Html:
    usage = run.state.usage
    recoveries = sum(len(each.recoveries) for each in record.states.values())
    roughly, split = "~" * usage.totals_estimated, "~" * usage.estimated
    figures = {
        "steps": f"{len(run.state.steps):,}",
        "input tokens": f"{roughly}{usage.input_tokens:,}",
        "of them cached": f"{usage.cached_tokens:,}",
        "reasoning": f"{split}{usage.reasoning_tokens:,}",
        "other output": f"{split}{usage.output_tokens - usage.reasoning_tokens:,}",
        "recoveries": f"{recoveries:,}",
        "time": content.duration(run.state.elapsed),
        **({"cost": describe_cost(usage.cost)} if usage.cost else {}),
    }
    pairs = (tag("div", "", tag("dt", "", k), tag("dd", "", v)) for k, v in figures.items())
    return tag("dl", "", *pairs)


def _earlier_turns(run: Timeline) -> Iterator[Html]:
    if earlier := run.state.messages[: run.state.prompt_at]:
        yield fold(f"Earlier turns: {counted(len(earlier), 'message')}", *map(_message, earlier))


def _message(message: Message) -> Html:
    shown = {"assistant": content.markdown, "tool": content.data}.get(message.role, content.plain)
    notes, thought = message.summary_of_earlier, message.reasoning and message.reasoning.text
    calls = (
        tag("div", "call", tag("b", "code", call.name), *content.arguments(call))
        for call in message.tool_calls
    )
    return tag(
        "div",
        "message",
        notes and content.plain("note", f"Summary of the turns before this one:\n{notes}"),
        tag("p", "faint", _speaker(message)),
        thought and content.plain("reasoning", thought.strip()),
        message.content and shown("", message.content),
        *content.pictures(message.images),
        *calls,
    )


def _speaker(message: Message) -> str:
    if message.is_error:
        return "tool, with an error" if message.role == "tool" else "that answer was rejected"
    return message.role + ", stopped part way" * message.is_partial


def _settings(run: Timeline) -> Html:
    started = run.state.started
    limits = {name: value for name, value in run.state.budget.settings.items() if value is not None}
    chosen = {"tool_choice": started.tool_choice, "reasoning_effort": started.effort}
    return fold("Settings", content.data("", json_text(chosen | limits | started.labels)))
