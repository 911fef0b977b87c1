"""Separate a trace from the answer in a reply's content, wherever the chunks happen to break.

A trace opens at the very start of the content, or was opened by the prompt and shows only by its
closer. Anywhere else a marker is text. The exception is a reply that has had a trace, where another
may open between sentences, outside code and before any call.
"""

from __future__ import annotations

import re

from ..request import Delta
from ..util.markdown import CodeScanner
from .families import (
    FAMILIES,
    Family,
    MarkerSet,
    call_openers,
    is_words,
    marker_set,
    until_a_family_is_added,
)
from .wrappers import AnswerWrapper

_SENTENCE_END = tuple(".!?。！？…")
_DATA = re.compile(r"""[\[{]\s*["{\[]|\[[\w.-]+\(|(?:[\w.:=-]++\s?){1,3}\{\s*\"""")  # or a call
_LOOKAHEAD = 2


class _Position:
    """Where the answer stands: in code or in a call, and on what line. Read when a marker comes."""

    def __init__(self, earlier: str) -> None:
        self.unread = [earlier]
        self.line = self.last_mark = ""
        self.after_call = False
        self._call_closer: str | None = None
        self._scanner: CodeScanner | None = None

    def is_quoted(self) -> bool:
        text, self.unread = "".join(self.unread), []
        if not self._scanner:
            if not (text := text.lstrip()):
                return False
            self._scanner = CodeScanner(quotes=bool(_DATA.match(text)))
        self._scanner.read(text)
        self._follow_calls(text)
        self.last_mark = text.rstrip()[-1:] or self.last_mark
        self.line = (self.line + text).rpartition("\n")[2][-200:]
        is_indented = not self.line.strip() and self.line.startswith(("    ", "\t"))
        return self._scanner.in_code or is_indented or self._call_closer is not None

    def _follow_calls(self, text: str) -> None:
        openers, after = call_openers(), 0
        for found in openers.pattern.finditer(text):
            opener, following = openers.marker_of(found[0]), text[found.end() : found.end() + 64]
            if not is_words(opener) and re.match(r"\s*[\w.:-]*(?:\s*[\[{<\]>]|\()", following):
                closers = (f.calls[1] for f in FAMILIES if f.calls and f.calls[0] == opener)
                if self._call_closer is None or self._is_closed(text[after : found.start()]):
                    self._call_closer = next(closers) or "</function>"
                self.after_call, after = True, found.end()
        if self._is_closed(text[after:]):
            self._call_closer = None

    def _is_closed(self, text: str) -> bool:
        return bool(self._call_closer and self._call_closer in text)


