"""Find the earlier runs of a command in this folder."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from ..core.conversation import said_so_far
from ..core.prompts import BRIEFING
from ..errors import ConfigError
from ..journal.sqlite import SQLiteJournal
from ..messages import Message
from .options import Options


class Earlier(NamedTuple):
    """A conversation, as its latest run left it."""

    run_id: str
    conversation_id: str | None
    """None if the run is no conversation's last turn. Its messages then begin a new one."""
    status: str
    updated: datetime
    messages: list[Message]
    recipe: Options

    @property
    def tasks(self) -> list[str]:
        said = (each.content for each in self.messages if each.role == "user")
        return [" ".join(text.partition(BRIEFING)[0].split()) for text in said]

    def check_it_has_ended(self) -> None:
        if self.status in ("paused", "running"):
            raise ConfigError(
                f"That conversation's last run is {self.status}. Finish it with `agentloop resume "
                f"{self.run_id}`, or delete it: `agentloop runs --delete {self.run_id}`."
            )


def conversations(journal: SQLiteJournal, options: Options, start: str = "") -> Iterator[Earlier]:
    """The latest first. With `start`, each run whose id begins so."""
    seen = set()
    for run in journal.runs():
        is_latest = (which := run.conversation_id or run.run_id) not in seen
        seen.add(which)
        is_wanted = run.run_id.startswith(start) if start else is_latest
        if run.agent != options["command"] or not is_wanted:
            continue
        record = journal.record(run.run_id)
        if (recipe := recipe_in(record.root.started.labels)).get("folder") == options["folder"]:
            stored = run.conversation_id if run.turn and is_latest else None
            messages = said_so_far(record.root)
            yield Earlier(run.run_id, stored, run.status, run.updated, messages, recipe)


def conversation_to_continue(journal: SQLiteJournal, options: Options, start: str = "") -> Earlier:
    found = conversations(journal, options, start)
    if not (earlier := next(found, None)):
        which = f"No run {start}" if start else "No run"
        raise ConfigError(f"{which} was started in this folder, so there is nothing to continue.")
    if start and next(found, None):
        raise ConfigError(f"Several runs start with {start!r}.")
    earlier.check_it_has_ended()
    return earlier


def recipe_in(labels: Options) -> Options:
    recipe = labels.get("metadata", {}).get("_recipe")
    return recipe if isinstance(recipe, dict) and "command" in recipe else {}
