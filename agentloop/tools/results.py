"""A tool's return value, as the text and images that the model gets."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Iterator
from typing import Any

from pydantic_core import to_json

from ..messages import Image
from ..util.aio import call_off_loop

Rendered = tuple[str, tuple[Image, ...]]


async def render(value: Any, most_characters: int) -> Rendered:
    """A generator is the tool's own work, so it runs as a tool does, and only as far as needed."""
    if isinstance(value, Iterator | AsyncIterator):
        items = _Items(most_characters)
        if isinstance(value, Iterator):
            await call_off_loop(items.read, value)
        else:
            await items.read_async(value)
        value = items.taken
    return _render(value)


class _Items:
    def __init__(self, most_characters: int) -> None:
        self.taken: list[Any] = []
        self._room = most_characters

    def read(self, items: Iterator[Any]) -> None:
        for item in items:
            if not self._take(item):
                return

    async def read_async(self, items: AsyncIterator[Any]) -> None:
        async for item in items:
            if not self._take(item):
                return
            await asyncio.sleep(0)  # so that a timeout can end it

    def _take(self, item: Any) -> bool:
        if self._room < 0:
            self.taken.append("[... there is more, which was not read ...]")
            return False
        self._room -= len(_render(item)[0]) + 1
        self.taken.append(item)
        return True


def _render(value: Any) -> Rendered:
    if isinstance(value, str):
        return value, ()
    if isinstance(value, bytes):
        return value.decode(errors="replace"), ()
    parts = value if isinstance(value, list | tuple) else [value]
    if images := tuple(part for part in parts if isinstance(part, Image)):
        texts = [_render(part)[0] for part in parts if not isinstance(part, Image)]
        return "\n".join(texts) or "See the image.", images
    return to_json(value, fallback=str, bytes_mode="base64").decode(), ()
