"""Show a run as it happens. Text from models and tools is never markup or an escape code."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, TextIO

from .. import events
from ..core.budget.limits import Budget
from ..messages import ToolCall, Usage
from ..result import Result
from ..tools.tool import ToolError
from ..util.text import counted, encodable, printable
from ..viewer.timeline import describe_recovery, describe_usage
from .streams import AnswerStream, OutputStream, show_markdown
from .terminal import Terminal

if TYPE_CHECKING:
    from ..toolkits import Files


class Display:
    """Progress goes to standard error, so that standard output holds only the answer."""

    def __init__(self, stdout: TextIO, *, as_json: bool) -> None:
        self.terminal, self._stdout, self._as_json = Terminal(stderr=True), stdout, as_json
        self._is_terminal = not as_json and stdout.isatty() and sys.stderr.isatty()
        self.holds_the_answer = False
        """The answer is checked before it is shown."""
        self.files: Files | None = None
        """If set, changes to these are shown as diffs."""
        self.context_tokens = 0
        self._answer = AnswerStream(self.terminal)
        self._output: OutputStream | None = None
        self._open_calls = 0
        self._held: list[Callable[[], None]] | None = None
        self._last = ""
        self._sub_agents: dict[str, int] = {}
        self._previews: dict[str, str | None] = {}
        self.budget: Budget | None = None
        """If set, a meter is shown after each step."""
        self._usage = Usage()

    def show(self, event: events.Event) -> None:
        if self._held is not None:
            self._held.append(partial(self.show, event))
            return
        if self._as_json:
            self.data(**event.to_dict())
            return
        match event:
            case events.ReasoningDelta() | events.TextDelta():
                if not event.path:  # sub-agents write at once, and their words would run together
                    self._show_delta(event)
            case events.Spent(usage, total):
                self._usage, self._open_calls = total, 0
                self.context_tokens = self.context_tokens if event.path else usage.total_tokens
            case _:
                self._answer.end()
                self._show_news(event, self._indent(event))
                self._last, self._output = "", None

    def show_output(self, text: str) -> None:
        """What a command prints, as it comes."""
        if self._held is not None:
            self._held.append(partial(self.show_output, text))
        if self._as_json or self._held is not None:
            return
        if not self._output:
            self._answer.end()
            self._output = OutputStream(self.terminal)
            self.terminal.end_line()
            if not self._open_calls:
                self.terminal.line("→ the check", "cyan")
        self._output.write(text)

    @contextmanager
    def held(self) -> Iterator[None]:
        """Nothing is shown while the user types."""
        self.end()
        self._held = held = list[Callable[[], None]]()
        try:
            yield
        finally:
            self._held = None
            for show in held:
                show()

    def end(self) -> None:
        self._answer.end()
        self.terminal.end_line()
        self._last, self._output = "", None

    def show_in_full(self, call: ToolCall) -> None:
        """What a person is asked to approve is never shortened."""
        self.terminal.line(f"? {call.name}", "bold yellow")
        if (diff := self._diff(call)) and diff == self._previews.get(call.id):
            self.terminal.line(f"  {call.arguments['path']!r}, as shown above")
        elif diff:
            self.terminal.diff(diff)
        else:
            for name, value in call.arguments.items():
                shown = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
                self.terminal.line(f"{name}: {shown}", indent="  ")

    def data(self, **fields: Any) -> None:
        if self._as_json:
            print(json.dumps(fields), file=self._stdout, flush=True)

    def answer(self, text: str) -> None:
        self.end()
        if self._is_terminal and self.holds_the_answer:
            show_markdown(self.terminal, text)
        elif not (self._as_json or self._is_terminal):
            print(printable(text) if self._stdout.isatty() else text, file=self._stdout, flush=True)

    def usage_line(self, result: Result[Any]) -> None:
        if not self._as_json:
            parts = [counted(len(result.steps), "step"), describe_usage(result.usage)]
            parts += [counted(len(result.recoveries), "recovery")] if result.recoveries else []
            self.terminal.line(" · ".join([*parts, f"run {result.run_id}"]), "dim")

    @property
    def _is_live(self) -> bool:
        return self._is_terminal and not self.holds_the_answer

    def _indent(self, event: events.Event) -> str:
        if not event.path:
            return ""
        number = self._sub_agents.setdefault(event.path, len(self._sub_agents) + 1)
        return f"{'  ' * (event.path.count('/') + 1)}[{event.agent} {number}] "

    def _show_delta(self, event: events.ReasoningDelta | events.TextDelta) -> None:
        text = event.text
        if self._last != event.type:
            self.end()
            text = text.lstrip("\n")
        if event.type == "reasoning":
            self.terminal.write(text, "dim italic")
        elif self._is_live:
            self._answer.write(text)
        self._last = event.type

    def _show_news(self, event: events.Event, indent: str) -> None:
        match event:
            case events.Discard() if self._is_live and not event.path:
                self.terminal.line("(the text above is withdrawn)", "yellow")
            case events.Heard(text):
                self.terminal.line(f"› {text}", "bold")
            case events.ToolCalled(call):
                self._show_call(call, indent)
            case events.ToolResult(_, content, is_error):
                if self._output and self._output.is_whole:  # only what was added to it is news
                    lines = content.split("\n")
                    content = (
                        lines[0] if is_error else "\n".join(x for x in lines[-3:] if x[:1] == "[")
                    )
                self.terminal.excerpt(content, "red" if is_error else "dim", indent)
                self._show_meter()
                self._open_calls = max(self._open_calls - 1, 0)
            case events.Retry("check_failed", _, detail):
                self.terminal.line(f"↻ {detail.splitlines()[0].rstrip(':')}", "yellow", indent)
            case events.Retry(cause, remedy, detail, usage, wasted):
                words = describe_recovery(cause, remedy, usage, wasted)
                self.terminal.line(f"↻ {words}{': ' * bool(detail)}{detail}", "yellow", indent)

    def _show_call(self, call: ToolCall, indent: str) -> None:
        values = (f"{k}={json.dumps(v, ensure_ascii=False)}" for k, v in call.arguments.items())
        arguments = ", ".join(value[:160] + "…" * (len(value) > 160) for value in values)
        diff = self._previews[call.id] = self._diff(call)
        shown = repr(call.arguments["path"]) if diff else arguments
        self.terminal.line(f"→ {call.name}({shown})", "cyan", indent)
        if diff:
            self.terminal.diff(diff)
        self._open_calls += 1

    def _diff(self, call: ToolCall) -> str | None:
        """What a call would really do to its file, as that now is."""
        if not self.files:
            return None
        from ..toolkits.project.report import LARGEST_DIFF, diff_of

        plans: dict[str, Any] = {
            "edit_file": self.files.plan_edit,
            "write_file": self.files.plan_write,
        }
        kinds = {"path": str, "content": str, "old": str, "new": str, "replace_all": bool}
        if call.name not in plans or any(
            type(v) is not kinds.get(k) for k, v in call.arguments.items()
        ):
            return None
        try:
            change = plans[call.name](**call.arguments)
        except (ToolError, TypeError):
            return None
        if change.before is None or len(change.before) + len(change.after) > LARGEST_DIFF:
            return None
        return encodable(diff_of(call.arguments["path"], change.before, change.after))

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
