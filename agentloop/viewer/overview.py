"""A column for each step: its output above, and its input below. Each is a link to the step."""

from __future__ import annotations

from ..util.text import counted
from .html import Html, tag
from .steps import share
from .timeline import Step, Timeline, describe_usage

_LEGEND = {
    "thought": "reasoning",
    "answer": "answer or call",
    "input": "input",
    "cached": "cached input",
    "mark": "recovery",
    "bad": "error",
}
_MOST_WITH_GAPS = 60


def overview(run: Timeline) -> Html:
    most_output = max((step.usage.output_tokens for step in run.steps), default=0) or 1
    most_input = max((step.usage.input_tokens for step in run.steps), default=0) or 1

    def column(number: int, step: Step) -> Html:
        usage = step.usage
        other = usage.output_tokens - usage.reasoning_tokens
        errors = f" · {counted(step.errors, 'error')}" * bool(step.errors)
        words = f"Step {number}: {describe_usage(usage)} · {share(usage, run.state.usage)}{errors}"
        is_rescued = any(attempt.before for attempt in step.attempts)
        return tag(
            "a",
            "has-errors" if errors else "rescued" * is_rescued,
            _stack(most_output, answer=other, thought=usage.reasoning_tokens),
            _stack(
                most_input,
                input=usage.input_tokens - usage.cached_tokens,
                cached=usage.cached_tokens,
            ),
            href=f"#step-{number}",
            title=words,
            aria_label=words,
            tabindex=0 if number == 1 else -1,  # one stop for them all: arrows move among them
        )

    title = tag("b", "", f"Output and input of {counted(len(run.steps), 'step')}")
    legend = (tag("span", "", tag("i", css), label) for css, label in _LEGEND.items())
    columns = (column(number, step) for number, step in enumerate(run.steps, 1))
    css = "columns" + " dense" * (len(run.steps) > _MOST_WITH_GAPS)
    return tag("section", "overview", tag("p", "legend", title, *legend), tag("div", css, *columns))


def _stack(most: int, **parts: int) -> Html:
    bars = (tag("i", css, style=f"height:{100 * n / most:.1f}%") for css, n in parts.items() if n)
    return tag("span", "", *bars)
