"""Show a run as it happens. Text from models and tools is never markup or an escape code."""

from __future__ import annotations

import difflib
import json
import os
import sys
from typing import TYPE_CHECKING, Any, TextIO

from rich.console import Console

from .. import events
from ..core.budget.limits import Budget
from ..messages import ToolCall, Usage
from ..result import Result
from ..tools.tool import ToolError
from ..util.text import counted, printable
from ..viewer.timeline import describe_recovery, describe_usage

if TYPE_CHECKING:
    from ..toolkits import Files

_RESULT_LINES = 8
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}


class Terminal:
    def __init__(self, *, stderr: bool) -> None:
        self._console = Console(file=sys.stderr if stderr else sys.stdout, highlight=False)
        self._mid_line = False

    def write(self, text: str, style: str = "") -> None:
        if text:
            self._console.out(printable(text), style=style or None, end="")
            self._mid_line = not text.endswith("\n")

    def line(self, text: str = "", style: str = "", indent: str = "") -> None:
        self.end_line()
        self.write("".join(f"{indent}{line}\n" for line in text.split("\n")), style)

    def end_line(self) -> None:
        self.write("\n" * self._mid_line)

    def excerpt(self, text: str, style: str, indent: str) -> None:
        lines = [line[:200] + "…" * (len(line) > 200) for line in text.strip().splitlines()]
        if len(lines) > _RESULT_LINES:
            lines[4:-3] = [f"… {len(lines) - 7} more lines"]
        self.line("← " + "\n  ".join(lines), style, indent)


class Display:
    """Progress goes to standard error, so that standard output holds only the answer."""

    def __init__(
        self, stdout: TextIO, *, as_json: bool, files: Files | None = None, live: bool = True
    ) -> None:
        self.terminal, self._stdout = Terminal(stderr=True), stdout
        self._as_json, self._files = as_json, files
        self._live = live and not as_json and stdout.isatty() and sys.stderr.isatty()
        self._last = ""
        self._sub_agents: dict[str, int] = {}
        self._previewed: set[str] = set()
        self.budget: Budget | None = None
        """If set, a meter is shown after each step."""
        self._usage = Usage()

    def show(self, event: events.Event) -> None:
        if self._as_json:
            self.data(**event.to_dict())
            return
        terminal, indent = self.terminal, ""
        if event.path:
            number = self._sub_agents.setdefault(event.path, len(self._sub_agents) + 1)
            indent = f"{'  ' * (event.path.count('/') + 1)}[{event.agent} {number}] "
        match event:
            case events.ReasoningDelta(text) | events.TextDelta(text):
                # Sub-agents write at once, and their words would run together.
                if not event.path and (event.type == "reasoning" or self._live):
                    if self._last != event.type:
                        terminal.end_line()
                        text = text.lstrip("\n")
                    terminal.write(text, "dim italic" if event.type == "reasoning" else "")
                    self._last = event.type
                return
            case events.Spent(_, total):
                self._usage = total
                return
            case events.Discard() if self._live and not event.path:
                terminal.line("(the text above is withdrawn)", "yellow")
            case events.ToolCalled(call):
                self._show_call(call, indent)
            case events.ToolResult(_, content, is_error):
                terminal.excerpt(content, "red" if is_error else "dim", indent)
                self._show_meter()
            case events.Retry(cause, remedy, detail, usage, wasted):
                words = describe_recovery(cause, remedy, usage, wasted)
                terminal.line(f"↻ {words}{': ' * bool(detail)}{detail}", "yellow", indent)
        self._last = ""

    def show_in_full(self, call: ToolCall) -> None:
        """What a person is asked to approve is never shortened."""
        self.terminal.line(f"? {call.name}", "bold yellow")
        if call.id in self._previewed:
            self.terminal.line(f"  {call.arguments['path']!r}, as shown above")
        elif not self._show_diff(call):
            for name, value in call.arguments.items():
                shown = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
                self.terminal.line(f"{name}: {shown}", indent="  ")

    def data(self, **fields: Any) -> None:
        if self._as_json:
            print(json.dumps(fields), file=self._stdout, flush=True)

    def answer(self, text: str) -> None:
        self.terminal.end_line()
        if not (self._as_json or self._live):
            print(printable(text) if self._stdout.isatty() else text, file=self._stdout, flush=True)

    def usage_line(self, result: Result[Any]) -> None:
        if not self._as_json:
            parts = [counted(len(result.steps), "step"), describe_usage(result.usage)]
            parts += [counted(len(result.recoveries), "recovery")] if result.recoveries else []
            self.terminal.line(" · ".join([*parts, f"run {result.run_id}"]), "dim")

    def _show_call(self, call: ToolCall, indent: str) -> None:
        values = (f"{k}={json.dumps(v, ensure_ascii=False)}" for k, v in call.arguments.items())
        arguments = ", ".join(value[:160] + "…" * (len(value) > 160) for value in values)
        if self._is_change(call):
            arguments = repr(call.arguments["path"])
        self.terminal.line(f"→ {call.name}({arguments})", "cyan", indent)
        self._previewed.discard(call.id)
        if self._show_diff(call):
            self._previewed.add(call.id)

    def _is_change(self, call: ToolCall) -> bool:
        needs = {"edit_file": {"path", "old", "new"}, "write_file": {"path", "content"}}
        return bool(self._files) and call.arguments.keys() == needs.get(call.name)

    def _show_diff(self, call: ToolCall) -> bool:
        if not (self._files and self._is_change(call)):
            return False
        given = {name: str(value) for name, value in call.arguments.items()}
        try:
            before = self._files.text_of(given["path"])
        except (ToolError, OSError) as error:
            before = ""
            if os.path.lexists(self._files.root / given["path"]):
                self.terminal.line(
                    f"This would change a file that cannot be shown: {error}", "bold red"
                )
        if call.name == "write_file":
            after = given["content"]
        elif given["old"] and before.count(given["old"]) == 1:
            after = before.replace(given["old"], given["new"])
        else:  # it may rest on an earlier edit of the same step
            before, after = given["old"], given["new"]
        path = given["path"]
        for line in difflib.unified_diff(
            before.split("\n"), after.split("\n"), path, path, lineterm=""
        ):
            self.terminal.line(line, _DIFF_STYLES.get(line[0], "dim"), "  ")
        return True

    def _show_meter(self) -> None:
        if not (budget := self.budget):
            return
        tokens, cost = self._usage.total_tokens, self._usage.cost or 0
        words, share = f"{tokens:,} tokens" + (f" · ${cost:.4f}" if cost else ""), None
        if budget.total_tokens:
            words, share = (
                f"{tokens:,} of {budget.total_tokens:,} tokens",
                tokens / budget.total_tokens,
            )
        if budget.cost:
            words, share = f"{words} of ${budget.cost:g}", max(share or 0, cost / budget.cost)
        if share is not None:
            filled = min(round(share * 20), 20)
            words = f"{'█' * filled}{'░' * (20 - filled)} {words}"
        self.terminal.line(words, "magenta", "  ")
