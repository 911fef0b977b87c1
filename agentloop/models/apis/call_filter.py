"""Keep the markup of a call that comes as text out of the streamed answer."""

from ...markup.families import call_openers
from ...request import Delta


class CallFilter:
    """Holds back streamed text from where a call may begin, so that no front end shows markup."""

    def __init__(self, holding: str = "", *, holds_json: bool = True) -> None:
        """A call may also be bare JSON, which is worth holding only where calls come as text."""
        self._held = [holding] if holding else []
        self._in_call = bool(holding)
        self._holds_json = self._at_start = holds_json
        self._openers = call_openers(with_words=False)

    def feed(self, deltas: list[Delta]) -> list[Delta]:
        passed: list[Delta] = []
        for kind, text in deltas:
            if kind == "discard":
                self._held, self._in_call, self._at_start = [], False, self._holds_json
            if kind != "text" or (text := self._safe_part(text)):
                passed.append((kind, text))
        return passed

    def release(self) -> list[Delta]:
        """What was held back, once it has turned out to be no call."""
        return [("text", text)] if (text := "".join(self._held)) else []

    @property
    def is_holding(self) -> bool:
        return bool(self._held)

    def _safe_part(self, piece: str) -> str:
        if not (self._held or self._at_start or self._openers.may_be_in(piece)):
            return piece
        self._held.append(piece)
        if self._in_call:
            return ""
        text = "".join(self._held)
        if self._at_start and text.lstrip().startswith(("{", "[")):
            self._in_call = True
            return ""
        self._at_start &= text.isspace()
        opener = self._openers.pattern.search(text)
        self._in_call = bool(opener)
        start = opener.start() if opener else self._openers.unfinished_at(text)
        self._held = [text[start:]] if start < len(text) else []
        return text[:start]
