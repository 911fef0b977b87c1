"""Read a docstring, in the Google, NumPy or Sphinx style, so that the model is told all of it."""

from __future__ import annotations

import functools
import inspect
import re
import textwrap
from typing import Any, NamedTuple

_PARAMETERS = r"(?:(?:keyword |other )?(?:args|arguments|parameters|params))"
_GOOGLE = re.compile(
    rf"(?im)^{_PARAMETERS}:[ \t]*\n((?:[ \t]+\S.*(?:\n|\Z)|[ \t]*\n(?=\s*[ \t]\S))+)"
)
_NUMPY = re.compile(rf"(?ims)^{_PARAMETERS}\n-{{3,}}\n(.*?)(?=^\S[^\n]*\n-{{3,}}$|\Z)")
_SPHINX = re.compile(
    r"(?m)^:(param|parameter|arg|argument|key|keyword|type) [^:\n]*?(\w+):(.*(?:\n[ \t]+.*)*)\n?"
)
_GOOGLE_ENTRY = re.compile(r"(?s)(\w+)\s*(?:\((.*?)\))?\s*[:-]\s*(.*)")
_NUMPY_ENTRY = re.compile(r"(?s)(\w+(?:, *\w+)*)(?: *:([^\n]*))?(?:\n(.*))?")
# The schema says as much already.
_BARE_TYPE = re.compile(r"(?:[\w.]+(?:\[.*\])?(?: (?:or|of|\|) |, (?=optional$)|$))*")


class Docstring(NamedTuple):
    description: str
    """All but the parameters' entries."""
    parameters: dict[str, str]


def read_docstring(function: Any) -> Docstring:
    text, parameters = _text_of(function), dict[str, str]()

    def take_section(entry: re.Pattern[str], section: re.Match[str]) -> str:
        unread = []
        for item in re.split(r"\n(?=\S)", textwrap.dedent(section[1]).strip()):
            if found := entry.fullmatch(item.strip()):
                words = f"{found[3] or ''} {_remark(found[2] or '')}"
                parameters.update(dict.fromkeys(re.findall(r"\w+", found[1]), words))
            else:
                unread.append(f"{item}\n")
        return "".join(unread) + "\n"

    def take_field(field: re.Match[str]) -> str:
        words = _remark(field[3]) if field[1] == "type" else field[3]
        parameters[field[2]] = f"{parameters.get(field[2], '')} {words}"
        return ""

    text = _GOOGLE.sub(functools.partial(take_section, _GOOGLE_ENTRY), text)
    text = _NUMPY.sub(functools.partial(take_section, _NUMPY_ENTRY), text)
    text = _SPHINX.sub(take_field, text)
    described = {
        name: " ".join(words.split()) for name, words in parameters.items() if words.strip()
    }
    return Docstring(re.sub(r"\n{3,}", "\n\n", text).strip(), described)


def _remark(kind: str) -> str:
    """What is said in the place of a type, if it says more than one."""
    return "" if _BARE_TYPE.fullmatch(kind := kind.strip()) else f"({kind})"


def _text_of(function: Any) -> str:
    while isinstance(function, functools.partial):
        if "__doc__" in vars(function):
            break
        function = function.func
    if (
        inspect.isroutine(function)
        or inspect.isclass(function)
        or isinstance(function, functools.partial)
    ):
        return _cleaned(function.__doc__) or inspect.getdoc(function) or ""
    texts = (function.__doc__, type(function).__call__.__doc__)  # a callable object
    return "\n\n".join(dict.fromkeys(_cleaned(text) for text in texts if text)).strip()


def _cleaned(text: str | None) -> str:
    """A heading on the first line has no margin of its own, and its entries must keep theirs."""
    first, _, rest = (text or "").partition("\n")
    if re.fullmatch(rf"(?i)\s*{_PARAMETERS}:\s*", first):
        margin = re.search(r"(?m)^[ \t]*(?=\S)", rest)
        if margin and all(line.startswith(margin[0]) for line in rest.splitlines() if line.strip()):
            return f"{first.strip()}\n{textwrap.indent(textwrap.dedent(rest), '    ')}"
    return inspect.cleandoc(text or "")