class TraceSplitter:
    """Feed it `content`; it returns deltas. "discard" means that the text so far was thinking."""

    def __init__(
        self,
        begun: Family | None = None,
        *,
        is_open: bool = False,
        earlier: str = "",
        asked_for: str = "",
    ) -> None:
        """A prefill has `begun` a trace of that family, and left it open or gone on to `earlier`.

        A wrapper whose tag stands in `asked_for` is the user's own format, and is kept.
        """
        self.form = ""
        """The family whose markers the thinking came in, if any did."""
        self._inside = begun if is_open else None
        self._position = _Position(earlier)
        self._has_text = bool(earlier.strip())
        self._asked_for = asked_for
        self._may_open = self._may_close = True
        # The closers whose openers have stood in the text.
        traces = (family.trace for family in FAMILIES) if earlier else ()
        self._mentioned = {each[1] for each in traces if each and each[0] in earlier}
        self._named: set[str] = set()  # those whose openers stood only as a word of a sentence
        self._start = earlier.lstrip()[:64]
        self._pending = self._last = self._indent = ""
        self._skip_space = False
        self._later: list[str] | None = None  # a later block, which counts once it has closed
        self._wrapper: AnswerWrapper | None = None
        self._out: list[Delta] = []
        self._markers = _trace_markers(with_words=False)
        self._watch_words()
        if earlier and begun and begun.answer:
            self._wrapper = AnswerWrapper([begun.answer], is_open=True)
        elif not (earlier or is_open):
            self._expect_wrapper(begun)

    @property
    def is_inside(self) -> bool:
        return bool(self._inside)

    def reasoning_came_apart(self, *, may_run_on: bool) -> None:
        """It came in a field, so the content is the answer, unless it was shut and may run on."""
        self._may_open, self._inside, self._wrapper = False, None, None
        self._may_close = may_run_on

    def feed(self, chunk: str, final: bool = False, *, is_cut: bool = False) -> list[Delta]:
        data, self._out = self._pending + chunk, []
        if len(self._start) < 64 and not self.form:
            self._start = (self._start + chunk).lstrip()[:64]
            self._watch_words()
        is_watching = self._inside or self._may_open or self._may_close
        end = self._split(data, final) if is_watching and self._markers.may_be_in(data) else None
        if end is None:
            self._emit(data)
        self._pending = "" if end is None else data[end:]
        if final:
            self._finish(is_cut)
        return self._out

    def _split(self, data: str, final: bool) -> int:
        """Act on the markers, and return where the part that must wait for more begins."""
        start, end = 0, len(data) if final else self._markers.unfinished_at(data)
        for found in self._markers.pattern.finditer(data):
            following = data[found.end() : found.end() + _LOOKAHEAD]
            if found.start() >= end or (len(following) < _LOOKAHEAD and not final):
                end = min(end, found.start())
                break
            self._emit(data[start : found.start()])
            start = found.end()
            if not self._obey(self._markers.marker_of(found[0]), found[0], following):
                self._emit(found[0])
        end = max(start, end)
        self._emit(data[start:end])
        return end

    def _obey(self, marker: str, written: str, following: str) -> bool:
        """Act on a marker, or return False if it is only text."""
        if self._inside:
            return self._close(self._inside, marker, following)
        for family in FAMILIES:
            if family.trace and marker == family.trace[0] and not is_words(marker):
                return self._open(family, written, following)
            if family.trace and marker == family.trace[1] and self._may_end_a_trace(family):
                return self._close_unopened(family, following)
        return False

    def _open(self, family: Family, written: str, following: str) -> bool:
        assert family.trace
        if self._may_open and not self._has_text:
            self._inside, self.form, self._skip_space = family, self.form or family.name, True
            return True
        if self._may_open and self._opens_later_block(family):
            self._inside, self._later = family, [written]
            return True
        is_in_a_sentence = following[:1] in (" ", ",", ".")
        (self._named if is_in_a_sentence else self._mentioned).add(family.trace[1])
        return False

    def _opens_later_block(self, family: Family) -> bool:
        position = self._position
        if family.name != self.form or position.is_quoted() or position.after_call:
            return False
        if position.last_mark in (":", "："):  # which presents it
            return False
        return not position.line.strip() or position.line.rstrip().endswith(_SENTENCE_END)

    def _close(self, family: Family, marker: str, following: str) -> bool:
        assert family.trace
        if marker != family.trace[1] or (self._last, following[:1]) == ("`", "`"):
            return False
        if self._later is not None:
            self._out.append(("reasoning", "".join(self._later[1:])))
        else:
            self._end_trace(family)
        self._inside = self._later = None
        self._may_close = _runs_on(following) and not self._has_text
        return True

    def _may_end_a_trace(self, family: Family) -> bool:
        assert family.trace
        opener, closer = family.trace
        if is_words(opener):  # such markers count only as a pair
            return self._may_open and self._start.startswith(opener) and not self.form
        return self._may_close and closer not in self._mentioned

    def _close_unopened(self, family: Family, following: str) -> bool:
        assert family.trace
        opener = family.trace[0] if is_words(family.trace[0]) else ""
        position = self._position
        if not opener and (position.is_quoted() or not _ends_a_trace(position.line, following)):
            return False
        if family.trace[1] in self._named and (position.line.strip() or following[:1] != "\n"):
            return False
        if self._wrapper:
            self._say(self._wrapper.finish())
        self._out.append(("discard", opener))
        self._position, self._has_text = _Position(""), False
        self._end_trace(family)
        self._may_close = _runs_on(following) and not opener
        return True

    def _end_trace(self, family: Family) -> None:
        self.form = self.form or family.name
        self._skip_space = not self._has_text
        if self._may_open and not self._has_text:
            self._expect_wrapper(family)

    def _expect_wrapper(self, family: Family | None) -> None:
        self._wrapper = AnswerWrapper.after(family, self._asked_for)

    def _watch_words(self) -> None:
        if self._start.startswith(_words_that_open()):
            self._markers = _trace_markers(with_words=True)

    def _emit(self, text: str) -> None:
        if self._skip_space:
            text = self._without_padding(text)
        if not text:
            return
        self._skip_space, self._last = False, text[-1]
        if self._later is not None:
            self._later.append(text)
        elif self._inside:
            self._out.append(("reasoning", text))
        else:
            self._position.unread.append(text)
            self._has_text = self._has_text or not text.isspace()
            self._say(self._wrapper.feed(text) if self._wrapper else text)

    def _without_padding(self, text: str) -> str:
        """An answer's first line keeps its indentation."""
        rest = text.lstrip()
        indent = (self._indent + text[: len(text) - len(rest)]).rpartition("\n")[2][-64:]
        self._indent = "" if rest else indent
        return indent + rest if rest and indent not in (" ", "\r") and not self._inside else rest

    def _say(self, text: str) -> None:
        if text:
            self._out.append(("text", text))

    def _finish(self, is_cut: bool) -> None:
        later, self._later = self._later, None
        if later and is_cut:
            self._out.append(("reasoning", "".join(later[1:])))
        elif later:  # it was only a mention
            self._inside = None
            self._emit("".join(later))
        if wrapper := self._wrapper:
            self._say(wrapper.finish())
            if self.form and wrapper.opened:  # a prefill must then go on inside the wrapper
                self.form = next(each.name for each in FAMILIES if each.answer == wrapper.opened)


@until_a_family_is_added
def _words_that_open() -> tuple[str, ...]:
    return tuple(each.trace[0] for each in FAMILIES if each.trace and is_words(each.trace[0]))


@until_a_family_is_added
def _trace_markers(*, with_words: bool) -> MarkerSet:
    pairs = [each.trace for each in FAMILIES if each.trace]
    markers = [marker for pair in pairs if not is_words(pair[0]) for marker in pair]
    closers = [closer for opener, closer in pairs if is_words(opener) and with_words]
    return marker_set(*markers, *closers)


def _runs_on(following: str) -> bool:
    """A sentence that goes on past a closer may still be thinking, with another closer to come."""
    return following.lstrip(" ")[:1].islower()


def _ends_a_trace(line: str, following: str) -> bool:
    """Whether a closer with no opener stands between sentences, not within one."""
    if following[:1] == " " and following[1:].islower():
        return False
    if not line.strip() or line.rstrip().endswith(_SENTENCE_END):
        return True
    after = following[:1]
    is_quoted = line[-1] in "\"'“‘*(（" or line[-1].isspace()
    return not is_quoted and (after in ("", "\n", "\r", "<", "[", "]", "{") or after.isalnum())
