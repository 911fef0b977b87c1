"""Read, write, edit and search the files under one folder."""

from __future__ import annotations

import codecs
import errno
import io
import os
import re
import stat
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from pathspec import GitIgnoreSpec

from ..tools.tool import Tool, ToolError
from .edits import NEWLINE, edited
from .folder import Folder
from .workspace import Opener, Workspace, refuse_secret

_PAGE_CHARACTERS = 40_000
_LONGEST_LINE = 10_000
_LARGEST_READ = 2**30
_LARGEST_WHOLE = 16 * 2**20  # edits and searches hold a file in memory
_MOST_FILES = 1000
_MOST_MATCHES = 200
_SEARCH_SECONDS = 30
_changing = threading.Lock()  # parallel runs may edit one file


class Files:
    """Tools for the files under `root`. `.git` is read-only, and `.env` files are hidden."""

    def __init__(
        self,
        root: str | os.PathLike[str],
        *,
        read_only: bool = False,
        requires_approval: bool = False,
    ) -> None:
        self._workspace = Workspace(root)
        self.root = self._workspace.root
        reading: list[Any] = [self.read_file, self.list_files, self.grep]
        writing: list[Any] = [] if read_only else [self.write_file, self.edit_file]
        self._tools = [Tool(function, idempotent=True) for function in reading] + [
            Tool(
                function,
                sequential=True,
                requires_approval=requires_approval,
                folder=str(self.root),
            )
            for function in writing
        ]

    def __iter__(self) -> Iterator[Tool[..., str]]:
        return iter(self._tools)

    def read_file(self, path: str, offset: int = 1, limit: int = 2000) -> str:
        """Read a text file. Each line comes after its number and a tab.

        Args:
            path: Relative to the project folder.
            offset: The first line to read, counting from 1.
            limit: The most lines to read.
        """
        if offset < 0 or limit < 1:
            raise ToolError("offset counts from 1, and limit must be 1 or more.")
        shown, size, number = list[str](), 0, 0
        with self._open_text(path, _LARGEST_READ) as text:
            for number, line in enumerate(_lines(text), 1):
                if number < offset:
                    continue
                if len(shown) == limit or size + len(line) > _PAGE_CHARACTERS:
                    shown.append(f"[More follows. Go on with offset={number}.]")
                    break
                shown.append(f"{number}\t{line}")
                size += len(shown[-1]) + 1
        if not shown:
            return f"[{path} has only {number} lines.]" if number else f"[{path} is empty.]"
        if any("\ufffd" in line for line in shown):
            shown.append("[Bytes that are not UTF-8 are shown as \ufffd.]")
        return "\n".join(shown)

    def write_file(self, path: str, content: str) -> str:
        """Create a file, with any missing folders, or replace all of it.

        Args:
            path: Relative to the project folder.
            content: The whole text.
        """
        file = self._workspace.resolve(path, writing=True)
        workspace = self._workspace
        with _changing, _explaining_errors(path):
            parents = (parent for parent in file.parents if parent.is_relative_to(self.root))
            if any(stat.S_ISREG(workspace.mode(parent)) for parent in parents):
                raise ToolError(f"{path} would be inside a file, not a folder.")
            mode = workspace.mode(file)
            if path.endswith("/") or (mode and not stat.S_ISREG(mode)):
                raise ToolError(f"{path} is a folder or a special file.")
            with workspace.folder(file.parent, create=True) as folder:
                _replace(folder, file.name, content.encode())
        return f"Wrote {len(content.splitlines())} lines to {path}."

    def edit_file(self, path: str, old: str, new: str) -> str:
        """Replace one passage of a file.

        Args:
            path: Relative to the project folder.
            old: The exact text to replace, without line numbers. It must occur only once.
            new: What to put in its place.
        """
        if not old:
            raise ToolError("old is empty. To create a file, use write_file.")
        file = self._workspace.resolve(path, writing=True)
        with _changing, _explaining_errors(path):
            with self._open(file, path, _LARGEST_WHOLE) as data:
                text = data.read().decode(errors="surrogateescape")  # any byte survives this
            changed, line = edited(text, old, new, path)
            with self._workspace.folder(file.parent) as folder:
                _replace(folder, file.name, changed.encode(errors="surrogateescape"))
        return f"Edited {path} at line {line}."

    def list_files(self, pattern: str = "*") -> str:
        """List the project's files, leaving out those that git ignores.

        Args:
            pattern: A glob as in .gitignore, such as `*.py`, `src/` or `docs/**/*.md`.
        """
        glob = pattern.removeprefix(str(self.root)).removeprefix("./")
        if ".." in glob.split("/"):
            raise ToolError(f"{pattern} is outside the project folder.")
        start, matches = self.root, _glob(glob)
        if (
            "/" in glob and (self.root / glob.lstrip("/")).exists()
        ):  # a path counts, even if ignored
            start, matches = self._workspace.resolve(glob.lstrip("/")), bool
        if stat.S_ISREG(self._workspace.mode(start)):
            return glob
        names = (name for name, _ in self._workspace.files(start, matches))
        found = list(islice(names, _MOST_FILES + 1))
        if len(found) > _MOST_FILES:
            found[-1] = f"[Only the first {_MOST_FILES} are listed. Use a narrower pattern.]"
        return "\n".join(found) or f"[No file matches {pattern}, unless one that is ignored.]"

    def grep(self, pattern: str, path: str = ".") -> str:
        """Find the lines that match a regular expression, as `file:line:text`.

        Args:
            pattern: A Python regular expression. Start it with (?i) to ignore case.
            path: The file or folder to search.
        """
        import regex  # unlike `re`, it can be given a time limit

        try:
            compiled = regex.compile(pattern, regex.MULTILINE)
        except regex.error as error:
            raise ToolError(f"that is not a regular expression: {error}.") from None
        files, deadline = self._files_to_search(path), time.monotonic() + _SEARCH_SECONDS
        found: list[str] = []
        skipped: list[str] = []
        try:
            for name, opener in files:
                if time.monotonic() > deadline:
                    raise TimeoutError
                text = _searchable(opener, name, skipped)
                for number, line in _matching_lines(compiled, text):
                    if len(found) == _MOST_MATCHES:
                        return "\n".join([*found, "[There are more matches. Narrow the search.]"])
                    found.append(f"{name}:{number}:{line}")
        except TimeoutError:
            found.append("[The search timed out. Use a simpler pattern or a smaller folder.]")
        notes = [f"[Not searched: {', '.join(skipped[:10])}]"] if skipped else []
        return "\n".join((found or ["[No matches.]"]) + notes)

    def text_of(self, path: str) -> str:
        """A file's whole text, under the same rules as the tools. Raises `ToolError`."""
        with self._open_text(path, _LARGEST_WHOLE) as text:
            return text.read()

    def _files_to_search(self, path: str) -> Iterator[tuple[str, Opener]]:
        start = self._workspace.resolve(path)
        with _explaining_errors(path):
            if stat.S_ISDIR(self._workspace.mode(start)):
                return self._workspace.files(start)
        self._open(start, path, _LARGEST_WHOLE).close()  # a file that was named gets a refusal
        name = start.relative_to(self.root).as_posix()
        return iter([(name, partial(self._workspace.open, start))])

    def _open_text(self, path: str, largest: int) -> TextIO:
        data = self._open(self._workspace.resolve(path), path, largest)
        return io.TextIOWrapper(data, encoding="utf-8-sig", errors="replace")

    def _open(self, file: Path, path: str, largest: int) -> BinaryIO:
        """Open a text file, or say why not. `path` is what the model called it."""
        with _explaining_errors(path):
            mode = self._workspace.mode(file)
            if not mode:
                raise ToolError(f"{path} does not exist. {self._hint_for_missing(file)}")
            if stat.S_ISDIR(mode):
                raise ToolError(f"{path} is a folder. Use list_files.")
            if not (stat.S_ISREG(mode) or stat.S_ISLNK(mode)):
                raise ToolError(f"{path} is a special file, such as a pipe.")
            data = self._workspace.open(file)
        if problem := _why_unreadable(data, largest):
            data.close()
            raise ToolError(f"{path} is {problem}.")
        return data

    def _hint_for_missing(self, file: Path) -> str:
        for sibling in self._workspace.entries(file.parent):
            if sibling.name.lower() == file.name.lower():
                return f"There is a {sibling.name}: letter case matters."
        return "Try list_files."


