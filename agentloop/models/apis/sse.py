"""Bytes to JSON documents: server-sent events or one whole body, whichever comes."""

from collections.abc import Iterable, Iterator
from typing import Any

from jiter import from_json

LARGEST_DOCUMENT = 16 * 2**20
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
        if "recursion" in str(error):
            raise BadReply("JSON that is nested too deeply", lasting=True) from None
        raise BadReply(f"malformed JSON ({error})") from None


class Frames:
    def __init__(self) -> None:
        self.whole: bool | None = None
        """Read off the first bytes, since a Content-Type cannot be trusted."""
        self.done = self.has_data = False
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
                elif data.strip():
                    self._event += data
