"""Read, write, edit and search the files under one folder."""

from __future__ import annotations

import io
import os
import stat
import threading
from collections.abc import Awaitable, Callable, Iterator
from functools import partial, wraps
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from anyio import to_thread

from ..context import RunContext
from ..tools.tool import Tool, ToolError
from .edits.apply import ODD_BYTE, edited
from .edits.syntax import new_syntax_error
from .folder import Folder
from .pages import first_page, page_tokens
from .search import glob_matcher, search
from .text_files import LARGEST_WHOLE, bounded_lines, decoded, why_unreadable
from .workspace import Opener, Workspace, explaining_errors, refuse_secret

_LARGEST_READ = 2**30
_MOST_FILES = 1000
_AfterChange = Callable[[RunContext], Awaitable[str]]
_changing = threading.Lock()  # parallel runs may edit one file


class Change(NamedTuple):
    """What a call would do to a file. Bytes that are not UTF-8 stand as surrogates."""

    file: Path
    before: str | None
    """Empty for a new file, and None for one that is not text."""
    after: str
    report: str


class Files:
    """Tools for the files under `root`. `.git` is read-only, and `.env` files are hidden.

    Args:
        guard: Given the path under `root` of each file that is about to change. It may raise
            `ToolError` to refuse.
        after_change: Awaited after a tool has changed a file. Its text is added to the result.
    """

    def __init__(
        self,
        root: str | os.PathLike[str],
        *,
        read_only: bool = False,
        requires_approval: bool = False,
        guard: Callable[[str, RunContext | None], None] | None = None,
        after_change: _AfterChange | None = None,
    ) -> None:
        self._workspace, self._guard = Workspace(root), guard
        self.root = self._workspace.root
        reading: list[Any] = [self.read_file, self.list_files, self.grep]
        self._tools = [Tool(function, idempotent=True) for function in reading]
        writing: dict[Any, Any] = {self.write_file: self.plan_write, self.edit_file: self.plan_edit}
        for function, plan in () if read_only else writing.items():
            # A plan that fails raises `ToolError`, so no one is asked about such a call.
            rule = requires_approval and plan
            run = _followed_by(after_change, function) if after_change else function
            self._tools.append(Tool(run, sequential=True, requires_approval=rule, folder=self.root))

    def __iter__(self) -> Iterator[Tool[..., str]]:
        return iter(self._tools)

    def read_file(
        self, path: str, offset: int = 1, limit: int = 2000, context: RunContext | None = None
    ) -> str:
        """Read a text file. Each line comes after its number and a tab.

        Args:
            path: Relative to the project folder.
            offset: The first line to read, counting from 1.
            limit: The most lines to read.
        """
        if offset < 0 or limit < 1:
            raise ToolError("offset counts from 1, and limit must be 1 or more.")
        data, room = (
            self._open(self._workspace.resolve(path), path, _LARGEST_READ),
            page_tokens(context),
        )
        with io.TextIOWrapper(data, encoding="utf-8-sig", errors="surrogateescape") as text:
            lines = enumerate(bounded_lines(text, longest=room), 1)
            skipped = sum(1 for _ in islice(lines, max(offset - 1, 0)))
            shown, has_more = first_page((f"{n}\t{line}" for n, line in lines), room, limit)
        if not shown:
            return f"[{path} has only {skipped} lines.]" if skipped else f"[{path} is empty.]"
        if has_more:
            shown.append(f"[More follows. Go on with offset={skipped + len(shown) + 1}.]")
        page, odd_bytes = ODD_BYTE.subn("\ufffd", "\n".join(shown))
        note = f"\n[{path} is not UTF-8, so bytes that cannot be read are shown as \ufffd.]"
        return page + note if odd_bytes else page

    def write_file(self, path: str, content: str, context: RunContext | None = None) -> str:
        """Create a file, with any missing folders, or replace all of it.

        Args:
            path: Relative to the project folder.
            content: The whole text.
        """
        with _changing:
            return self._make(self.plan_write(path, content, context), path)

    def edit_file(
        self,
        path: str,
        old: str,
        new: str,
        replace_all: bool = False,
        context: RunContext | None = None,
    ) -> str:
        """Replace a passage of a file.

        Args:
            path: Relative to the project folder.
            old: The exact text to replace. It must occur only once, unless replace_all is true.
            new: What to put in its place.
        """
        with _changing:
            return self._make(self.plan_edit(path, old, new, replace_all, context), path)

    def list_files(self, pattern: str = "*", context: RunContext | None = None) -> str:
        """List the project's files, leaving out those that git ignores.

        Args:
            pattern: A glob as in .gitignore, such as `*.py`, `src/` or `docs/**/*.md`.
        """
        glob = pattern.removeprefix(str(self.root)).removeprefix("./")
        if ".." in glob.split("/"):
            raise ToolError(f"{pattern} is outside the project folder.")
        start, matches = self.root, glob_matcher(glob)
        if (
            "/" in glob and (self.root / glob.lstrip("/")).exists()
        ):  # a path counts, even if ignored
            start, matches = self._workspace.resolve(glob.lstrip("/")), bool
        if stat.S_ISREG(self._workspace.mode(start)):
            return glob
        names = (name for name, _ in self._workspace.files(start, matches))
        found, has_more = first_page(names, page_tokens(context), _MOST_FILES)
        if has_more:
            found.append(f"[Only the first {len(found)} are listed. Use a narrower pattern.]")
        return "\n".join(found) or f"[No file matches {pattern}, unless one that is ignored.]"

    def grep(self, pattern: str, path: str = ".", context: RunContext | None = None) -> str:
        """Find the lines that match a regular expression, as `file:line:text`.

        Args:
            pattern: A Python regular expression. Start it with (?i) to ignore case.
            path: The file or folder to search.
        """
        return search(pattern, self._files_to_search(path), page_tokens(context))

    def text_of(self, path: str) -> str:
        """A UTF-8 file's whole text, under the same rules as the tools. Raises `ToolError`."""
        with self._open(self._workspace.resolve(path), path, LARGEST_WHOLE) as data:
            return decoded(data.read(), path)

    def plan_write(self, path: str, content: str, context: RunContext | None = None) -> Change:
        """What `write_file` would do. Raises `ToolError` if it would fail."""
        file, mode = self._to_change(path, context)
        before: str | None = ""
        if mode:
            try:
                before = self._whole(file, path)
            except ToolError:
                before = None
        if "\ufffd" in content and ODD_BYTE.search(before or ""):
            raise ToolError(f"{path} is not UTF-8, and this would lose letters. Use edit_file.")
        return Change(file, before, content, f"Wrote {len(content.splitlines())} lines to {path}.")

    def plan_edit(
        self,
        path: str,
        old: str,
        new: str,
        replace_all: bool = False,
        context: RunContext | None = None,
    ) -> Change:
        """What `edit_file` would do. Raises `ToolError` if it would fail."""
        file, _ = self._to_change(path, context)
        before = self._whole(file, path)
        return Change(file, before, *edited(before, old, new, path, replace_all=replace_all))

    def _to_change(self, path: str, context: RunContext | None) -> tuple[Path, int]:
        """The file and its mode, if it may be written."""
        workspace = self._workspace
        file = workspace.resolve(path, writing=True)
        with explaining_errors(path):
            parents = (parent for parent in file.parents if parent.is_relative_to(self.root))
            if any(stat.S_ISREG(workspace.mode(parent)) for parent in parents):
                raise ToolError(f"{path} would be inside a file, not a folder.")
            mode = workspace.mode(file)
        _refuse_unwritable(path, stat.S_IFDIR if path.endswith("/") else mode)
        if self._guard:
            self._guard(file.relative_to(self.root).as_posix(), context)
        return file, mode

    def _make(self, change: Change, path: str) -> str:
        parent = change.file.parent
        with explaining_errors(path), self._workspace.folder(parent, create=True) as folder:
            _replace(folder, change.file.name, change.after.encode(errors="surrogateescape"))
        error = new_syntax_error(path, change.before or "", change.after)
        return f"{change.report}\n[It now has a syntax error: {error}.]" if error else change.report

    def _whole(self, file: Path, path: str) -> str:
        with self._open(file, path, LARGEST_WHOLE) as data:
            return data.read().decode(errors="surrogateescape")  # any byte survives this

    def _files_to_search(self, path: str) -> Iterator[tuple[str, Opener]]:
        start = self._workspace.resolve(path)
        with explaining_errors(path):
            if stat.S_ISDIR(self._workspace.mode(start)):
                return self._workspace.files(start)
        self._open(start, path, LARGEST_WHOLE).close()  # a file that was named gets a refusal
        name = start.relative_to(self.root).as_posix()
        return iter([(name, partial(self._workspace.open, start))])

    def _open(self, file: Path, path: str, largest: int) -> BinaryIO:
        """Open a text file, or say why not. `path` is what the model called it."""
        with explaining_errors(path):
            mode = self._workspace.mode(file)
            if not mode:
                raise ToolError(f"{path} does not exist. {self._hint_for_missing(file)}")
            if stat.S_ISDIR(mode):
                raise ToolError(f"{path} is a folder. Use list_files.")
            if not (stat.S_ISREG(mode) or stat.S_ISLNK(mode)):
                raise ToolError(f"{path} is a special file, such as a pipe.")
            data = self._workspace.open(file)
        if problem := why_unreadable(data, largest):
            data.close()
            raise ToolError(f"{path} is {problem}.")
        return data

    def _hint_for_missing(self, file: Path) -> str:
        for sibling in self._workspace.entries(file.parent):
            if sibling.name.lower() == file.name.lower():
                return f"There is a {sibling.name}: letter case matters."
        return "Try list_files."


def _followed_by(after: _AfterChange, change: Callable[..., str]) -> Callable[..., Any]:
    @wraps(change)
    async def both(**values: Any) -> str:
        report = await to_thread.run_sync(partial(change, **values))
        return f"{report}\n{await after(values['context'])}".rstrip()

    return both


def _replace(folder: Folder, name: str, data: bytes) -> None:
    refuse_secret(name)
    before = folder.status(name)
    _refuse_unwritable(name, before.st_mode if before else 0)
    folder.replace(name, data, before)


def _refuse_unwritable(path: str, mode: int) -> None:
    if mode and not stat.S_ISREG(mode):
        raise ToolError(f"{path} is a folder or a special file.")
    if mode and not mode & 0o222:
        raise ToolError(f"{path} is read-only.")
