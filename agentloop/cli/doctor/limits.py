"""Check what limits rest on: how a thought is ended, and what a last step will cost."""

from __future__ import annotations

from ...core.closing import is_spill
from ...core.pace import BRIEF_ANSWER, TELLING_TOKENS, pace_after
from ...models import Model
from ...request import PLAIN_TEMPLATE, Reply
from ...util.text import estimate_tokens
from .probe import SHORT_THOUGHT, SUM, Finding


def check_allowance(model: Model, answer: Reply) -> Finding:
    """`answer` is what `Probe.ask_briefly` got."""
    check = "thinking allowance"
    if not model.info.continues:
        if field := model.dialect.thinking_budget_field:
            return Finding("ok", check, f"sent as {field}, and watched in the stream")
        return Finding("ok", check, "agentloop hangs up at it, and asks with thinking lowered")
    if estimate_tokens(answer.reasoning) < SHORT_THOUGHT:
        return Finding("ok", check, "agentloop would close a long thought; this one was short")
    if answer.recanted or is_spill(answer.text):
        fix = "None needed: that counts as thought, and the model is asked with thinking off."
        return Finding("note", check, "the model thinks on in its answer after a close", fix)
    return Finding("ok", check, "agentloop closed a thought at a sentence's end, and it held")


def check_effort(model: Model) -> Finding | None:
    seen = f"'auto' {_AUTO_METHODS[model.info.auto_method]}"
    if not model.info.ignores_effort:
        return Finding("ok", "effort", seen)
    fix = "None needed: agentloop holds the thought to an allowance for each level."
    return Finding("note", "effort", f"the server ignores every level but 'none'; {seen}", fix)


_AUTO_METHODS = {
    "probes": "drafts calls and probes thoughts, by prefill and logprobs",
    "drafts": "keeps a call if two drafts without thinking agree",
    "efforts": "asks for a low effort after tools that worked",
}


def check_template_size(model: Model, reply: Reply) -> Finding | None:
    added = reply.usage.input_tokens - estimate_tokens(SUM)
    if reply.usage.totals_estimated or added <= PLAIN_TEMPLATE:
        return None
    seen = f"the server adds about {added} tokens to each prompt"
    if added <= model.info.template_tokens:
        return Finding("note", "hidden prompt", seen, "None needed: token limits allow for it.")
    fix = "A run allows for it after its first reply. Leave that much slack in a tight token limit."
    return Finding("note", "hidden prompt", seen, fix)


def check_speed(reply: Reply) -> Finding | None:
    pace = pace_after(reply, None)
    if not (pace and pace.writing) or reply.usage.output_tokens < TELLING_TOKENS:
        return None
    seen = (
        f"{1 / pace.writing:,.0f} tokens a second, so a time limit keeps "
        f"{pace.seconds_for(BRIEF_ANSWER):,.0f} s or more for the answer (half of it at most)"
    )
    return Finding("ok", "speed", seen)
