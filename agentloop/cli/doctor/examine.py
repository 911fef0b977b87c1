"""Find out what an endpoint can do, in a few small requests."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import suppress

from ...errors import ModelError
from ...models import Model
from ...models.catalogue import find_listing
from ...request import Reply
from . import limits, replies, tool_use
from .probe import LARGEST_LIMIT, SUM, Finding, Probe

_OWNERS = {"llamacpp": "llama.cpp", "vllm": "vllm", "sglang": "sglang", "library": "ollama"}


async def examine(model: Model) -> AsyncIterator[Finding]:
    await model.get_ready()
    probe = Probe(model)
    plain = await probe.ask_briefly(SUM)
    if plain.fault:
        yield Finding("fail", "first request", plain.fault.message)
        return
    if not (plain.text or plain.reasoning or plain.truncated):
        fix = "Check the server's log, and that the model has a chat template."
        yield Finding("fail", "first request", "the reply is empty", fix)
        return
    yield Finding("ok", "connection and key", f"{model.name} answers at {model.endpoint.base_url}")
    # Enough for this model's usual thought, so that a slow server stays quick.
    probe.limit = min(4 * plain.usage.output_tokens + 128, LARGEST_LIMIT)
    streaming = replies.check_streaming(probe, plain)
    called = await probe.ask_briefly(tool_use.WEATHER, tools=tool_use.TOOLS)
    yield replies.check_reasoning(plain, called, hosted=model.endpoint.provider.needs_key)
    yield streaming
    yield tool_use.check_format(probe)
    yield (first_turn := tool_use.check_first_turn(plain, called))
    if first_turn.verdict != "fail":
        yield await tool_use.check_second_turn(probe)
        for choice in ("required", "get_population", "none"):
            yield await tool_use.check_choice(probe, choice)
    async for finding in _examine_limits(probe, plain):
        yield finding
    for refusal in probe.refusals:
        yield Finding("note", "refused setting", refusal, "None needed: it is not sent again.")


async def _examine_limits(probe: Probe, plain: Reply) -> AsyncIterator[Finding]:
    model = probe.model
    cut = await probe.ask(SUM, 16 if model.api == "responses" else 8)
    yield replies.check_limit(cut)
    owner, window = "", model.info.context_window
    with suppress(ModelError):
        if listing := find_listing(await model.list_models(), model.name):
            owner, window = listing.owner, window or listing.context_window
    yield await replies.check_continuation(probe, cut, _OWNERS.get(owner))
    if window:
        yield Finding("ok", "context size", f"{window:,} tokens")
    else:
        fix = "Pass Model(context_window=...). Otherwise it is learned from the first overflow."
        yield Finding("note", "context size", "the server does not say", fix)
    if plain.reasoning:
        yield limits.check_allowance(model, plain)
    effort, size = limits.check_effort(model), limits.check_template_size(model, cut)
    for finding in filter(None, (effort if plain.reasoning else None, size)):
        yield finding
    if speed := limits.check_speed(plain):
        yield speed
