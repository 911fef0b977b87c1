"""What servers say of their models, in the many shapes that they say it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from ..request import EFFORTS, Price

_WINDOW_KEYS = (
    "max_model_len", "n_ctx", "context_length", "context_window", "max_context_length",
    "max_input_tokens",
)  # fmt: skip
_OUTPUT_KEYS = ("max_output_tokens", "max_completion_tokens")
_PER_MILLION_KEYS = (
    "input_cost_per_1m_tokens", "output_cost_per_1m_tokens",
    "cache_read_input_cost_per_1m_tokens", "cache_creation_input_cost_per_1m_tokens",
)  # fmt: skip
_PER_TOKEN_KEYS = ("prompt", "completion", "input_cache_read", "input_cache_write")  # OpenRouter


@dataclass(frozen=True)
class Listing:
    name: str
    context_window: int | None = None
    max_output_tokens: int | None = None
    efforts: tuple[str, ...] | None = None
    price: Price | None = None
    owner: str = ""
    aliases: tuple[str, ...] = ()


def read_catalogue(page: Any) -> list[Listing]:
    """Whatever can be understood of a model list. The rest is left out."""
    rows = page.get("data") or page.get("models") if isinstance(page, dict) else page
    listings = []
    for row in rows if isinstance(rows, list) else ():
        row = row if isinstance(row, dict) else {"id": row}
        for key in ("model_info", "meta", "top_provider"):
            row = row[key] | row if isinstance(row.get(key), dict) else row
        names = [row.get(key) for key in ("id", "model_name", "name", "model", "model_id")]
        if not (known := [name for name in names if name and isinstance(name, str)]):
            continue
        listings.append(
            Listing(
                known[0],
                _size(row, _WINDOW_KEYS),
                _size(row, _OUTPUT_KEYS),
                _efforts(row),
                _price(row),
                str(row.get("owned_by") or ""),
                tuple(known),
            )
        )
    return listings


def find_listing(listings: list[Listing], name: str) -> Listing | None:
    for listing in listings:
        if name in listing.aliases or f"{name}:latest" in listing.aliases:
            return listing
    # llama-server serves its one model under any name.
    return listings[0] if len(listings) == 1 and listings[0].owner == "llamacpp" else None


def _size(row: dict[str, Any], keys: tuple[str, ...]) -> int | None:
    return next(
        (row[key] for key in keys if type(row.get(key)) is int and 0 < row[key] < 2**40), None
    )


def _efforts(row: dict[str, Any]) -> tuple[str, ...] | None:
    reasoning = row["reasoning"] if isinstance(row.get("reasoning"), dict) else {}  # OpenRouter
    listed = row.get("reasoning_efforts") or reasoning.get("supported_efforts")
    if reasoning.get("mandatory") is True:
        listed = [
            each for each in (listed if isinstance(listed, list) else EFFORTS) if each != "none"
        ]
    elif reasoning and isinstance(listed, list):
        listed = [*listed, "none"]
    return (
        tuple(str(each) for each in listed if each) if listed and isinstance(listed, list) else None
    )


def _price(row: dict[str, Any]) -> Price | None:
    """Where rates change with the hour or the prompt's size, the dearest."""
    rates = [_rate(row.get(key), 1) for key in _PER_MILLION_KEYS]
    if isinstance(pricing := row.get("pricing"), dict):
        overrides = pricing.get("overrides")
        tiers = [pricing, *(overrides if isinstance(overrides, list) else ())]
        listed = [
            [_rate(t.get(key), 1e6) for t in tiers if isinstance(t, dict)]
            for key in _PER_TOKEN_KEYS
        ]
        rates = [max((r for r in each if r is not None), default=None) for each in listed]
    input, output, cached, written = rates
    return None if input is None or output is None else Price(input, output, cached, written)


def _rate(value: Any, scale: float) -> float | None:
    try:
        rate = float(value) * scale
    except (TypeError, ValueError, OverflowError):
        return None
    return rate if math.isfinite(rate) and rate >= 0 else None
