"""The ways that models write a call's name and arguments.

A grammar reads the calls that stand at one place in a text. It gives them with the place where they
end, or gives None. Each takes time in step with what it reads.
"""

from __future__ import annotations

import ast
import json
import re
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from ..messages import ToolCall, too_deep
from ..util.text import json_at

NAME = r"(?P<name>[\w.-]{1,128})"
_SPACE = re.compile(r"\s*")
_SEPARATOR = re.compile(r"[\s,;]*")
_NAME_KEYS = ("name", "tool_name")
_ARGUMENT_KEYS = ("arguments", "parameters", "args")
_OTHER_KEYS = ("id", "tool_call_id", "type", "index")
_AS_JSON = {"True": "true", "False": "false", "None": "null"}  # each as long as its Python one
_STRING_OR_WORD = re.compile(r'"(?:\\.|[^"\\])*+"|True|False|None', re.DOTALL)
_LIKE_JSON = re.compile(
    rf"(?:{_STRING_OR_WORD.pattern}|true|false|null|[\s\d{{}}\[\],:.+eE-])*+", re.DOTALL
)


class Written(NamedTuple):
    """A call as it was written."""

    name: str
    arguments: dict[str, Any]
    untyped: frozenset[str] = frozenset()
    """The arguments that are bare text, so that only the tool's schema can say what they are."""

    def as_call(self) -> ToolCall:
        return ToolCall("", self.name, self.arguments)


class Read(NamedTuple):
    calls: list[Written]
    end: int


class Grammar(Protocol):
    def read(self, text: str, at: int) -> Read | None: ...


def after_space(text: str, at: int) -> int:
    return _end(_SPACE.match(text, at))


def _lenient_json_at(text: str, start: int) -> tuple[Any, int] | None:
    """A model that is thinking about Python writes its `True`, `False` and `None` in JSON too."""
    if found := json_at(text, start):
        return found
    written = text[start : _end(_LIKE_JSON.match(text, start))]
    found = json_at(_STRING_OR_WORD.sub(lambda each: _AS_JSON.get(each[0], each[0]), written), 0)
    return found and (found[0], start + found[1])


@dataclass(frozen=True)
class Json:
    """`{"name": ..., "arguments": {...}}`: one, several in a row, or a list of them."""

    def read(self, text: str, at: int) -> Read | None:
        calls: list[Written] = []
        start = after_space(text, at)
        while text.startswith(("{", "["), start):
            found = _lenient_json_at(text, start)
            if not (found and (more := _json_calls(found[0]))):
                break
            calls += more
            at = found[1]
            start = _end(_SEPARATOR.match(text, at))
        return Read(calls, at) if calls else None


def _json_calls(data: Any) -> list[Written] | None:
    data = data.get("tool_calls", data) if isinstance(data, dict) else data
    calls = [_json_call(item) for item in (data if isinstance(data, list) else [data])]
    return [call for call in calls if call] if all(calls) else None


def _json_call(item: Any) -> Written | None:
    if isinstance(item, dict) and isinstance(item.get("function"), dict):
        item = item["function"]
    # One with any other key, such as "description", is a tool's definition or some other data.
    if not isinstance(item, dict) or item.keys() - {*_NAME_KEYS, *_ARGUMENT_KEYS, *_OTHER_KEYS}:
        return None
    names = [item[key] for key in _NAME_KEYS if isinstance(item.get(key), str)]
    arguments = [item[key] for key in _ARGUMENT_KEYS if key in item]
    if len(names) != 1 or len(arguments) != 1:
        return None
    call = ToolCall.parse("", names[0], arguments[0])
    return Written(call.name, call.arguments) if call.malformed is None else None


@dataclass(frozen=True)
class Named:
    """The name, then the arguments as a JSON object. `head` and `tail` are regular expressions."""

    head: str
    """It has the group `name`."""
    tail: str = ""

    def read(self, text: str, at: int) -> Read | None:
        if not (head := re.compile(rf"\s*(?:{self.head})\s*").match(text, at)):
            return None
        found = _lenient_json_at(text, head.end())
        if not (found and isinstance(found[0], dict)) or too_deep(found[0]):
            return None
        tail = re.compile(self.tail and rf"\s*(?:{self.tail})").match(text, found[1])
        return Read([Written(head["name"], found[0])], tail.end()) if tail else None


@dataclass(frozen=True)
class Tagged:
    """The name, then each argument between tags. All four are regular expressions."""

    head: str
    """It has the group `name`."""
    opens_value: str
    """It has the group `key`. If its group `json` or `text` matches, the value is that."""
    closes_value: str
    tail: str
    pads: bool = False
    """The template puts a line break on each side of a value."""

    def read(self, text: str, at: int) -> Read | None:
        if not (head := re.compile(rf"\s*(?:{self.head})").match(text, at)):
            return None
        opens, tail = (re.compile(rf"\s*(?:{each})") for each in (self.opens_value, self.tail))
        # A value may hold its own closing tag. The true one is followed by more of the call.
        following = re.sub(r"\(\?P<\w+>", "(?:", f"{self.opens_value}|{self.tail}")
        closes = re.compile(rf"(?:{self.closes_value})(?=\s*(?:{following}))")
        # Where a closing tag is missing, the value would take in the next argument.
        swallowed = re.compile(rf"(?<![ `'\"])(?:{self.opens_value})")
        arguments, untyped, at = dict[str, Any](), set[str](), head.end()
        while opened := opens.match(text, at):
            if not (closed := closes.search(text, opened.end())):
                return None
            key, value, at = opened["key"], text[opened.end() : closed.start()], closed.end()
            if swallowed.search(value):
                return None
            if self.pads:
                value = value.removeprefix("\n").removesuffix("\n")
            arguments[key], is_typed = _typed(value, opened.groupdict())
            if not is_typed:
                untyped.add(key)
        if not (end := tail.match(text, at)):
            return None
        return Read([Written(head["name"], arguments, frozenset(untyped))], end.end())


