"""End a thought for the model, and notice when it thinks on regardless.

A thought that is cut in mid-sentence derails a model: it finishes the sentence in its answer, and
goes on musing there. So a thought is taken back to its last whole sentence and given a closing one.
"""

import re

from ..util.markdown import find_code, masked

# Not the dot in "3.5", after "e.g" or after the number of an item in a list.
_SENTENCE_END = re.compile(
    r"(?<!\.\w)(?<!\n\d)(?<!\n\d\d)[.!?]+[\"')*]*(?=\s)|(?<!\d)[.!?]\Z|[。！？]|(?<=[^\s:])(?=\n\n)"
    r"|(?<=\.\d)\.(?=\s)"
)
_LONGEST_SENTENCE = 600
_CLAUSE_START = r"(?:^\s*|[.!?,\n]\s+|[。！？，\n])"
_HESITATION = (
    r"(?:but |oh,? |no,? )?wait[,.!]|hm+\b|alternatively,|okay, so|let me (?!know)|let's see"
    r"|the user\b|等等|嗯|让我"
)
_HESITATES = re.compile(f"{_CLAUSE_START}(?:{_HESITATION})", re.IGNORECASE)
_SELF_TALK = re.compile(
    rf"{_CLAUSE_START}(?:{_HESITATION}|actually,|maybe I\b|I (?:need to|should|remember|think)\b)",
    re.IGNORECASE,
)
_TO_THE_READER = re.compile(r"\byour?\b|[你您]", re.IGNORECASE)
_TELLING_SELF_TALK = 3
SPILL_SAMPLE = 800
"""How many of an answer's first characters are examined."""


def whole_sentences(text: str) -> str:
    """The text up to the end of its last sentence. Empty if none ends nearby."""
    ends = _SENTENCE_END.finditer(text, max(len(text) - _LONGEST_SENTENCE, 0))
    return text[: max((end.end() for end in ends), default=0)]


def closed(trace: str, closing: str) -> str:
    """A trace as the model might have ended it."""
    if not trace.strip():
        return "\n"
    return f"{whole_sentences(trace) or trace.rstrip() + '...'}\n\n{closing}\n"


def is_spill(answer: str) -> bool:
    """Whether an answer reads like more of the thought that was just shut.

    Only a late closing tag can prove that, by when the tokens are spent. So wording is trusted
    here, but only ever to earn one more request.
    """
    start = answer[:SPILL_SAMPLE]
    prose = masked(start, find_code(start))
    if _TO_THE_READER.search(prose) or not _HESITATES.search(prose):
        return False
    return len(_SELF_TALK.findall(prose)) >= _TELLING_SELF_TALK
