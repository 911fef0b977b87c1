"""Take off the tag that some models put around their answer after a thought, as Granite does."""


class AnswerWrapper:
    """Feed it the answer in pieces; it returns them without the tag."""

    def __init__(self, tag: str, *, is_open: bool) -> None:
        self._opening, self._closing = f"<{tag}>", f"</{tag}>"
        self._is_open: bool | None = is_open or None  # None until the answer's start has been seen
        self._held = ""

    def feed(self, piece: str, final: bool = False) -> str:
        text, self._held = self._held + piece, ""
        if self._is_open is None:
            start = text.lstrip()
            if len(start) < len(self._opening) and self._opening.startswith(start) and not final:
                self._held = text
                return ""
            self._is_open = start.startswith(self._opening)
            text = start.removeprefix(self._opening) if self._is_open else text
        if not self._is_open or (last := text.rfind("<")) < 0:
            return text
        ending = text[last:].rstrip()
        if ending == self._closing or (self._closing.startswith(ending) and not final):
            text, self._held = text[:last], text[last:]
        return text
