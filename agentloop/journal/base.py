"""What a run needs of a journal."""

from __future__ import annotations

from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol, runtime_checkable

from ..core.conversation import Recalled
from ..core.facts import Entry
from ..core.record import Record
from ..errors import AgentError, ConfigError


class Log(Protocol):
    """One run's entries, lent to one caller."""

    record: Record
    """The entries that were stored before it was opened, folded."""
    live: Any
    """What the caller would like back on a resume. Only memory can keep it; else it is None."""

    def append(self, entry: Entry) -> None:
        """Only queues, so that storing a fact and folding it share no await."""

    async def flush(self) -> None:
        """Return once all that was appended would outlast a kill."""


@runtime_checkable
class Journal(Protocol):
    def open(self, run_id: str, *, new: bool) -> AbstractAsyncContextManager[Log]:
        """Take a run for this caller alone. Leaving flushes, even if the caller was cancelled."""

    def record(self, run_id: str) -> Record: ...

    def delete(self, run_id: str) -> None: ...

    def hold(self, conversation_id: str) -> AbstractAsyncContextManager[None]:
        """Wait for a conversation's turn in progress, and keep any other from starting."""

    async def conversation_of(self, run_id: str) -> str | None:
        """The stored conversation that a run is a turn of."""

    def recall(self, conversation_id: str, *, whole: bool = False) -> Recalled: ...

    def delete_conversation(self, conversation_id: str) -> int:
        """Returns how many turns it had."""


class RunBusy(AgentError):
    """Another process or task holds the run."""

    @classmethod
    def of(cls, run_id: str) -> RunBusy:
        return cls(f"Run {run_id!r} is in progress elsewhere. Try when it stops.")


def id_is_taken(run_id: str) -> ConfigError:
    return ConfigError(f"The run id {run_id!r} is taken. Resume it, or choose another.")


def is_needed(run_id: str, conversation_id: str) -> ConfigError:
    return ConfigError(
        f"Run {run_id!r} is a turn of the conversation {conversation_id!r}, and later turns rest "
        "on it. Delete the whole conversation."
    )
