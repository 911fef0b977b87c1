"""Each model family's markup, as one row. The formats are those of vLLM 0.36 and SGLang 1.0.1."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, TypeVar, cast

from ..errors import ConfigError
from .grammars import NAME, Grammar, Json, Named, Nested, Python, Quoted, Tagged

Markers = tuple[str, str]
"""What opens a part and what closes it. In a tag that ends in ":", any suffix and ">" follow."""


@dataclass(frozen=True)
class Family:
    """How one family of models writes its traces, answers and calls."""

    name: str
    """Journals store it, as the form that a trace came in."""
    trace: Markers | None = None
    answer: Markers | None = None
    """The wrapper around an answer that follows this trace."""
    calls: Markers | None = None
    """What stands around one call or several. Some families have no closer: ""."""
    grammars: tuple[Grammar, ...] = (Json(),)
    models: str = ""
    """Found in the names of its models, to choose a prefill's tags when a server hides them."""

    def __post_init__(self) -> None:
        for markers in (self.trace, self.answer, self.calls):
            is_pair = isinstance(markers, tuple) and [type(each) for each in markers] == [str, str]
            if markers is not None and not (is_pair and markers[0]):
                raise ConfigError(f"A family's markers are (opener, closer), not {markers!r}.")
        if self.trace and not self.trace[1]:
            raise ConfigError("A family's trace needs a closer.")
        try:
            re.compile(self.models)
        except re.error as error:
            raise ConfigError(f"A family's models is a regular expression: {error}.") from None


def _tag(name: str) -> Markers:
    return f"<{name}>", f"</{name}>"


def _dsml(space: str) -> Tagged:
    tag = f"｜DSML｜{space}"
    kind = 'string="(?:(?P<text>true)|(?P<json>false))"'
    opens = rf'<{tag}parameter name="(?P<key>[^"]+)"(?: {kind})?>'
    return Tagged(f'<{tag}invoke name="{NAME}">', opens, f"</{tag}parameter>", f"</{tag}invoke>")


def _keys_and_values(prefix: str = "") -> Tagged:
    """GLM's form, which Hunyuan and LongCat took up."""
    end = r"(?::[^\s>]{1,24})?>"
    return Tagged(
        rf"(?:<tool_call{end}\s*)?{NAME}(?:\s*<tool_sep{end})?",
        rf"<{prefix}arg_key{end}(?P<key>[^<]+)</{prefix}arg_key{end}\s*<{prefix}arg_value{end}",
        f"</{prefix}arg_value{end}",
        f"</{prefix}tool_call{end}",
    )


_THINK = _tag("think")
_QWEN_CODER = Tagged(
    f"<function={NAME}>", "<parameter=(?P<key>[^>]+)>", "</parameter>", "</function>", pads=True
)
_INVOKE = Tagged(
    f"""<invoke name=["']?{NAME}["']?>""",
    """<parameter name=["']?(?P<key>[^"'>]+)["']?>""",
    "</parameter>",
    "</invoke>",
)
_DEEPSEEK_V3 = Named(
    rf"<｜tool▁call▁begin｜>(?:function<｜tool▁sep｜>)?{NAME}(?:<｜tool▁sep｜>|\s*```json)",
    r"(?:```\s*)?<｜tool▁call▁end｜>",
)
_KIMI_K2 = Named(
    rf"<\|tool_call_begin\|>\s*(?:functions\.)?{NAME}:\d+\s*<\|tool_call_argument_begin\|>",
    r"<\|tool_call_end\|>",
)
_KIMI_K3 = Tagged(
    rf'<\|open\|>call tool="{NAME}"[^<]{{0,64}}<\|sep\|>',
    r'<\|open\|>argument key="(?P<key>[^"]+)"'
    r'(?: type="(?:(?P<text>string)|(?P<json>\w+))")?<\|sep\|>',
    r"<\|close\|>argument<\|sep\|>",
    r"<\|close\|>call<\|sep\|>",
)
# The header between a gpt-oss call's name and its arguments. With the tokens stripped, a bare
# "json" may be all that is left of it, and may touch the name.
_HARMONY = Named(
    r"(?:functions\.)?(?P<name>[\w.-]{1,128}?)"
    r"(?:\s|<\|(?:channel|constrain|message)\|>|commentary|analysis|json|code)*+(?=\{)"
)
_M3 = "]<]minimax[>["
_ASSISTANT = "<|start|>assistant"
_FINAL = "<|channel|>final<|message|>"

