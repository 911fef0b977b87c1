"""The AGENTS.md files that bear on a folder."""

from collections.abc import Iterator
from pathlib import Path

from ...errors import ConfigError
from ...tools.tool import ToolError
from ...util.text import listed
from ..files import Files
from ..outer_git import repository_root
from ..workspace import Workspace

_MOST_CHARACTERS_BELOW = 4000


def project_rules(root: Path) -> Iterator[str]:
    """From the repository's root down. Those below `root` are only named, once they grow long."""
    top = repository_root(root) or root
    files = Files(top)
    for folder in reversed([each for each in (root, *root.parents) if each.is_relative_to(top)]):
        for file in sorted(each for each in folder.iterdir() if _is_agents_md(each.name)):
            name = "../" * len(root.relative_to(folder).parts) + file.name
            yield f"The project's {name} says:\n\n{_text(files, file)}"

    room, unread = _MOST_CHARACTERS_BELOW, []
    for path, _ in Workspace(root).files(root, lambda path: "/" in path and _is_agents_md(path)):
        if (size := (root / path).stat().st_size) > room:
            unread.append(path)
        else:
            room -= size
            yield f"For its own folder, {path} says:\n\n{_text(files, root / path)}"
    if unread:
        yield f"Before you work in one of these folders, read its rules: {listed(unread, 30)}."


def _is_agents_md(path: str) -> bool:
    return path.rpartition("/")[2].lower() == "agents.md"


def _text(files: Files, file: Path) -> str:
    try:
        return files.text_of(str(file))
    except ToolError as error:
        raise ConfigError(f"Cannot read the project's notes: {error}") from None
