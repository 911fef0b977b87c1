"""Follow a run from the command line, asking for approvals where there is someone to ask."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import Any, TextIO

from ..agent import Agent
from ..errors import AgentError
from ..result import Result
from ..run.stream import RunStream
from ..telemetry.setup import instrument
from ..util.sync import run_blocking
from ..util.text import printable
from .agents import build, recipe_of
from .display import Display
from .options import Exit, Options


class Session:
    agent: Agent

    def __init__(self, options: Options) -> None:
        if options.get("trace"):
            instrument()
        stdout = _take_stdout()
        self.options, self._built = options, build(options)
        self.agent, files = self._built.agent, self._built.files
        self.display = Display(
            stdout,
            as_json=bool(options.get("as_json")),
            files=files,
            live=not self._built.check_answer,
        )
        self.display.budget = self.agent.budget if files else None
        self.latest: Result[Any] | None = None
        """The run so far, also after an error or Ctrl-C."""
        self._always: set[str] = set()

    def start(self, prompt: str, history: Any = None) -> Result[Any]:
        metadata = recipe_of(self.options)
        return self.follow(lambda: self.agent.stream(prompt, history=history, metadata=metadata))

    def follow(self, opening: Callable[[], RunStream[Any]]) -> Result[Any]:
        self.latest = None
        result = self._watch(opening())
        while result.status == "paused" and (decided := self._decide(result)):
            result = self._watch(self.agent.resume_stream(result.run_id, **decided))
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

    def report(self, result: Result[Any]) -> None:
        if result.output is not None:
            check = self._built.check_answer
            self.display.answer(check(result, self.display) if check else result.output)
        self.display.usage_line(result)
        if result.status == "wrapped_up":
            why, how = "it was going in circles", ""
            if result.stop_reason != "loop":
                why = f"its {result.stop_reason} limit was near"
                flag = str(result.stop_reason).replace("_", "-")
                if self.agent.journal:
                    how = f" To go on: agentloop resume {result.run_id} --{flag} MORE"
            self.display.terminal.line(f"The answer is unfinished: {why}.{how}", "yellow")

    def _watch(self, stream: RunStream[Any]) -> Result[Any]:
        async def watch() -> Result[Any]:
            async with stream:
                async for event in stream:
                    self.display.show(event)
            return stream.result

        try:
            return run_blocking(watch)
        finally:
            self.latest = stream.partial
            self.display.terminal.end_line()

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
                question = f"Allow? [y]es, [n]o, [a]lways {printable(call.name)}, or say why not: "
                _forget_typing()
                said = input(question).strip()
            if said.lower() in ("a", "always"):
                self._always.add(call.name)
            if said.lower() in ("y", "yes", "a", "always"):
                approve.append(call.id)
            else:
                deny[call.id] = "" if said.lower() in ("n", "no") else said
        return {"approve": approve, "deny": deny}


def _forget_typing() -> None:
    """What was typed before a question was shown is no answer to it."""
    if sys.platform != "win32":
        import termios

        termios.tcflush(sys.stdin, termios.TCIFLUSH)


def _take_stdout() -> TextIO:
    """Keep piped output for the answer. What tools and their subprocesses print goes to stderr."""
    if sys.stdout.isatty():
        return sys.stdout
    ours = open(os.dup(1), "w", encoding="utf-8")  # noqa: SIM115
    os.dup2(2, 1)
    return ours
