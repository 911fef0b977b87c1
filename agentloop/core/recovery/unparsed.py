"""What a server with no parser leaves in the text: tool calls and bare thinking."""

import json
import re
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from jiter import from_json

from ...messages import Message, ToolCall
from ...util.markdown import find_code, masked
from ...util.text import leaves

_INDENTED_EXAMPLE = re.compile(r"(?<=:\n\n)(?: {4}|\t)[^\n]*")
_OPENER = re.compile(
    r"<tool_call>(?=\s*(?:[\[{<]|[\w.-]+\s*<|\Z))|<function=|\[TOOL_CALLS\]|<\|python_tag\|>"
    # Other models' markup is not read, only known for what it is.
    r"|<(?:\w+:tool_call|function_calls)>\s*<|<[|｜][^<>\s]*(?:tool.call|function_call)"
    r"|(?:<\|channel\|>|^)commentary to=functions\."
)
_NAME = re.compile(r"\s*(?:<function=([\w.-]+)>|([\w.-]+)\s*(?=<arg_key>|\Z))")
_ARGUMENT = re.compile(
    r"\s*(?:<parameter=([^>]+)>\n?(.*?)\n?</parameter>"
    r"|<arg_key>([^<]+)</arg_key>\s*<arg_value>(.*?)</arg_value>)",
    re.DOTALL,
)
_STRING_OR_TAG = re.compile(r'"(?:[^"\\\n]|\\.)*+"?|</?tool_call>')
_ESCAPE = re.compile(r"\\+(?:u[0-9a-fA-F]{4}|[nrt])")
_HAS_ARGUMENTS = re.compile("arguments|parameters")
_ALOUD = re.compile(
    r"\s*(?:(?:okay|ok|alright|hmm|so|first|let's see)\W+)+|\s*thinking process:", re.I
)
_MUSING = re.compile(
    r"(?:the )?user (?:is asking|wants|asks|asked|says|said)|we need to (?:call|answer|respond)",
    re.I,
)
_PLANNING = re.compile(
    r"\b(?:I (?:should|need to|will|must)|I'll|let me(?! know)|we need to call|analy[sz]e the req)",
    re.I,
)

NO_PARSER = (
    "The reply has no tool calls and no reasoning field, and its content reads like a train of "
    "thought: the server has no reasoning parser. Neither the prompt nor the model is at fault. "
    "Start vLLM or SGLang with --reasoning-parser, or llama-server with "
    "--reasoning-format deepseek."
)


def reads_like_thinking(text: str) -> bool:
    """Whether a text opens as traces do, by talking about the user or to itself, and then plans."""
    aloud = _ALOUD.match(text[:200])
    rest = text[aloud.end() if aloud else 0 :][:2000].lstrip()
    to_itself = aloud and (
        ":" in aloud[0] or re.match(r"I need to|let me (think|see|figure)", rest, re.I)
    )
    to_someone = re.search(r"\byour?\b", rest[:300], re.I)
    return bool(((to_itself and not to_someone) or _MUSING.match(rest)) and _PLANNING.search(rest))


def surely_thinking(text: str, tools: Collection[str]) -> bool:
    """An honest answer can read like thinking, but hardly while it muses aloud or names a tool."""
    return bool(tools and _ALOUD.match(text[:200])) or any(name in text for name in tools)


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
    if not (opener := _OPENER.search(_prose(text))):
        # A reply that ends in a call, in a fence that is never closed, neither runs nor stands.
        doubtful = _OPENER.search(_prose(text, or_doubtful=True))
        return Printed("", ()) if doubtful and _marked_calls(text[doubtful.start() :]) else None
    before, calls = text[: opener.start()], _marked_calls(text[opener.start() :])
    lead = before.rpartition("\n")[2].strip()
    if not lead or (calls and lead.endswith((".", "!", "。"))):
        return Printed(before.rstrip(), calls)
    # At the end of a sentence it may be meant or only quoted, so it neither runs nor stands.
    return Printed("", ()) if calls or text.rstrip().endswith(">") else None


