"""Cases, and the file that holds one to a line."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from ..context import RunContext
from ..errors import ConfigError
from ..request import ToolSchema
from ..tools.tool import BaseTool, by_name

_FIELDS = ("prompt", "expected", "id", "group", "tools", "folder", "check")


@dataclass(frozen=True)
class Case:
    prompt: str
    expected: Any = None
    """Text, a number, a list of calls, or any data that your own scorer reads."""
    id: str = ""
    group: str = ""
    """Each group has its own rows and its own plot."""
    tools: Sequence[Mapping[str, Any]] = ()
    """Schemas of tools that only this case offers. The run stops when one is called."""
    extra: Mapping[str, Any] = field(default_factory=dict)
    """The other fields of its line."""
    folder: str | os.PathLike[str] = ""
    """The agent gets a `Project` on a copy of it."""
    check: str = ""
    """That project's check. The result is right only if it passes."""
    line: int = field(default=0, compare=False)

    def __post_init__(self) -> None:
        if not (isinstance(self.prompt, str) and self.prompt.strip()):
            raise ConfigError('"prompt" must be some text.')
        if not isinstance(self.tools, list | tuple):
            raise ConfigError('"tools" must be a list of schemas.')
        by_name(self.stand_ins(), None)
        if self.folder and not os.path.isdir(self.folder):
            raise ConfigError(f'"folder" must be one, and {self.folder} is not.')
        if not isinstance(self.check, str) or (self.check and not self.folder):
            raise ConfigError('"check" is a command line, and needs a "folder" to run in.')

    def stand_ins(self) -> list[BaseTool]:
        return [_StandIn(_schema(each), requires_approval=True) for each in self.tools]


class _StandIn(BaseTool):
    """It has no code. It needs an approval that never comes, which pauses the run."""

    def bind(self, arguments: dict[str, Any], context: RunContext) -> partial[Any]:
        return partial(dict)


def _schema(given: Any) -> ToolSchema:
    match given.get("function", given) if isinstance(given, Mapping) else None:
        case {"name": str(name), **rest} if isinstance(rest.get("parameters", {}), dict):
            parameters: Any = rest.get("parameters") or {"type": "object", "properties": {}}
            return ToolSchema(name, str(rest.get("description", "")), parameters)
    raise ConfigError('each of "tools" needs a "name", and "parameters" must be a JSON schema.')


def read_cases(path: str | os.PathLike[str]) -> list[Case]:
    """Read JSON Lines. A case with no id is known by the number of its line."""
    cases = []
    for number, line in enumerate(Path(path).read_bytes().splitlines(), 1):
        try:
            if line.startswith((b"\xff\xfe", b"\xfe\xff")):
                raise ValueError("the file is saved as UTF-16. Save it as UTF-8.")
            if text := line.decode("utf-8-sig").strip():
                cases.append(_case(json.loads(text), number, Path(path).parent))
        except json.JSONDecodeError as error:
            why = f"it is not JSON ({error.msg}, at column {error.colno}). Put one case on a line."
            raise ConfigError(f"{path}, line {number}: {why}") from None
        except UnicodeDecodeError:
            raise ConfigError(f"{path}, line {number}: it is not UTF-8.") from None
        except (ValueError, RecursionError) as error:
            raise ConfigError(f"{path}, line {number}: {error}") from None
    if not cases:
        raise ConfigError(f"{path} holds no cases.")
    return cases


def _case(data: Any, number: int, beside: Path) -> Case:
    if not isinstance(data, dict):
        raise ValueError('a case is an object, such as {"prompt": "2 + 2?", "expected": 4}.')
    for key in [key for key in data if key.lower() in _FIELDS]:
        data.setdefault(key.lower(), data.pop(key))
    given_id, folder = data.pop("id", None), data.pop("folder", None)
    return Case(
        data.pop("prompt", None),
        data.pop("expected", None),
        f"line {number}" if given_id is None else str(given_id),
        str(data.pop("group", None) or ""),
        data.pop("tools", None) or (),
        data,
        beside / str(folder) if folder else "",
        data.pop("check", None) or "",
        number,
    )
