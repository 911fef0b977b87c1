"""Judge a reply: accept it, choose a remedy, or give up."""

from __future__ import annotations

import re

from ...request import Reply
from .. import prompts
from ..effort import effort_of
from ..snapshot import Snapshot
from ..trials import after_pause, after_trial
from .actions import Verdict, close_thought, exhausted, partial_answer, recover
from .failed import after_dropped_prompt, after_fault
from .finished import after_clean_stop
from .truncated import after_cut, after_restart

_ENDED = re.compile(r"[.!?。！？`})\]]\s*\Z")


def judge(snapshot: Snapshot) -> Verdict:
    state, reply = snapshot.state, snapshot.state.reply
    assert reply and state.request
    trial = state.request.trial
    if reply.fault and not (trial and reply.fault.kind == "bad_call"):
        return after_fault(snapshot, reply.fault)
    if (before := state.request.summary_before) is not None:
        return state.context.summary(before, reply.text.strip())
    if reply.hung_up == "seconds":
        return _after_time_ran_out(snapshot)
    if state.prompt_dropped:
        return after_dropped_prompt(snapshot, reply)
    if trial:
        return after_trial(snapshot, reply, trial)
    if _lost_its_place(snapshot, reply) or _added_nothing(snapshot, reply):
        return after_restart(snapshot, reply)
    if reply.hung_up == "pause":
        return after_pause(snapshot)
    if reply.hung_up == "prose":
        return _after_prose_in_place_of_a_call(snapshot)
    if reply.hung_up in ("repetition", "allowance"):
        return close_thought(snapshot, reply.hung_up, reply.hung_up_because)
    if reply.truncated:
        return after_cut(snapshot, reply)
    return after_clean_stop(snapshot, reply)


def _after_time_ran_out(snapshot: Snapshot) -> Verdict:
    if snapshot.state.stop_reason or snapshot.seconds <= 0:
        return partial_answer(snapshot, "seconds") or exhausted(snapshot, "seconds")
    return recover(snapshot, "seconds", "wrap_up", keep="trace")


def _after_prose_in_place_of_a_call(snapshot: Snapshot) -> Verdict:
    """A call that is begun for a model that has not thought at all is likely to be a poor one."""
    state, detail = snapshot.state, "It began to explain, and must act."
    may_think = effort_of(state) != "none" and not state.turn.times("choice_ignored")
    if may_think and not state.draft()[0].strip():
        opening = prompts.THINK_NOW
        return recover(snapshot, "choice_ignored", "continue", detail, "nothing", opening=opening)
    return close_thought(snapshot, "choice_ignored", detail)


def _lost_its_place(snapshot: Snapshot, reply: Reply) -> bool:
    """A reply that began afresh will do, if it is whole and no text of another has been shown."""
    is_unfinished = reply.truncated or reply.hung_up
    return reply.restarted and bool(snapshot.state.turn.text or is_unfinished)


def _added_nothing(snapshot: Snapshot, reply: Reply) -> bool:
    """The cut fell on the answer's very end, or else the server took it for a finished turn.

    It is believed if the server had said so too, or else a second time, after a whole sentence.
    """
    turn = snapshot.state.turn
    if not turn.text or reply.text or reply.tool_calls or reply.recanted:
        return False
    is_second = turn.times("continuation_ignored") and _ENDED.search(turn.text)
    return not (is_second or (turn.ended_by_itself and not reply.truncated))
