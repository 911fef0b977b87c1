"""Replace a passage of text, keeping its line endings."""

import re

from ..tools.tool import ToolError

NEWLINE = re.compile(r"\r\n|\r|\n")


def edited(text: str, old: str, new: str, path: str) -> tuple[str, int]:
    """The text with its one `old` replaced, and the line at which that stood."""
    if not new.isascii() and re.search("[\udc80-\udcff]", text):
        raise ToolError(f"{path} is not UTF-8, so only ASCII text can be put in it.")
    start, end = _only_match(text, old, path)
    changed = text[:start] + _with_endings(new, text, start, end) + text[end:]
    return changed, len(NEWLINE.findall(text, 0, start)) + 1


def _only_match(text: str, old: str, path: str) -> tuple[int, int]:
    """Where `old` stands, whatever line endings it and the file have."""
    plain, wanted = NEWLINE.sub("\n", text), NEWLINE.sub("\n", old)
    if (start := plain.find(wanted)) < 0:
        if "\ufffd" in old:
            raise ToolError(f"{path} is not UTF-8. Choose a passage with no \ufffd in it.")
        raise ToolError(f"old was not found in {path}. Read the file, and copy the text exactly.")
    if plain.find(wanted, start + 1) >= 0:
        raise ToolError(f"old occurs more than once in {path}. Include more of the text around it.")

    def in_original(position: int) -> int:
        for pair in re.finditer("\r\n", text):
            if pair.start() >= position:
                break
            position += 1
        return position

    return in_original(start), in_original(start + len(wanted))


def _with_endings(new: str, text: str, start: int, end: int) -> str:
    """Lines that an edit keeps at either end keep their endings. Others end as the ones nearby."""
    old_lines, old_endings = NEWLINE.split(text[start:end]), NEWLINE.findall(text, start, end)
    *lines, last = NEWLINE.split(new)
    nearby = re.compile(r"\r?\n").search(text, start) or NEWLINE.search(text)
    endings = [nearby[0] if nearby else "\n"] * len(lines)
    if len(lines) == len(old_endings):
        endings = old_endings
    for places in (range(len(lines)), range(-1, -len(lines) - 1, -1)):
        for place, _ in zip(places, old_endings, strict=False):
            if lines[place] != old_lines[place if place >= 0 else place - 1]:
                break
            endings[place] = old_endings[place]
    return "".join(map(str.__add__, lines, endings)) + last
