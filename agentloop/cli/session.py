"""Follow a run from the command line, asking for approvals where there is someone to ask."""

from __future__ import annotations

import os
import secrets
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, Self, TextIO

from ..agent import Agent
from ..errors import AgentError, ConfigError
from ..messages import Message
from ..result import Result
from ..run.stream import RunStream
from ..telemetry.setup import instrument
from ..util.sync import run_blocking
from .agents import build, recipe_of
from .display import Display
from .options import Exit, Options

if TYPE_CHECKING:
    from ..toolkits.project.report import Report
    from .steering import Steering

_WHY_UNFINISHED = {"loop": "it was going in circles", "check_failed": "the check kept failing"}


class Session:
    agent: Agent

    def __init__(self, options: Options) -> None:
        if options.get("trace"):
            instrument()
        self.options, self._ending = options, ExitStack()
        self.display = display = Display(_take_stdout(), as_json=bool(options.get("as_json")))
        scratch = (
            self._ending.enter_context(TemporaryDirectory()) if options.get("no_journal") else None
        )
        self._built = build(options, display, Path(scratch) if scratch else None)
        self.agent, self.project = self._built.agent, self._built.project
        display.holds_the_answer = bool(self._built.check_answer)
        if self.project:
            display.files, display.budget = self.project.files, self.agent.budget
        self.take_up(None)
        self.steering: Steering | None = None
        self.latest: Result[Any] | None = None
        """The run so far, also after an error or Ctrl-C."""
        self._always: set[str] = set()

    def __enter__(self) -> Self:
        """Background commands last from here to the end of the block."""
        if self.project:
            shell = run_blocking(self.project.shell.__aenter__)
            self._ending.callback(run_blocking, shell.__aexit__)
        return self

    def __exit__(self, *_: object) -> None:
        self._ending.close()

    def take_up(self, conversation_id: str | None, history: Sequence[Message] = ()) -> None:
        """With no id, a new conversation begins from that history."""
        self.conversation = self.agent.conversation(conversation_id or secrets.token_hex(8))
        self._history = () if conversation_id else history

    @property
    def messages(self) -> Sequence[Message]:
        latest = self.conversation.latest
        return latest.messages if latest else self._history

    def start(self, prompt: str) -> Result[Any]:
        history = None if self._history and self.conversation.latest else self._history
        recipe = recipe_of(self.options)
        return self.follow(
            lambda: self.conversation.stream(prompt, history=history, metadata=recipe)
        )

    def follow(
        self, opening: Callable[[], RunStream[Any]], *, is_steered: bool = True
    ) -> Result[Any]:
        self.latest = None
        steering = self.steering if is_steered else None
        result = self._watch(opening(), steering)
        while result.status == "paused" and (decided := self._decide(result)):
            result = self._watch(self.agent.resume_stream(result.run_id, **decided), steering)
        return result

    def conclude(self, running: Callable[[], Result[Any]]) -> None:
        """Run to the end, print the answer, and exit with a code that says how it went."""
        try:
            result = running()
        except (AgentError, KeyboardInterrupt):
            if self.latest:
                self.report(self.latest)
            if self.latest and self.latest.status == "wrapped_up":
                sys.exit(Exit.BUDGET)
            raise
        self.report(result)
        if result.status == "paused":
            for call in result.pending:
                self.display.terminal.line(f"{call.name} needs approval: --approve {call.id}")
            how = f"agentloop resume {result.run_id} --approve ID (or --deny ID)"
            self.display.terminal.line(
                f"Paused. Go on with: {how}" if self.agent.journal else "Paused."
            )
            sys.exit(Exit.PAUSED)

    def report(self, result: Result[Any]) -> Report | None:
        if result.output is not None:
            check = self._built.check_answer
            self.display.answer(check(result, self.display) if check else result.output)
        report = self._report_the_work(result)
        self.display.usage_line(result)
        if result.status == "wrapped_up":
            reason = str(result.stop_reason)
            why = _WHY_UNFINISHED.get(reason, f"its {reason} limit was near")
            more = "" if reason in _WHY_UNFINISHED else f" --{reason.replace('_', '-')} MORE"
            how = f" To go on: agentloop resume {result.run_id}{more}" if self.agent.journal else ""
            self.display.terminal.line(f"The answer is unfinished: {why}.{how}", "yellow")
        return report

    def _report_the_work(self, result: Result[Any]) -> Report | None:
        if not self.project:
            return None
        try:
            report = self.project.report(result)
        except ConfigError as error:  # it began on another machine, or long ago
            self.display.terminal.line(str(error), "yellow")
            return None
        is_bad = report.check and not report.passed
        self.display.terminal.line(str(report), "bold red" if is_bad else "bold")
        return report

    def _watch(self, stream: RunStream[Any], steering: Steering | None) -> Result[Any]:
        async def watch() -> Result[Any]:
            async with steering.of(stream) if steering else nullcontext(), stream:
                async for event in stream:
                    self.display.show(event)
            return stream.result

        try:
            return run_blocking(watch)
        finally:
            self.latest = stream.partial
            self.display.end()

    def _decide(self, paused: Result[Any]) -> Any:
        # For `code`, --yes has lifted all approvals but those of commands that have no sandbox.
        if self.options.get("yes") and self.options["command"] == "run":
            return {"approve": [call.id for call in paused.pending]}
        if not sys.stdin.isatty():
            return None
        approve, deny = [], {}
        for call in paused.pending:
            said = "y"
            if call.name not in self._always:
                self.display.show_in_full(call)
                question = f"Allow? [y]es, [n]o, [a]lways {call.name}, or say why not: "
                said = self.display.terminal.ask(question)
            if said.lower() in ("a", "always"):
                self._always.add(call.name)
            if said.lower() in ("y", "yes", "a", "always"):
                approve.append(call.id)
            else:
                deny[call.id] = "" if said.lower() in ("n", "no") else said
        return {"approve": approve, "deny": deny}


def _take_stdout() -> TextIO:
    """Keep piped output for the answer. What tools and their subprocesses print goes to stderr."""
    if sys.stdout.isatty():
        return sys.stdout
    ours = open(os.dup(1), "w", encoding="utf-8")  # noqa: SIM115
    os.dup2(2, 1)
    return ours
