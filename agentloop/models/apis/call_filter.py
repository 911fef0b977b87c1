"""Keep the markup of a call that comes as text out of the streamed answer."""

from ...request import Delta

CALL_TAG = "<tool_call>"


class CallFilter:
    """Holds back streamed text from where a call may begin, so that no front end shows markup."""

    def __init__(self, holding: str = "") -> None:
        self._held = [holding] if holding else []
        self._in_call, self._at_start = bool(holding), True

    def feed(self, deltas: list[Delta]) -> list[Delta]:
        passed: list[Delta] = []
        for kind, text in deltas:
            if kind == "discard":
                self._held, self._in_call, self._at_start = [], False, True
            if kind != "text" or (text := self._safe_part(text)):
                passed.append((kind, text))
        return passed

    def release(self) -> list[Delta]:
        """What was held back, once it has turned out to be no call."""
        return [("text", text)] if (text := "".join(self._held)) else []

    def _safe_part(self, piece: str) -> str:
        self._held.append(piece)
        if self._in_call:
            return ""
        text = "".join(self._held)
        if self._at_start and text.lstrip().startswith(("{", "[")):  # a call may be bare JSON
            self._in_call = True
            return ""
        self._at_start &= text.isspace()
        self._in_call = (start := text.find(CALL_TAG)) >= 0
        if not self._in_call:
            start = text.rfind("<")
            start = start if start >= 0 and CALL_TAG.startswith(text[start:]) else len(text)
        self._held = [text[start:]]
        return text[:start]
