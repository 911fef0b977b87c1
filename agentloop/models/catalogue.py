"""What is published about models: by their servers, in many shapes, and by genai-prices."""

from __future__ import annotations

from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from ..messages import Usage
from ..request import Price

_WINDOW_KEYS = (
    "max_model_len", "n_ctx", "context_length", "context_window", "max_context_length",
    "max_input_tokens",
)  # fmt: skip
_OUTPUT_KEYS = ("max_output_tokens", "max_completion_tokens")
_LONG_PROMPT = 10_000_000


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
        efforts = row.get("reasoning_efforts")
        listings.append(
            Listing(
                known[0],
                _size(row, _WINDOW_KEYS),
                _size(row, _OUTPUT_KEYS),
                tuple(map(str, efforts)) if efforts and isinstance(efforts, list) else None,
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


def _price(row: dict[str, Any]) -> Price | None:
    rates: list[Any] = [row.get(f"{side}_cost_per_1m_tokens") for side in ("input", "output")]
    sound = all(isinstance(rate, int | float) and 0 <= rate < 1e9 for rate in rates)
    return Price(*rates) if sound else None


def highest_price(model: str, price_list: str | None) -> Price | None:
    """The rates of the dearest tier, which are what a request must reserve."""
    if not find_spec("genai_prices"):
        return None
    try:
        cost = _calculate(model, price_list, Usage(_LONG_PROMPT, _LONG_PROMPT))
    except LookupError:
        return None
    scale = 1e6 / _LONG_PROMPT
    return Price(float(cost.input_price) * scale, float(cost.output_price) * scale)


def published_cost(model: str, price_list: str | None, usage: Usage) -> float:
    return float(_calculate(model, price_list, usage).total_price)


def _calculate(model: str, price_list: str | None, usage: Usage) -> Any:
    import genai_prices

    counts = genai_prices.Usage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cached_tokens,
    )
    return genai_prices.calc_price(counts, model, provider_id=price_list)
