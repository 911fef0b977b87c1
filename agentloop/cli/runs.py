"""`agentloop runs`, `show` and `view`."""

from __future__ import annotations

import json
import os
import sys
import tempfile
from datetime import timedelta
from pathlib import Path
from typing import Any

import click
from pydantic_core import to_jsonable_python

from ..journal.sqlite import RunSummary
from ..messages import Recovery
from ..util.text import counted, printable
from ..viewer.timeline import Call, Note, Timeline, describe_recovery, describe_usage, timeline
from .options import find_run, journal_from, journal_option
from .terminal import Terminal


@click.command()
@click.option("-n", "--limit", type=click.IntRange(1), default=20, show_default=True)
@click.option("--conversation", metavar="ID", help="Only this conversation's runs.")
@click.option("--user", metavar="ID", help="Only this user's runs.")
@click.option("--json", "as_json", is_flag=True, help="Print a line of JSON for each.")
@click.option("--delete", metavar="ID", help="Delete one run.")
@click.option("--delete-conversation", metavar="ID", help="Delete all of a conversation's turns.")
@click.option(
    "--prune",
    type=click.FloatRange(0, 36_500),
    metavar="DAYS",
    help="Delete completed runs this old.",
)
@click.option("--unfinished", is_flag=True, help="With --prune: paused and failed runs too.")
@journal_option
def runs(
    limit: int, delete: str | None, prune: float | None, unfinished: bool, **options: Any
) -> None:
    """List the journalled runs, latest first."""
    journal = journal_from(options)
    only = {"conversation_id": options["conversation"], "user_id": options["user"]}
    deletions = (delete, prune, options["delete_conversation"])
    if any(only.values()) and any(each is not None for each in deletions):
        raise click.UsageError("--conversation and --user narrow a list, not a deletion.")
    if options["delete_conversation"]:
        turns = journal.delete_conversation(options["delete_conversation"])
        click.echo(f"Deleted {counted(turns, 'turn')}.")
    elif delete:
        journal.delete(run_id := find_run(journal, delete))
        click.echo(f"Deleted {printable(run_id)}.")
    elif prune is not None:
        click.echo(f"Deleted {journal.prune(timedelta(days=prune), unfinished=unfinished)}.")
    elif listed := journal.runs(limit, **only):
        for run in listed:
            click.echo(json.dumps(to_jsonable_python(run)) if options["as_json"] else _row(run))
    else:
        which = "such runs" if any(only.values()) else "runs"
        click.echo(f"There are no {which} in {journal.path}.", err=True)


def _row(run: RunSummary) -> str:
    when, prompt = run.updated.astimezone(), " ".join(run.prompt.split())[:60]
    cost = "" if run.cost is None else f"${run.cost:.4f}"
    spent = f"{run.input_tokens + run.output_tokens:>9,} tokens  {cost:>8}"
    return printable(
        f"{run.run_id}  {when:%Y-%m-%d %H:%M}  {run.status:<11}  {run.agent:<8}  {spent}  {prompt}"
    )


@click.command()
@click.argument("run_id", metavar="[RUN]", required=False)
@click.option("--full", is_flag=True, help="Do not shorten tool results.")
@journal_option
def show(run_id: str | None, full: bool, **options: Any) -> None:
    """Print a run, with all its reasoning. By default, the latest."""
    journal = journal_from(options)
    _print(Terminal(stderr=False), timeline(journal.record(find_run(journal, run_id))), "", full)


@click.command()
@click.argument("run_id", metavar="[RUN]", required=False)
@click.option(
    "-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="Only write it here."
)
@journal_option
def view(run_id: str | None, output: Path | None, **options: Any) -> None:
    """Open a run as a self-contained web page. By default, the latest."""
    from ..viewer import render_page

    journal = journal_from(options)
    page = render_page(journal.record(find_run(journal, run_id)))
    file = output or Path(tempfile.mkdtemp(prefix="agentloop-"), "run.html")
    # It holds all that the journal does, so it is as private.
    with open(file, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as out:
        out.write(page.encode())
    click.echo(file)
    if not output and sys.stdout.isatty():
        import webbrowser

        webbrowser.open(file.as_uri())


def _print(terminal: Terminal, run: Timeline, indent: str, full: bool) -> None:
    def tell(recovery: Recovery) -> None:
        words = describe_recovery(
            recovery.cause, recovery.remedy, recovery.usage, recovery.wasted_tokens
        )
        terminal.line(f"↻ {words} {recovery.detail}".rstrip(), "yellow", inner)

    state, inner = run.state, indent + "  "
    terminal.line(f"{state.started.agent} on {state.started.model}", "bold", indent)
    terminal.line(f"> {state.started.messages[-1].content}", "", indent)
    for number, step in enumerate(run.steps, 1):
        terminal.line(f"Step {number}", "bold", indent)
        for attempt in step.attempts:
            _print_notes(terminal, attempt.notes, inner)
            for recovery in attempt.before:
                tell(recovery)
            spent = f"[{describe_usage(attempt.usage)}; limit {attempt.request.max_tokens:,}]"
            terminal.line(spent, "magenta", inner)
            if attempt.reply and (thought := attempt.reply.reasoning.strip()):
                terminal.line(thought, "dim italic", inner)
        if step.text:
            terminal.line(step.text, "", inner)
        for call in step.calls.values():
            _print_call(terminal, call, inner, full)
    _print_notes(terminal, run.last_notes, indent)
    for recovery in run.last_recoveries:
        tell(recovery)
    if state.ended and state.ended.message:
        terminal.line(state.ended.message, "red", indent)
    terminal.line(f"{run.status.replace('_', ' ')} · {describe_usage(state.usage)}", "bold", indent)


def _print_notes(terminal: Terminal, notes: list[Note], indent: str) -> None:
    for note in notes:
        words = f"{note.text} {note.detail}" if note.is_error else note.text
        terminal.line(words.rstrip(), "red" if note.is_error else "", indent)


def _print_call(terminal: Terminal, call: Call, indent: str, full: bool) -> None:
    arguments = json.dumps(call.call.arguments, ensure_ascii=False)
    terminal.line(f"→ {call.call.name} {arguments} {call.approval}".rstrip(), "cyan", indent)
    if call.agent:
        _print(terminal, call.agent, indent + "│ ", full)
    if call.result is not None and full:
        terminal.line(f"← {call.result}", "red" if call.is_error else "", indent)
    elif call.result is not None:
        terminal.excerpt(call.result, "red" if call.is_error else "", indent)
