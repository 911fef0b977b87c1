"""Find the calls that a model wrote as text, and judge whether it meant them.

A call is plainly meant if it is the whole reply, or if its markers stand outside code, at the start
of a line or a sentence, and nothing suggests that it is being shown. Markup that is broken, or that
may be a quotation, is neither run nor an answer: the model is asked.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from ..messages import Message, ToolCall
from ..request import ToolSchema
from ..util.markdown import Code, find_code, masked
from ..util.text import json_at, leaves
from .arguments import fitted
from .families import (
    END_MARKS,
    FAMILIES,
    UNMARKED,
    Family,
    call_openers,
    is_special_token,
    is_words,
    marker_set,
    pattern_of,
)
from .grammars import Grammar, Json, Read, Written, after_space

_INDENTED_EXAMPLE = re.compile(r"(?<=\S\n\n)(?: {4}|\t)[^\n]*")
# The markers of a family that has no row are not read, only known for what they are.
_ANY_OPENER = re.compile(
    r"<[^<>\s/]{0,30}?(?:tool|function)[_▁-]?(?:calls?|use)[^<>\s]{0,30}>"
    r"|<(?:[｜|]\w{1,8}[｜|] ?)?invoke (?=name=)",
    re.IGNORECASE,
)
_PLAIN_ELEMENT = re.compile(r"<[^<>]*>[\w .,]{0,40}</")
_BEGUN = re.compile(
    r"""\s*(?:[\[{<]|\]<\]|[\w.:="-]{1,140}(?:\s*[<{\[>]|\(| json)|[\w.:-]{0,140}\Z)"""
)
_SHOWING = re.compile(
    r"(?i)\b(?:for instance|e\.g\.|ex[ae]mp[lo]\w*|ejemplo|esempio|beispiel|like (?:this|so)"
    r"|looks? like|such as|format|syntax|would (?:be|send|write|emit|look)"
    r"|(?:not|never|won.t) (?:run|call|execute))\b|例如|示例|格式|пример"
)
_INTENDING = re.compile(r"(?i)\b(?:let me|let's|I(?:'ll| will| need to|'m going to))\b|让我|我来")
_SENTENCE_END = (".", "!", "?", "。", "！", "？", "…")
_ESCAPE = re.compile(r"\\+(?:u[0-9a-fA-F]{4}|[nrt])")
_MOST_OPENERS = 32  # examined in one text, which keeps the time in step with its length


class Printed(NamedTuple):
    before: str = ""
    calls: tuple[ToolCall, ...] = ()
    """Empty if the markup is unfinished or broken, or stands where it cannot be meant."""
    is_shown: bool = False
    """The words before it are those that bring in an example."""
    is_doubtful: bool = False
    """It follows prose, with no markers to set it apart or with a colon that presents it."""

    @property
    def is_plain(self) -> bool:
        return bool(self.calls) and not (self.is_shown or self.is_doubtful)


def find_printed(text: str, tools: Sequence[ToolSchema]) -> Printed | None:
    """None if the text holds no call."""
    start = after_space(text, 0)
    if (read := _read_unmarked(text, start, tools)) and not _rest(text, read.end):
        return Printed("", _as_calls(read.calls, tools))
    marked = _find_marked(text, tools) if _has_opener(text) else None
    return marked or _find_unmarked(text, tools)


def _find_marked(text: str, tools: Sequence[ToolSchema]) -> Printed | None:
    prose = _prose(text)
    for start, families in _openers(text, prose):
        if printed := _judge(text, start, families, tools):
            return printed
    # A reply that ends in a call, in a fence that is never closed, neither runs nor stands.
    for start, families in _openers(text, _prose(text, or_doubtful=True)):
        read = prose[start] != text[start] and _read_marked(text, start, families)
        if read and not _rest(text, read.end):
            return Printed()
    return None


def _find_unmarked(text: str, tools: Sequence[ToolSchema]) -> Printed | None:
    """A call on lines of its own, among prose."""
    if not (names := "|".join(re.escape(tool.name) for tool in tools if tool.name in text)):
        return None
    begins = rf'(?m)^(?:\[?\s{{0,8}}\{{\s*"|\[?(?:functions\.)?(?:{names})\b)'
    for line in islice(re.finditer(begins, _prose(text)), _MOST_OPENERS):
        if read := _read_unmarked(text, line.start(), tools):
            before = text[: line.start()].rstrip()
            if _rest(text, read.end) and not _brings_in_an_example(before):
                return Printed()
            calls = _as_calls(read.calls, tools)
            return Printed(before, calls, _brings_in_an_example(before), is_doubtful=True)
    return Printed() if _is_broken_json(text, tools) else None


def find_printed_at_end(trace: str, tools: Sequence[ToolSchema]) -> tuple[ToolCall, ...]:
    """The calls that a trace ends with. Earlier ones were only drafts."""
    prose = _prose(trace)
    starts = [found.start() for found in call_openers().pattern.finditer(prose)]
    for start, families in _openers(trace, prose, min(starts[-_MOST_OPENERS:], default=0)):
        if (read := _read_marked(trace, start, families)) and not _rest(trace, read.end):
            return _as_calls(read.calls, tools)
    return ()


def may_begin_a_call(text: str) -> bool:
    """Whether an unfinished text has, anywhere in it, what could be the start of a call."""
    return text.lstrip().startswith(("{", "[")) or any(_openers(text, text))


def ends_on_a_call(text: str) -> bool:
    """Whether a text's last lines are call markup, readable or not, and no example."""
    start = next((start for start, _ in _openers(text, _prose(text))), None)
    if start is None or not text.rstrip().endswith((">", "}")):
        return False
    before = text[:start]
    is_quoting = re.search(r"(?i)\b(?:example|quot\w+|not run)\b", before)
    return not (before.rpartition("\n")[2].strip() or is_quoting)


def spells_a_call(text: str, tools: Sequence[ToolSchema]) -> bool:
    """Whether a text has a call with no markers in it, other than in what is surely code."""
    if not (names := "|".join(re.escape(tool.name) for tool in tools if tool.name in text)):
        return False
    prose = _prose(text, or_doubtful=True)
    if re.search(
        rf"(?m)^[ \t]*\[?(?:functions\.)?(?:{names})(?::\d+)?(?:\s*\{{\s*[\"}}]|\((?:\w+=|\)))"
        rf"|\A\s*\[(?:{names})\(",
        prose,
    ):
        return True
    starts = re.finditer(r'\{\s*"(?:name|tool_name|arguments|parameters|type|id|function)"', prose)
    for start in islice(starts, _MOST_OPENERS):
        if (read := Json().read(text, start.start())) and re.fullmatch(names, read.calls[0].name):
            return True
    return False


def echoes_a_result(call: ToolCall, messages: Iterable[Message]) -> bool:
    """Whether a tool result spells out this call, in any form that would be read as one."""
    values = [_squash(json.dumps(leaf)) for leaf in leaves(call.arguments)]
    name = rf"{re.escape(call.name)}(?![\w-])"
    in_markup = re.compile(
        rf"(?i:functions?|tool_?calls?|invoke name|call tool|begin|call:)\W{{0,12}}{name}"
        rf"|(?<![\w-]){name}(?::\d+|\[ARGS\]|<\W*tool.sep\W*>)?\s*\{{|\[{name}\(|[>\n]\s*{name}\("
    )
    in_tags = re.compile(rf"(?:sep|call)[^<>\s]{{0,26}}>\s*{name}")
    in_json = re.compile(rf"name\W{{1,12}}{name}")

    def spells_it(result: str) -> bool:
        text = _ESCAPE.sub(" ", result)
        is_json = in_json.search(text) and re.search("arguments|parameters|args", text)
        if not (is_json or in_markup.search(text) or in_tags.search(text)):
            return False
        squashed = _squash(result)
        return all(value in squashed for value in values)

    results = (each.content for each in messages if each.role == "tool")
    return any(call.name in result and spells_it(result) for result in results)


def _read_unmarked(text: str, start: int, tools: Sequence[ToolSchema]) -> Read | None:
    """With no markers, only its tools' names tell a call from an answer in JSON."""
    names = {tool.name for tool in tools}
    if not (text.startswith(("{", "[", "functions.", *names), start) and names):
        return None
    is_bare_python = re.match(r"[\w.-]+\(", text[start : start + 130])  # as one would show its use
    read = None if is_bare_python else _read_block(text, start, UNMARKED)
    return read if read and all(call.name in names for call in read.calls) else None


def _is_broken_json(text: str, tools: Sequence[ToolSchema]) -> bool:
    """Whether a reply opens as the JSON of a call to an offered tool, and is not JSON."""
    opening = text[:300].replace("'", '"')
    head = re.match(
        r'\s*\[?\s*\{\s*"(?:tool_)?name"\s*:\s*"([\w.-]+)"\s*,\s*"(?:arg|param)', opening
    )
    is_offered = head and any(tool.name == head[1] for tool in tools)
    return bool(is_offered) and not json_at(text, after_space(text, 0))


def _has_opener(text: str) -> bool:
    return bool(call_openers().pattern.search(text) or _ANY_OPENER.search(text))


def _openers(text: str, prose: str, at: int = 0) -> Iterator[tuple[int, list[Family]]]:
    """Where calls may begin, with the families that open them so. A mere mention is left out."""
    openers, left = call_openers(), _MOST_OPENERS
    either = re.compile(f"({openers.pattern.pattern})|(?i:{_ANY_OPENER.pattern})")
    for found in either.finditer(prose, at):
        marker = openers.marker_of(found[0]) if found[1] else ""
        if _is_begun(text, found, marker):
            yield found.start(), [f for f in FAMILIES if f.calls and f.calls[0] == marker]
            if not (left := left - 1):
                return


def _is_begun(text: str, found: re.Match[str], marker: str) -> bool:
    if marker and is_words(marker) and marker[-1].isalpha():  # an ordinary word, as "functools" is
        return bool(re.compile(r'\[\s*\{\s*"').match(text, found.end()))
    opens_the_reply = marker and is_special_token(marker) and not found.start()
    is_glued = text[found.end() : found.end() + 1].isalpha()
    return bool((opens_the_reply and is_glued) or _BEGUN.match(text, found.end()))


def _judge(
    text: str, start: int, families: list[Family], tools: Sequence[ToolSchema]
) -> Printed | None:
    before, read = text[:start], _read_marked(text, start, families)
    line = before[before.rfind("\n") + 1 :]
    stands_apart = not line.strip() or line.rstrip().endswith(_SENTENCE_END)
    is_token = any(each.calls and is_special_token(each.calls[0]) for each in families)
    # A model puts no space or quotation mark before its own token. A writer does, to mention it.
    if read and (stands_apart or (is_token and line[-1] not in " \t\"'“‘«(")):
        return _weigh(text, before, read, tools, is_token)
    is_set_off = stands_apart or text.rstrip().endswith(">")
    return Printed() if is_token or _is_a_call(text, start, tools, is_set_off, read) else None


def _weigh(
    text: str, before: str, read: Read, tools: Sequence[ToolSchema], is_token: bool
) -> Printed:
    """A whole call that stands apart, by the words around it."""
    is_shown = _brings_in_an_example(before)
    is_amid_prose = before.strip() and _rest(text, read.end)
    if is_amid_prose and not (is_token or is_shown):
        return Printed()
    words = before.rstrip("* \n")[-200:]
    is_presented = words.endswith((":", "：")) and not _INTENDING.search(words)
    return Printed(before.rstrip(), _as_calls(read.calls, tools), is_shown, is_presented)


def _is_a_call(
    text: str, start: int, tools: Sequence[ToolSchema], is_set_off: bool, read: Read | None
) -> bool:
    """Or else the tag is only mentioned, or is an element of the answer's own XML."""
    opening = text[start : start + 100]
    names = "|".join(re.escape(tool.name) for tool in tools)
    if re.match(rf"""<[^<>]*>\W{{0,8}}(?:\w+\W{{1,8}}(?<=["'=]))?(?:{names})\b""", opening):
        return True
    return bool(is_set_off or read) and not _PLAIN_ELEMENT.match(opening)


def _brings_in_an_example(before: str) -> bool:
    """One that says what it is about to do is believed, unless it ends by presenting something."""
    words = before.rstrip("* \n")[-200:]
    is_presenting = words.endswith((":", "：")) or not _INTENDING.search(words)
    return is_presenting and bool(_SHOWING.search(words))


def _read_marked(text: str, start: int, families: list[Family]) -> Read | None:
    """All the calls in a row from here, or None if one of them is broken."""
    for family in families:
        if read := _read_blocks(text, start, family):
            return read
    return None


def _read_blocks(text: str, at: int, family: Family) -> Read | None:
    assert family.calls
    opener, closer = (re.compile(rf"\s*{pattern_of(marker)}") for marker in family.calls)
    calls: list[Written] = []
    while opened := opener.match(text, at):
        if not (read := _read_block(text, opened.end(), family.grammars)):
            return None
        calls += read.calls
        closed = closer.match(text, read.end) if family.calls[1] else None
        at = closed.end() if closed else read.end
        # A closer may be the token that ends the turn. But if more follows, a call was broken.
        if not closed and _is_more_markup(text, at, opener):
            return None
    return Read(calls, at)


def _read_block(text: str, at: int, grammars: Sequence[Grammar]) -> Read | None:
    for grammar in grammars:
        calls: list[Written] = []
        while read := grammar.read(text, at):
            calls += read.calls
            at = read.end
        if calls:
            return Read(calls, at)
    return None


def _is_more_markup(text: str, at: int, opener: re.Pattern[str]) -> bool:
    rest = _rest(text, at)
    return rest.startswith(("<", "{", "]<", ",", ";")) and not opener.match(text, at)


def _rest(text: str, at: int) -> str:
    """The start of what follows, apart from the marks that end a turn."""
    endings = marker_set(*END_MARKS, "</tool_call>", *(f.answer[1] for f in FAMILIES if f.answer))
    while ending := endings.pattern.match(text, at := after_space(text, at)):
        at = ending.end()
    return text[at : at + 8]


def _as_calls(written: list[Written], tools: Sequence[ToolSchema]) -> tuple[ToolCall, ...]:
    """Bare text is given its types here, so that an approver sees the values that will be used."""
    schemas = {tool.name: tool.parameters for tool in tools}
    return tuple(
        replace(each.as_call(), arguments=fitted(each.arguments, schemas[each.name], each.untyped))
        if each.untyped and each.name in schemas
        else each.as_call()
        for each in written
    )


def _prose(text: str, *, or_doubtful: bool = False) -> str:
    """The text with its code masked. A fence that is a family's own opener is no code."""
    is_code = (each for each in find_code(text) if not _is_an_opener(text, each))
    code = [each for each in is_code if each.is_certain or not or_doubtful]
    return _INDENTED_EXAMPLE.sub(lambda example: "`" * len(example[0]), masked(text, code))


def _is_an_opener(text: str, code: Code) -> bool:
    return bool(call_openers().pattern.match(text, code.start))


def _squash(text: str) -> str:
    """Letters and digits only, so that quoting, escaping and layout make no difference."""
    return re.sub("[^A-Za-z0-9]", "", _ESCAPE.sub("", text)).lower()
