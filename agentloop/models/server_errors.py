"""What a server's error means: a form to stop using, a prompt too long, a wait, or the end."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from time import time
from typing import Any

from ..request import EFFORTS
from ..util.text import clip, printable
from .apis.encoder import Outgoing
from .providers import UNSIGNED_CALL

DialectChange = dict[str, Any]
"""Fields of the dialect to change."""

_USUAL_EFFORTS = ("low", "medium", "high")
_NO = (
    r"(?=.*(?:unsupported|not support|unknown|unrecogni[sz]ed|not (?:be )?(?:permitted|allowed)"
    r"|invalid|unexpected|extra|cannot|can't|incompatible|must be|should be|not configured|only ))"
)
_LIMIT = r"max(?:imum)?[_ ]?(?:completion|output|new)?[_ ]?tokens|output tokens|completion tokens"
_SETTING = r"(?:(?:parameter|argument|field|name|supplied|loc)\W+(?:body\W+)?{0}\b|^\W*{0}\b| {0}$)"
_TOOLS = r"(?:tools|(?:tool|function)[ _-](?:use|calling|calls))\b(?!\W?[\[.]\d)"
_NO_TOOLS = (
    r"(?!.*\bforc)"
    rf".*(?:(?:not support|n't support|endpoints found that support)\W+{_TOOLS}"
    rf"|{_TOOLS}\W+(?:param\w* )?(?:is |are )?(?:currently )?(?:not|un)(?: currently)? ?"
    r"(?:supported|enabled|available)(?!.*(?:effort|stream|logprobs|response_format|json))"
    r"|--tool-call-parser|--enable-auto-tool-choice|requires --jinja"
    r"|(?:unsupported|unknown|unrecogni[sz]ed) (?:request )?(?:param|argument|field)[\w ]*\W+"
    r"tools\b(?!\W?[\[.]\d))"
)
_NO_TOOL_TURNS = _NO + r".*(?:role\W+tool\b|\btool\W+role|roles are supported)"
_FROM_TEMPLATE = re.compile(
    "must alternate|roles are supported|prefill|--jinja|reasoning.effort|at the beginning"
)
_NO_IMAGES = (
    r"(?=.*(?:image|multi.?modal|vision)).*(?:not an? (?:multi.?modal|vision)|only supports? text"
    r"|(?:not|n't) support|unsupported content|unknown variant|not supported|no endpoints found)"
)
_LATE_SYSTEM = (
    r"(?=.*system).*(?:at the (?:beginning|start)|(?:be|as) the first|only.*first|after role)"
)
_NAMED_WAIT = re.compile(r"(?:try again|retry) (?:in|after) ((?:\d+(?:\.\d+)? ?[a-z]+ ?){1,3})")
_SECONDS_IN = {"ms": 0.001, "mil": 0.001, "s": 1, "m": 60, "h": 3600}
_OVERFLOW = re.compile(
    r"context[_ ]length|context size|context window|context limit|exceed_context|max_model_len"
    r"|reduce the length of the messages|prompt is too long|maximum prompt length"
    r"|range of input length|token limit: "
    r"|maximum number of tokens allowed|exceeded model token limit|tokens \+ .?max_new_tokens"
    r"|\b1261\b|request too large.*limit \d+"
)
_WINDOW = re.compile(
    r"(?:maximum \w+ length (?:is|of)|context size \(|max_model_len[=a-z_ ]*|tokens allowed \("
    r"|input length should be \[1,|token limit:|must be <=|\): limit|n_ctx\W+|context length of"
    r"|context length \(|context limit: \d+ \+ \d+ >)\s*(?:only )?(\d+)"
    r"|(\d+) maximum(?: context length|\b)"
)
_PROMPT = re.compile(
    r"(\d+) (?:tokens )?(?:in the messages|input tokens|from the input|in your prompt"
    r"|of text input)|(?:request \(|resulted in |too long: |prompt contains |input token count \("
    r"|context limit: |the input \(|given: )(\d+)"
)
_EMPTY_ACCOUNT = re.compile(
    r"insufficient[_ ](?:quota|balance|credit|funds)|exceeded your current quota(?!.*retry in)"
    r"|credit balance|out of credits|billing_hard_limit|\b1113\b"
)


@dataclass
class Refusal:
    status: int
    message: str
    text: str
    """The message with its codes, in lower case, for matching."""
    retry_after: float | None = None
    should_retry: str | None = None

    @classmethod
    def read(cls, status: int, body: Any, headers: Mapping[str, str]) -> Refusal:
        """Make sense of an error body of any shape. Status 200 means it came in the reply."""
        error = _error_object(body)
        message = _message(error)
        codes = [error.get(key) for key in ("status_code", "code", "type", "param")]
        if status == 200:
            fallback = 400 if "invalid_request_error" in codes else 500
            fallback = 429 if "rate_limit" in str(codes) else fallback
            status = next((c for c in codes if isinstance(c, int) and 400 <= c < 600), fallback)
        telling = (str(c)[:100] for c in codes if c and c not in (status, "invalid_request_error"))
        text = re.sub(r"https?://\S+", "", " ".join([message, *telling]))
        text = re.sub(r"(?<=\d),(?=\d{3}\b)", "", text.lower())
        delay = re.search(r"retryDelay\W+(\d{1,6})", str(error.get("details"))[:8000])  # Gemini
        wait = float(delay[1]) if delay else _retry_after(headers)
        wait = _named_wait(text) if wait is None else wait
        return cls(status, message, text, wait, headers.get("x-should-retry"))

    @property
    def is_cut_off(self) -> bool:
        return "output limit was reached" in self.text

    @property
    def is_bad_call(self) -> bool:
        return "tool_use_failed" in self.text or "failed to parse tool call" in self.text

    @property
    def is_overflow(self) -> bool:
        too_large = self.status == 413 or "request too large" in self.text
        return too_large or (self.status != 429 and bool(_OVERFLOW.search(self.text)))

    @property
    def window(self) -> int | None:
        return _number(_WINDOW, self.text)

    @property
    def prompt_tokens(self) -> int | None:
        return None if "at least" in self.text else _number(_PROMPT, self.text)

    @property
    def is_out_of_money(self) -> bool:
        if self.status == 429 and self.retry_after is not None and "insufficient" not in self.text:
            return False
        if "allocated quota" in self.text and "free" not in self.text:  # DashScope's throttle
            return False
        return self.status == 402 or bool(_EMPTY_ACCOUNT.search(self.text))

    @property
    def passes(self) -> bool:
        if self.is_out_of_money or self.should_retry == "false":
            return False
        server_fault = self.status >= 500 and self.status != 501
        return server_fault or self.status in (408, 409, 425, 429) or self.should_retry == "true"

    def dialect_change(self, sent: Outgoing) -> DialectChange | None:
        """A change of dialect that would have avoided this refusal."""
        # llama-server reports its chat template's complaints as 500s.
        from_template = self.status == 500 and _FROM_TEMPLATE.search(self.text)
        no_route = self.status == 404 and re.search(
            "support (?:tool use|image)", self.text
        )  # OpenRouter
        if self.status not in (400, 402, 413, 415, 422, 501) and not (from_template or no_route):
            return None
        for pattern, learn in _CHANGES:
            change = learn(self, sent) if re.match(pattern, self.text) else None
            if change and any(getattr(sent.dialect, name) != new for name, new in change.items()):
                return change
        return None


def _error_object(body: Any) -> dict[str, Any]:
    body = body[0] if isinstance(body, list) and body else body
    error = body.get("error") or body if isinstance(body, dict) else body
    return error if isinstance(error, dict) else {"message": error}


def _message(error: dict[str, Any]) -> str:
    message = str(error.get("message") or error.get("detail") or error)
    if isinstance(extra := error.get("metadata"), dict) and extra.get("raw"):
        message += f": {extra['raw']}"
    return clip(" ".join(printable(message[:8000]).split()), 1000)


def _rename_limit(refusal: Refusal, sent: Outgoing) -> DialectChange | None:
    if "max_tokens" in sent.settings and "max_completion_tokens" in refusal.text:
        return {"limit_field": "max_completion_tokens"}
    return {"limit_field": "max_tokens"} if "max_completion_tokens" in sent.settings else None


def _lower_limit(refusal: Refusal, sent: Outgoing) -> DialectChange | None:
    asked = sent.request.max_tokens
    if (credit := _number(re.compile(r"can only afford (\d+)"), refusal.text)) is not None:
        # Less than all of it, since the credit shrinks with each request.
        return {"max_output_tokens": credit // 2} if 32 <= credit < asked else None
    if refusal.window and refusal.is_overflow:
        return None
    numbers = [int(n) for n in re.findall(r"(?<![\w.-])\d{2,9}(?![\w-])", refusal.text, re.A)]
    if stated := max((n for n in numbers if 16 < n < asked and n != refusal.status), default=0):
        return {"max_output_tokens": stated - ("exclusive" in refusal.text)}
    return {"max_output_tokens": asked // 4} if asked > 1024 else None


def _amend_efforts(refusal: Refusal, sent: Outgoing) -> DialectChange | None:
    switch = _switch_sent(sent)
    if not (sent.effort or switch):
        return None
    named = [e for e in EFFORTS if e != sent.effort and re.search(rf"\b{e}\b", refusal.text)]
    if not named and (switch or re.search(rf"\b{sent.effort}\b|disabled|mandatory", refusal.text)):
        known = sent.dialect.efforts or _USUAL_EFFORTS
        named = [effort for effort in known if effort != (sent.effort or "none")]
    return {"efforts": tuple(named), "dropped": sent.dialect.dropped | switch}


def _keep_thinking(refusal: Refusal, sent: Outgoing) -> DialectChange | None:
    """Many models cannot stop thinking, and their servers say so in any words or none."""
    switch = _switch_sent(sent)
    if (
        refusal.status not in (400, 422)
        or refusal.is_overflow
        or not (switch or sent.effort == "none")
    ):
        return None
    efforts = tuple(effort for effort in sent.dialect.efforts or _USUAL_EFFORTS if effort != "none")
    return {"efforts": efforts, "dropped": sent.dialect.dropped | switch}


def _switch_sent(sent: Outgoing) -> set[str]:
    """The fields with which this request turned thinking off."""
    is_off = sent.request.hurried or sent.request.effort == "none"
    return sent.dialect.thinking_off.keys() & sent.settings.keys() if is_off else set()


def _leave_out_images(refusal: Refusal, sent: Outgoing) -> DialectChange | None:
    """A user's own image is the task, so a model that cannot see it must fail."""
    from_tools = any(each.images and each.role == "tool" for each in sent.request.messages)
    return {"takes_images": False} if from_tools else None


