"""Where an agent with no journal keeps its paused runs, until they finish."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from ..core.budget.ledger import Pool
from ..core.record import Record
from ..errors import AgentError, ConfigError
from ..run.options import ToolChoice


class Parked(NamedTuple):
    """A run, with the live objects that a journal could not have kept."""

    record: Record
    pool: Pool | None
    tool_choice: ToolChoice | None


class Parking:
    def __init__(self) -> None:
        self._runs: dict[str, Parked] = {}
        self._held: set[str] = set()
        self._lock = threading.Lock()

    def keep(self, record: Record, pool: Pool | None, tool_choice: ToolChoice | None) -> None:
        status = record.root.ended and record.root.ended.status
        if status == "paused":
            self._runs[record.run_id] = Parked(record, pool, tool_choice)
        elif status in ("completed", "wrapped_up"):
            self._runs.pop(record.run_id, None)

    def refuse_if_taken(self, run_id: str) -> None:
        if run_id in self._runs:
            raise ConfigError(f"The run id {run_id!r} is taken. Resume it, or choose another.")

    @contextmanager
    def hold(self, run_id: str) -> Iterator[Parked]:
        with self._lock:
            if run_id not in self._runs:
                raise ConfigError(
                    f"This agent has no paused run {run_id!r}. To resume other runs, or in another "
                    "process, give it a journal=SQLiteJournal(path)."
                )
            if run_id in self._held:
                raise AgentError(f"Run {run_id!r} is in progress elsewhere. Try when it stops.")
            self._held.add(run_id)
        try:
            yield self._runs[run_id]
        finally:
            self._held.remove(run_id)
