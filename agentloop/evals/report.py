"""What an evaluation found."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass, field
from statistics import fmean

from ..core.record import Record
from ..messages import Usage
from .cases import Case

_Z = 1.96  # for a 95% interval
HEADINGS = (
    "Group", "Agent", "Right", "Accuracy", "95% interval", "Output tokens", "Input tokens",
    "Cached", "Cost", "Seconds", "Cut short", "Failed",
)  # fmt: skip


@dataclass(frozen=True)
class Outcome:
    """One agent's run on one case."""

    agent: str
    case: Case
    is_right: bool
    usage: Usage
    seconds: float
    error: str
    """Why the run failed, if it did. It then counts as wrong."""
    record: Record = field(repr=False)


@dataclass(frozen=True)
class Row:
    """One agent on one group of cases. Tokens, cost and seconds are the means for a case."""

    group: str
    agent: str
    cases: int
    right: int
    failed: int
    output_tokens: float
    input_tokens: float
    cached_tokens: float
    cost: float | None
    seconds: float
    cut_short: int
    """A limit made these wrap up. Their answers are scored as they are."""

    @property
    def accuracy(self) -> float:
        return self.right / self.cases

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95% interval, which holds for few cases and near 0 or 1."""
        n, p = self.cases, self.accuracy
        centre = p + _Z**2 / (2 * n)
        spread = _Z * math.sqrt(p * (1 - p) / n + _Z**2 / (4 * n**2))
        scale = 1 + _Z**2 / n
        return max((centre - spread) / scale, 0), min((centre + spread) / scale, 1)

    def cells(self) -> tuple[str, ...]:
        low, high = self.interval
        tokens = (self.output_tokens, self.input_tokens, self.cached_tokens)
        return (
            self.group,
            self.agent,
            f"{self.right} of {self.cases}",
            f"{self.accuracy:.0%}",
            f"{low:.0%} to {high:.0%}",
            *(f"{count:,.0f}" for count in tokens),
            "" if self.cost is None else f"${self.cost:.5f}",
            f"{self.seconds:.1f}",
            str(self.cut_short or ""),
            str(self.failed or ""),
        )


@dataclass(frozen=True)
class Report:
    outcomes: list[Outcome]

    @property
    def rows(self) -> list[Row]:
        groups = defaultdict[str, defaultdict[str, list[Outcome]]](lambda: defaultdict(list))
        for outcome in self.outcomes:
            groups[outcome.case.group][outcome.agent].append(outcome)
        return [_row(outcomes) for agents in groups.values() for outcomes in agents.values()]

    def table(self) -> list[tuple[str, ...]]:
        """The headings and then the rows, without the columns that are empty."""
        columns = zip(HEADINGS, *(row.cells() for row in self.rows), strict=True)
        return list(zip(*(column for column in columns if any(column[1:])), strict=True))

    def markdown(self) -> str:
        lines = ([" ".join(cell.split()).replace("|", "\\|") for cell in r] for r in self.table())
        headings, *rows = (f"| {' | '.join(cells)} |" for cells in lines)
        return "\n".join([headings, "|---" * len(self.table()[0]) + "|", *rows])

    def page(self) -> str:
        """One self-contained HTML page: the table, the plots and each case's trace."""
        from .page import render_page

        return render_page(self)


def _row(outcomes: list[Outcome]) -> Row:
    usages = [each.usage for each in outcomes]
    has_cost = any(usage.cost is not None for usage in usages)
    return Row(
        outcomes[0].case.group,
        outcomes[0].agent,
        cases=len(outcomes),
        right=sum(each.is_right for each in outcomes),
        failed=sum(bool(each.error) for each in outcomes),
        output_tokens=fmean(usage.output_tokens for usage in usages),
        input_tokens=fmean(usage.input_tokens for usage in usages),
        cached_tokens=fmean(usage.cached_tokens for usage in usages),
        cost=fmean(usage.cost or 0 for usage in usages) if has_cost else None,
        seconds=fmean(each.seconds for each in outcomes),
        cut_short=sum(each.record.status() == "wrapped_up" for each in outcomes),
    )
