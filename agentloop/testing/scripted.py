"""A model that plays a script."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from ..errors import ConfigError, ModelError
from ..messages import ToolCall, Usage
from ..models import Model
from ..models.apis.encoder import Encoder
from ..request import Listener, Reply, Request, deltas_of
from ..thinking import ThinkingPolicy

Scripted = str | ToolCall | Sequence[ToolCall] | Reply


def call(name: str, /, **arguments: Any) -> ToolCall:
    """A tool call for a script."""
    return ToolCall("", name, arguments)


class ScriptedModel(Model):
    """Plays replies in order, and keeps what it was asked in `requests`.

    A reply is an answer, a `call`, a list of calls, a `Reply`, or a function from the `Request` to
    one of those. Usage is counted at four characters to a token unless a `Reply` gives it.
    """

    def __init__(self, *script: Scripted | Callable[[Request], Scripted], **options: Any) -> None:
        super().__init__("scripted", base_url="http://scripted.invalid", **options)
        self.script = list(script)
        self.requests: list[Request] = []

    async def _ask_server(self) -> None:
        """There is no server to ask."""

    async def attempt(
        self,
        request: Request,
        listener: Listener | None = None,
        encoder: Encoder | None = None,
        policy: ThinkingPolicy | None = None,
    ) -> Reply:
        if listener:
            await listener.sending()
        self.requests.append(request)
        if len(self.requests) > len(self.script):
            raise ModelError(
                f"The script has {len(self.script)} replies, and the agent asked for one more, "
                f"after: {request.messages[-1].content[:200]!r}"
            )
        line = self.script[len(self.requests) - 1]
        reply = _as_reply(line(request) if callable(line) else line)
        if policy and reply.reasoning:
            reply = _watched(reply, request, policy)
        if listener:
            await listener.on_deltas(deltas_of(reply))
        usage = reply.usage if reply.usage.total_tokens else _usage(request, reply)
        reply = replace(reply, usage=self.priced(usage), form=reply.form or "reasoning_content")
        return self._with_wait(reply, request)


def _as_reply(line: Scripted) -> Reply:
    if isinstance(line, Reply):
        return replace(line, tool_calls=tuple(line.tool_calls))
    if isinstance(line, str):
        return Reply(text=line)
    calls = (line,) if isinstance(line, ToolCall) else tuple(line)
    if not all(isinstance(each, ToolCall) for each in calls):
        raise ConfigError(
            f"A script's line is text, call(...), a list of calls or a Reply: {line!r}"
        )
    return Reply(tool_calls=calls)


def _watched(reply: Reply, request: Request, policy: ThinkingPolicy) -> Reply:
    """Feed the policy the reasoning word by word, and hang up where it says."""
    watcher, thought = policy.watch(request.prefill.reasoning if request.prefill else ""), ""
    if not watcher:
        return reply
    for word in re.findall(r"\s*\S+|\s+", reply.reasoning):
        thought += word
        if reason := watcher.feed(word, len(thought) // 4):
            return Reply(reasoning=thought, hung_up="allowance", hung_up_because=str(reason))
    return reply


def _usage(request: Request, reply: Reply) -> Usage:
    prompt = sum(4 + len(message.content) // 4 for message in request.messages)
    written = reply.text + "".join(c.name + json.dumps(c.arguments) for c in reply.tool_calls)
    thought = -(-len(reply.reasoning) // 4)
    output = request.max_tokens if reply.truncated else thought + 1 + len(written) // 4
    thought = output if reply.truncated and not written else min(thought, output)
    return Usage(prompt, output, thought, estimated=True, totals_estimated=True)
