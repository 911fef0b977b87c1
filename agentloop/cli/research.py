"""`agentloop research`: parallel readers, then a report with checked citations."""

from typing import Any

import click

from .common import run_options
from .session import Session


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
