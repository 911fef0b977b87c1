"""What a server with no parser leaves in the text: tool calls and bare thinking."""

import json
import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

from jiter import from_json

from ..messages import Message, ToolCall

_CODE = re.compile(r"^[ \t]*(```|~~~).*?(?:^[ \t]*\1|\Z)|`[^`\n]*`", re.DOTALL | re.MULTILINE)
_OPENER = re.compile(r"<tool_call>(?=\s*(?:[\[{<]|[\w.-]+\s*<|\Z))|<function=|\[TOOL_CALLS\]")
_NAME = re.compile(r"\s*(?:<function=([\w.-]+)>|([\w.-]+)\s*(?=<arg_key>|\Z))")
_ARGUMENT = re.compile(
    r"\s*(?:<parameter=([^>]+)>\n?(.*?)\n?</parameter>"
    r"|<arg_key>([^<]+)</arg_key>\s*<arg_value>(.*?)</arg_value>)",
    re.DOTALL,
)
_MUSING = re.compile(
    r"\s*(?:(?:okay|ok|alright|hmm|so|first|let me think|let's see)\W+)*"
    r"(?:(?:the )?user (?:is asking|wants|asks|asked|says|said)|we need to (?:call|answer|respond)"
    r"|(?<=\W)(?:let me|let's|i need to) (?:see|think|figure))",
    re.IGNORECASE,
)
_PLANNING = re.compile(r"\b(?:I (?:should|need to|will|must)|I'll|let me|we need to call)\b", re.I)

NO_PARSER = (
    "The reply has no tool calls and no reasoning field, and its content reads like a train of "
    "thought: the server has no reasoning parser. Neither the prompt nor the model is at fault. "
    "Start vLLM or SGLang with --reasoning-parser, or llama-server with "
    "--reasoning-format deepseek."
)


def reads_like_thinking(text: str) -> bool:
    return bool(_MUSING.match(text[:200]) and _PLANNING.search(text[:2000]))


class Printed(NamedTuple):
    before: str
    calls: tuple[ToolCall, ...]
    """Empty if the markup is unfinished, broken or followed by more prose."""


def find_printed(text: str, names: Collection[str]) -> Printed | None:
    """Find call markup outside code, or a text that is only the JSON of calls to `names`."""
    if text.lstrip().startswith(("{", "[")):
        calls = _json_calls(text)
        if calls and all(call.name in names for call in calls):
            return Printed("", calls)
    if not _OPENER.search(text):
        return None
    opener = _OPENER.search(_CODE.sub(lambda code: "`" * len(code[0]), text))
    if not opener:
        return None
    before, calls = text[: opener.start()], _marked_calls(text[opener.start() :])
    starts_line = not before.rpartition("\n")[2].strip()
    finished = text.rstrip().endswith(("</tool_call>", "</function>"))
    if calls or starts_line or finished:
        return Printed(before.rstrip(), calls)
    return None  # a sentence that mentions the markup


def find_printed_at_end(trace: str) -> tuple[ToolCall, ...]:
    """The calls that a trace ends with. Earlier ones were only drafts."""
    blocks = _CODE.sub(lambda code: "`" * len(code[0]), trace).split("<tool_call>")
    first = len(blocks) - 1
    while first > 1 and blocks[first - 1].rstrip().endswith("</tool_call>"):
        first -= 1
    start = len("<tool_call>".join(blocks[:first]))
    return _marked_calls(trace[start:]) if first else ()


def echoes_a_result(call: ToolCall, messages: Iterable[Message]) -> bool:
    """Whether a tool result spells out this call, in any of the printed forms."""
    name, values = _squash(call.name), [_squash(value) for value in _leaves(call.arguments)]
    spellings = [lead + name for lead in ("name", "function", "toolcall")]
    results = (_squash(message.content) for message in messages if message.role == "tool")
    return any(
        any(s in text for s in spellings) and all(v in text for v in values) for text in results
    )


def _marked_calls(markup: str) -> tuple[ToolCall, ...]:
    if markup.startswith("[TOOL_CALLS]"):
        return _json_calls(markup.removeprefix("[TOOL_CALLS]"))
    calls: list[ToolCall] = []
    for block in filter(str.strip, re.split(r"</?tool_call>|(?=<function=)", markup)):
        if not (found := _json_calls(block) or _xml_call(block)):
            return ()
        calls += found
    return tuple(calls)


def _json_calls(text: str) -> tuple[ToolCall, ...]:
    calls = []
    try:
        data = from_json(text.encode())
        for item in data if isinstance(data, list) else [data]:
            arguments = item["arguments"] if "arguments" in item else item["parameters"]
            calls.append(ToolCall.parse("", item["name"], arguments))
            if not isinstance(item["name"], str) or calls[-1].malformed is not None:
                return ()
    except (ValueError, TypeError, KeyError):
        return ()
    return tuple(calls)


def _xml_call(block: str) -> tuple[ToolCall, ...]:
    if not (name := _NAME.match(block)):
        return ()
    arguments, position = {}, name.end()
    while found := _ARGUMENT.match(block, position):
        arguments[found[1] or found[3]] = found[2] if found[1] else found[4]
        position = found.end()
    if block[position:].strip() != ("</function>" if name[1] else ""):
        return ()
    return (ToolCall("", name[1] or name[2], arguments),)


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    else:
        yield json.dumps(value)


def _squash(text: str) -> str:
    """Letters and digits only, so that quoting, escaping and layout make no difference."""
    return re.sub(r"\\+(?:u[0-9a-fA-F]{4}|[nrt])|[^A-Za-z0-9]", "", text).lower()
