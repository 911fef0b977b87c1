"""`agentloop eval`."""

from __future__ import annotations

import dataclasses
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..agent import Agent
from ..core.budget.ledger import Pool
from ..core.budget.limits import Budget
from ..errors import ConfigError
from ..journal.sqlite import SQLiteJournal
from ..models import Model
from ..util.sync import run_blocking
from ..util.text import counted, printable
from .config import with_users_config
from .options import (
    BUDGET_KEYS,
    EFFORT_CHOICES,
    MODEL_KEYS,
    Exit,
    Options,
    budget_from,
    budget_options,
    model_from,
    model_options,
)
from .tool_files import load_function, load_tools

if TYPE_CHECKING:
    from ..evals import Case, Report

_FILE = click.Path(dir_okay=False, path_type=Path)
_USUAL_TRIES = ("default", "effort=auto", "effort=none")
_MAY_VARY = ("effort", *BUDGET_KEYS, *(key for key in MODEL_KEYS if key != "price"))


@click.command("eval")
@click.argument("file", metavar="CASES.jsonl", type=_FILE)
@click.option("--effort", multiple=True, type=EFFORT_CHOICES, help="An effort to try. Repeatable.")
@click.option(
    "--try",
    "tries",
    multiple=True,
    metavar="OPTION=VALUE,...",
    help="Settings to try, such as reasoning-tokens=200 or model=NAME,effort=low, or 'default'. "
    "Repeatable. [default: default, effort=auto and effort=none]",
)
@click.option("-t", "--tools", multiple=True, metavar="FILE.py", help="A file of tools.")
@click.option("-i", "--instructions", help="The system prompt.")
@click.option("-y", "--yes", is_flag=True, help="Approve every call that needs approval.")
@click.option("--score", type=_FILE, metavar="FILE.py", help="Defines score(case, result).")
@model_options
@budget_options
@click.option("--pool-tokens", type=int, help="Tokens for the whole evaluation.")
@click.option("--pool-cost", type=float, help="Money for the whole evaluation.")
@click.option("--concurrency", default=4, show_default=True, help="Cases to work on at once.")
@click.option("--journal", type=_FILE, help="Where runs are kept. [default: CASES.eval.db]")
@click.option("--page", type=_FILE, help="The page to write. [default: CASES.eval.html]")
@click.option("--json", "as_json", is_flag=True, help="Print the rows as JSON lines.")
def evaluate(file: Path, **options: Any) -> None:
    """Compare efforts, budgets or models on your own cases.

    A line of CASES.jsonl is like {"prompt": "What is 6 x 7?", "expected": 42}. Run the command
    again to go on after a kill: finished runs are read from the journal.
    """
    from ..evals import read_cases

    cases = read_cases(file)
    page = options["page"] or Path(f"{file.stem}.eval.html")
    journal = SQLiteJournal(options["journal"] or f"{file.stem}.eval.db")
    if page.resolve() in (file.resolve(), journal.path):
        raise ConfigError("--page would overwrite the cases or the journal. Name another file.")
    report = _run(_agents(options), cases, journal, options)
    _show(report, options["as_json"])
    page.write_text(report.page(), "utf-8", "replace")
    click.echo(f"The plot and each trace are in {page}.", err=True)
    if errors := [outcome.error for outcome in report.outcomes if outcome.error]:
        why = f"{counted(len(errors), 'run')} failed, and counted as wrong. The first: {errors[0]}"
        click.echo(printable(why), err=True)
        sys.exit(Exit.FAILED)


def _agents(options: Options) -> dict[str, Agent[Any, Any]]:
    tries = [*(f"effort={each}" for each in options["effort"]), *options["tries"]]
    tools = [tool for file in options["tools"] for tool in load_tools(Path(file))]
    limits = options["pool_tokens"], options["pool_cost"]
    shared = Budget(pool=Pool(*limits) if limits != (None, None) else None)
    agents, models = dict[str, Agent[Any, Any]](), dict[str, Model]()
    for words in tries or _USUAL_TRIES:
        own = with_users_config(options | {"effort": None} | _settings(words), MODEL_KEYS)
        which = str([own[key] for key in MODEL_KEYS])  # one model keeps one pace
        agents[words] = Agent(
            models.setdefault(which, model_from(own)),
            name="eval",
            instructions=own["instructions"],
            tools=tools,
            reasoning_effort=own["effort"],
            budget=shared.overridden_by(budget_from(own)),
            approver=lambda _: options["yes"] or None,
        )
    return agents


def _settings(words: str) -> Options:
    """Each is read as the option of its name would be."""
    context, settings = click.get_current_context(), {}
    known = {each.name: each for each in context.command.params if each.name in _MAY_VARY}
    for pair in () if words == "default" else words.split(","):
        name, _, value = pair.partition("=")
        if not (value and (option := known.get(name.strip(" -").replace("-", "_")))):
            names = ", ".join(_MAY_VARY).replace("_", "-")
            raise ConfigError(f"--try takes OPTION=VALUE, not {pair!r}. The options are: {names}.")
        settings[str(option.name)] = option.type.convert(value.strip(), option, context)
    return settings


def _run(
    agents: dict[str, Agent[Any, Any]], cases: list[Case], journal: SQLiteJournal, options: Options
) -> Report:
    from rich import progress
    from rich.console import Console

    from .. import evals

    score = options["score"] and load_function(options["score"], "score")
    columns = (*progress.Progress.get_default_columns(), progress.MofNCompleteColumn())
    with progress.Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bar:
        task = bar.add_task("Runs", total=len(agents) * len(cases))
        return run_blocking(
            lambda: evals.evaluate(
                agents,
                cases,
                score=score,
                journal=journal,
                concurrency=options["concurrency"],
                on_outcome=lambda _: bar.advance(task),
            )
        )


def _show(report: Report, as_json: bool) -> None:
    if as_json:
        for row in report.rows:
            derived = {"accuracy": row.accuracy, "interval": row.interval}
            click.echo(json.dumps(dataclasses.asdict(row) | derived))
        return
    lines = [[printable(" ".join(cell.split())) for cell in row] for row in report.table()]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for cells in lines:
        click.echo("  ".join(map(str.ljust, cells, widths)).rstrip())