def may_begin_a_call(text: str) -> bool:
    """Whether an unfinished text has, anywhere in it, what could be the start of a call."""
    return text.lstrip().startswith(("{", "[")) or bool(_OPENER.search(text))


def spells_a_call(text: str, names: Collection[str]) -> bool:
    """Whether a text has a call somewhere inside it, other than in what is surely code."""
    if not any(name in text for name in names):
        return False
    prose = _prose(text, or_doubtful=True)
    named = re.findall(r'(?:"name"\s*:\s*"|<function=)([\w.-]+)', prose)
    return any(name in names for name in named) and bool(
        re.search('"arguments"|"?parameter', prose)
    )


def _prose(text: str, *, or_doubtful: bool = False) -> str:
    code = [each for each in find_code(text) if each.is_certain or not or_doubtful]
    return _INDENTED_EXAMPLE.sub(lambda example: "`" * len(example[0]), masked(text, code))


def find_printed_at_end(trace: str) -> tuple[ToolCall, ...]:
    """The calls that a trace ends with. Earlier ones were only drafts."""
    blocks = _prose(trace).split("<tool_call>")
    first = len(blocks) - 1
    while first > 1 and blocks[first - 1].rstrip().endswith("</tool_call>"):
        first -= 1
    start = len("<tool_call>".join(blocks[:first]))
    return _marked_calls(trace[start:]) if first else ()


def echoes_a_result(call: ToolCall, messages: Iterable[Message]) -> bool:
    """Whether a tool result spells out this call, in any of the printed forms."""
    values = [_squash(json.dumps(leaf)) for leaf in leaves(call.arguments)]
    name = rf"\W{{1,12}}{re.escape(call.name)}(?![\w.-])"
    in_a_tag, in_json = re.compile(rf"(?i:function|tool_?calls?){name}"), re.compile(f"name{name}")

    def spells_it(result: str) -> bool:
        text = _ESCAPE.sub(" ", result)
        named = in_a_tag.search(text) or (in_json.search(text) and _HAS_ARGUMENTS.search(text))
        return bool(named) and all(value in _squash(result) for value in values)

    return any(spells_it(message.content) for message in messages if message.role == "tool")


def _blocks(markup: str) -> list[str]:
    """The text between call tags. A tag in one of a JSON call's strings is only text."""
    if not re.match(r"<tool_call>\s*[\[{]", markup):
        return re.split(r"</?tool_call>|(?=<function=)", markup)
    blocks, start = [], 0
    for mark in _STRING_OR_TAG.finditer(markup):
        if mark[0].startswith("<"):
            blocks.append(markup[start : mark.start()])
            start = mark.end()
    return [*blocks, markup[start:]]


def _marked_calls(markup: str) -> tuple[ToolCall, ...]:
    markup = markup.removeprefix("[TOOL_CALLS]").removeprefix("<|python_tag|>")
    calls: list[ToolCall] = []
    for block in filter(str.strip, _blocks(markup)):
        if not (found := _json_calls(block) or _xml_call(block)):
            return ()
        calls += found
    return tuple(calls)


def _json_calls(text: str) -> tuple[ToolCall, ...]:
    calls = []
    try:
        items: list[Any] = []
        for part in re.split(r"(?<=\})\s*\n(?=\{)", text.strip().removesuffix("</tool_call>")):
            data = from_json(part.encode())
            data = data.get("tool_calls", data) if isinstance(data, dict) else data
            items += data if isinstance(data, list) else [data]
        for entry in items:
            item = entry.get("function", entry)
            arguments = item["arguments"] if "arguments" in item else item["parameters"]
            calls.append(ToolCall.parse("", item["name"], arguments))
            if not isinstance(item["name"], str) or calls[-1].malformed is not None:
                return ()
    except (ValueError, TypeError, KeyError, AttributeError):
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


def _squash(text: str) -> str:
    """Letters and digits only, so that quoting, escaping and layout make no difference."""
    return re.sub("[^A-Za-z0-9]", "", _ESCAPE.sub("", text)).lower()
