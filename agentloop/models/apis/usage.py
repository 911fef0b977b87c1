"""What a reply cost: as its server reports it, and by estimate where it does not."""

from __future__ import annotations

from typing import Any, NamedTuple

from ...messages import Usage

BYTES_PER_TOKEN = 4
_MOST_BYTES_PER_TOKEN = 6


class UsageNames(NamedTuple):
    """Where each count may stand in a server's usage object, as paths with dots."""

    input: tuple[str, ...]
    output: tuple[str, ...]
    reasoning: tuple[str, ...]
    cached: tuple[str, ...]
    cache_written: tuple[str, ...]


class Seen(NamedTuple):
    """What arrived. Each piece of a stream is at least one token."""

    thought_bytes: int
    other_bytes: int
    thought_pieces: int
    pieces: int


def reported(usage: dict[str, Any], names: UsageNames) -> Usage:
    """A count that is missing is zero."""
    counts = _counts_in(usage)
    prompt, output, thought, cached, written = [
        next(filter(None, map(counts.get, paths)), 0) for paths in names
    ]
    if cached > prompt:  # some count only what was not cached
        prompt += cached
    hidden = counts.get("total_tokens", 0) - prompt - output
    if prompt and output and hidden > 0:  # Gemini counts thinking apart
        output, thought = output + hidden, thought or hidden
    written = min(written, max(prompt - cached, 0))
    return Usage(prompt, output, thought, cached, _cost(usage), cache_write_tokens=written)


def _cost(usage: dict[str, Any]) -> float | None:
    """With a user's own key, OpenRouter's figure is only its fee."""
    if "cost" not in usage and "cost_details" not in usage:
        return None
    details = usage.get("cost_details") if usage.get("is_byok") else None
    upstream = details.get("upstream_inference_cost") if isinstance(details, dict) else None
    costs = [
        each
        for each in (usage.get("cost"), upstream)
        if isinstance(each, int | float) and each >= 0
    ]
    return sum(costs) if costs else None


def completed(usage: Usage, seen: Seen, prompt_estimate: int, output_estimate: int) -> Usage:
    """The reported usage, with its gaps filled."""
    has_output = bool(seen.thought_bytes + seen.other_bytes)
    guessed = not usage.input_tokens or (has_output and not usage.output_tokens)
    output = usage.output_tokens or output_estimate
    must_split = bool(seen.thought_bytes) and not usage.reasoning_tokens
    if not (guessed or must_split) and usage.output_tokens >= max(usage.reasoning_tokens, 1):
        return usage
    thought = _share_of_thought(seen, output) if must_split else usage.reasoning_tokens
    return Usage(
        usage.input_tokens or prompt_estimate,
        output,
        min(thought, output),
        usage.cached_tokens,
        usage.cost,
        estimated=guessed or must_split,
        totals_estimated=guessed,
        cache_write_tokens=usage.cache_write_tokens,
    )


def tokens_in(seen: Seen) -> int:
    return max(seen.pieces, -(-(seen.thought_bytes + seen.other_bytes) // BYTES_PER_TOKEN))


def _share_of_thought(seen: Seen, output: int) -> int:
    is_token_by_token = seen.thought_bytes / _MOST_BYTES_PER_TOKEN <= seen.thought_pieces < output
    if seen.other_bytes and is_token_by_token:
        return seen.thought_pieces
    return max(1, round(output * seen.thought_bytes / (seen.thought_bytes + seen.other_bytes)))


def _counts_in(usage: dict[str, Any]) -> dict[str, int]:
    """Each that is believable and not zero, by its path."""
    found = dict(usage)
    for outer, inner in usage.items():
        if isinstance(inner, dict):
            found |= {f"{outer}.{name}": value for name, value in inner.items()}
    return {k: int(v) for k, v in found.items() if isinstance(v, (int, float)) and 0 < v < 2**40}
