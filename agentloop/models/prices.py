"""Published prices, from the optional genai-prices package."""

from importlib.util import find_spec
from typing import Any

from ..exchange import Price
from ..messages import Usage

_LONG_PROMPT = 10_000_000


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
