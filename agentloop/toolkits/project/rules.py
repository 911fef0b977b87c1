"""The AGENTS.md files that bear on a folder."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ...errors import ConfigError
from ...tools.tool import ToolError
from ...util.text import listed
from ..files import Files
from ..workspace import Workspace, repository_root
from .snapshots import NEVER_LISTED

_MOST_CHARACTERS_BELOW = 4000


def project_rules(root: Path) -> Iterator[str]:
    """From the repository's root down. Those below `root` are only named, once they grow long."""
    top = repository_root(root) or root
    files = Files(top)
    for folder in reversed([each for each in (root, *root.parents) if each.is_relative_to(top)]):
        for file in sorted(each for each in folder.iterdir() if each.name.lower() == "agents.md"):
            name = "../" * len(root.relative_to(folder).parts) + file.name
            yield f"The project's {name} says:\n\n{_text(files, file)}"

    room, unread = _MOST_CHARACTERS_BELOW, []
    for path, _ in Workspace(root).files(root, _is_rules_below):
        with suppress(ToolError):
            if len(text := files.text_of(str(root / path))) <= room:
                room -= len(text)
                yield f"For its own folder, {path} says:\n\n{text}"
                continue
        unread.append(path)
    if unread:
        yield f"Before you work in one of these folders, read its rules: {listed(unread, 30)}."


def _is_rules_below(path: str) -> bool:
    """Not a dependency's, nor a page of a manual that is about agents."""
    return path.endswith("/AGENTS.md") and not any(
        f"/{each}" in f"/{path}" for each in NEVER_LISTED
    )


def _text(files: Files, file: Path) -> str:
    try:
        return files.text_of(str(file))
    except ToolError as error:
        raise ConfigError(f"Cannot read the project's notes: {error}") from None