def _glob(pattern: str) -> Callable[[str], bool]:
    globs = [pattern]
    for group in re.findall(r"\{[^{}]*,[^{}]*\}", pattern)[:3]:
        globs = [glob.replace(group, each, 1) for glob in globs for each in group[1:-1].split(",")][
            :200
        ]
    lines = ("*" if glob in ("", ".") else re.sub("^(?=[#!])", r"\\", glob) for glob in globs)
    return GitIgnoreSpec.from_lines(lines).match_file


def _matching_lines(pattern: Any, text: str) -> Iterator[tuple[int, str]]:
    """Search the whole text, which is quick, and then check each hit against its own line."""
    position, number, search = 0, 1, pattern.search
    sees_past_a_line = re.search(r"\\[AZz]|\(\?<?[=!]", pattern.pattern)
    find = re.compile("").search if sees_past_a_line else partial(search, timeout=2)
    while position < len(text) and (hit := find(text, position)):
        begin, end = (
            text.rfind("\n", 0, hit.start()) + 1,
            text.find("\n", hit.start()) % (len(text) + 1),
        )
        number += text.count("\n", position, begin)
        if begin < len(text) and (hit := search(line := text[begin:end], timeout=2)):
            yield number, line[max(hit.start() - 100, 0) * (len(line) > 200) :][:200]
        position, number = end + 1, number + 1


