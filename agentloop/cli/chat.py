"""`agentloop code` at a terminal: one task after another, and the commands between them."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from functools import partial
from itertools import islice
from textwrap import shorten

from platformdirs import user_state_path

from ..agent import Agent
from ..core.prompts import BRIEFING, SUMMARISE_TURNS, SUMMARY_HEAD
from ..core.window.outgoing import Context
from ..errors import AgentError, ConfigError
from ..messages import Message
from ..run.options import checked_level
from ..toolkits import Project
from ..util.text import listed
from .conversations import Earlier, conversation_to_continue, conversations
from .options import MODEL_KEYS, journal_from, model_from, provider_of, with_defaults
from .prompt import COMMAND, Prompt
from .session import Session
from .steering import Steering
from .streams import show_markdown

_KEYS = (
    "@file shows the model a file, and Tab completes it. Alt-Enter begins a new line. "
    "Up recalls what you typed. Ctrl-C stops a task. Type while it works to steer it."
)
_MOST_LISTED = 15


class Chat:
    def __init__(self, session: Session, project: Project) -> None:
        self._session, self._project, self._terminal = session, project, session.display.terminal
        self._tasks: list[str] = []  # the ids of the runs that can be undone
        self._undone: list[str] = []
        self._first_task: str | None = None
        self._note = ""  # for the model, with the next task
        self._commands: dict[str, Callable[[str], None]] = {
            "help": self._help,
            "diff": self._diff,
            "undo": self._undo,
            "redo": self._redo,
            "model": self._model,
            "effort": self._effort,
            "compact": self._compact,
            "resume": self._resume,
            "new": self._new,
            "exit": self._exit,
        }

    def converse(self, task: str | None, earlier: Earlier | None) -> None:
        terminal, options = self._terminal, self._session.options
        terminal.line(f"agentloop code · {self._project.root}", "bold")
        if not self._project.shell.sandboxed:
            note = "There is no sandbox here (on Linux: bubblewrap), so commands ask first."
            terminal.line(note, "yellow")
        if earlier:
            self._take_up(earlier)
        typed = None if options["no_journal"] else user_state_path("agentloop") / "typed"
        prompt = Prompt([f"/{name}" for name in self._commands], self._project.root, typed)
        steering = Steering(prompt, self._session.display)
        if sys.platform != "win32":
            self._session.steering = steering
        while True:
            try:
                terminal.line()
                task = task or (steering.for_later.popleft() if steering.for_later else None)
                self._obey(task := task or prompt.read(self._status()))
            except EOFError:
                return
            except KeyboardInterrupt:
                if task:
                    terminal.line("\nStopped. The conversation is kept.", "yellow")
            except AgentError as error:
                if not (error.result and error.result.status == "wrapped_up"):
                    terminal.line(f"Error: {error}", "red")
            task = None

    def _obey(self, said: str) -> None:
        if not (command := COMMAND.fullmatch(said)):
            self._work_on(said)
        elif obey := self._commands.get({"quit": "exit", "?": "help"}.get(command[1], command[1])):
            obey(command[2] or "")
        else:
            raise ConfigError(f"There is no command /{command[1]}. /help lists them.")

    def _work_on(self, task: str) -> None:
        if not task:
            return
        try:
            self._session.start(task + self._note)
        finally:
            if latest := self._session.latest:
                self._note, self._undone = "", []
                self._first_task = self._first_task or latest.run_id
                report = self._session.report(latest)
                if report and (report.added or report.changed or report.deleted):
                    self._tasks.append(latest.run_id)

    def _status(self) -> str:
        model, tokens = self._session.agent.model, self._session.display.context_tokens
        fullness = f"context {tokens:,} tokens"
        if window := model.info.context_window:
            fullness = f"context {min(tokens / window, 1):.0%} of {window:,}"
        parts = model.name, self._session.options["effort"], tokens and fullness
        return " · ".join(part for part in parts if part)

    def _change_to(self, conversation_id: str | None, messages: list[Message]) -> None:
        self._session.take_up(conversation_id, messages)
        self._session.display.context_tokens = Context.of(messages, 0).estimated_tokens

    def _take_up(self, earlier: Earlier) -> None:
        self._change_to(earlier.conversation_id, earlier.messages)
        self._note = ""
        self._tasks, self._first_task = [earlier.run_id], earlier.run_id
        self._terminal.line(f"Going on from {earlier.updated.astimezone():%d %b %H:%M}:", "bold")
        for task in earlier.tasks[-3:]:
            self._terminal.line(f"› {shorten(task, 200)}", "dim")
        if answers := [each.content for each in earlier.messages if each.role == "assistant"]:
            show_markdown(self._terminal, answers[-1][:2000] or "(It stopped before an answer.)")

    # The commands. Each docstring is its line in /help.

    def _help(self, _: str) -> None:
        """This list."""
        for name, obey in self._commands.items():
            self._terminal.line(f"/{name:<9}{inspect.getdoc(obey)}")
        self._terminal.line(f"\n{_KEYS}\n{self._status()}", "dim")

    def _diff(self, _: str) -> None:
        """All that has changed since the first task."""
        diff = self._first_task and self._project.diff(self._first_task)
        self._terminal.diff(diff or "Nothing has changed.")

    def _undo(self, _: str) -> None:
        """Put back the files that the last task changed, by edits or by commands."""
        self._move(self._tasks, self._undone, redo=False)

    def _redo(self, _: str) -> None:
        """Make the changes again that were just undone."""
        self._move(self._undone, self._tasks, redo=True)

    def _move(self, source: list[str], target: list[str], *, redo: bool) -> None:
        verb, done = ("redo", "Redid") if redo else ("undo", "Undid")
        if not source:
            raise ConfigError(f"There is nothing to {verb}.")
        restored, left = self._project.undo(source[-1], redo=redo)
        target.append(source.pop())
        self._terminal.line(f"{done} the changes to: {listed(restored) or 'no file'}")
        if left:
            why = "Left alone, since they have changed again or no earlier copy was kept"
            self._terminal.line(f"{why}: {listed(left)}", "yellow")
        if restored:
            said = f"The user {done.lower()} your changes to {listed(restored)}.\n"
            self._note = (self._note or BRIEFING) + said

    def _model(self, name: str) -> None:
        """Show the model, or change to the one named."""
        options = self._session.options
        if name:
            provider = provider_of(options["model"])
            # A bare name alone would mean OpenAI, which is no place to send this unasked.
            name = f"{provider}:{name}" if provider and not provider_of(name) else name
            kept = {key: options[key] for key in MODEL_KEYS}
            chosen = dict.fromkeys(MODEL_KEYS) | with_defaults({"model": name}, kept)
            self._session.agent.model = model_from(chosen)
            options.update(chosen)
        self._terminal.line(f"The model is {options['model']}.")

    def _effort(self, level: str) -> None:
        """Show the effort, or set it: auto, none, minimal to max, or default."""
        options = self._session.options
        if level:
            options["effort"] = checked_level(None if level == "default" else level)
            self._session.agent.reasoning_effort = options["effort"]
        self._terminal.line(f"The effort is {options['effort'] or 'the default'}.")

    def _compact(self, focus: str) -> None:
        """Replace the conversation with the model's notes on it. You may say what to keep."""
        if not (history := self._session.messages):
            raise ConfigError("There is nothing to compact.")
        session, agent = self._session, self._session.agent
        writer = Agent(agent.model, name="compact", budget=agent.budget, journal=agent.journal)
        asking = f"{SUMMARISE_TURNS} {focus}"
        writing = partial(writer.stream, asking, history=history)
        notes = session.follow(writing, is_steered=False).output
        self._change_to(
            None, [Message("user", "Where were we?"), Message("assistant", SUMMARY_HEAD + notes)]
        )
        self._terminal.line(f"Compacted: {self._status()}")

    def _resume(self, start: str) -> None:
        """List this folder's conversations, or take up the one whose id is given."""
        options = self._session.options
        if start:
            self._take_up(conversation_to_continue(journal_from(options), options, start))
            return
        found = list(islice(conversations(journal_from(options), options), _MOST_LISTED))
        for each in found:
            when, task = each.updated.astimezone(), shorten(each.tasks[0], 60)
            self._terminal.line(f"{each.run_id[:6]}  {when:%d %b %H:%M}  {task}")
        self._terminal.line("/resume ID takes one up." if found else "There are none.", "dim")

    def _new(self, _: str) -> None:
        """Start afresh. The files stay as they are."""
        self._change_to(None, [])
        self._note = ""

    def _exit(self, _: str) -> None:
        """Leave, as Ctrl-D does. Background commands are stopped."""
        raise EOFError
