"""Text from users, models and tools, each kind set so that it is good to read."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from difflib import unified_diff
from functools import cache
from typing import Any

from markdown_it import MarkdownIt

from ..messages import Image, ToolCall
from ..util.text import json_at, json_text, printable
from .html import Html, tag

_FOLD_AFTER_CHARACTERS = 1000
_FOLD_AFTER_LINES = 16
_LONGEST_MARKDOWN = 50_000  # longer text is shown as it was written, since parsing is slow
_MOST_DIFFED_LINES = 2000
_LONGEST_INLINE = 60
_JSON_TOKEN = re.compile(r'"(?:\\.|[^"\\])*"|\{\s*\}|\[\s*\]|[{}\[\],:]|[^\s{}\[\],:"]+', re.DOTALL)
_COLOUR_CODE = re.compile(r"\x1b\[[\d;]*m")
_EDIT_KEYS = (("old", "new"), ("old_string", "new_string"), ("old_str", "new_str"))


def plain(css: str, text: str) -> Html:
    return _folded(tag("div", f"text {css}", text, dir="auto"), text)


def markdown(css: str, text: str) -> Html:
    if len(text) > _LONGEST_MARKDOWN:
        return plain(css, text)
    # An entity may spell a character that reorders a line, so the output is made printable.
    body = Html(printable(_parser().render(printable(text))))
    return _folded(tag("div", f"markdown {css}", body), text)


@cache
def _parser() -> MarkdownIt:
    """No HTML and no images. No reference links either, whose definitions would vanish."""
    parser = MarkdownIt("js-default", {"breaks": True}).disable(["image", "reference"])
    parser.core.ruler.push("attributes", _add_attributes)
    parser.core.ruler.push("literal_marks", _keep_literal_marks)
    return parser


def _keep_literal_marks(state: Any) -> None:
    """Those in `__init__.py` and `2*3*4` are no emphasis."""
    for tokens in (block.children or [] for block in state.tokens):
        opened, last = [], ""
        for token in tokens:
            if token.type in ("em_open", "strong_open"):
                opened.append(token.markup == "__" or (last.isascii() and last.isalnum()))
            if token.tag in ("em", "strong") and (
                opened[-1] if token.nesting > 0 else opened.pop()
            ):
                token.type, token.content = "text", token.markup
            last = token.content[-1:] or last


def _add_attributes(state: Any) -> None:
    for block in state.tokens:
        if block.nesting == 1 and block.level == 0:
            block.attrSet("dir", "auto")
        for link in (each for each in block.children or () if each.type == "link_open"):
            link.attrs |= {"title": link.attrs["href"], "target": "_blank", "rel": "noreferrer"}


def data(css: str, text: str) -> Html:
    """As code. JSON is indented, with each number and key as it was written."""
    bare = text.strip()
    found = json_at(bare, 0) if bare.startswith(("{", "[")) else None
    is_json = found and found[1] == len(bare)
    if not is_json:
        return plain(f"code {css}", _COLOUR_CODE.sub("", text))
    parts = list(_indented(bare))
    # A right-to-left string must not turn the brackets around it.
    shown = (part if part.isascii() else tag("bdi", "", part) for part in parts)
    return _folded(tag("div", f"text code {css}", *shown, dir="ltr"), "".join(parts))


def _indented(document: str) -> Iterator[str]:
    depth = 0
    for token in _JSON_TOKEN.findall(document):
        depth += (token in ("{", "[")) - (token in ("}", "]"))
        line_break = "\n" + "  " * min(depth, 20)
        if token in ("{", "[", ","):
            yield token + line_break
        elif token in ("}", "]"):
            yield line_break + token
        elif token[0] == '"' and "\\u" in token:
            yield json_text(json.loads(token, strict=False)).encode(errors="replace").decode()
        else:
            yield ": " if token == ":" else token


def arguments(call: ToolCall) -> Iterator[Html]:
    if call.malformed is not None:
        yield plain("code arguments", call.malformed)
        return
    given = dict(call.arguments)
    edits = (keys for keys in _EDIT_KEYS if all(isinstance(given.get(key), str) for key in keys))
    sides = [given.pop(key) for key in next(edits, ())]
    for name, value in given.items():
        yield _argument(name, value)
    if sides:
        yield _diff(*sides)


def _argument(name: str, value: Any) -> Html:
    label = tag("span", "faint", name)
    if name == "command" and isinstance(value, str):
        return plain("code command", value)
    text = value if isinstance(value, str) and value.strip() else json_text(value)
    if len(text) <= _LONGEST_INLINE and "\n" not in text:
        return tag("p", "argument", label, " ", tag("span", "text code", text, dir="auto"))
    block = plain("code block", text) if isinstance(value, str) else data("block", text)
    return tag("div", "argument", label, block)


def _diff(old: str, new: str) -> Html:
    before, after = (side.split("\n") if side else [] for side in (old, new))
    lines = [*(f"-{line}" for line in before), *(f"+{line}" for line in after)]
    if len(lines) <= _MOST_DIFFED_LINES and old != new:
        lines = list(unified_diff(before, after, n=len(lines), lineterm=""))[3:]
    kinds = {"-": "del", "+": "ins", " ": "span"}
    rows = (tag(kinds[line[0]], "", line[1:], "\n") for line in lines)
    return _folded(tag("div", "text code block diff", *rows), "\n".join(lines))


def pictures(images: Sequence[Image]) -> Iterator[Html]:
    """One that is not in the journal is only named, since the page fetches nothing."""
    for image in images:
        if image.url.startswith("data:image/"):
            yield tag("img", src=image.url, alt="An image that the model was given")
        else:
            yield plain("faint", f"Image, not loaded: {image.url}")


def _folded(shown: Html, text: str) -> Html:
    if len(text) <= _FOLD_AFTER_CHARACTERS and text.count("\n") < _FOLD_AFTER_LINES:
        return shown
    more = tag("button", "more", f"{len(text):,} characters", aria_expanded="false")
    return tag("div", "folded", shown, more)


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    return f"{seconds:.1f} s" if seconds < 120 else f"{seconds / 60:.1f} min"
