"""Bytes to JSON documents: server-sent events or one whole body, whichever comes."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from jiter import from_json

from ...util.text import encodable, with_strings

LARGEST_DOCUMENT = 16 * 2**20
_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F][0-9a-fA-F]{2}")
_BOM = b"\xef\xbb\xbf"


class BadReply(Exception):
    """The bytes are not a reply. `lasting` says that asking again would be no use."""

    def __init__(self, problem: str, lasting: bool = False) -> None:
        super().__init__(problem)
        self.lasting = lasting


def parse(document: bytes) -> Any:
    try:
        return from_json(document, allow_inf_nan=False, cache_mode="keys")
    except ValueError as error:
        if (halved := _with_half_characters(document)) is not None:  # no other half is to come
            return with_strings(halved, encodable)
        if "recursion" in str(error):
            raise BadReply("JSON that is nested too deeply", lasting=True) from None
        raise BadReply(f"malformed JSON ({error})") from None


def _with_half_characters(document: bytes) -> Any:
    """A document that is JSON but for half of a surrogate pair, which is kept."""
    if not _SURROGATE.search(document):
        return None
    try:
        from_json(_SURROGATE.sub(b"?", document), allow_inf_nan=False)  # for its limits
        return json.loads(document)
    except ValueError:
        return None


class Frames:
    def __init__(self) -> None:
        self.whole: bool | None = None
        """Read off the first bytes, since a Content-Type cannot be trusted."""
        self.done = self.has_data = False
        self.has_half_characters = False
        """A server has split a surrogate pair between two pieces."""
        self._unfinished = bytearray()
        self._event = bytearray()  # the lines of an event that spans several

    def feed(self, data: bytes) -> Iterable[Any]:
        if self.whole is None:
            data, self._unfinished = bytes(self._unfinished) + data, bytearray()
            if _BOM.startswith(data) or not (data := data.removeprefix(_BOM).lstrip()):
                self._unfinished += data
                return []
            if data.startswith(b"<"):
                raise BadReply("a web page, not an API reply. Check base_url", lasting=True)
            self.whole = data.startswith((b"{", b"["))
        if self.whole or not (b"\n" in data or b"\r" in data):
            self._unfinished += data
            lines = []
        else:
            if self._unfinished:
                data, self._unfinished = bytes(self._unfinished) + data, bytearray()
            lines = data.splitlines()
            if not data.endswith((b"\n", b"\r")):
                self._unfinished += lines.pop()
        if len(self._unfinished) + len(self._event) > LARGEST_DOCUMENT:
            raise BadReply(f"a reply too large to read (over {LARGEST_DOCUMENT >> 20} MB)", True)
        return self._documents(lines)

    def finish(self) -> Iterator[Any]:
        rest, self._unfinished = bytes(self._unfinished), bytearray()
        if self.whole:
            self.done = self.has_data = True
            yield parse(rest)
            return
        yield from self._documents([rest])
        if self._event:
            yield parse(bytes(self._event))

    def _documents(self, lines: list[bytes]) -> Iterator[Any]:
        """One at a time: a thousand alive at once would set off the garbage collector."""
        for line in filter(None, lines):
            if line[:5] != b"data:" or self.done:
                continue
            data, self.has_data = line[5:], True
            if self._event:
                # An event's later lines are indented, or close it; a line like the first is news.
                if data.startswith((b' {"', b'{"', b" [DONE]", b"[DONE]")):
                    yield parse(bytes(self._event))
                    self._event.clear()
                else:
                    self._event += data
                    continue
            try:
                yield from_json(data, allow_inf_nan=False, cache_mode="keys")
            except ValueError:
                if data.strip() == b"[DONE]":
                    self.done = True
                elif (halved := _with_half_characters(data)) is not None:
                    self.has_half_characters = True
                    yield halved
                elif data.strip():
                    self._event += data
