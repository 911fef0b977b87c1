"""Read the `mcpServers` files that MCP clients share."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from pydantic import AliasChoices, BaseModel, Field, ValidationError

from ...errors import ConfigError
from ...util.text import with_strings

_VARIABLE = re.compile(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}")


class _Entry(BaseModel, coerce_numbers_to_str=True):
    """Other clients' own keys are passed over."""

    command: str | None = None
    args: list[str] = []
    env: dict[str, str] = {}
    cwd: str | None = None
    url: str | None = None
    headers: dict[str, str] = {}
    type: Literal["stdio", "http", "streamable-http", "streamableHttp"] | None = None
    only: list[str] | None = None
    requires_approval: bool | list[str] | None = Field(
        None, validation_alias=AliasChoices("requiresApproval", "requires_approval")
    )


def servers_in(file: Path) -> Iterator[dict[str, Any]]:
    """The arguments of an `MCP` for each server that is not disabled."""
    try:
        data = json.loads(file.read_bytes())
    except (OSError, ValueError) as error:
        raise ConfigError(f"Cannot read the MCP config {file}: {error}") from None
    servers = data.get("mcpServers", data.get("servers")) if isinstance(data, dict) else None
    if not isinstance(servers, dict):
        raise ConfigError(f'{file} must hold {{"mcpServers": {{"NAME": {{"command": ...}}}}}}.')
    for name, given in servers.items():
        if not (isinstance(given, dict) and given.get("disabled")):
            yield _arguments(name, given, file)


def _arguments(name: str, given: Any, file: Path) -> dict[str, Any]:
    where = f"The server {name!r} in {file}"
    try:
        entry = _Entry.model_validate(with_strings(given, lambda text: _expanded(text, where)))
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, problem["loc"])) or "entry"
        raise ConfigError(f"{where} has a wrong {key}: {problem['msg']}.") from None
    for key in given.keys() - {"requiresApproval", "requires_approval"}:
        if re.search(
            "(?i)(requir|need).*approv", key
        ):  # passed over, it would let calls run unasked
            raise ConfigError(f"{where} has {key!r}. Write it as 'requiresApproval'.")
    if bool(entry.command) == bool(entry.url):
        raise ConfigError(f"{where} needs either a command or a url.")
    arguments = entry.model_dump(exclude={"args", "type"}, exclude_none=True)
    if entry.command:
        arguments["command"] = [entry.command, *entry.args]
    if entry.cwd:
        arguments["cwd"] = file.resolve().parent / Path(entry.cwd).expanduser()
    return arguments | {"prefix": f"{name}_"}


def _expanded(text: str, where: str) -> str:
    def value(found: re.Match[str]) -> str:
        name, default = found.groups()
        if (given := os.environ.get(name, default)) is None:
            raise ConfigError(f"{where} needs the variable {name}, which is not set.")
        return given

    return _VARIABLE.sub(value, text)
