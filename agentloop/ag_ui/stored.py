"""A stored conversation and its open approvals, as a client shows them."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import Any

from ag_ui import core as ag

from ..core import prompts
from ..core.spec import FINAL_RESULT
from ..messages import Message, ToolCall
from ..result import Result
from .inputs import Decision

_STAND_INS = (prompts.NOT_MADE, prompts.NOT_FINISHED)


def call_id(run_id: str, own_id: str) -> str:
    """A call's own id is unique only in its run."""
    return f"{run_id}:{own_id}"


def as_call(run_id: str, call: ToolCall) -> ag.ToolCall:
    arguments = json.dumps(call.arguments, ensure_ascii=False)
    function = ag.FunctionCall(name=call.name, arguments=arguments)
    return ag.ToolCall(id=call_id(run_id, call.id), function=function)


def interrupts_of(result: Result[Any] | None) -> list[ag.Interrupt]:
    if not result:
        return []
    return [
        ag.Interrupt(
            id=call_id(result.run_id, call.id),
            reason="tool_call",
            message=f"Allow {call.name}?",
            tool_call_id=None if "/" in call.id else call_id(result.run_id, call.id),
            response_schema=Decision.model_json_schema(),
            metadata={"name": call.name, "arguments": call.arguments},
        )
        for call in result.pending
    ]


def words_of(message: Message) -> str:
    """What the user wrote in it, if anything. The loop also speaks in the user's role."""
    if message.is_error or message.content == prompts.GO_ON:
        return ""
    return message.content.partition(prompts.BRIEFING.strip())[0].strip()


def as_shown(messages: Sequence[Message], latest: Result[Any] | None) -> Iterator[ag.Message]:
    open_from, run_id = _open_step(messages, latest)
    step, answers = "", set[str | None]()
    for place, message in enumerate(messages):
        own_id, is_open = f"stored-{place}", place >= open_from
        if message.role == "assistant":
            step = run_id if is_open else own_id
            answers = {call.id for call in message.tool_calls if call.name == FINAL_RESULT}
            yield from _from_the_model(message, own_id, step, _was_rejected(messages, place))
        elif message.role == "user" and (content := _users_content(message)):
            yield ag.UserMessage(id=own_id, content=content)
        elif message.role == "tool" and message.tool_call_id not in answers:
            if is_open and message.content in _STAND_INS:
                continue
            answered = call_id(step, message.tool_call_id or "")
            yield ag.ToolMessage(id=own_id, tool_call_id=answered, content=message.content)


def _open_step(messages: Sequence[Message], latest: Result[Any] | None) -> tuple[int, str]:
    """Where the calls stand that may yet get results, and the run whose ids they must bear."""
    if not (latest and latest.steps and latest.status in ("paused", "running")):
        return len(messages), ""
    return max((i for i, each in enumerate(messages) if each.tool_calls), default=0), latest.run_id


def _was_rejected(messages: Sequence[Message], place: int) -> bool:
    return any(each.role == "user" and each.is_error for each in messages[place + 1 : place + 2])


def _from_the_model(
    message: Message, own_id: str, step: str, is_withdrawn: bool
) -> Iterator[ag.Message]:
    if message.reasoning and message.reasoning.text.strip():
        yield ag.ReasoningMessage(id=f"{own_id}-reasoning", content=message.reasoning.text)
    calls = [as_call(step, call) for call in message.tool_calls if call.name != FINAL_RESULT]
    if (message.content or calls) and not is_withdrawn:
        yield ag.AssistantMessage(
            id=own_id,
            content=message.content or None,
            tool_calls=calls or None,
            metadata={"stopped": True} if message.is_partial else None,
        )


def _users_content(message: Message) -> Any:
    if not message.images:
        return words_of(message)
    return [ag.TextPart(text=words_of(message)), *(_image(each.url) for each in message.images)]


def _image(url: str) -> ag.ImagePart:
    kind, is_data, data = url.removeprefix("data:").partition(";base64,")
    return ag.ImagePart(
        source=ag.DataSource(value=data, mime_type=kind) if is_data else ag.UrlSource(value=url)
    )
