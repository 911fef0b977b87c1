"""Text that is shown while it still arrives: an answer, and a command's output."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..util.markdown import CodeScanner
from ..util.text import printable
from .terminal import Terminal

if TYPE_CHECKING:
    from rich.live import Live

_UNFINISHED_LINES = 8
_MOST_LIVE_LINES, _LONGEST_LIVE_LINE = 200, 500


def show_markdown(terminal: Terminal, text: str) -> None:
    from markdown_it import MarkdownIt
    from rich.markdown import Markdown

    shown = Markdown("", hyperlinks=False)  # so that a link shows where it leads
    # As HTML, `List<int>` would lose its end, and an entity could spell a control character.
    parser = MarkdownIt("commonmark", {"html": False}).enable("table").disable("entity")
    shown.parsed = parser.parse(printable(text))
    terminal.end_line()
    terminal.console.print(shown)


class AnswerStream:
    """Each block is rendered once it is whole. Until then its last lines are shown as they are."""

    def __init__(self, terminal: Terminal) -> None:
        self._terminal, self._code = terminal, CodeScanner()
        self._lines, self._line = list[str](), ""
        self._live: Live | None = None

    def write(self, text: str) -> None:
        from rich.live import Live
        from rich.text import Text

        *whole, self._line = (self._line + text).split("\n")
        for line in whole:
            follows_a_gap = self._lines and not self._lines[-1].strip()
            if follows_a_gap and line[:1].strip() and not self._code.in_code:
                self._render()
                self._terminal.line()
            self._code.read(f"{line}\n")
            self._lines.append(line)
        if not self._live:
            self._terminal.end_line()
            console = self._terminal.console
            self._live = Live(
                console=console, transient=True, redirect_stdout=False, redirect_stderr=False
            )
            self._live.start()
        unfinished = "\n".join([*self._lines[-_UNFINISHED_LINES:], self._line[-1000:]])
        self._live.update(Text(printable(unfinished)))

    def end(self) -> None:
        self._lines.append(self._line)
        self._render()
        self._line, self._code = "", CodeScanner()

    def _render(self) -> None:
        if self._live:
            self._live.stop()
        text, self._lines, self._live = "\n".join(self._lines), [], None
        if text.strip():
            show_markdown(self._terminal, text)


class OutputStream:
    """One command's output. A line that is drawn again is shown as it was first, and last."""

    def __init__(self, terminal: Terminal) -> None:
        from ..toolkits.screen import Screen

        self._terminal, self._screen = terminal, Screen()
        self._shown, self._count = "", 0

    @property
    def is_whole(self) -> bool:
        return self._count < _MOST_LIVE_LINES

    def write(self, text: str) -> None:
        for number, piece in enumerate(text.split("\n") if self.is_whole else ()):
            if number:
                self._end_line()
            if not self.is_whole:
                self._terminal.line("  │ …", "dim")
                return
            self._screen.feed(piece)
            if (row := self._screen.row[:_LONGEST_LIVE_LINE]).startswith(self._shown) and row:
                self._terminal.write(
                    ("" if self._shown else "  │ ") + row[len(self._shown) :], "dim"
                )
                self._shown = row

    def _end_line(self) -> None:
        if (row := self._screen.clear()[:_LONGEST_LIVE_LINE]) != self._shown or not row:
            self._terminal.line(f"  │ {row}", "dim")
        self._terminal.end_line()
        self._shown, self._count = "", self._count + 1
