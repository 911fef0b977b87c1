"""Optional dependencies."""

from collections.abc import Iterator
from contextlib import contextmanager

from ..errors import ConfigError


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import into the command that mends it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ConfigError(
            f"This needs agentloop's {extra!r} extra ({error.name} is missing). "
            f"In a clone of agentloop, run: pip install '.[{extra}]'"
        ) from error
