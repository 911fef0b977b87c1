"""Notice a trace that has begun to repeat itself, at a constant cost per character."""

_ECHO = 2400  # this much must recur word for word; honest thinking re-quotes less, or less often
_ROUNDS = 3
_MEMORY = 32_768
_STRIDE = 768


def period(trace: str) -> int | None:
    """The length of the passage that the end of a trace keeps repeating, if it does."""
    if len(trace) <= _ECHO:
        return None
    backwards = trace[: -_MEMORY - 1 : -1]  # `find` is linear where `rfind` is not
    length = backwards.find(backwards[:_ECHO], 1)
    span = _ECHO + (_ROUNDS - 1) * length
    if length > 0 and backwards[:span] == backwards[length : length + span]:
        return length
    return None


def without_repeats(trace: str) -> str:
    """The trace up to the end of the first round of its loop."""
    if length := period(trace):
        end = len(trace)
        while end > length and trace[end - 1] == trace[end - 1 - length]:
            end -= 1
        return trace[:end]
    return trace


class RepetitionWatch:
    def __init__(self, earlier: str = "") -> None:
        self._pieces, self._unchecked = [earlier[-_MEMORY:]], 0

    def repeats_after(self, text: str) -> bool:
        self._pieces.append(text)
        self._unchecked += len(text)
        if self._unchecked < _STRIDE:
            return False
        tail = "".join(self._pieces)[-_MEMORY:]
        self._pieces, self._unchecked = [tail], 0
        return period(tail) is not None