def _drop_field(refusal: Refusal, sent: Outgoing) -> DialectChange | None:
    dialect = sent.dialect
    optional = {
        "stream_options": "stream_options|include_usage",
        "include": _SETTING.format("include") + "|encrypted content",
        "store": _SETTING.format("store"),
        "return_prompt_text": "return_prompt_text",
        **{
            key: rf"\b{key}\b"
            for key in (dialect.thinking_budget_field, *dialect.thinking_off, *dialect.with_tools)
            if key
        },
    }
    refused = {k for k, p in optional.items() if k in sent.settings and re.search(p, refusal.text)}
    if "summary" in sent.settings.get("reasoning", ()) and re.search(
        r"summar|'reasoning'", refusal.text
    ):
        refused.add("reasoning.summary")
    return {"dropped": dialect.dropped | refused}


def _weaken_forcing(refusal: Refusal, sent: Outgoing) -> DialectChange | None:
    if sent.request.tool_choice == "auto":
        return None
    if sent.request.tool_choice == "none":
        return {"takes_none": False}
    hopeless = sent.request.tool_choice == "required" or re.search("think|reason", refusal.text)
    return {"forcing": "none" if hopeless else "required"}


def _send_tools_as_text(refusal: Refusal, sent: Outgoing) -> DialectChange | None:
    dialect, request = sent.dialect, sent.request
    if dialect.tool_format == "native":
        return None
    if request.tools:
        return {"tool_format": "text", "takes_tools": False}
    return _send_calls_as_text(refusal, sent)


