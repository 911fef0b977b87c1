"""Read, write, edit and search the files under one folder."""

from __future__ import annotations

import codecs
import os
import re
import secrets
import stat
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

from pathspec import GitIgnoreSpec

from ..tools.tool import Tool, ToolError
from .workspace import Workspace

_PAGE_CHARACTERS = 40_000
_LONGEST_LINE = 10_000
_LARGEST_READ = 2**30
_LARGEST_WHOLE = 16 * 2**20  # edits and searches hold a file in memory
_MOST_FILES = 1000
_MOST_MATCHES = 200
_SEARCH_SECONDS = 30
_NEWLINE = re.compile(r"\r\n|\r|\n")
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
            Tool(function, sequential=True, requires_approval=requires_approval)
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
        file, shown, size, number = self._text_file(path, _LARGEST_READ), list[str](), 0, 0
        with file.open(encoding="utf-8-sig", errors="replace") as text:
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
        if any(parent.is_file() for parent in file.parents):
            raise ToolError(f"{path} would be inside a file, not a folder.")
        if path.endswith("/") or (file.exists() and not file.is_file()):
            raise ToolError(f"{path} is a folder or a special file.")
        with _changing:
            file.parent.mkdir(parents=True, exist_ok=True)
            _replace(file, content.encode())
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
        self._workspace.resolve(path, writing=True)
        with _changing:
            file = self._text_file(path, _LARGEST_WHOLE)
            text = file.read_bytes().decode(errors="surrogateescape")  # any byte survives this
            if not new.isascii() and re.search("[\udc80-\udcff]", text):
                raise ToolError(f"{path} is not UTF-8, so only ASCII text can be put in it.")
            start, end = _only_match(text, old, path)
            changed = text[:start] + _with_endings(new, text, start, end) + text[end:]
            _replace(file, changed.encode(errors="surrogateescape"))
        return f"Edited {path} at line {len(_NEWLINE.findall(text, 0, start)) + 1}."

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
        if start.is_file():
            return glob
        found = list(islice(self._workspace.files(start, matches), _MOST_FILES + 1))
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
        start, deadline = self._workspace.resolve(path), time.monotonic() + _SEARCH_SECONDS
        if not start.is_dir():
            names = iter([self._text_file(path, _LARGEST_WHOLE).relative_to(self.root).as_posix()])
        else:
            names = self._workspace.files(start)
        found: list[str] = []
        skipped: list[str] = []
        try:
            for name in names:
                if time.monotonic() > deadline:
                    raise TimeoutError
                for number, line in _matching_lines(
                    compiled, _searchable(f"{self.root}/{name}", name, skipped)
                ):
                    if len(found) == _MOST_MATCHES:
                        return "\n".join([*found, "[There are more matches. Narrow the search.]"])
                    found.append(f"{name}:{number}:{line}")
        except TimeoutError:
            found.append("[The search timed out. Use a simpler pattern or a smaller folder.]")
        notes = [f"[Not searched: {', '.join(skipped[:10])}]"] if skipped else []
        return "\n".join((found or ["[No matches.]"]) + notes)

    def text_of(self, path: str) -> str:
        """A file's whole text, under the same rules as the tools. Raises `ToolError`."""
        return self._text_file(path, _LARGEST_WHOLE).read_text("utf-8-sig", "replace")

    def _text_file(self, path: str, largest: int) -> Path:
        file = self._workspace.resolve(path)
        if not file.exists():
            siblings = file.parent.iterdir() if file.parent.is_dir() else ()
            twin = next((s.name for s in siblings if s.name.lower() == file.name.lower()), None)
            hint = f"There is a {twin}: letter case matters." if twin else "Try list_files."
            raise ToolError(f"{path} does not exist. {hint}")
        if not file.is_file():
            what = "a folder. Use list_files" if file.is_dir() else "a special file, such as a pipe"
            raise ToolError(f"{path} is {what}.")
        with file.open("rb") as data:
            problem = _why_unreadable(data.read(8192), file.stat().st_size, largest)
        if problem:
            raise ToolError(f"{path} is {problem}.")
        return file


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


def _why_unreadable(head: bytes, size: int, largest: int) -> str | None:
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "saved as UTF-16. Convert it to UTF-8 first"
    if b"\0" in head:
        return f"a binary file ({size:,} bytes), or text in UTF-16"
    return f"too large ({size:,} bytes; the limit is {largest:,})" if size > largest else None


def _searchable(file: str, name: str, skipped: list[str]) -> str:
    try:
        with open(file, "rb") as data:
            head = data.read(8192)
            size = len(head) if len(head) < 8192 else os.fstat(data.fileno()).st_size
            if not (problem := _why_unreadable(head, size, _LARGEST_WHOLE)):
                text = (head + data.read()).decode("utf-8-sig", "replace")
                return _NEWLINE.sub("\n", text) if "\r" in text else text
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


def _only_match(text: str, old: str, path: str) -> tuple[int, int]:
    """Where `old` stands, whatever line endings it and the file have."""
    plain, wanted = _NEWLINE.sub("\n", text), _NEWLINE.sub("\n", old)
    if (start := plain.find(wanted)) < 0:
        if "\ufffd" in old:
            raise ToolError(f"{path} is not UTF-8. Choose a passage with no \ufffd in it.")
        raise ToolError(f"old was not found in {path}. Read the file, and copy the text exactly.")
    if plain.find(wanted, start + 1) >= 0:
        raise ToolError(f"old occurs more than once in {path}. Include more of the text around it.")

    def in_original(position: int) -> int:
        for pair in re.finditer("\r\n", text):
            if pair.start() >= position:
                break
            position += 1
        return position

    return in_original(start), in_original(start + len(wanted))


def _with_endings(new: str, text: str, start: int, end: int) -> str:
    """Lines that an edit keeps at either end keep their endings. Others end as the ones nearby."""
    old_lines, old_endings = _NEWLINE.split(text[start:end]), _NEWLINE.findall(text, start, end)
    *lines, last = _NEWLINE.split(new)
    nearby = re.compile(r"\r?\n").search(text, start) or _NEWLINE.search(text)
    endings = [nearby[0] if nearby else "\n"] * len(lines)
    if len(lines) == len(old_endings):
        endings = old_endings
    for places in (range(len(lines)), range(-1, -len(lines) - 1, -1)):
        for place, _ in zip(places, old_endings, strict=False):
            if lines[place] != old_lines[place if place >= 0 else place - 1]:
                break
            endings[place] = old_endings[place]
    return "".join(map(str.__add__, lines, endings)) + last


def _replace(file: Path, data: bytes) -> None:
    """Write all or nothing, keeping the file's mode and owner."""
    before = file.stat() if file.exists() else None
    if before and not before.st_mode & 0o222:
        raise ToolError(f"{file.name} is read-only.")
    temporary = file.with_name(f".{secrets.token_hex(6)}.tmp")
    mode = 0o600 if before else 0o666
    try:
        with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as out:
            out.write(data)
            out.flush()
            os.fsync(out.fileno())
        if before:
            if hasattr(os, "chown") and os.geteuid() == 0:
                os.chown(temporary, before.st_uid, before.st_gid)
            temporary.chmod(stat.S_IMODE(before.st_mode))
        temporary.replace(file)
    finally:
        temporary.unlink(missing_ok=True)
