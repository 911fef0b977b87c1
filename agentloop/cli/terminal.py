"""Write to a terminal. Text from models and tools is never an escape code."""

from __future__ import annotations

import sys

from rich.console import Console

from ..util.text import printable

_RESULT_LINES = 8
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}


class Terminal:
    def __init__(self, *, stderr: bool) -> None:
        self.console = Console(file=sys.stderr if stderr else sys.stdout, highlight=False)
        self._mid_line = False

    def write(self, text: str, style: str = "") -> None:
        if text:
            self.console.out(printable(text), style=style or None, end="")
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

    def diff(self, diff: str) -> None:
        for line in diff.split("\n"):
            self.line(line, _DIFF_STYLES.get(line[:1], "dim"), "  ")

    def ask(self, question: str) -> str:
        if sys.platform != "win32":
            import termios

            termios.tcflush(sys.stdin, termios.TCIFLUSH)  # what was typed before is no answer
        self.end_line()
        return input(printable(question)).strip()
