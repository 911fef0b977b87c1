"""Call a user's function from the event loop, and keep what lives and ends with that loop."""

from __future__ import annotations

import asyncio
import atexit
import inspect
import math
from collections.abc import AsyncGenerator, Callable
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import Any, TypeVar, cast
from weakref import WeakKeyDictionary

from .fork import abandon, on_fork

T = TypeVar("T")


class LoopScope:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.values: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()
        """By owner, for as long as the owner lives."""
        self.cleanup = AsyncExitStack()
        # A loop that shuts down finishes its async generators. It offers no other hook.
        self._keeper = self._keep(loop)
        with suppress(StopIteration):
            self._keeper.asend(None).send(None)

    def get(self, make: Callable[[], T]) -> T:
        """This loop's one result of `make`."""
        if (value := self.values.get(make)) is None:
            value = self.values[make] = make()
        return cast(T, value)

    async def _keep(self, loop: asyncio.AbstractEventLoop) -> AsyncGenerator[None]:
        try:
            yield
        finally:
            _scopes.pop(loop, None)
            await self.cleanup.aclose()


_scopes: dict[asyncio.AbstractEventLoop, LoopScope] = {}


def loop_scope() -> LoopScope:
    loop = asyncio.get_running_loop()
    if (scope := _scopes.get(loop)) is None:
        scope = _scopes[loop] = LoopScope(loop)
    return scope


def _leave_to_the_parent() -> None:
    if _scopes:
        abandon([(loop, scope, list(scope.values.items())) for loop, scope in _scopes.items()])
        _scopes.clear()


on_fork(after_in_child=_leave_to_the_parent)


@atexit.register
def _close_the_rest() -> None:
    """For loops that were driven by hand and never shut down."""
    for loop, scope in list(_scopes.items()):
        with suppress(RuntimeError):
            if loop.is_closed():
                asyncio.run(scope.cleanup.aclose())
            elif not loop.is_running():
                loop.run_until_complete(scope.cleanup.aclose())


def is_async(function: Any) -> bool:
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))


async def call_on_loop(function: Callable[..., Any], /, *args: Any) -> Any:
    value = function(*args)
    return await value if inspect.isawaitable(value) else value


async def call_off_loop(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """A sync function gets a thread, since it may block."""
    bound = partial(function, *args, **kwargs)
    if is_async(function):
        return await call_on_loop(bound)
    from anyio import CapacityLimiter, to_thread

    # No shared limit: threads that outlive their timeouts must not starve later calls.
    limiter = CapacityLimiter(math.inf)
    value = await to_thread.run_sync(bound, abandon_on_cancel=True, limiter=limiter)
    return await value if inspect.isawaitable(value) else value
