"""Try a flaky tool again by its user's tenacity policy, with no turn of the model."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from ..errors import ConfigError

if TYPE_CHECKING:
    from tenacity import BaseRetrying

_SETTINGS = ("stop", "wait", "retry", "before", "after", "before_sleep", "retry_error_callback")


def checked_policy(policy: Any) -> BaseRetrying:
    """From `Retrying(...)`, `AsyncRetrying(...)`, `retry(...)` or a stop strategy alone."""
    import tenacity

    if isinstance(policy, tenacity.stop.stop_base):
        policy = tenacity.Retrying(stop=policy)
    elif getattr(policy, "__module__", "") == "tenacity" and not hasattr(policy, "stop"):
        policy = getattr(policy(lambda: None), "retry", None)  # the decorator keeps its settings
    if not isinstance(policy, tenacity.BaseRetrying) or policy.stop is tenacity.stop_never:
        raise ConfigError(
            "retry takes a tenacity policy that stops, as in "
            "retry=Retrying(stop=stop_after_attempt(3), wait=wait_exponential())."
        )
    return policy


async def with_retries(policy: BaseRetrying, attempt: Callable[[], Awaitable[Any]]) -> Any:
    """The waits are on the event loop, so a timeout ends them. The last error is raised."""
    from tenacity import AsyncRetrying

    async def once() -> Any:
        return await attempt()

    settings = {name: getattr(policy, name) for name in _SETTINGS}
    return await AsyncRetrying(**settings, reraise=True)(once)
