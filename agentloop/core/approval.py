"""The rule of approvals, stated once.

A call that needs approval runs only on a decision that someone gave, about those arguments, in that
run and that folder. Each part of that is held in one way:

- Someone gave it: an approval is a `Decided` that follows the call's `Held`, and only an approver
  or a `resume` makes one. That a tool's rule waives approval is never recorded. The rule is asked
  again just before the call runs, since the step's other calls may have changed its answer.
- Those arguments: the state keeps its own copy of each open call, and hands out only copies.
  A decision that changes them holds the new ones, and they go when it does.
- That run: a call's id is unique in its run, and a journal lends a run's id to one caller.
- That folder: `Held` stores where the call would act, and its approval is good only there.
  Only a resume that says the run has moved holds it afresh.
"""

from typing import Literal

from ..messages import ToolCall
from .snapshot import Snapshot

Standing = Literal["needs_none", "to_review", "waiting", "approved", "denied", "approved_elsewhere"]
MAY_RUN = ("needs_none", "approved")


def standing(snapshot: Snapshot, call: ToolCall) -> Standing:
    calls = snapshot.state.calls
    held, decision = calls.held.get(call.id), calls.decisions.get(call.id)
    if held and decision:
        if not decision.approved:
            return "denied"
        is_here = held.folder in ("", folder_of(snapshot, call))
        is_under_way = call.id in calls.started and snapshot.spec.tools[call.name].is_agent
        return "approved" if is_here or is_under_way else "approved_elsewhere"
    if held:
        return "waiting" if call.id in snapshot.paused else "to_review"
    if snapshot.spec.tools[call.name].may_need_approval and call.id not in snapshot.waived:
        return "to_review"
    return "needs_none"


def folder_of(snapshot: Snapshot, call: ToolCall) -> str:
    """Where a call would act: in its toolkit's root, or else in the working directory."""
    return snapshot.spec.tools[call.name].folder or snapshot.folder
