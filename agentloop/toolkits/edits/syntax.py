"""Notice a change that leaves a file unreadable, in the formats that Python itself can parse."""

import ast
import json
import tomllib
import warnings
from collections.abc import Callable
from pathlib import PurePath

_LARGEST = 2**20
_PARSERS: dict[str, Callable[[str], object]] = {
    ".py": ast.parse,
    ".json": json.loads,
    ".toml": tomllib.loads,
}


def new_syntax_error(path: str, before: str, after: str) -> str | None:
    """A file that did not parse before may be in a dialect, so nothing is said of it."""
    error = _syntax_error(path, after)
    return error if error and not (before and _syntax_error(path, before)) else None


def _syntax_error(path: str, text: str) -> str | None:
    if not (parse := _PARSERS.get(PurePath(path).suffix.lower())) or len(text) > _LARGEST:
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            parse(text.removeprefix("\ufeff"))
    except SyntaxError as error:
        return f"{error.msg}, at line {error.lineno}"
    except (ValueError, RecursionError, MemoryError) as error:
        return str(error)
    return None
