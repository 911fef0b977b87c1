"""Published prices, from the optional genai-prices package."""

from importlib.util import find_spec
from typing import Any

from ..messages import Usage
from ..request import Price

_LONG_PROMPT = 10_000_000  # which reaches the dearest tier


def highest_price(model: str, price_list: str | None) -> Price | None:
    """What a request must reserve: the dearest rates, of any tier and at any hour."""
    if not find_spec("genai_prices"):
        return None
    try:
        today = _calculate(model, price_list, Usage(1, 1))
    except LookupError:
        return None
    listed = today.model.prices
    # A row that only has a starting date is either today's, or no longer in force.
    hourly = [row.prices for row in listed if _is_hourly(row)] if isinstance(listed, list) else []
    costs = [
        prices.calc_price(_counts(Usage(_LONG_PROMPT, _LONG_PROMPT, cache_write_tokens=written)))
        for prices in (today.model_price, *hourly)
        for written in (0, _LONG_PROMPT)
    ]
    rates = (max(cost[side] for cost in costs) for side in ("input_price", "output_price"))
    return Price(*(float(rate) * 1e6 / _LONG_PROMPT for rate in rates))


def published_cost(model: str, price_list: str | None, usage: Usage) -> float:
    return float(_calculate(model, price_list, usage).total_price)


def _is_hourly(row: Any) -> bool:
    return row.constraint is not None and not hasattr(row.constraint, "start_date")


def _calculate(model: str, price_list: str | None, usage: Usage) -> Any:
    import genai_prices

    return genai_prices.calc_price(_counts(usage), model, provider_id=price_list)


def _counts(usage: Usage) -> Any:
    import genai_prices

    return genai_prices.Usage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cached_tokens,
        cache_write_tokens=usage.cache_write_tokens,
    )
