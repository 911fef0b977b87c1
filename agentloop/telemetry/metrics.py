"""Counts and durations, for the application's meter provider."""

from __future__ import annotations

from typing import Any

from .providers import meter_provider, once_for_each_provider

_TOKEN_BOUNDS = [4**n for n in range(14)]
_SECOND_BOUNDS = [0.01 * 2**n for n in range(18)]
_HISTOGRAMS = {
    "gen_ai.client.token.usage": "{token}",
    "gen_ai.client.operation.duration": "s",
    "gen_ai.client.operation.time_to_first_chunk": "s",
    "gen_ai.execute_tool.duration": "s",
    "gen_ai.invoke_agent.duration": "s",
}
_COUNTERS = {
    "agentloop.tokens": "{token}",
    "agentloop.tokens.wasted": "{token}",
    "agentloop.recoveries": "{recovery}",
}


def record(name: str, value: float, attributes: dict[str, Any]) -> None:
    if found := meter_provider():
        _instruments(found)[name](value, attributes)


@once_for_each_provider
def _instruments(found: Any) -> dict[str, Any]:
    meter = found.get_meter("agentloop")
    recorders = {name: meter.create_counter(name, unit).add for name, unit in _COUNTERS.items()}
    for name, unit in _HISTOGRAMS.items():
        bounds = _SECOND_BOUNDS if unit == "s" else _TOKEN_BOUNDS
        histogram = meter.create_histogram(name, unit, explicit_bucket_boundaries_advisory=bounds)
        recorders[name] = histogram.record
    return recorders