def _send_calls_as_text(refusal: Refusal, sent: Outgoing) -> DialectChange | None:
    has_calls = any(message.tool_calls for message in sent.request.messages)
    return {"tool_format": "text"} if has_calls and sent.dialect.tool_format == "auto" else None


def _alternate_roles(refusal: Refusal, sent: Outgoing) -> DialectChange | None:
    # A template that complains even of alternating turns knows no tool role.
    if sent.dialect.alternating_roles:
        return _send_calls_as_text(refusal, sent)
    return {"alternating_roles": True}


def _withhold_reasoning(refusal: Refusal, sent: Outgoing) -> DialectChange | None:
    sent_any = sent.dialect.reasoning_back == "always" or any(
        message.reasoning for message in sent.request.messages
    )
    return {"reasoning_back": "never"} if sent_any and not sent.request.prefill else None


def _do_without_logprobs(refusal: Refusal, sent: Outgoing) -> DialectChange | None:
    if not (sent.request.trial and sent.dialect.auto_method == "probes"):
        return None
    only_in_streams = sent.dialect.streams and "stream" in refusal.text
    return {"streams_logprobs" if only_in_streams else "gives_logprobs": False}


def _stop_trials(refusal: Refusal, sent: Outgoing) -> DialectChange | None:
    refused = refusal.status in (400, 422) and not refusal.is_overflow
    return {"takes_trials": False} if refused and sent.request.trial else None


