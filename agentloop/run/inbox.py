"""What a user says to a run that is under way."""

from __future__ import annotations

import threading

from ..errors import ConfigError
from ..util.text import encodable


class Inbox:
    """Any thread may put. A message is either refused, or taken by the loop and recorded."""

    def __init__(self) -> None:
        self._texts: list[str] = []
        self._is_closed = False
        self._lock = threading.Lock()

    def put(self, text: str) -> None:
        text = checked_text(text)
        with self._lock:
            if self._is_closed:
                raise ConfigError("The run has stopped. Send this as the prompt of the next one.")
            self._texts.append(text)

    def take(self, *, close: bool = False) -> list[str]:
        if not (self._texts or close):  # as before nearly every move of the loop
            return []
        with self._lock:
            texts, self._texts = self._texts, []
            self._is_closed |= close
        return texts

    def close_if_empty(self) -> bool:
        with self._lock:
            self._is_closed = not self._texts
            return self._is_closed


def checked_text(text: str) -> str:
    if not (isinstance(text, str) and text.strip()):
        raise ConfigError("A message is some text.")
    return encodable(text)
