"""Tools as text, for a chat template or a server that cannot carry them.

Calls are written into the model's own turn, a step's results make one user turn, and schemas join
the system message. The tags are those of Hermes and Qwen, which most open models have met. Only the
wire sees this form: the run keeps ordinary calls and results.
"""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import replace

from ...core.closing import whole_sentences
from ...markup.families import trace_markers
from ...messages import Message, Reasoning, ToolCall
from ...request import ToolSchema
from .chat import ChatApi

CALL_TAG, CALL_END = "<tool_call>", "</tool_call>"

# Run `make live` after any change: a few more words here, and SmolLM3 describes calls in prose.
_HOW_TO_CALL = """### Tools

You may call functions to help with the user's request. Their signatures are within \
<tools></tools> XML tags:

<tools>
{schemas}
</tools>

To call a function, return a json object with its name and arguments within \
<tool_call></tool_call> XML tags:
<tool_call>
{{"name": <function-name>, "arguments": <args-json-object>}}
</tool_call>

Never guess an argument. If another function gives its value, call that function first and wait \
for its result."""
# Any system message replaces the template's default one, which may be what makes the model think.
_DEFAULT_INSTRUCTIONS = Message("system", "You are a helpful assistant that thinks before it acts.")

# The first character of anything that a server, a model or our own reader takes for markup: our
# wrappers, other families' calls, and the special tokens that end a turn or name a role.
_MARKUP = re.compile(
    r"<(?=\s*/?\s*(?:[\w.-]{1,20}:)?(?:tool(?:s?\b|_)|function[=_]|think(?:ing)?\b)"
    r"|[|｜]|[\w-]{1,30}[|｜]>|/?(?:start|end)_of_\w|</?SYS>>|/s>|[be]os>|/?seed:|/?SPECIAL_\d)"
    r"|\[(?=/?(?:INST|SYSTEM_PROMPT|THINK|ARGS|TOOL_\w{1,10}|AVAILABLE_TOOLS|gMASK)\]|e~\[)"
    r"|\](?=~!?b[\[\]])",
    re.IGNORECASE,
)
_ENTITIES = {"<": "&lt;", "[": "&#91;", "]": "&#93;"}


def with_schemas(messages: Sequence[Message], tools: Sequence[ToolSchema]) -> list[Message]:
    """The conversation, with the tools described at the end of its system message."""
    # With "properties" first, a small model nests its arguments under that word.
    typed = (replace(tool, parameters={"type": "object"} | tool.parameters) for tool in tools)
    schemas = (_json(ChatApi().tool(tool)) for tool in typed)
    described = Message("system", _HOW_TO_CALL.format(schemas="\n".join(schemas)))
    start = next((i for i, m in enumerate(messages) if m.role != "system"), len(messages))
    return [*(messages[:start] or [_DEFAULT_INSTRUCTIONS]), described, *messages[start:]]


def as_text(messages: Sequence[Message], index: int) -> Message | None:
    """A call's or a result's message in text. A step's last result speaks for them all."""
    message = messages[index]
    if message.role == "assistant":
        parts = [message.content, *map(_call_as_text, message.tool_calls)]
        return replace(message, content="\n".join(filter(None, parts)), tool_calls=())
    if index + 1 < len(messages) and messages[index + 1].role == "tool":
        return None
    first = index
    while first and messages[first - 1].role == "tool":
        first -= 1
    results = messages[first : index + 1]
    if first:  # text has no ids, so only their order ties results to calls
        places = {call.id: place for place, call in enumerate(messages[first - 1].tool_calls)}
        results = sorted(results, key=lambda result: places.get(result.tool_call_id or "", 0))
    wrapped = (f"<tool_response>\n{_escaped(r.content)}\n</tool_response>" for r in results)
    return Message("user", "\n".join(wrapped), tuple(i for r in results for i in r.images))


def with_thought_in_text(message: Message, family: str) -> Message:
    """A call's turn, with its thought tagged in the text.

    A template that loses calls loses their reasoning too. A model that is then shown a turn of its
    own with no thought loses its way: SmolLM3 answers inside its next thought, or calls again.
    """
    thought = message.reasoning
    if not thought or thought.opaque or trace_markers(thought.form):
        return message
    text = whole_sentences(thought.text) or thought.text
    return replace(message, reasoning=replace(thought, text=text.strip("\n"), form=family))


def thought_before(message: Message) -> Reasoning:
    """A call that was kept from a draft has no thought, so it is shown with the shortest."""
    if message.reasoning and message.reasoning.text.strip():
        return message.reasoning
    names = " and ".join(dict.fromkeys(call.name for call in message.tool_calls))
    return Reasoning(f"Okay, this needs {names}. I will call it and then look at the result.")


def call_opening(name: str | None) -> str:
    """The start of a call for the model to finish: to this tool, or to one that it names."""
    return f'{CALL_TAG}\n{{"name": ' + (f'{json.dumps(name)}, "arguments":' if name else '"')


def _call_as_text(call: ToolCall) -> str:
    return f"{CALL_TAG}\n{_json({'name': call.name, 'arguments': call.arguments})}\n{CALL_END}"


def _escaped(text: str) -> str:
    return _MARKUP.sub(lambda mark: _ENTITIES[mark[0]], text)


def _json(data: object) -> str:
    """Markup can stand only in a string, where JSON's own escape hides it and loses nothing."""
    text = json.dumps(data, ensure_ascii=False)
    return _MARKUP.sub(lambda mark: f"\\u{ord(mark[0]):04x}", text)
