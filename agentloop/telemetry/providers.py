"""The application's OpenTelemetry providers, if it has set any.

An application that has one has imported the API, so we need not import it to look.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


def tracer_provider() -> Any:
    return _provider("opentelemetry.trace", "get_tracer_provider")


def meter_provider() -> Any:
    return _provider("opentelemetry.metrics", "get_meter_provider")


def _provider(module: str, getter: str) -> Any:
    get = getattr(sys.modules.get(module), getter, None)  # a thread may still be importing it
    kind = type(found := get() if get else None)
    # Logfire's real providers have the same names as the API's stand-ins.
    is_a_stand_in = "Proxy" in kind.__name__ and kind.__module__.startswith(module)
    return None if is_a_stand_in else found


def once_for_each_provider(make: Callable[[Any], T]) -> Callable[[Any], T]:
    """Like `functools.cache`, but Logfire's providers cannot be hashed."""
    made: dict[int, tuple[Any, T]] = {}

    def get(provider: Any) -> T:
        if id(provider) not in made:
            made[id(provider)] = provider, make(provider)
        return made[id(provider)][1]

    return get