FAMILIES: list[Family] = [
    # Qwen and Hermes, Qwen-Coder, GLM, Granite 3.1 and 4, and the many that follow them.
    Family(
        "think", _THINK, calls=_tag("tool_call"), grammars=(Json(), _QWEN_CODER, _keys_and_values())
    ),
    Family("thinking", _tag("thinking")),
    Family("thought", _tag("thought")),
    Family("reasoning-tag", _tag("reasoning")),
    Family("piped-think", ("<|think|>", "<|/think|>")),
    Family(
        "qwen-coder",
        calls=("<function=", ""),
        grammars=(replace(_QWEN_CODER, head=f"{NAME}>"), Named(f"{NAME}>", "</function>")),
    ),
    Family(
        "deepseek-v3",
        calls=("<｜tool▁calls▁begin｜>", "<｜tool▁calls▁end｜>"),
        grammars=(_DEEPSEEK_V3,),
    ),
    Family("deepseek-v3.2", calls=_tag("｜DSML｜function_calls"), grammars=(_dsml(""),)),
    Family("deepseek-v4", calls=_tag("｜DSML｜tool_calls"), grammars=(_dsml(""),)),
    Family("deepseek-v4.1", calls=_tag("｜DSML｜ calls"), grammars=(_dsml(" "),)),
    Family("kimi-vl", ("◁think▷", "◁/think▷"), models="kimi-(?:vl|dev)"),
    Family(
        "kimi-k2",
        calls=("<|tool_calls_section_begin|>", "<|tool_calls_section_end|>"),
        grammars=(_KIMI_K2,),
    ),
    Family(
        "kimi-k3",
        ("<|open|>think<|sep|>", "<|close|>think<|sep|>"),
        ("<|open|>response<|sep|>", "<|close|>response<|sep|>"),
        ("<|open|>tools<|sep|>", "<|close|>tools<|sep|>"),
        (_KIMI_K3,),
        "kimi-k3",
    ),
    Family("minimax-m2", calls=_tag("minimax:tool_call"), grammars=(_INVOKE,)),
    Family(
        "minimax-m3",
        _tag("mm:think"),
        None,
        (f"{_M3}<tool_call>", f"{_M3}</tool_call>"),
        (Nested(_M3),),
        "minimax-m3",
    ),
    Family(
        "gpt-oss",
        ("<|channel|>analysis<|message|>", "<|end|>"),
        (_ASSISTANT + _FINAL, "<|return|>"),
        (f"{_ASSISTANT}<|channel|>commentary to=", "<|call|>"),
        (_HARMONY,),
        "gpt-oss",
    ),
    Family(
        "gpt-oss-headed",
        (f"{_ASSISTANT}<|channel|>analysis<|message|>", "<|end|>"),
        (f"{_ASSISTANT}<|channel|>commentary<|message|>", "<|end|>"),
        (f"{_ASSISTANT}<|channel|>analysis to=", "<|call|>"),
        (_HARMONY,),
    ),
    Family(
        "gpt-oss-json",
        answer=(f"{_ASSISTANT}<|channel|>final <|constrain|>json<|message|>", "<|return|>"),
    ),
    Family("gpt-oss-to", calls=(f"{_ASSISTANT} to=", "<|call|>"), grammars=(_HARMONY,)),
    Family(
        "gpt-oss-at-once",
        None,
        (_FINAL, "<|return|>"),
        ("<|channel|>commentary to=", "<|call|>"),
        (_HARMONY,),
    ),
    Family("gpt-oss-stripped", ("analysis", "assistantfinal")),
    Family(
        "gpt-oss-stripped-call",
        ("analysis", "assistantcommentary"),
        calls=("to=functions.", ""),
        grammars=(_HARMONY,),
    ),
    Family(
        "gpt-oss-stripped-at-once",
        answer=("assistantfinal", ""),
        calls=("commentary to=functions.", ""),
        grammars=(_HARMONY,),
    ),
    Family(
        "gemma-4",
        ("<|channel>thought\n", "<channel|>"),
        None,
        ("<|tool_call>", "<tool_call|>"),
        (Quoted('<|"|>'),),
        "gemma-?4",
    ),
    Family(
        "functiongemma",
        calls=("<start_function_call>", "<end_function_call>"),
        grammars=(Quoted("<escape>"),),
    ),
    Family("gemma-3", calls=("```tool_code", "```"), grammars=(Python(),)),
    Family(
        "mistral",
        ("[THINK]", "[/THINK]"),
        calls=("[TOOL_CALLS]", ""),
        grammars=(Json(), Named(rf"{NAME}(?:\[CALL_ID\]\w+)?(?:\[ARGS\])?")),
        models="m[ai]g?istral|ministral|devstral",
    ),
    Family("llama-3", calls=("<|python_tag|>", ""), grammars=(Json(), Python())),
    Family("llama-4", calls=("<|python_start|>", "<|python_end|>"), grammars=(Python(),)),
    Family("granite-3.2", ("Here is my thought process:", "Here is my response:")),
    Family("granite-3.2-short", ("Here's my thought process:", "Here's my response:")),
    Family("granite-3", calls=("<|tool_call|>", "")),
    Family("granite-20b", calls=("<function_call>", "</function_call>")),
    Family("granite-3.3", _THINK, _tag("response")),  # and ERNIE
    Family("seed", _tag("seed:think"), None, _tag("seed:tool_call"), (_QWEN_CODER,), "seed-oss"),
    Family("hunyuan", _THINK, _tag("answer"), _tag("tool_calls"), (Json(), _keys_and_values())),
    Family(
        "hunyuan-4",
        ("<think:", "</think:"),
        None,
        ("<tool_calls:", "</tool_calls:"),
        (_keys_and_values(),),
    ),
    Family("olmo-3", calls=_tag("function_calls"), grammars=(Python(), _INVOKE)),
    Family("phi-4-mini", calls=("functools", "")),
    Family(
        "longcat",
        _tag("longcat_think"),
        None,
        _tag("longcat_tool_call"),
        (Json(), _keys_and_values("longcat_")),
        "longcat",
    ),
    Family(
        "cohere",
        ("<|START_THINKING|>", "<|END_THINKING|>"),
        ("<|START_RESPONSE|>", "<|END_RESPONSE|>"),
        ("<|START_ACTION|>", "<|END_ACTION|>"),
        models="command-[ar]",
    ),
    Family(
        "cohere-4", ("<|START_THINKING|>", "<|END_THINKING|>"), ("<|START_TEXT|>", "<|END_TEXT|>")
    ),
    Family("nemotron", calls=_tag("TOOLCALL")),
    Family(
        "lfm-2", calls=("<|tool_call_start|>", "<|tool_call_end|>"), grammars=(Python(), Json())
    ),
]