def _typed(value: str, groups: dict[str, str | None]) -> tuple[Any, bool]:
    if groups.get("json") and (found := json_at(value, after_space(value, 0))):
        data, end = found
        if not value[end:].strip() and not too_deep(data):
            return data, True
    return value, bool(groups.get("text"))


@dataclass(frozen=True)
class Nested:
    """Elements within elements, each tag behind `mark`. A list's are all named `item`."""

    mark: str

    def read(self, text: str, at: int) -> Read | None:
        mark = re.escape(self.mark)
        if not (
            head := re.compile(rf"""\s*{mark}<invoke name=["']?{NAME}["']?>""").match(text, at)
        ):
            return None
        stack: list[tuple[str, list[tuple[str, Any]]]] = [("invoke", [])]
        at = head.end()
        for tag in re.compile(rf"{mark}<(/?)([^<>]{{1,128}})>").finditer(text, at):
            between, at = text[at : tag.start()], tag.end()
            if not tag[1]:
                stack.append((tag[2], []))
                continue
            name, children = stack.pop()
            if name != tag[2] or len(stack) > _DEEPEST:
                return None
            if not stack:
                arguments = dict(children)
                return Read([Written(head["name"], arguments, frozenset(arguments))], at)
            stack[-1][1].append((name, _element(children) if children else between))
        return None


_DEEPEST = 60


def _element(children: list[tuple[str, Any]]) -> Any:
    is_list = all(name == "item" for name, _ in children)
    return [value for _, value in children] if is_list else dict(children)


@dataclass(frozen=True)
class Quoted:
    """`call:name{key:value}`, with bare keys and each string between two `quote` marks."""

    quote: str

    def read(self, text: str, at: int) -> Read | None:
        if not (head := re.compile(rf"\s*call:{NAME}(?=\{{)").match(text, at)):
            return None
        quote = re.escape(self.quote)
        piece = re.compile(
            rf"(?s){quote}(.*?){quote}|([^\s{{}}\[\],:<]+)\s*(?=:)|[^\s{{}}\[\],:<]+|."
        )
        as_json, depth = [], 0
        for found in piece.finditer(text, head.end()):
            string = found[2] if found[1] is None else found[1]
            if found[0] == "<":  # a string that is never closed, or the call's end
                return None
            as_json.append(found[0] if string is None else json.dumps(string))
            depth += {"{": 1, "}": -1}.get(found[0], 0)
            if not depth:
                read = json_at("".join(as_json), 0)
                is_sound = read and not too_deep(read[0])
                return (
                    Read([Written(head["name"], read[0])], found.end())
                    if read and is_sound
                    else None
                )
        return None


_STRING = "(?s:{})".format(
    "|".join(rf"{quote}(?:[^\\]|\\.)*?{quote}" for quote in ("'''", '"""', "'", '"'))
)
_PYTHON_PIECE = re.compile(rf"""{_STRING}|[()'"]""")
_PYTHON_HEAD = re.compile(rf"[\s,;]*{NAME}\(")
_ESCAPE = re.compile(r"""\\(?:[\n\\'"abfnrtv0-3xuUN]|(.))|(\n)""", re.DOTALL)
_JSON_WORDS = {"true": True, "false": False, "null": None}


@dataclass(frozen=True)
class Python:
    """`name(key=value)`: one, several in a row, or a list of them. Nothing is evaluated."""

    def read(self, text: str, at: int) -> Read | None:
        at = after_space(text, at)
        is_list = text.startswith("[", at)
        calls, at = list[Written](), at + is_list
        while head := _PYTHON_HEAD.match(text, at):
            if not (found := _python_arguments(text, head.end())):
                return None
            calls.append(Written(head["name"], found[0]))
            at = found[1]
        if is_list:
            at = _end(_SEPARATOR.match(text, at))
            calls, at = calls if text.startswith("]", at) else [], at + 1
        return Read(calls, at) if calls else None


def _python_arguments(text: str, start: int) -> tuple[dict[str, Any], int] | None:
    source, depth, at = ["f("], 1, start
    for piece in _PYTHON_PIECE.finditer(text, start):
        if piece[0] in ("'", '"'):
            return None
        source += [text[at : piece.start()], _ESCAPE.sub(_as_python_reads_it, piece[0])]
        depth, at = depth + {"(": 1, ")": -1}.get(piece[0], 0), piece.end()
        if not depth:
            arguments = _keywords("".join(source))
            return None if arguments is None else (arguments, at)
    return None


def _as_python_reads_it(found: re.Match[str]) -> str:
    """Models break lines inside any string, and write `\\d` for a backslash and a letter."""
    return "\\n" if found[2] else f"\\{found[0]}" if found[1] else found[0]


def _keywords(source: str) -> dict[str, Any] | None:
    try:
        call = ast.parse(source, mode="eval").body
        if not isinstance(call, ast.Call) or call.args or not all(k.arg for k in call.keywords):
            return None
        values = {k.arg: ast.literal_eval(_WithJsonWords().visit(k.value)) for k in call.keywords}
        found = json_at(json.dumps(values), 0)  # which refuses bytes, sets and the like
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return None
    return found[0] if found and not too_deep(found[0]) else None


class _WithJsonWords(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(_JSON_WORDS[node.id]) if node.id in _JSON_WORDS else node


def _end(match: re.Match[str] | None) -> int:
    assert match  # the pattern matches the empty text
    return match.end()
