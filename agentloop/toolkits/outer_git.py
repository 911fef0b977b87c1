"""Let git work where its folder lies outside the root: in a subfolder, a worktree or a submodule.

Commands see that git folder, read-only, and none of the files beside the root. So that git does not
call those deleted, commands get a copy of the index in which they are marked to be skipped.
"""

from __future__ import annotations

import os
import shutil
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from subprocess import CalledProcessError

from .git import Git, TemporaryFolder
from .sandbox import find_sandbox, toolchains
from .workspace import repository_root

_SETTINGS = (".gitignore", ".gitattributes")


async def tracked_files(root: Path) -> list[str]:
    """The files under `root` that git tracks. With no sandbox, git is not run."""
    top, sandbox = repository_root(root), find_sandbox()
    if top and sandbox and (own := _git_folder(top)):
        inside = "".join(f"{part}/" for part in root.relative_to(top).parts)
        git = Git(sandbox, [*toolchains(root), str(_common_folder(own))], [root])
        with suppress(OSError, CalledProcessError):
            names = (await git.run(str(own), "ls-files -z")).split("\0")
            under = (name.removeprefix(inside) for name in names if name.startswith(inside))
            return [name for name in under if {"", "..", ".git"}.isdisjoint(name.split("/"))]
    return []


@dataclass
class View:
    """What commands are shown."""

    folders: list[Path] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    replaced: dict[str, str] = field(default_factory=dict)
    copies: TemporaryFolder | None = None


class OuterGit:
    def __init__(self, root: Path, visible: list[Path]) -> None:
        self._root, self._top = root, repository_root(root) or root
        self._own = _git_folder(self._top)
        self.folders = [
            each
            for each in dict.fromkeys([_common_folder(self._own), self._own] if self._own else [])
            if not any(map(each.is_relative_to, visible))
        ]
        self._version: tuple[int, int] | None = None
        self._view = View()

    async def view(self, git: Git) -> View:
        if not (self._own and self.folders) or self._top == self._root:
            return View(self.folders)
        with suppress(OSError, CalledProcessError):
            index = (self._own / "index").stat()
            if self._version != (version := (index.st_ino, index.st_mtime_ns)):
                self._view, self._version = await self._from_subfolder(git, self._own), version
        return self._view

    async def _from_subfolder(self, git: Git, own: Path) -> View:
        inside = f"{self._root.relative_to(self._top).as_posix()}/"
        tracked = (await git.run(str(own), "ls-files -z")).split("\0")[:-1]
        outside = [name for name in tracked if not name.startswith(inside)]
        if len(outside) == len(tracked):
            return View()  # a scratch folder, whose commands have no business with the repository
        above = [each for each in self._root.parents if each.is_relative_to(self._top)]
        files = [self._top / ".git", *(each / name for each in above for name in _SETTINGS)]
        view = View(self.folders, [str(f) for f in files if f.is_file() and not f.is_symlink()])
        view.copies = copies = TemporaryFolder()
        copy = str(shutil.copy2(own / "index", copies.path))
        with suppress(CalledProcessError):  # in the middle of a merge
            skip = "update-index --no-split-index --skip-worktree -z --stdin"
            await git.run(str(own), skip, lines=outside, into=copies, GIT_INDEX_FILE=copy)
            shutil.copystat(own / "index", copy)  # git doubts the entries that are as new as it is
            view.replaced = {str(own / "index"): copy}
        return view


def _git_folder(top: Path) -> Path | None:
    """A `.git` file may have come with a download, so it is believed only if its target agrees."""
    if (dot_git := top / ".git").is_symlink():
        return None
    if dot_git.is_dir():
        return dot_git
    if not (named := _path_in(dot_git, "gitdir: ")):
        return None
    is_submodule = any(named.is_relative_to(each / ".git/modules") for each in top.parents)
    is_worktree = _path_in(named / "gitdir") == dot_git and named.parent.name == "worktrees"
    return named if is_submodule or is_worktree else None


def _common_folder(own: Path) -> Path:
    return own.parents[1] if own.parent.name == "worktrees" else own


def _path_in(file: Path, prefix: str = "") -> Path | None:
    with suppress(OSError, ValueError):
        return (file.parent / os.fsdecode(file.read_bytes()).strip().removeprefix(prefix)).resolve()
    return None
