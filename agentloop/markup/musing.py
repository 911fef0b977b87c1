"""Signs that a reply is bare thinking, from a server with no reasoning parser.

They are English wording, so they earn one more request and a diagnosis. Only a text that also plans
a call to an offered tool, by its whole name, can fail a run.
"""

import re
from collections.abc import Collection

_ALOUD = re.compile(
    r"\s*(?:(?:okay|ok|alright|hmm|so|first|let's see)\W+)+|\s*thinking process:", re.I
)
_MUSING = re.compile(
    r"(?:the )?user (?:is asking|wants|asks|asked|says|said)|we need to (?:call|answer|respond)",
    re.I,
)
_PLANNING = re.compile(
    r"\b(?:I (?:should|need to|will|must)|I'll|let me(?! know)|we need to call|analy[sz]e the req)",
    re.I,
)

NO_PARSER = (
    "The reply has no tool calls and no reasoning field, and its content reads like a train of "
    "thought: the server has no reasoning parser. Neither the prompt nor the model is at fault. "
    "Start vLLM or SGLang with --reasoning-parser, or llama-server with "
    "--reasoning-format deepseek."
)


def reads_like_thinking(text: str) -> bool:
    """Whether a text opens as traces do, by talking about the user or to itself, and then plans."""
    aloud = _ALOUD.match(text[:200])
    rest = text[aloud.end() if aloud else 0 :][:2000].lstrip()
    to_itself = aloud and (
        ":" in aloud[0] or re.match(r"I need to|let me (think|see|figure)", rest, re.I)
    )
    to_someone = re.search(r"\byour?\b", rest[:300], re.I)
    return bool(((to_itself and not to_someone) or _MUSING.match(rest)) and _PLANNING.search(rest))


def plans_a_call(text: str, tools: Collection[str]) -> bool:
    """A name that is an ordinary word, such as "search", counts only where it is called a tool."""
    for name in tools:
        whole = rf"(?<![\w-]){re.escape(name)}(?![\w-])"
        as_a_tool = (
            rf"[`'\"]{whole}[`'\"(]|{whole}(?:\(| (?:tool|function)\b)|(?:tool|function) {whole}"
        )
        named = as_a_tool if name.isalpha() else whole
        if re.search(rf"\b(?i:call|use|invoke|run)\w*\b[^.!?\n]{{0,60}}?(?:{named})", text):
            return True
        if re.search(rf"\b(?i:call|invoke) {whole}", text):
            return True
    return False
