"""Small pure helpers for text of any origin."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_NOT_WORDY = bytes(b for b in range(128) if not (chr(b).isalpha() or b == 32))


def clip(text: str, limit: int) -> str:
    """Shorten to at most `limit` characters, keeping both ends and saying what was cut."""
    if len(text) <= limit:
        return text
    kept = limit - len(f"\n[... {len(text):,} characters cut ...]\n")
    if kept < 2:
        return text[: max(limit, 0)]
    tail = kept // 2
    return f"{text[: kept - tail]}\n[... {len(text) - kept:,} characters cut ...]\n{text[-tail:]}"


def encodable(text: str) -> str:
    """Replace the lone surrogates that undecodable file names and arguments leave behind."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def printable(text: str) -> str:
    """Spell out the characters that a terminal would obey or that reorder a line."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def estimate_tokens(text: str) -> int:
    """Guess the tokens in a text, on the high side.

    Many tokenizers spend a token on each digit and mark, and on two bytes of a non-Latin script.
    """
    data = text.encode()
    wordy = len(data.translate(None, _NOT_WORDY))
    return len(data) - wordy + (wordy + 2) // 3 + (len(data) - len(text)) // 4


def leaves(data: Any) -> Iterator[Any]:
    """The strings, numbers, booleans and nulls in JSON data."""
    if isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            yield from leaves(item)
    else:
        yield data


def with_strings(data: Any, change: Callable[[str], str]) -> Any:
    """JSON data with each string value changed."""
    if isinstance(data, dict):
        return {key: with_strings(value, change) for key, value in data.items()}
    if isinstance(data, list):
        return [with_strings(value, change) for value in data]
    return change(data) if isinstance(data, str) else data


def counted(number: int, noun: str) -> str:
    plural = f"{noun[:-1]}ies" if noun.endswith("y") else f"{noun}s"
    return f"{number:,} {noun if number == 1 else plural}"


def listed(names: Sequence[str], most: int = 10) -> str:
    shown = encodable(", ".join(names[:most]))
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown


def _refuse_constant(name: str) -> float:
    raise ValueError(name)


_JSON = json.JSONDecoder(strict=False, parse_constant=_refuse_constant)
json_text = json.JSONEncoder(ensure_ascii=False).encode  # `dumps` makes an encoder each time


def json_at(text: str, start: int) -> tuple[Any, int] | None:
    """The JSON value that begins here and its end. A line break may stand raw in a string."""
    try:
        value, end = _JSON.raw_decode(text, start)
        if "\\u" in text[start:end]:
            value = json.loads(encodable(json.dumps(value, ensure_ascii=False)))
    except (ValueError, RecursionError):
        return None
    return value, end
