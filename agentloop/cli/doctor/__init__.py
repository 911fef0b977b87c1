"""`agentloop doctor` and `agentloop models`."""

from __future__ import annotations

import sys
from typing import Any

import click

from ...util.sync import run_blocking
from ...util.text import printable
from ..config import with_users_config
from ..options import MODEL_KEYS, Exit, model_from, model_options
from ..terminal import Terminal
from .examine import examine

_MARKS = {"ok": ("ok  ", "green"), "note": ("note", "yellow"), "fail": ("FAIL", "bold red")}


@click.command()
@model_options
def doctor(**options: Any) -> None:
    """Probe a model in a few small requests, and say what works and how to fix the rest."""
    model, terminal = model_from(with_users_config(options, MODEL_KEYS)), Terminal(stderr=False)

    async def report() -> bool:
        healthy = True
        async for finding in examine(model):
            mark, style = _MARKS[finding.verdict]
            terminal.write(mark, style)
            terminal.write(f"  {finding.check:<21}{finding.seen}\n")
            if finding.fix:
                terminal.line(f"fix: {finding.fix}", "dim", " " * 27)
            healthy &= finding.verdict != "fail"
        return healthy

    sys.exit(0 if run_blocking(report) else Exit.FAILED)


@click.command()
@click.argument("name", metavar="[PROVIDER]", required=False)
@model_options
def models(name: str | None, **options: Any) -> None:
    """List a provider's or a server's models. With no argument, list the providers."""
    from ...models.providers import PROVIDERS

    options["provider"] = name or options["provider"]
    if not (options["provider"] or options["base_url"] or options["model"]):
        for row in PROVIDERS.values():
            click.echo(f"{row.name:<12}{row.key_variable or '':<20}{row.base_url}")
        return
    model = model_from(options | {"model": options["model"] or "any"})
    listings = run_blocking(model.list_models)
    width = max((len(listing.name) for listing in listings), default=0)
    for listing in listings:
        facts = [
            listing.context_window and f"context {listing.context_window:,}",
            listing.max_output_tokens and f"output {listing.max_output_tokens:,}",
            listing.efforts and f"efforts {', '.join(listing.efforts)}",
        ]
        described = " · ".join(str(fact) for fact in facts if fact)
        click.echo(printable(f"{listing.name:<{width}}  {described}").rstrip())
    if not listings:
        click.echo("The server lists no models in a form that agentloop can read.", err=True)
