"""What a run really changed and ran, whatever its answer claims."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import unified_diff
from typing import Any, NamedTuple

from ...result import Result
from ...util.text import listed

_OUTCOME = re.compile(
    r"\AError: it (timed out)|\AError: the (outcome) of this call is unknown"
    r"|(?:\A|\n)\[(exit code -?\d+|Process \d+)[^\n]*\]\Z"
)
_MOST_COMMANDS = 8
LARGEST_DIFF = 2_000_000


class Command(NamedTuple):
    command: str
    outcome: str


@dataclass(frozen=True)
class Report:
    added: list[str]
    changed: list[str]
    deleted: list[str]
    commands: list[Command]
    check: str | None
    passed: bool
    """The check passed on the files as they now are."""
    check_files_changed: list[str]

    def __str__(self) -> str:
        kinds = {"Changed": self.changed, "Added": self.added, "Deleted": self.deleted}
        lines = [f"{kind}: {listed(paths)}" for kind, paths in kinds.items() if paths]
        lines = lines or ["No file was changed."]
        if earlier := self.commands[:-_MOST_COMMANDS]:
            lines.append(f"Ran {len(earlier)} earlier commands, and then:")
        for command, outcome in self.commands[-_MOST_COMMANDS:]:
            words = " ".join(command.split())
            lines.append(f"Ran: {words[:100]}{'…' * (len(words) > 100)} ({outcome})")
        if self.check:
            lines.append(f"The check {'passed' if self.passed else 'did not pass'}: {self.check}")
        elif not self.commands:
            lines.append("No command was run.")
        if self.check_files_changed:
            lines.append(f"The check's own files were changed: {listed(self.check_files_changed)}")
        return "\n".join(lines)


def commands_in(result: Result[Any]) -> Iterator[Command]:
    """Those that began. One that was denied or malformed has no outcome."""
    told = {message.tool_call_id: message for message in result.messages if message.role == "tool"}
    for call in (call for step in result.steps for call in step.message.tool_calls):
        if call.name != "shell" or not (message := told.get(call.id)):
            continue
        command = str(call.arguments.get("command"))
        if message.content.startswith("The run stopped during"):
            yield Command(command, "stopped")
        elif found := _OUTCOME.search(message.content):
            ending = "in the background" if (found[3] or "").startswith("Process") else found[3]
            yield Command(command, found[1] or ending or "outcome unknown")


def diff_of(path: str, before: str | None, after: str | None) -> str:
    """None stands for what is not text."""
    if before is None or after is None or len(before) + len(after) > LARGEST_DIFF:
        return f"{path} differs, and cannot be shown."
    sides = (text.replace("\r\n", "\n").split("\n") for text in (before, after))
    lines = unified_diff(next(sides), next(sides), path, path, lineterm="")
    return "\n".join(lines) or f"{path} has the same text."
