"""A report as one page, with no script. Following a case's link shows its trace."""

from __future__ import annotations

import json
from collections import defaultdict
from importlib.resources import files

from ..viewer.html import POLICY, Html, tag
from ..viewer.steps import steps_of
from ..viewer.timeline import timeline
from .plot import plot
from .report import Outcome, Report, Row


def render_page(report: Report) -> str:
    sheets = (files(f"agentloop.{each}").joinpath("page.css") for each in ("viewer", "evals"))
    style = "".join(sheet.read_text("utf-8") for sheet in sheets)
    groups = defaultdict[str, list[Row]](list)
    for row in report.rows:
        groups[row.group].append(row)
    headings, *rows = report.table()
    body = tag(
        "main",
        "",
        tag("h1", "", "Accuracy against tokens"),
        tag("div", "plots", *map(plot, groups.values())),
        _table(headings, [[tag("td", "", cell) for cell in row] for row in rows]),
        tag("p", "faint", "Tokens, cost and seconds are the means for a case."),
        tag("h2", "", "Cases"),
        tag("p", "faint", "Each link gives a run's output tokens, and opens its trace."),
        _cases(report),
        *map(_trace, report.outcomes),
    )
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{POLICY}">'
        f"<title>Evaluation · agentloop</title><style>{style}</style><body>{body}</html>"
    )


def _table(headings: tuple[str, ...], rows: list[list[Html]]) -> Html:
    head = tag("tr", "", *(tag("th", "", each) for each in headings))
    return tag("div", "table", tag("table", "", head, *(tag("tr", "", *row) for row in rows)))


def _cases(report: Report) -> Html:
    agents = tuple(dict.fromkeys(outcome.agent for outcome in report.outcomes))
    rows = []
    for start in range(0, len(report.outcomes), len(agents)):
        outcomes = report.outcomes[start : start + len(agents)]
        case = outcomes[0].case
        about = tag("td", "case", tag("span", "faint", case.id, " "), case.prompt[:140])
        rows.append([about, *(tag("td", "", _link(outcome)) for outcome in outcomes)])
    return _table(("Case", *agents), rows)


def _verdict(outcome: Outcome) -> tuple[str, str]:
    """Its style and its word."""
    if outcome.is_right:
        return "status completed", "right"
    return "status failed", "failed" if outcome.error else "wrong"


def _link(outcome: Outcome) -> Html:
    (css, word), run_id = _verdict(outcome), outcome.record.run_id
    words = f"{word} · {outcome.usage.output_tokens:,}"
    return tag("a", css, words, href=f"#run-{run_id}", id=f"from-{run_id}")


def _trace(outcome: Outcome) -> Html:
    (css, word), run_id = _verdict(outcome), outcome.record.run_id
    expected = json.dumps(outcome.case.expected, ensure_ascii=False, default=str)
    return tag(
        "section",
        "trace",
        tag("a", "", "Back to the cases", href=f"#from-{run_id}"),
        tag("p", "", tag("span", css, word), f" {outcome.agent} · {outcome.case.id}"),
        tag("div", "text prompt", outcome.case.prompt),
        tag("p", "text code faint", f"Expected: {expected}"),
        steps_of(timeline(outcome.record), f"step-{run_id}"),
        id=f"run-{run_id}",
    )
