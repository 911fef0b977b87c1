"""`agentloop run`, `resume` and `research`."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Any

import click

from ..errors import ConfigError
from .config import FOR_ANY_AGENT, with_users_config
from .conversations import conversation_to_continue, recipe_in
from .extensions import pinned
from .options import (
    MODEL_KEYS,
    budget_from,
    budget_options,
    extension_options,
    find_run,
    journal_from,
    journal_option,
    output_options,
    run_options,
    utf8_text,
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
@extension_options
@run_options
def run(prompt: str, go_on: bool, **options: Any) -> None:
    """Run an agent on PROMPT, or on standard input if PROMPT is -."""
    if prompt == "-":
        prompt = utf8_text(sys.stdin.buffer.read(), "Standard input")
    options["tools"] = [str(Path(file).resolve()) for file in options["tools"]]
    options, earlier = pinned(options | {"command": "run", "folder": str(Path.cwd())}), None
    if go_on:
        earlier = conversation_to_continue(journal_from(options), options)
        recipe, renamed = earlier.recipe, options["model"] or options["base_url"]
        inherited = ("tools", "instructions", "mcp", "skills", *(() if renamed else MODEL_KEYS))
        options |= {k: recipe[k] for k in inherited if k in recipe and options[k] in (None, [], {})}
    with Session(with_users_config(options, FOR_ANY_AGENT)) as session:
        if earlier:
            session.take_up(earlier.conversation_id, earlier.messages)
        session.conclude(lambda: session.start(prompt))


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
    if not (recipe := recipe_in(journal.record(run_id).root.started.labels)):
        raise ConfigError(f"Run {run_id} was started from Python. Use agent.resume({run_id!r}).")
    _go_back(recipe.get("folder"))
    reasons = {call: why for call, _, why in (text.partition("=") for text in deny)}
    changes: Any = {"approve": approve, "deny": reasons, "budget": budget_from(options)}
    with Session(options | recipe | {"journal": journal.path}) as session:
        session.conclude(
            lambda: session.follow(lambda: session.agent.resume_stream(run_id, **changes))
        )


@click.command()
@click.argument("question")
@click.option("--only", multiple=True, metavar="HOST", help="Read only this host. Repeatable.")
@click.option("--allow-private", multiple=True, metavar="HOST", help="A private host to allow.")
@click.option("--searxng", metavar="URL", help="Search with this SearXNG instance, not ddgs.")
@run_options
def research(question: str, **options: Any) -> None:
    """Research QUESTION on the web, and print a Markdown report."""
    from ..toolkits.citations import hosts_in

    options |= {"command": "research", "named_hosts": hosts_in(question)}
    with Session(with_users_config(options, FOR_ANY_AGENT)) as session:
        session.conclude(lambda: session.start(question))


def _go_back(folder: str | None) -> None:
    """A run's paths, and its approvals, mean what they meant where it started."""
    try:
        os.chdir(folder or ".")
    except OSError as error:
        raise ConfigError(
            f"This run works in {folder}, which cannot be entered: {error.strerror}."
        ) from None
