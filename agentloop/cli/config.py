"""Defaults from config files: the user's own, and for `code` a repository's.

A repository's files may have come from anyone. Whatever in them could start a program, widen the
sandbox, spend more or send a key or the code elsewhere counts only once the user has agreed to
those very settings.
"""

from __future__ import annotations

import hashlib
import json
import math
import os
import sys
import tomllib
from collections.abc import Collection
from pathlib import Path
from typing import Any, Literal

from platformdirs import user_config_path, user_state_path
from pydantic import BaseModel, ValidationError

from ..errors import ConfigError
from ..util.text import listed
from .options import BUDGET_KEYS, MODEL_KEYS, Options, utf8_text, with_defaults
from .terminal import Terminal

FOR_ANY_AGENT = (*MODEL_KEYS, *BUDGET_KEYS, "effort")
_HARMLESS = ("effort", "temperature", "tool_format", "protect")
_PATHS = ("mcp", "skills", "readable", "writable")
_LARGEST = 2**20


class _Config(BaseModel, extra="forbid"):
    model: str | None = None
    base_url: str | None = None
    provider: str | None = None
    key_variable: str | None = None
    api: Literal["chat", "responses"] | None = None
    tool_format: Literal["auto", "native", "text"] | None = None
    context_window: int | None = None
    temperature: float | None = None
    price: tuple[float, float] | None = None
    effort: str | None = None
    max_tokens: int | None = None
    reasoning_tokens: int | None = None
    total_tokens: int | None = None
    cost: float | None = None
    seconds: float | None = None
    steps: int | None = None
    check: str | None = None
    protect: list[str] | None = None
    allow_changes: list[str] | None = None
    yes: bool | None = None
    network: bool | None = None
    readable: list[str] | None = None
    writable: list[str] | None = None
    mcp: list[str] | None = None
    skills: list[str] | None = None


def with_users_config(options: Options, keys: Collection[str]) -> Options:
    if options.get("no_config"):
        return options
    return _filled(options, {key: value for key, value in _users().items() if key in keys})


def with_all_configs(options: Options, top: Path, usual: Options) -> Options:
    """For `code`. `usual` has the defaults that hold where no file gives one."""
    if options["no_config"]:
        return with_defaults(options, usual)
    users, theirs = with_defaults(_users(), usual), Options()
    here = Path(options["folder"])
    for folder in (each for each in (here, *here.parents) if each.is_relative_to(top)):
        theirs = with_defaults(theirs, _read(folder / ".agentloop.toml"))
        if (servers := folder / ".mcp.json").is_file():
            theirs["mcp"] = [*theirs.get("mcp", ()), str(servers)]
    risky = {key: value for key, value in theirs.items() if not _is_harmless(key, value, users)}
    if risky and not _has_consent(risky, top, is_given=options["trust"]):
        theirs = {key: value for key, value in theirs.items() if key not in risky}
    return _filled(options, with_defaults(theirs, users))


def _users() -> Options:
    return _read(user_config_path("agentloop") / "config.toml")


def _filled(options: Options, config: Options) -> Options:
    model = options.get("model") or os.environ.get("AGENTLOOP_MODEL")
    return with_defaults(options | {"model": model}, config)


def _read(file: Path) -> Options:
    if not file.is_file():
        return {}
    try:
        given = tomllib.loads(_text(file))
        config = _Config.model_validate({key.replace("-", "_"): v for key, v in given.items()})
    except ValidationError as error:
        problem = error.errors()[0]
        why = (
            "is no setting"
            if problem["type"] == "extra_forbidden"
            else f"is wrong: {problem['msg']}"
        )
        raise ConfigError(f"In {file}, {problem['loc'][0]} {why}.") from None
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{file} is not TOML: {error}.") from None
    settings = config.model_dump(exclude_none=True)
    for key in settings.keys() & _PATHS:
        settings[key] = [str(file.parent / os.path.expanduser(each)) for each in settings[key]]
    return settings


def _text(file: Path) -> str:
    if not file.is_file() or file.stat().st_size > _LARGEST:
        raise ConfigError(f"{file} is not a file of settings, of up to 1 MB.")
    return utf8_text(file.read_bytes(), str(file))


def _is_harmless(key: str, value: Any, users: Options) -> bool:
    usual = 0 if key == "max_tokens" else math.inf  # which a high `max_tokens` would raise
    is_a_lower_limit = key in BUDGET_KEYS and value <= users.get(key, usual)
    return key in _HARMLESS or is_a_lower_limit or value is False


def _has_consent(risky: Options, top: Path, is_given: bool) -> bool:
    lines = [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in risky.items()]
    lines += [_text(Path(file)).strip() for file in risky.get("mcp", ())]
    digest = hashlib.sha256(json.dumps([str(top), lines]).encode()).hexdigest()
    remembered, terminal = user_state_path("agentloop") / "trusted" / digest, Terminal(stderr=True)
    if is_given or remembered.exists():
        return True
    if sys.stdin.isatty():
        terminal.line("This repository's own settings ask for:", "bold yellow")
        terminal.line("\n".join(lines), indent="  ")
        if terminal.ask("Use them, until they change? [y/N] ").lower() in ("y", "yes"):
            remembered.parent.mkdir(0o700, parents=True, exist_ok=True)
            remembered.touch()
            return True
    note = f"This repository's settings for {listed(list(risky))} are not used. --trust uses them."
    terminal.line(note, "yellow")
    return False
