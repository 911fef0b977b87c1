"""A tool's return value, as the text and images that the model gets.

A value goes as its data, in JSON, or the call is an error. It never goes as a `repr`, which says
nothing of an object and leaves out the middle of an array.
"""

from __future__ import annotations

import asyncio
import dataclasses
import io
from collections import deque
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from enum import Enum
from functools import cached_property
from typing import Any

from pydantic import BaseModel
from pydantic_core import PydanticSerializationError, to_json, to_jsonable_python

from ..messages import Image
from ..util.text import encodable

Rendered = tuple[str, tuple[Image, ...]]
MOST_ITEMS = 100_000
"""How far an iterator is read. It may have no end."""
_QUICK_VALUES = 2000
_DEEPEST = 100
_MORE = f"[... there is more: only the first {MOST_ITEMS:,} items were read ...]"


class Unreadable(Exception):
    """Its text is written for the model, and for the tool's author."""


class NeedsThread(Exception):
    """Reading this value may block or take long."""


class Reading:
    """Reads one value. Its thread cannot be stopped from outside, so it is told to stop."""

    def __init__(self, *, on_loop: bool = False) -> None:
        self.is_stopped = False
        self.has_begun = False
        self._quick_values_left = _QUICK_VALUES if on_loop else None
        self._items_left = MOST_ITEMS

    def render(self, value: Any) -> Rendered:
        self.has_begun = True
        if isinstance(value, Iterator) and not isinstance(value, io.IOBase):
            value = self._items(value)
        parts = value if type(value) in (list, tuple) else [value]
        if images := tuple(part for part in parts if isinstance(part, Image)):
            texts = [self._text(part) for part in parts if not isinstance(part, Image)]
            return "\n".join(texts) or "See the image.", images
        return self._text(value), ()

    def _text(self, value: Any) -> str:
        if isinstance(value, bytes | bytearray):
            return value.decode(errors="replace")
        if isinstance(value, str) and not isinstance(value, Enum):
            return value
        return to_json(self._data(value, 0)).decode()

    def _data(self, value: Any, depth: int) -> Any:
        self._count(depth)
        if value is None or type(value) in (bool, int, float):
            return value
        if type(value) is str:
            return encodable(value)
        if isinstance(value, Mapping):
            pairs = [(self._key(k, depth), self._data(v, depth + 1)) for k, v in value.items()]
            return merged if len(merged := dict(pairs)) == len(pairs) else pairs
        if type(value) in (list, tuple, set, frozenset, deque):
            return [self._data(item, depth + 1) for item in value]
        return self._data(self._opened(value), depth + 1)

    def _key(self, key: Any, depth: int) -> str:
        plain = self._data(key, depth + 1)
        return plain if isinstance(plain, str) else to_json(plain).decode()

    def _opened(self, value: Any) -> Any:
        """Any other object, one step nearer to JSON."""
        if isinstance(value, Image):
            raise Unreadable("an Image must be the result itself, or an item of its list")
        if isinstance(value, BaseModel):
            return value.model_dump(mode="json", by_alias=True, fallback=self._fallback)
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            return {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
        self._leave_the_loop()
        if isinstance(value, bytes | bytearray):
            return self._text(value)
        if type(value).__name__ in ("NAType", "NaTType"):  # pandas' missing values
            return None
        if (document := _as_document(value)) is not None:
            return document
        if (table := _as_table(value)) is not None:
            return table
        if isinstance(value, io.IOBase):
            return "".join(map(self._text, self._items(value)))
        if isinstance(value, Iterable) and not isinstance(value, str | Enum):
            return _as_text(value) or _with_counts(value, self._items(value))
        try:
            return to_jsonable_python(value)
        except PydanticSerializationError:
            return _as_text(value) or _attributes(value)

    def _fallback(self, value: Any) -> Any:
        return self._data(value, 1)

    def _items(self, items: Iterable[Any]) -> list[Any]:
        self._leave_the_loop()
        taken: list[Any] = []
        for item in items:
            if self.is_stopped or not self._items_left:
                return [*taken, _MORE]
            self._items_left -= 1
            taken.append(item)
        return taken

    def _count(self, depth: int) -> None:
        if depth > _DEEPEST:
            raise Unreadable("it contains itself, or is nested too deeply")
        if self._quick_values_left is not None:
            self._quick_values_left -= 1
            if not self._quick_values_left:
                raise NeedsThread

    def _leave_the_loop(self) -> None:
        if self._quick_values_left is not None:
            raise NeedsThread


async def drained(items: AsyncIterator[Any]) -> list[Any]:
    taken: list[Any] = []
    async for item in items:
        if len(taken) == MOST_ITEMS:
            return [*taken, _MORE]
        taken.append(item)
        if not len(taken) % 64:
            await asyncio.sleep(0)  # so that a timeout can end it
    return taken


def _as_document(value: Any) -> str | None:
    """An email or an XML element has keys, but they are only its headers or attributes."""
    module = type(value).__module__
    if module.startswith("email.") and hasattr(value, "as_string"):
        return str(value.as_string())
    if module.startswith(("xml.etree", "lxml.")) and hasattr(value, "tag"):
        from xml.etree.ElementTree import tostring

        return tostring(value, encoding="unicode")
    return None


def _with_counts(collection: Any, items: list[Any]) -> Any:
    """A page of results may also hold a total or a cursor. An iterator holds only its own state."""
    fields = {} if isinstance(collection, Iterator) else getattr(collection, "__dict__", {})
    plain = {
        name: value
        for name, value in fields.items()
        if not name.startswith("_") and isinstance(value, str | int | float)
    }
    return plain | {"items": items} if plain else items


def _as_table(value: Any) -> Any:
    """Rows, arrays and data frames, known by their methods so that no library need be imported."""
    kind = type(value)
    if kind.__module__.startswith("pandas") and hasattr(kind, "to_dict"):
        return _from_pandas(value)
    for method in ("_asdict", "to_dicts", "to_pylist", "tolist", "to_list"):
        if hasattr(kind, method):
            return _from_array(value) if hasattr(value, "astype") else getattr(value, method)()
    if hasattr(kind, "keys") and hasattr(kind, "__getitem__"):  # sqlite3.Row and its like
        names = list(value.keys())
        is_unique = len(set(names)) == len(names)
        return (
            {name: value[name] for name in names}
            if is_unique
            else list(zip(names, value, strict=True))
        )
    return None


def _from_array(value: Any) -> Any:
    if getattr(value.dtype, "kind", "") in ("M", "m"):  # or times would become bare integers
        return value.astype(str).tolist()
    if not (fields := getattr(value.dtype, "names", None)):
        return value.tolist()
    return list(value) if value.shape else {name: value[name] for name in fields}


def _from_pandas(value: Any) -> Any:
    value = value.astype(object).where(value.notna(), None)
    has_labels = value.index.names != [None] or list(value.index) != list(range(len(value)))
    if not hasattr(value, "columns"):
        is_plain = value.index.is_unique and has_labels
        return (
            value.to_dict() if is_plain else list(value.items()) if has_labels else value.tolist()
        )
    table = value.to_dict("split")
    return table if has_labels else {"columns": table["columns"], "data": table["data"]}


def _as_text(value: Any) -> str | None:
    """What an object says of itself, if its class was given a way to say it."""
    if isinstance(value, BaseException):
        return f"{type(value).__name__}: {value}"
    has_own = any("__str__" in vars(kind) for kind in type(value).__mro__[:-1])
    has_own = has_own and type(value).__str__ is not type(value).__repr__
    if isinstance(value, Iterable) and not type(value).__module__.startswith("ipaddress"):
        return None  # a collection's text is likely to be abridged
    return str(value) if has_own else None


def _attributes(value: Any) -> dict[str, Any]:
    slots = (name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ()))
    members = (member for kind in type(value).__mro__ for member in vars(kind).items())
    properties = (name for name, each in members if isinstance(each, property | cached_property))
    names = dict.fromkeys([*getattr(value, "__dict__", ()), *slots, *properties])
    public = {n: getattr(value, n) for n in names if not n.startswith("_") and hasattr(value, n)}
    if not public or callable(value):
        raise Unreadable(f"it holds a {type(value).__name__}, which has no data that can be read")
    return public
