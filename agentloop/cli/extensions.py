"""The MCP servers and skills that a command was given."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..errors import ConfigError
from .options import Options
from .terminal import Terminal


def pinned(options: Options) -> Options:
    """A resume reads the MCP configs again, and by then the agent may have rewritten one."""
    return options | {
        "mcp": {str(Path(file).resolve()): _digest(file) for file in options["mcp"]},
        "skills": [str(Path(folder).resolve()) for folder in options["skills"]],
    }


def extensions(options: Options, *, asks: bool) -> Iterator[Any]:
    """With `asks`, every call to a server needs approval, since no sandbox holds one."""
    for file, digest in options.get("mcp", {}).items():
        from ..toolkits import MCP

        if _digest(file) != digest:
            raise ConfigError(f"{file} has changed since this run began. Check it, and start anew.")
        yield from MCP.from_config(file, **({"requires_approval": True} if asks else {}))
    if folders := options.get("skills"):
        from ..toolkits import Skills

        yield Skills(*folders)


def skills_at_hand(here: Path, top: Path) -> Iterator[Path]:
    """Those in `.agents/skills`, from here up to `top` and at home. A broken one stops no work."""
    from ..toolkits.skills import read_skill, skill_files

    in_repository = [each for each in (here, *here.parents) if each.is_relative_to(top)]
    for folder in (*in_repository, Path.home()):
        for file in skill_files(folder / ".agents/skills"):
            try:
                # A repository's link must not open one of the user's folders to commands.
                if folder in in_repository and not file.parent.resolve().is_relative_to(top):
                    raise ConfigError(f"The skill {file} is a link that leads out.")
                read_skill(file)
                yield file.parent
            except ConfigError as error:
                Terminal(stderr=True).line(f"{error} It is left out.", "yellow")


def _digest(file: str) -> str:
    try:
        return hashlib.sha256(Path(file).read_bytes()).hexdigest()
    except OSError as error:
        raise ConfigError(f"Cannot read the MCP config {file}: {error.strerror}.") from None
