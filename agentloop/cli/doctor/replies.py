"""Check how a server's replies come: their reasoning, streaming, limit and continuation."""

from __future__ import annotations

from ...markup.families import trace_markers
from ...markup.musing import NO_PARSER, reads_like_thinking
from ...request import Prefill, Reply
from .probe import SUM, Finding, Probe

_PARSER_FIX = NO_PARSER[NO_PARSER.index("Neither") :]
_STARTS_OVER = "None needed: a cut reply is asked for again with more room."


def check_reasoning(plain: Reply, called: Reply, hosted: bool) -> Finding:
    reply = plain if plain.reasoning else called
    markers = trace_markers(reply.form) if reply.reasoning else None
    if markers and hosted:
        return Finding("ok", "reasoning", f"arrives inline, in {markers[0].strip()} tags")
    if markers:
        seen = f"inline, in {markers[0].strip()} tags: the server has no reasoning parser"
        return Finding("fail", "reasoning", seen, _PARSER_FIX)
    if reply.reasoning:
        return Finding(
            "ok",
            "reasoning",
            f"arrives in {'reasoning items' if reply.form == 'items' else reply.form}",
        )
    if any(not each.tool_calls and reads_like_thinking(each.text) for each in (plain, called)):
        return Finding("fail", "reasoning", NO_PARSER.partition(" Neither")[0], _PARSER_FIX)
    if tokens := plain.usage.reasoning_tokens:
        return Finding("ok", "reasoning", f"hidden by the server, which counted {tokens} tokens")
    fix = "If this model can reason, set an effort or turn thinking on in its chat template."
    return Finding("note", "reasoning", "none came", fix)


def check_streaming(probe: Probe, reply: Reply) -> Finding:
    if probe.batches > 1 or reply.usage.output_tokens < 8:
        return Finding("ok", "stream mode", "output arrives as it is made")
    fix = "Runaway thinking cannot be cut short here. Turn off buffering in the server or proxy."
    return Finding("note", "stream mode", "the reply arrives in one piece", fix)


def check_limit(cut: Reply) -> Finding:
    if cut.fault:
        return Finding("note", "output limit", f"a tiny limit failed: {cut.fault.message}")
    tokens = cut.usage.output_tokens
    if tokens > 20:
        fix = "Budgets cannot bound this server. Try Dialect(limit_field='max_completion_tokens')."
        return Finding("fail", "output limit", f"ignored: {tokens} tokens came", fix)
    if cut.usage.totals_estimated:
        return Finding(
            "note", "output limit", "obeyed, but no usage is reported, so it is estimated"
        )
    if not cut.truncated:
        return Finding("note", "output limit", "untested: the reply was shorter than a tiny limit")
    label = "labelled" if cut.finish_reason == "length" else "unlabelled, and seen by its count"
    return Finding("ok", "output limit", f"obeyed; a cut reply is {label}")


async def check_continuation(probe: Probe, cut: Reply, suggested: str | None) -> Finding:
    dialect = probe.model.dialect
    if dialect.prefill_checked and not dialect.prefill:
        seen = "the chat template ends the model's turn, so a reply cannot go on"
        return Finding("note", "continuation", seen, _STARTS_OVER)
    if not probe.model.info.continues:
        if probe.model.info.continues_answers:
            return Finding(
                "note", "continuation", "only a cut answer is gone on with; untested here"
            )
        fix = _STARTS_OVER
        if suggested and probe.model.api == "chat":
            fix = f"This looks like {suggested}, which can. Pass --provider {suggested}."
        return Finding("note", "continuation", "not used with this provider and API", fix)
    if not (cut.truncated and (cut.reasoning or cut.text)):
        return Finding("note", "continuation", "untested: there was no cut reply to go on from")
    prefill = Prefill(cut.reasoning, cut.text, bool(cut.text), cut.form)
    reply = await probe.ask(SUM, 32, prefill=prefill)
    if (
        probe.model.info.continues
        and not reply.fault
        and reply.usage.input_tokens > cut.usage.input_tokens
    ):
        return Finding("ok", "continuation", "a cut reply goes on where it stopped")
    fix = "Upgrade the server. Until then a cut reply is asked for again with more room."
    return Finding("note", "continuation", "refused or ignored", fix)
