"""`agentloop code`: a coding agent in the current folder."""

from __future__ import annotations

import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from ..errors import AgentError
from .options import journal_from, run_options
from .run import last_conversation
from .session import Session

_TOKENS_FOR_A_TASK = 2_000_000


@click.command()
@click.argument("task", required=False)
@click.option("-y", "--yes", is_flag=True, help="Change files and run sandboxed commands unasked.")
@click.option("--once", is_flag=True, help="Exit after TASK, as it does when input is no terminal.")
@click.option("--network", is_flag=True, help="Let commands use the network.")
@click.option("-c", "--continue", "go_on", is_flag=True, help="Go on from this folder's last task.")
@run_options
def code(task: str | None, once: bool, go_on: bool, **options: Any) -> None:
    """Work on the code in this folder. Limits hold for each task: by default 2,000,000 tokens."""
    options |= {"command": "code", "folder": str(Path.cwd())}
    if options["total_tokens"] is None:
        options["total_tokens"] = _TOKENS_FOR_A_TASK
    history = last_conversation(journal_from(options), options)[0] if go_on else None
    session = Session(options)
    if once or not sys.stdin.isatty():
        if not task and sys.stdin.isatty():
            raise click.UsageError("--once needs a TASK.")
        prompt = task or sys.stdin.buffer.read().decode("utf-8-sig", "replace")
        session.conclude(lambda: session.start(prompt, history))
    else:
        _converse(session, task, history)


def _converse(session: Session, task: str | None, history: Any) -> None:
    from ..toolkits.sandbox import find_sandbox

    with suppress(ImportError):
        import readline

        readline.parse_and_bind("set enable-bracketed-paste on")  # a pasted text is one task

    terminal = session.display.terminal
    terminal.line(f"agentloop code · {session.agent.model.name} · {Path.cwd()}", "bold")
    terminal.line("Ctrl-C stops a step. /new starts afresh. /exit or Ctrl-D leaves.", "dim")
    if not find_sandbox():
        terminal.line(
            "There is no sandbox here (on Linux: bubblewrap), so commands ask first.", "yellow"
        )
    while True:
        try:
            task = task or input("\n> ").strip()
            if task in ("/exit", "/quit"):
                return
            if task == "/new":
                history = None
            elif task:
                try:
                    session.start(task, history)
                finally:
                    if session.latest:
                        history = session.latest.messages
                        session.report(session.latest)
        except EOFError:
            terminal.line()
            return
        except KeyboardInterrupt:
            terminal.line("\nStopped. The conversation is kept." if task else "", "yellow")
        except AgentError as error:
            if not (error.result and error.result.status == "wrapped_up"):
                terminal.line(f"Error: {error}", "red")
        task = None
