"""`agentloop run`, `resume` and `research`."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Any

import click

from ..errors import ConfigError
from ..journal.sqlite import SQLiteJournal
from .options import (
    MODEL_KEYS,
    Options,
    budget_from,
    budget_options,
    find_run,
    journal_from,
    journal_option,
    output_options,
    run_options,
)
from .session import Session


@click.command()
@click.argument("prompt")
@click.option(
    "-t", "--tools", multiple=True, metavar="FILE.py", help="A file of tools. Repeatable."
)
@click.option("-i", "--instructions", help="The system prompt.")
@click.option("-c", "--continue", "go_on", is_flag=True, help="Go on from this folder's last run.")
@click.option("-y", "--yes", is_flag=True, help="Approve every call that needs approval.")
@run_options
def run(prompt: str, go_on: bool, **options: Any) -> None:
    """Run an agent on PROMPT, or on standard input if PROMPT is -."""
    if prompt == "-":
        prompt = sys.stdin.buffer.read().decode("utf-8-sig", "replace")
    options["tools"] = [str(Path(file).resolve()) for file in options["tools"]]
    options |= {"command": "run", "folder": str(Path.cwd())}
    history = None
    if go_on:
        history, recipe = last_conversation(journal_from(options), options)
        renamed = options["model"] or options["base_url"]
        inherited = ("tools", "instructions", *(() if renamed else MODEL_KEYS))
        options |= {
            key: recipe[key] for key in inherited if key in recipe and options[key] in (None, [])
        }
    session = Session(options)
    session.conclude(lambda: session.start(prompt, history))


@click.command()
@click.argument("run_id", metavar="ID")
@click.option("--approve", multiple=True, metavar="CALL", help="A call to allow. Repeatable.")
@click.option("--deny", multiple=True, metavar="CALL[=WHY]", help="A call to refuse. Repeatable.")
@budget_options
@journal_option
@output_options
def resume(run_id: str, approve: tuple[str, ...], deny: tuple[str, ...], **options: Any) -> None:
    """Go on with a run that was paused, interrupted, failed or ended by a limit."""
    journal = journal_from(options)
    run_id = find_run(journal, run_id)
    if not (recipe := _recipe(journal, run_id)):
        raise ConfigError(f"Run {run_id} was started from Python. Use agent.resume({run_id!r}).")
    _go_back(recipe.get("folder"))
    session = Session(options | recipe | {"journal": journal.path})
    reasons = {call: why for call, _, why in (text.partition("=") for text in deny)}
    changes: Any = {"approve": approve, "deny": reasons, "budget": budget_from(options)}
    session.conclude(lambda: session.follow(lambda: session.agent.resume_stream(run_id, **changes)))


@click.command()
@click.argument("question")
@click.option("--only", multiple=True, metavar="HOST", help="Read only this host. Repeatable.")
@click.option("--allow-private", multiple=True, metavar="HOST", help="A private host to allow.")
@click.option("--searxng", metavar="URL", help="Search with this SearXNG instance, not ddgs.")
@run_options
def research(question: str, **options: Any) -> None:
    """Research QUESTION on the web, and print a Markdown report."""
    session = Session(options | {"command": "research"})
    session.conclude(lambda: session.start(question))


def last_conversation(journal: SQLiteJournal, options: Options) -> tuple[Any, Options]:
    for summary in journal.runs():
        recipe = _recipe(journal, summary.run_id) if summary.agent == options["command"] else {}
        if recipe.get("folder") == options["folder"]:
            if summary.status in ("paused", "running"):
                raise ConfigError(
                    f"This folder's last run is {summary.status}. Finish it with `agentloop resume "
                    f"{summary.run_id}`, or delete it: `agentloop runs --delete {summary.run_id}`."
                )
            return journal.read(summary.run_id).messages, recipe
    raise ConfigError("No run was started in this folder, so there is nothing to continue.")


def _go_back(folder: str | None) -> None:
    """A run's paths, and its approvals, mean what they meant where it started."""
    try:
        os.chdir(folder or ".")
    except OSError as error:
        raise ConfigError(
            f"This run works in {folder}, which cannot be entered: {error.strerror}."
        ) from None


def _recipe(journal: SQLiteJournal, run_id: str) -> Options:
    recipe = journal.record(run_id).root.started.labels.get("metadata", {}).get("_recipe")
    return recipe if isinstance(recipe, dict) and "command" in recipe else {}
