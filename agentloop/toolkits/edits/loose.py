"""Find a passage that was copied with other whitespace, or with characters that look alike.

Both texts are read as tokens: words, marks and line breaks. The tokens must be the same, so a
passage with one wrong word never matches.
"""

import re
import unicodedata
from collections.abc import Iterator
from itertools import accumulate

TOKEN = r"[\w\u0300-\u036f\u00ad\u200b-\u200d]+|\S"
_TOKEN_OR_BREAK = re.compile(rf"{TOKEN}|\n\s*")
_LOOK_ALIKES = str.maketrans(
    dict.fromkeys("‘’‚‛′", "'")
    | dict.fromkeys("“”„‟″", '"')
    | dict.fromkeys("‐‑‒–—―−", "-")
    | dict.fromkeys("\u00ad\u200b\u200c\u200d", "")
)
_WORD = re.compile(r"\w+")


def loose_matches(text: str, old: str) -> Iterator[tuple[int, int]]:
    """Each place where `old` may stand, from its first token to its last. Places may overlap."""
    wanted = [_plain(token) for token in _TOKEN_OR_BREAK.findall(old.strip())]
    if not wanted:
        return
    tokens = list(_TOKEN_OR_BREAK.finditer(text))
    spaced, needle = f" {' '.join(_plain(token[0]) for token in tokens)} ", f" {' '.join(wanted)} "
    index, counted, position = 0, 0, spaced.find(needle)
    while position >= 0:
        index, counted = index + spaced.count(" ", counted, position), position
        last = index + len(wanted) - 1
        begins_line = index == 0 or tokens[index - 1][0][0] == "\n"
        ends_line = last + 1 == len(tokens) or tokens[last + 1][0][0] == "\n"
        if _fits_its_lines(old, begins_line, ends_line):
            yield tokens[index].start(), tokens[last].end()
        position = spaced.find(needle, position + 1)


def _plain(token: str) -> str:
    if token[0] == "\n":
        return "\n"
    return token if token.isascii() else unicodedata.normalize("NFC", token.translate(_LOOK_ALIKES))


def _fits_its_lines(old: str, begins_line: bool, ends_line: bool) -> bool:
    """An indented `x = 1` does not mean the end of `self.x = 1`."""
    before, after = old[: len(old) - len(old.lstrip())], old[len(old.rstrip()) :]
    return (begins_line or before in ("", " ")) and (ends_line or "\n" not in after)


def nearest_lines(lines: list[str], old: str) -> range:
    """The lines that share the most words with `old`. Empty if none shares any."""
    wanted, height = set(_WORD.findall(old.lower())), old.strip().count("\n") + 1

    def likeness(line: str) -> float:
        words = set(_WORD.findall(line.lower()))
        return len(words & wanted) ** 2 / len(words) if words else 0

    sums = [0, *accumulate(map(likeness, lines))]
    height = min(height, len(lines))
    best = max(range(len(lines) - height + 1), key=lambda at: sums[at + height] - sums[at])
    return range(best, best + height if sums[-1] else best)
