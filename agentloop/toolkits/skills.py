"""Agent Skills: instructions that the model loads when a task calls for them."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import NamedTuple

from ..context import RunContext
from ..errors import ConfigError
from ..tools.tool import BaseTool, Tool, ToolError
from ..tools.toolkit import Toolkit
from ..util.text import listed
from .files import Files

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)\n---[ \t]*(?:\n|\Z)", re.DOTALL)
_LONGEST_DESCRIPTION = 1024


class Skill(NamedTuple):
    name: str
    description: str
    body: str
    files: Files


class Skills(Toolkit):
    """Each folder is a skill, or holds some. Of two skills with one name, the first counts."""

    def __init__(self, *folders: str | os.PathLike[str]) -> None:
        self._skills: dict[str, Skill] = {}
        for folder in folders:
            if not (found := skill_files(Path(folder).expanduser())):
                raise ConfigError(
                    f"There is no SKILL.md in {folder}, or in the folders directly in it."
                )
            for skill in map(read_skill, found):
                self._skills.setdefault(skill.name, skill)
        self._tools: list[BaseTool] = [Tool(self.load_skill, idempotent=True)] if folders else []

    async def list_tools(self) -> list[BaseTool]:
        return self._tools

    async def instructions(self) -> str:
        lines = [f"- {skill.name}: {skill.description}" for skill in self._skills.values()]
        lead = "When one of these skills fits the task, call load_skill first, and follow it."
        return "\n".join([lead, *lines]) if lines else ""

    def load_skill(
        self, name: str, file: str = "", offset: int = 1, context: RunContext | None = None
    ) -> str:
        """Read a skill's instructions.

        Args:
            name: The skill.
            file: One of its other files, to read that instead.
            offset: That file's first line to read.
        """
        if not (skill := self._skills.get(name)):
            raise ToolError(
                f"there is no skill {name!r}. The skills are: {', '.join(self._skills)}."
            )
        if file:
            return skill.files.read_file(file, offset, context=context)
        others = [
            path for path in skill.files.list_files().split("\n") if path.lower() != "skill.md"
        ]
        note = (
            f"\n\n[Its other files, in {skill.files.root}: {listed(others, 30)}]" if others else ""
        )
        return skill.body + note


def skill_files(folder: Path) -> list[Path]:
    name = "[Ss][Kk][Ii][Ll][Ll].[Mm][Dd]"
    return sorted(folder.glob(name)) or sorted(folder.glob(f"*/{name}"))


def _lenient(front_matter: str) -> str:
    """Many a description has a colon, which YAML allows only in a block or in quotes."""
    return re.sub(r"(?m)^description: +(?=\w.*: )", "description: >-\n ", front_matter)


def read_skill(file: Path) -> Skill:
    import yaml

    files = Files(file.parent, read_only=True)
    try:
        front = _FRONT_MATTER.match(text := files.text_of(file.name))
        fields = yaml.load(_lenient(front[1]), yaml.BaseLoader) if front else None
    except (ToolError, yaml.YAMLError, RecursionError) as error:
        raise ConfigError(f"Cannot read the skill {file}: {' '.join(str(error).split())}") from None
    if not (front and isinstance(fields, dict) and isinstance(fields.get("description"), str)):
        raise ConfigError(f"{file} must begin with its name and description, between --- lines.")
    name = fields.get("name") if isinstance(fields.get("name"), str) else None
    description = " ".join(fields["description"].split())[:_LONGEST_DESCRIPTION]
    body = text[front.end() :].strip()
    return Skill(" ".join((name or file.parent.name).split()), description, body, files)
