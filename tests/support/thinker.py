"""A simulated reasoning model: each question needs a set number of thinking tokens.

A token is four characters. With `continues`, a trailing assistant message is continued the way
llama-server does it; otherwise every request thinks from the start.
Made to stop thinking early, the model gives `early_answer`, which the benchmark scores apart.
"""

import random
from functools import cache

from wire import Say, limit, text_of, thinking_lowered

WORDS = [
    "so",
    "the",
    "sum",
    "of",
    "each",
    "case",
    "must",
    "hold",
    "if",
    "we",
    "try",
    "one",
    "more",
    "step",
    "and",
    "then",
    "check",
    "that",
    "value",
]
ANSWER_TOKENS = 10


@cache
def prose(tokens, seed):
    """Text of that many tokens that does not repeat itself."""
    pick = random.Random(seed)
    words = (pick.choice(WORDS) if i % 5 else str(pick.randrange(9999)) for i in range(tokens * 2))
    return " ".join(words)[: tokens * 4 - 1] + "."


class Thinker:
    """`needs` maps a question to its thinking tokens, or to None for a trace that loops for ever."""

    answer = "The considered answer is 42."
    early_answer = "The quick answer is about 40."

    def __init__(self, needs, continues=False, pace=0.0, most=32_768):
        self.needs, self.continues, self.pace, self.most = needs, continues, pace, most

    def trace(self, question):
        if self.needs[question] is None:
            return prose(300, question) + " Wait, let me check the list once more." * 40_000
        return prose(self.needs[question], question)

    def __call__(self, body):
        messages = body["messages"]
        asked = next(text_of(m["content"]) for m in messages if m["role"] == "user")
        question = max(
            (q for q in self.needs if asked.startswith(q)), key=len
        )  # notes may follow it
        trace, room = self.trace(question), min(limit(body) or self.most, self.most)
        prefill = messages[-1] if self.continues and messages[-1]["role"] == "assistant" else {}
        thought, said = prefill.get("reasoning_content") or "", text_of(prefill.get("content"))
        closed = said or body.get("continue_final_message") == "content"
        if not trace.startswith(thought) and not closed:
            rest = trace  # not its own words: it starts over
        else:
            rest = "" if closed or thinking_lowered(body) else trace[len(thought) :]
        answer = self.answer if rest or thought.startswith(trace) else self.early_answer
        answer = answer.removeprefix(said)
        tokens, finish = len(rest) // 4 + (ANSWER_TOKENS if answer else 1), "stop"
        if tokens > room:
            rest, answer, tokens, finish = rest[: room * 4], "", room, "length"
        if not body.get("stream"):  # a whole reply repeats the prefill; a stream does not
            rest, answer = thought + rest, said + answer
        message = {"role": "assistant", "content": answer, "reasoning_content": rest}
        return Say(message, finish, tokens, piece=64, pace=self.pace)
