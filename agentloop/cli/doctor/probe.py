"""Small requests to an endpoint, and what each showed."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

from ...core.closing import ACT_NOW, ANSWER_NOW, closed
from ...messages import Message
from ...models import Model
from ...request import Delta, Prefill, Reply, Request

SUM = "What is 15% of 80?"
LARGEST_LIMIT = 1024
SHORT_THOUGHT = 96


class Finding(NamedTuple):
    verdict: Literal["ok", "note", "fail"]
    check: str
    seen: str
    fix: str = ""


class Probe:
    def __init__(self, model: Model) -> None:
        self.model, self.batches, self.limit = model, 0, LARGEST_LIMIT
        self.refusals: list[str] = []

    async def on_deltas(self, deltas: list[Delta]) -> None:
        self.batches += 1

    def interrupted(self, reply: Reply) -> None:
        pass

    async def ask(self, prompt: str | Sequence[Message], limit: int = 0, **fields: Any) -> Reply:
        """One reply, after mending what can be mended as a run would."""
        messages = [Message("user", prompt)] if isinstance(prompt, str) else prompt
        limit = limit or self.limit
        for attempt in range(6):
            self.batches, limit = 0, min(limit, self.model.info.max_output_tokens or limit)
            request = Request(messages=messages, max_tokens=limit, **fields)
            reply = await self.model.attempt(request, self)
            if not reply.fault or reply.fault.kind not in ("adapted", "transient"):
                break
            if reply.fault.kind == "adapted":
                self.refusals.append(reply.fault.message)
            elif attempt < 2:
                await asyncio.sleep(min(reply.fault.retry_after or 1, 20))
            else:
                break
        return reply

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
