"""Whether a result is what its case expects."""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

from pydantic_core import to_json, to_jsonable_python

from ..errors import ConfigError
from ..result import Result
from .cases import Case

_DIGITS = r"(?:\d+(?:\.\d+)?|(?<!\w)\.\d+)"
_NUMBER = re.compile(
    rf"(?:(?<![\w)])-[$€£]?)?{_DIGITS}(?:[eE][-+]?\d{{1,3}}\b|/\d+(?![.,]?\d)|\^-?\d{{1,3}}\b)?"
)
_THOUSANDS = re.compile(r"(?<=\d)(?:,|\{,\}|\\,|,\\!)(?=\d{3}\b)")
_FRACTION = re.compile(r"\\[dt]?frac\{(-?\d+)\}\{(\d+)\}")
_POWER = re.compile(r"\^\{(-?\d+)\}")
_POWER_OF_A_UNIT = re.compile(r"(?<=[^\d\s])\^-?\d+")
_BOXED = re.compile(r"\\boxed\{((?:[^{}]|\{[^{}]*\})*)\}")
_LOOK_ALIKES = str.maketrans("‘’“”−", "''\"\"-")


def is_right(case: Case, result: Result[Any]) -> bool:
    """The usual scorer, which goes by the type of `case.expected`."""
    expected, output = case.expected, result.output
    if case.check and not _has_passed(result):
        return False
    if case.check and expected is None:
        return True
    if isinstance(expected, list):
        return _has_calls(result, expected)
    if output is None:
        return False
    if isinstance(expected, Mapping):
        return bool(to_jsonable_python(output) == expected)
    text = _plain(output if isinstance(output, str) else to_json(output).decode())
    if isinstance(expected, str):
        return _has_words(text, _plain(expected))
    return _ends_in_number(text, expected)


def check_expected(case: Case) -> None:
    """Refuse what `is_right` could not score, before anything is spent."""
    expected = case.expected
    if isinstance(expected, list):
        is_usable = all(_is_a_call(each) for each in expected)
    elif isinstance(expected, str):
        is_usable = bool(expected.strip())
    elif isinstance(expected, float):
        is_usable = math.isfinite(expected)
    else:
        is_usable = isinstance(expected, int | Mapping) and not isinstance(expected, bool)
    if not (is_usable or (case.check and expected is None)):
        which = f"on line {case.line}" if case.line else f'"{case.id or case.prompt[:40]}"'
        raise ConfigError(
            f"The case {which} cannot be scored. Give a scorer, or make "
            '"expected" text, a number, an object or a list of {"name": ..., "arguments": {...}}.'
        )


def _has_passed(result: Result[Any]) -> bool:
    endings = [each for each in result.recoveries[-1:] if each.remedy == "wrap_up"]
    return result.output is not None and all(each.cause != "check_failed" for each in endings)


def _is_a_call(data: Any) -> bool:
    has_name = isinstance(data, Mapping) and isinstance(data.get("name"), str)
    is_known = has_name and data.keys() <= {"name", "arguments"}
    return is_known and isinstance(data.get("arguments", {}), Mapping)


def _plain(text: str) -> str:
    return unicodedata.normalize("NFC", text).translate(_LOOK_ALIKES)


def _has_words(text: str, expected: str) -> bool:
    """Whole words, so that "no" is not found in "know", nor "18" in "18.5"."""
    words = r"\s+".join(map(re.escape, expected.casefold().split()))
    letter = "[0-9a-zà-öø-ÿа-я]"  # scripts without spaces have no edge to look for
    in_a_number = r"(?<!\d[.,](?=\d))(?<!(?<!\w)-(?=\d))"
    pattern = rf"(?<!{letter}){in_a_number}{words}(?!{letter}|(?<=\d)[.,]\d)"
    return bool(re.search(pattern, text.casefold()))


def _ends_in_number(text: str, expected: float) -> bool:
    """The number that the answer boxes, or else its last."""
    text = _POWER.sub(r"^\1", _FRACTION.sub(r"\1/\2", _THOUSANDS.sub("", text)))
    boxed = _BOXED.findall(text := _POWER_OF_A_UNIT.sub("", text))
    result = boxed[-1].rpartition("=")[2] if boxed else ""
    numbers = _NUMBER.findall(result)[:1] if boxed else _NUMBER.findall(text)[-1:]
    return any(_is_equal(each, expected) for each in numbers)


def _is_equal(number: str, expected: float) -> bool:
    base, _, power = re.sub("[$€£]", "", number).partition("^")
    try:
        value = Fraction(base) ** int(power or 1)
        return value == expected if isinstance(expected, int) else math.isclose(value, expected)
    except (ValueError, ArithmeticError):
        return False


def _has_calls(result: Result[Any], expected: list[Any]) -> bool:
    """Just these calls, in any order. Arguments that are not expected may have any value."""
    made = [call for step in result.steps for call in step.message.tool_calls]
    made = [call for call in made if call.name != "final_result"]
    for wanted in sorted(expected, key=lambda each: -len(each.get("arguments", {}))):
        arguments = wanted.get("arguments", {}).items()
        fitting = (c for c in made if c.name == wanted["name"] and arguments <= c.arguments.items())
        if not (call := next(fitting, None)):
            return False
        made.remove(call)
    return not made
