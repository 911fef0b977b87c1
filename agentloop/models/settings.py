"""Check what a `Model` is given, before anything is spent."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..errors import ConfigError, check_positive
from ..request import Price
from ..telemetry.logs import log
from .apis import APIS
from .providers import Dialect

_LOOP_OWNED = frozenset((
    "model", "messages", "input", "tools", "tool_choice", "stream", "n",
    "max_tokens", "max_completion_tokens", "max_output_tokens",
))  # fmt: skip


def check_patience(timeout: object, first_output: object, retries: object, backoff: object) -> None:
    check_positive("timeout", timeout, whole=False, required=True)
    check_positive("first_output_timeout", first_output, whole=False, required=True)
    if retries is not None and (type(retries) is not int or retries < 0):
        raise ConfigError(f"retries must be a whole number, zero or more, not {retries!r}.")
    if not (backoff is None or callable(backoff)):
        raise ConfigError("backoff must be a tenacity wait strategy, such as wait_fixed(2).")


def check_forms(name: object, api_key: object, api: object, tool_format: object) -> None:
    if not isinstance(name, str):
        raise ConfigError(f"A model is a Model or a string such as 'local', not {name!r}.")
    if not isinstance(api_key, str | None):
        raise ConfigError("api_key must be a string. For a rotating key, pass client=.")
    if api not in (None, *APIS):
        raise ConfigError(f"api must be {' or '.join(map(repr, APIS))}, not {api!r}.")
    if tool_format not in ("auto", "native", "text"):
        raise ConfigError(f"tool_format must be 'auto', 'native' or 'text', not {tool_format!r}.")


def chosen_forms(
    stream: bool, tool_format: str, context_window: int | None, max_output_tokens: int | None
) -> dict[str, Any]:
    """The fields of the dialect that the user has settled."""
    chosen = {
        "streams": None if stream else False,
        "tool_format": None if tool_format == "auto" else tool_format,
        "context_window": context_window,
        "max_output_tokens": max_output_tokens,
    }
    return {name: value for name, value in chosen.items() if value is not None}


def body_fields(
    extra_body: Mapping[str, Any] | None,
    dialect: Dialect,
    seed: int | None,
    **sampling: float | None,
) -> dict[str, Any]:
    if owned := _LOOP_OWNED.intersection(extra_body or ()):
        raise ConfigError(f"extra_body cannot set {min(owned)!r}. Use Agent, Budget or Model.")
    if dialect.seed_field:
        sampling[dialect.seed_field] = seed
    elif seed is not None:
        log("warning", "seed_not_sent", reason="This provider's API has no such field.")
    return {k: v for k, v in sampling.items() if v is not None} | dict(extra_body or {})


def as_price(price: Price | tuple[float, float] | None) -> Price | None:
    if not isinstance(price, Price | tuple | None):
        raise ConfigError("price must be Price(input, output), per million tokens.")
    return Price(*price) if isinstance(price, tuple) else price
