"""A run as events: a background task and a bounded channel."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Generic, Self

from ..errors import ConfigError
from ..result import OutputT, Result
from .start import Launch

if TYPE_CHECKING:
    from ..events import Event

_BUFFERED_EVENTS = 64


class RunStream(Generic[OutputT]):
    """Enter it with `async with`, and read it with `async for`. Leaving early stops the run."""

    def __init__(self, launch: Launch, perform: Callable[[], Awaitable[Result[OutputT]]]) -> None:
        self._launch, self._perform = launch, perform
        self._channel: asyncio.Queue[Event | None] = asyncio.Queue(_BUFFERED_EVENTS)
        launch.publish = self._channel.put
        self._task: asyncio.Task[None] | None = None
        self._result: Result[OutputT] | None = None
        self._error: BaseException | None = None
        self.unsent: list[str] = []
        """What `send` was given for a run that then never got under way."""

    @property
    def result(self) -> Result[OutputT]:
        """The result, once the last event has been read."""
        if self._error:
            raise self._error
        if self._result is None:
            raise ConfigError(
                "The run has not finished. Read all its events first, or use .partial."
            )
        return self._result

    @property
    def partial(self) -> Result[OutputT] | None:
        """The run so far, also after leaving early. Its `messages` are valid history."""
        return self._launch.so_far()

    def send(self, text: str) -> None:
        """Say something more to the agent, from any thread. It hears it before its next request."""
        self._launch.inbox.put(text)

    async def __aenter__(self) -> Self:
        if self._task:
            raise ConfigError("A stream can be entered only once. Call agent.stream again.")
        self._task = asyncio.create_task(self._produce())
        return self

    async def __aexit__(self, *_: object) -> None:
        assert self._task
        if not self._task.done():
            from anyio import CancelScope

            self._task.cancel()
            with CancelScope(shield=True):  # a cancelled scope around us would cut the wait short
                await asyncio.wait([self._task])

    def __aiter__(self) -> Self:
        if not self._task:
            raise ConfigError("Enter the stream first: async with agent.stream(...) as run.")
        return self

    async def __anext__(self) -> Event:
        assert self._task
        if not (self._task.done() and self._channel.empty()) and (
            event := await self._channel.get()
        ):
            return event
        if self._error:
            raise self._error
        raise StopAsyncIteration

    async def _produce(self) -> None:
        try:
            self._result = await self._perform()
        except Exception as error:
            self._error = error
        finally:
            self.unsent = self._launch.inbox.take(close=True)
            if not self._channel.full():  # if it is, the reader is not waiting
                self._channel.put_nowait(None)
