"""Separate inline thinking tags from an answer, wherever the chunks happen to break."""

import re

from ...request import Delta
from ...util.markdown import CodeScanner

_TAG = re.compile(r"<(/?)(think|thinking|thought)>")
_CALL_TAG = re.compile(r"<tool_call>(?=\s*[\[{<])|</tool_call>")
_TAG_START = re.compile(r"</?[a-z]{0,8}\Z")
_MENTION = re.compile(r"\s*(?:\.\.\.|…|[/,])?\s*|[ ,'\")][^.!?\n]{0,60}[ ('\"]")
_SENTENCE_END = tuple(".!?。！？…")
_JSON_STARTS = ('{"', "[{", '["', "{\n", "[\n")
_LOOKAHEAD = 2
TAG_NAMES = ("think", "thinking", "thought")


class _Position:
    """Where the answer stands: in code or not, and on what line. Read only when a tag comes."""

    def __init__(self, earlier: str) -> None:
        self.unread = [earlier]
        self.line = ""
        self.after_call = self.in_call = False
        self._scanner: CodeScanner | None = None

    def in_code(self) -> bool:
        text, self.unread = "".join(self.unread), []
        if not self._scanner:
            if not (text := text.lstrip()):
                return False
            self._scanner = CodeScanner(quotes=text.startswith(_JSON_STARTS))
        self._scanner.read(text)
        if call_tags := _CALL_TAG.findall(text):
            self.in_call = call_tags[-1] == "<tool_call>"
            self.after_call |= "<tool_call>" in call_tags
        self.line = (self.line + text).rpartition("\n")[2][-200:]
        return self._scanner.in_code


class ThinkTags:
    """Feed it `content`; it returns deltas. "discard" means that the text so far was thinking."""

    def __init__(self, *, inside: str = "", earlier: str = "") -> None:
        self.tag = ""
        """The tag that the thinking came in, if any did."""
        self.inside = inside
        self.lone_tag_counts = True
        self._position, self._has_text = _Position(earlier), bool(earlier)
        self._pending = self._last = ""
        self._skip_space = False
        self._held: list[str] | None = None  # after a tag in mid-sentence, which may be a mention
        self._out: list[Delta] = []

    def feed(self, chunk: str, final: bool = False) -> list[Delta]:
        data, start, self._out = self._pending + chunk, 0, []
        end = len(data)
        if "<" in data:
            if not final and (partial := _TAG_START.search(data, max(end - 10, 0))):
                end = partial.start()
            for tag in _TAG.finditer(data):
                following = data[tag.end() : tag.end() + _LOOKAHEAD]
                if len(following) < _LOOKAHEAD and not final:
                    end = tag.start()
                    break
                self._emit(data[start : tag.start()])
                start = tag.end()
                if not self._obey(bool(tag[1]), tag[2], following):
                    self._emit(tag[0])
        self._emit(data[start:end])
        self._pending = data[end:]
        if final and self._held is not None:
            self._release("")
        return self._out

    def _obey(self, closing: bool, name: str, following: str) -> bool:
        """Act on a tag, or return False if it is only text."""
        if self.inside:
            return closing and self._close(name, following)
        if self._is_quoted(closing):
            return False
        return self._close_unopened(name, following) if closing else self._open(name)

    def _is_quoted(self, closing: bool) -> bool:
        position = self._position
        if position.in_code():
            return True
        # A thought that the prompt opened may draft a call before it closes. No other has one.
        in_call = position.in_call or (position.after_call and not closing)
        is_indented = not position.line.strip() and position.line.startswith(("    ", "\t"))
        if in_call or (self._has_text and is_indented):
            self.lone_tag_counts &= closing  # an opening tag's pair is only text too
            return True
        return False

    def _open(self, name: str) -> bool:
        if name == "thought" and self._has_text:
            return False  # an ordinary word, so it counts only at the very start
        if self._position.line.strip():
            self.inside, self._held = name, []
        else:
            self.tag, self.inside, self._skip_space = name, name, True
        if self._has_text:
            self.lone_tag_counts = False  # there is an answer before it, which must not be lost
        return True

    def _close(self, name: str, following: str) -> bool:
        if name != self.inside or (self._last, following[:1]) == ("`", "`"):
            return False
        if self._held is None:
            self.tag, self.inside, self._skip_space = name, "", not self._has_text
        elif _MENTION.fullmatch(held := "".join(self._held)):
            self._release(f"</{name}>")
        else:
            self._out.append(("reasoning", held))
            self.tag, self.inside, self._held = name, "", None
        self.lone_tag_counts &= _runs_on(following)
        return True

    def _close_unopened(self, name: str, following: str) -> bool:
        if not (self.lone_tag_counts and _ends_a_trace(self._position.line, following)):
            return False
        self._out.append(("discard", ""))
        self._position, self._has_text, self._skip_space = _Position(""), False, True
        self.tag, self.lone_tag_counts = name, _runs_on(following)
        return True

    def _emit(self, text: str) -> None:
        if self._skip_space:
            text = text.lstrip()
        if not text:
            return
        self._skip_space, self._last = False, text[-1]
        if self._held is not None:
            self._held.append(text)
        elif self.inside:
            self._out.append(("reasoning", text))
        else:
            self._out.append(("text", text))
            self._position.unread.append(text)
            self._has_text = self._has_text or not text.isspace()

    def _release(self, ending: str) -> None:
        text = f"<{self.inside}>{''.join(self._held or ())}{ending}"
        self.inside, self._held = "", None
        self._emit(text)


def _runs_on(following: str) -> bool:
    """A sentence that goes on past a closing tag may still be thinking, with a tag to come."""
    return following.lstrip(" ")[:1].islower()


def _ends_a_trace(line: str, following: str) -> bool:
    """Whether a closing tag with no opening one stands between sentences, not within one."""
    if following[:1] == " " and following[1:].islower():
        return False
    if not line.strip() or line.rstrip().endswith(_SENTENCE_END):
        return True
    after = following[:1]
    return not line[-1].isspace() and (after in ("", "\n", "\r") or after.isalnum())
