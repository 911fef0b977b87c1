"""Follow a run from the command line, asking for approvals where there is someone to ask."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import Any

import click

from ..agent import Agent
from ..blocking import run_blocking
from ..errors import AgentError
from ..result import Result
from ..stream import RunStream
from ..telemetry.setup import instrument
from ..text import printable
from .agents import build, recipe_of
from .common import Exit, Options
from .display import Display


class Session:
    agent: Agent

    def __init__(self, options: Options) -> None:
        if options.get("trace"):
            instrument()
        with redirect_stdout(sys.stderr):
            self.agent, self.toolkit = build(options)
        self.options, command = options, options["command"]
        self.display = Display(
            as_json=bool(options.get("as_json")),
            files=self.toolkit if command == "code" else None,
            live=command != "research",  # a report is shown only once its citations are checked
        )
        self.display.budget = self.agent.budget if command == "code" else None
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
            is_research = self.options["command"] == "research"
            self.display.answer(self._checked_report(result) if is_research else result.output)
        self.display.usage_line(result)

    def _checked_report(self, result: Result[Any]) -> str:
        from ..toolkits import check_citations

        report, removed = check_citations(result.output, self._fetched(result))
        for url in removed:
            self.display.terminal.line(
                f"Removed a citation that was never fetched: {url}", "yellow"
            )
        if self.options.get("as_json"):
            click.echo(json.dumps({"type": "report", "text": report, "removed": removed}))
        return report

    def _fetched(self, result: Result[Any]) -> list[str]:
        """The pages read in this process, and those read before the run was resumed."""
        states = self.agent.journal.record(result.run_id).states if self.agent.journal else {}
        steps = (step for state in states.values() for step in state.steps)
        urls = list(self.toolkit.fetched)
        for step in steps:
            for call, told in zip(step.message.tool_calls, step.results, strict=False):
                if (
                    call.name == "fetch_url"
                    and not told.is_error
                    and not call.arguments.get("offset")
                ):
                    urls += [call.arguments["url"], told.content.split()[1]]
        return urls

    def _watch(self, stream: RunStream[Any]) -> Result[Any]:
        async def watch() -> Result[Any]:
            async with stream:
                async for event in stream:
                    self.display.show(event)
            return stream.result

        try:
            with redirect_stdout(sys.stderr):  # a tool that prints must not spoil the answer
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
                said = ask(question)
            if said.lower() in ("a", "always"):
                self._always.add(call.name)
            if said.lower() in ("y", "yes", "a", "always"):
                approve.append(call.id)
            else:
                deny[call.id] = "" if said.lower() in ("n", "no") else said
        return {"approve": approve, "deny": deny}


def ask(question: str) -> str:
    """A line from the user. With standard output piped, the question must not go there."""
    if sys.stdout.isatty():
        return input(question).strip()
    click.echo(question, nl=False, err=True)
    return input().strip()
