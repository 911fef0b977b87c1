"""The line that the user types, with history, pasting and completion."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings
from prompt_toolkit.output import create_output

from ..toolkits.workspace import Workspace

_MOST_PATHS, _MOST_SHOWN = 50_000, 100
COMMAND = re.compile(r"/([\w?-]*)(?:\s+(.*))?", re.DOTALL)  # and not a path, such as /etc/hosts


def is_command(said: str) -> bool:
    return bool(COMMAND.fullmatch(said))


class _Completer(Completer):
    def __init__(self, commands: Iterable[str], root: Path) -> None:
        self._commands, self._workspace = list(commands), Workspace(root)
        self.paths: list[str] | None = None

    def get_completions(self, document: Document, _: CompleteEvent) -> Iterator[Completion]:
        word = document.get_word_before_cursor(WORD=True)
        if word.startswith("/") and word == document.text_before_cursor:
            yield from (Completion(c, -len(word)) for c in self._commands if c.startswith(word))
        elif word.startswith("@"):
            if self.paths is None:
                files = islice(self._workspace.files(self._workspace.root), _MOST_PATHS)
                self.paths = [path for path, _ in files if path.isprintable()]
            for path in islice(
                (p for p in self.paths if word[1:].lower() in p.lower()), _MOST_SHOWN
            ):
                is_plain = all(letter.isalnum() or letter in "_./+-" for letter in path)
                yield Completion(f"@{path}" if is_plain else f'@"{path}"', -len(word))


class Prompt:
    def __init__(self, commands: Iterable[str], root: Path, history_file: Path | None) -> None:
        keys, history = KeyBindings(), _history(history_file)
        keys.add("escape", "enter")(lambda event: event.current_buffer.insert_text("\n"))
        self._completer = _Completer(commands, root)
        self._session = PromptSession[str](
            "> ",
            history=history,
            completer=self._completer,
            complete_in_thread=True,
            reserve_space_for_menu=4,
            key_bindings=keys,
            placeholder=[("fg:ansibrightblack", "A task, @file or /help")],
            output=create_output(sys.stderr),
        )

    def read(self, status: str) -> str:
        self._completer.paths = None  # the last task may have changed them
        self._session.interrupt_exception = KeyboardInterrupt
        return self._session.prompt(rprompt=[("fg:ansibrightblack", status)]).strip()

    async def read_meanwhile(self) -> str:
        """While the agent works. Ctrl-C drops the line."""
        hint: StyleAndTextTuples = [("fg:ansibrightblack", "Enter sends this to the agent")]
        self._session.interrupt_exception = _Dropped
        try:
            return (await self._session.prompt_async(rprompt=hint, handle_sigint=False)).strip()
        except _Dropped:
            return ""
        except EOFError:
            return "/exit"


class _Dropped(Exception):
    """A KeyboardInterrupt would stop the event loop that the run is on."""


def _history(file: Path | None) -> History:
    if not file:
        return InMemoryHistory()
    file.parent.mkdir(0o700, parents=True, exist_ok=True)
    file.touch(0o600)
    return FileHistory(file)