UNMARKED: tuple[Grammar, ...] = (Json(), Named(rf"(?:functions\.)?{NAME}(?::\d+)?"), Python())
"""Forms with no markers, or whose markers were stripped. They count only as a whole reply."""
END_MARKS = ("<|close|>message<|sep|>", "<|eom_id|>", "<|eot_id|>", "<|tool_response>", "<|end|>")


_Function = TypeVar("_Function", bound=Callable[..., Any])
_worked_out: list[Any] = []


def until_a_family_is_added(function: _Function) -> _Function:
    """Cache what is worked out from all the rows, since every reply needs it."""
    _worked_out.append(cache(function))
    return cast(_Function, _worked_out[-1])


def add_family(family: Family) -> None:
    """It comes before the others, and replaces one of its name."""
    FAMILIES[:] = [family, *(each for each in FAMILIES if each.name != family.name)]
    for each in _worked_out:
        each.cache_clear()


def trace_markers(form: str) -> Markers | None:
    """The markers of a trace that came in this form, if it came in the text."""
    return next((each.trace for each in FAMILIES if each.name == form), None)


def with_trace(form: str, trace: str, answer: str) -> str | None:
    """A turn as it came, if its markers are plain tags. Tokens are a template's to write."""
    markers = trace_markers(form)
    if not (markers and re.fullmatch(r"<[\w:]+>", markers[0])):
        return None
    return f"{markers[0]}\n{trace}\n{markers[1]}\n\n{answer}"


def family_of(model: str) -> str:
    """The form that a model's traces take, going by its name."""
    named = (each for each in FAMILIES if each.trace and each.models)
    return next((each.name for each in named if re.search(each.models, model, re.I)), "think")


def is_words(marker: str) -> bool:
    """Whether honest prose could begin with it."""
    return marker[0].isalpha()


def is_special_token(marker: str) -> bool:
    """Whether no one would write it but to mean it."""
    return bool(re.search(r"[|｜]|^\[/?[A-Z_]+\]$|^\]<\]|^assistant\w", marker))


@cache
def pattern_of(marker: str) -> str:
    has_suffix = marker.startswith("<") and marker.endswith(":")
    return re.escape(marker) + (r"[^\s<>]{1,24}>" if has_suffix else "")


class MarkerSet:
    """Finds any of some markers in text that comes in pieces."""

    def __init__(self, markers: Iterable[str]) -> None:
        self._markers = sorted(set(filter(None, markers)), key=len, reverse=True)
        self.pattern = re.compile("|".join(map(pattern_of, self._markers)) or "(?!)")
        self._starts = {marker[:end] for marker in self._markers for end in range(1, len(marker))}
        self._open_ended = tuple(m for m in self._markers if pattern_of(m) != re.escape(m))
        firsts = "".join({marker[0] for marker in self._markers})
        self._first = re.compile(f"[{re.escape(firsts)}\0]")
        self._longest = max(map(len, self._markers), default=0) + 25

    def may_be_in(self, text: str) -> bool:
        return bool(self._first.search(text))

    def marker_of(self, found: str) -> str:
        return next(marker for marker in self._markers if found.startswith(marker))

    def unfinished_at(self, text: str) -> int:
        """Where a marker that the next piece could finish begins; else the text's end."""
        for first in self._first.finditer(text, max(len(text) - self._longest, 0)):
            tail = text[first.start() :]
            if tail in self._starts or (tail.startswith(self._open_ended) and ">" not in tail):
                return first.start()
        return len(text)


@cache
def marker_set(*markers: str) -> MarkerSet:
    return MarkerSet(markers)


@until_a_family_is_added
def call_openers(*, with_words: bool = True) -> MarkerSet:
    openers = (each.calls[0] for each in FAMILIES if each.calls)
    return marker_set(*(each for each in openers if with_words or not is_words(each)))
