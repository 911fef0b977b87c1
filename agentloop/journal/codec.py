"""Entries as they are stored: a kind, and the fact's fields as JSON."""

from functools import cache
from typing import Any, get_args

from pydantic import TypeAdapter

from ..core.facts import Fact

_KINDS = {kind.__name__: kind for kind in get_args(Fact)}


@cache
def _adapter(kind: str) -> TypeAdapter[Any]:
    return TypeAdapter(_KINDS[kind])


def dump_fact(fact: Fact) -> tuple[str, str]:
    kind = type(fact).__name__
    return kind, _adapter(kind).dump_json(fact, exclude_defaults=True).decode()


def load_fact(kind: str, data: str) -> Fact:
    fact: Fact = _adapter(kind).validate_json(data)
    return fact
