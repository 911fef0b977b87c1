"""Read files as UTF-8 text, and name what else they are."""

import codecs
import os
from collections.abc import Iterator
from typing import BinaryIO, TextIO

from ..tools.tool import ToolError

LARGEST_WHOLE = 16 * 2**20
"""Edits and searches hold a file in memory."""
_LONGEST_LINE = 10_000


def why_unreadable(data: BinaryIO, largest: int) -> str | None:
    head, size = data.read(8192), os.fstat(data.fileno()).st_size
    data.seek(0)
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "saved as UTF-16. Convert it to UTF-8 first"
    if b"\0" in head:
        return f"a binary file ({size:,} bytes), or text in UTF-16"
    return f"too large ({size:,} bytes; the limit is {largest:,})" if size > largest else None


def decoded(data: bytes, path: str) -> str:
    try:
        return data.decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ToolError(f"{path} is not UTF-8, at line {line}. Save it as UTF-8.") from None


def bounded_lines(text: TextIO, longest: int) -> Iterator[str]:
    """Lines without their endings, in bounded memory."""
    while line := text.readline(min(longest, _LONGEST_LINE)):
        rest, cut = line, 0
        while rest and not rest.endswith("\n"):
            rest = text.readline(2**20)
            cut += len(rest.rstrip("\n"))
        yield line.rstrip("\n") + (f" [... {cut:,} more characters in this line]" if cut else "")
