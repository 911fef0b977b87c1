"""Call a user's function, which may be sync or async."""

import inspect
import math
from collections.abc import Callable
from functools import partial
from typing import Any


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
