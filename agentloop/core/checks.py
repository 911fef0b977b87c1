"""What follows when a toolkit finds that the work is not done."""

from dataclasses import replace

from . import facts, prompts
from .snapshot import Snapshot

MOST_OBJECTIONS = 3
"""In a row, with no call between them."""
_MOST_FAILED_CHECKS = 6


def after_failed_check(snapshot: Snapshot, checked: facts.Checked, failure: str) -> facts.Checked:
    """Send the model back while it can still work. After that, its answer stands as unfinished."""
    state = snapshot.state
    can_work = not state.stop_reason and snapshot.working_seconds > 0
    has_tries = (
        len(state.objections) < MOST_OBJECTIONS and state.failed_checks < _MOST_FAILED_CHECKS
    )
    if can_work and has_tries:
        return facts.Checked(prompts.NOT_DONE.format(why=failure), check_failed=True)
    return replace(checked, check_failed=True)
