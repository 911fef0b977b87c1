"""`agentloop code`: a coding agent in the current folder."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

import click

from .config import with_all_configs
from .conversations import conversation_to_continue
from .extensions import pinned, skills_at_hand
from .options import Options, extension_options, journal_from, run_options, utf8_text
from .session import Session

_USUAL = {"total_tokens": 2_000_000, "steps": 100}
_FOLDER = click.Path(exists=True, file_okay=False, resolve_path=True)


@click.command()
@click.argument("task", required=False)
@click.option("--check", metavar="COMMAND", help="The agent may not finish until this passes.")
@click.option("--protect", multiple=True, metavar="PATTERN", help="More of the check's own files.")
@click.option(
    "--allow-changes", multiple=True, metavar="PATTERN", help="Tests that the agent may change."
)
@click.option("-y", "--yes", is_flag=True, help="Change files and run sandboxed commands unasked.")
@click.option("--once", is_flag=True, help="Exit after TASK, as it does when input is no terminal.")
@click.option("--network", is_flag=True, help="Let commands use the network.")
@click.option("--readable", multiple=True, type=_FOLDER, help="Another folder for commands to see.")
@click.option("--writable", multiple=True, type=_FOLDER, help="Another for commands to change.")
@click.option("-c", "--continue", "go_on", is_flag=True, help="Go on from this folder's last task.")
@click.option("--resume", metavar="ID", help="Go on from an earlier task in this folder.")
@click.option("--trust", is_flag=True, help="Use the repository's own settings without asking.")
@extension_options
@run_options
def code(task: str | None, once: bool, go_on: bool, resume: str | None, **options: Any) -> None:
    """Work on the code in this folder. Limits hold for each task: by default 2,000,000 tokens."""
    is_interactive = sys.stdin.isatty() and not once
    if once and sys.stdin.isatty() and not task:
        raise click.UsageError("--once needs a TASK.")
    options, earlier = _settled(options), None
    if go_on or resume:
        earlier = conversation_to_continue(journal_from(options), options, resume or "")
    with Session(options) as session:
        if is_interactive:
            from .chat import Chat

            assert session.project
            Chat(session, session.project).converse(task, earlier)
        else:
            prompt = task or utf8_text(sys.stdin.buffer.read(), "Standard input")
            if earlier:
                session.take_up(earlier.conversation_id, earlier.messages)
            session.conclude(lambda: session.start(prompt))


def _settled(options: Options) -> Options:
    from ..toolkits.workspace import repository_root

    here = Path.cwd()
    top = repository_root(here) or here
    options = with_all_configs(options | {"command": "code", "folder": str(here)}, top, _USUAL)
    options["skills"] = [*options["skills"], *skills_at_hand(here, top)]
    return pinned(options)