def _why_unreadable(data: BinaryIO, largest: int) -> str | None:
    head, size = data.read(8192), os.fstat(data.fileno()).st_size
    data.seek(0)
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "saved as UTF-16. Convert it to UTF-8 first"
    if b"\0" in head:
        return f"a binary file ({size:,} bytes), or text in UTF-16"
    return f"too large ({size:,} bytes; the limit is {largest:,})" if size > largest else None


def _searchable(opener: Opener, name: str, skipped: list[str]) -> str:
    try:
        with opener() as data:
            if not (problem := _why_unreadable(data, _LARGEST_WHOLE)):
                text = data.read().decode("utf-8-sig", "replace")
                return NEWLINE.sub("\n", text) if "\r" in text else text
    except OSError as error:
        problem = error.strerror or "unreadable"
    if "binary" not in problem:
        skipped.append(f"{name} ({problem})")
    return ""


def _lines(text: TextIO) -> Iterator[str]:
    """Lines without their endings, in bounded memory."""
    while line := text.readline(_LONGEST_LINE):
        rest, cut = line, 0
        while rest and not rest.endswith("\n"):
            rest = text.readline(2**20)
            cut += len(rest.rstrip("\n"))
        yield line.rstrip("\n") + (f" [... {cut:,} more characters in this line]" if cut else "")


def _replace(folder: Folder, name: str, data: bytes) -> None:
    refuse_secret(name)
    before = folder.status(name)
    if before and not stat.S_ISREG(before.st_mode):
        raise ToolError(f"{name} is a folder or a special file.")
    if before and not before.st_mode & 0o222:
        raise ToolError(f"{name} is read-only.")
    folder.replace(name, data, before)


@contextmanager
def _explaining_errors(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ELOOP, errno.ENOTDIR):  # how a link fails to open
            raise ToolError(f"{path} changed as it was opened, or is a loop of links.") from None
        raise ToolError(f"{path} could not be used: {error.strerror}.") from None
