"""Small requests to an endpoint, and what each showed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

from ...core.closing import closed
from ...core.prompts import ACT_NOW, ANSWER_NOW
from ...messages import Message
from ...models import Model
from ...request import Delta, Prefill, Reply, Request

SUM = "What is 15% of 80?"
LARGEST_LIMIT = 1024
SHORT_THOUGHT = 96
_MOST_TRIES = {"adapted": 6, "transient": 3}
_LONGEST_WAIT = 20


class Finding(NamedTuple):
    verdict: Literal["ok", "note", "fail"]
    check: str
    seen: str
    fix: str = ""


class Probe:
    def __init__(self, model: Model) -> None:
        self.model, self.batches, self.limit = model, 0, LARGEST_LIMIT
        self.refusals: list[str] = []

    async def sending(self) -> None:
        self.batches = 0

    async def on_deltas(self, deltas: list[Delta]) -> None:
        self.batches += 1

    def interrupted(self, reply: Reply) -> None:
        pass

    async def ask(self, prompt: str | Sequence[Message], limit: int = 0, **fields: Any) -> Reply:
        """One reply, after mending what can be mended as a run would."""
        messages = [Message("user", prompt)] if isinstance(prompt, str) else prompt
        from tenacity import AsyncRetrying, retry_if_result

        async def once() -> Reply:
            wanted = limit or self.limit
            most = min(wanted, self.model.info.max_output_tokens or wanted)
            request = Request(messages=messages, max_tokens=most, **fields)
            reply = await self.model.attempt(request, self)
            if reply.fault and reply.fault.kind == "adapted":
                self.refusals.append(reply.fault.message)
            return reply

        mending = AsyncRetrying(
            retry=retry_if_result(lambda reply: reply.fault and reply.fault.kind in _MOST_TRIES),
            stop=lambda tries: tries.attempt_number >= _MOST_TRIES[_last(tries).fault.kind],
            wait=lambda tries: min(_last(tries).fault.wait or 0, _LONGEST_WAIT),
            retry_error_callback=_last,
        )
        return await mending(once)

    async def ask_briefly(self, prompt: str | Sequence[Message], **fields: Any) -> Reply:
        """Like `ask`, but a long thought is closed where it can be, so a slow model stays quick."""
        if not self.model.info.continues:
            return await self.ask(prompt, **fields)
        first = await self.ask(prompt, reasoning_tokens=SHORT_THOUGHT, **fields)
        if not first.hung_up:
            return first
        trace = closed(first.reasoning, ACT_NOW if fields.get("tools") else ANSWER_NOW)
        rest = await self.ask(prompt, prefill=Prefill(trace, "", True, first.form), **fields)
        return replace(rest, reasoning=first.reasoning, form=first.form)


def _last(tries: Any) -> Any:
    return tries.outcome.result()
