"""Typing while the agent works. The first key holds the output back, and Enter sends the line."""

from __future__ import annotations

import asyncio
import sys
from collections import deque
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any

from ..errors import ConfigError
from ..run.stream import RunStream
from .display import Display
from .prompt import Prompt, is_command


class Steering:
    def __init__(self, prompt: Prompt, display: Display) -> None:
        self._prompt, self._display = prompt, display
        self.for_later = deque[str]()
        """Commands, and messages that came when the run had stopped."""

    @asynccontextmanager
    async def of(self, stream: RunStream[Any]) -> AsyncIterator[None]:
        """A line that is half typed when the run ends is waited for."""
        for said in [each for each in self.for_later if not is_command(each)]:
            self.for_later.remove(said)
            stream.send(said)
        ended = asyncio.Event()
        with _keys_unshown():
            listening = asyncio.create_task(self._listen(stream, ended))
            try:
                yield
            except asyncio.CancelledError:
                listening.cancel()
                raise
            finally:
                ended.set()
                self.for_later += stream.unsent
                await asyncio.wait([listening])

    async def _listen(self, stream: RunStream[Any], ended: asyncio.Event) -> None:
        while await _is_typing(unless=ended):
            with self._display.held():
                said = await self._prompt.read_meanwhile()
            if said and (is_command(said) or not _was_sent(stream, said)):
                self.for_later.append(said)
            if said == "/exit":
                return


def _was_sent(stream: RunStream[Any], said: str) -> bool:
    try:
        stream.send(said)
    except ConfigError:
        return False
    return True


async def _is_typing(*, unless: asyncio.Event) -> bool:
    loop, pressed = asyncio.get_running_loop(), asyncio.Event()
    waits = [asyncio.create_task(event.wait()) for event in (pressed, unless)]
    loop.add_reader(sys.stdin, pressed.set)
    try:
        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
    finally:
        loop.remove_reader(sys.stdin)
        for each in waits:
            each.cancel()
    return not unless.is_set()


@contextmanager
def _keys_unshown() -> Iterator[None]:
    """Each key comes at once, and is not echoed into the output. Ctrl-C still signals."""
    import termios
    import tty

    before = termios.tcgetattr(sys.stdin)
    tty.setcbreak(sys.stdin, termios.TCSANOW)
    try:
        yield
    finally:
        termios.tcsetattr(sys.stdin, termios.TCSANOW, before)