def _stop_prefilling(refusal: Refusal, sent: Outgoing) -> DialectChange | None:
    named = re.search("prefill|continue_final|assistant", refusal.text)
    refused = named or (refusal.status in (400, 422) and not refusal.is_overflow)
    return {"prefill": None} if sent.request.prefill and refused else None


def _stop_sending_none(refusal: Refusal, sent: Outgoing) -> DialectChange | None:
    refused = refusal.status in (400, 422) and not refusal.is_overflow
    return {"takes_none": False} if refused and sent.request.tool_choice == "none" else None


def _set(**change: Any) -> Callable[[Refusal, Outgoing], DialectChange]:
    return lambda refusal, sent: change


# The first row that matches and changes something is the one that is applied.
_CHANGES: tuple[tuple[str, Callable[[Refusal, Outgoing], DialectChange | None]], ...] = (
    (r"(?=.*(?:instead|unsupported|not support|unknown|unrecogni|extra)).*max_c", _rename_limit),
    (r".*can only afford", _lower_limit),
    (
        rf"(?!.*(?:context[_ ](?:length|size)|must be greater|at least \d+\W*$))"
        rf"(?=.*(?:{_LIMIT})).*"
        r"(?:too (?:large|high|big)|range|exceed|greater|less|at most"
        r"|maximum|fewer|lower|reduce|between|\[1,|[<>])",
        _lower_limit,
    ),
    (r".*(?:logprobs|n_probs)", _do_without_logprobs),
    (_NO_TOOLS, _send_tools_as_text),
    (_NO + r".*tool.choice", _weaken_forcing),
    (_NO, _drop_field),
    (
        r"(?=.*reasoning_content).*(?:missing|must be passed back|required)",
        _set(reasoning_back="always"),
    ),
    (_NO + r".*(?:effort|support thinking|reasoning is mandatory|be disabled)", _amend_efforts),
    (_NO_IMAGES, _leave_out_images),
    (_LATE_SYSTEM, _set(system_comes_first=True)),
    (r".*missing a thought.signature", _set(unsigned_call=UNSIGNED_CALL)),
    (_NO + r".*(?<![\w-])(?:reasoning|encrypted.content)(?!.effort)", _withhold_reasoning),
    (_NO + r".*\bstream(?:ing)?\b", _set(streams=False)),
    (_NO + r"(?=.*role).*'system'", _set(system_role="developer")),
    (r".*(?:roles must alternate|role 'user' after role 'tool')", _alternate_roles),
    (_NO_TOOL_TURNS, _send_calls_as_text),
    (r"(?=.*call id).*length of 9", _set(short_call_ids=True)),
    (r"", _stop_trials),
    (r"", _stop_sending_none),
    (r"", _stop_prefilling),
    (r"", _keep_thinking),
)


def _number(pattern: re.Pattern[str], text: str) -> int | None:
    found = pattern.search(text)
    return int(next(filter(None, found.groups()))) if found else None


def _named_wait(text: str) -> float | None:
    """From words such as "try again in 1m2.5s"."""
    named = _NAMED_WAIT.search(text)
    parts = re.findall(r"(\d+(?:\.\d+)?) ?(ms|mil|s|m|h)", named[1]) if named else []
    return sum(float(number) * _SECONDS_IN[unit] for number, unit in parts) if parts else None


def _retry_after(headers: Mapping[str, str]) -> float | None:
    with suppress(KeyError, ValueError):
        return max(0, float(headers["retry-after-ms"]) / 1000)
    with suppress(KeyError, ValueError):
        return max(0, float(headers["retry-after"]))
    with suppress(KeyError, ValueError, OverflowError):
        return max(0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time())
    return None
