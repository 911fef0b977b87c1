"""An agent's turns with one user, kept in its journal."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from .errors import ConfigError
from .history import Messages, Prompt
from .journal.base import Journal
from .result import OutputT, Result, result_of
from .run.config import AgentConfig
from .run.runnable import DepsT, Runnable
from .run.start import Launch


class Conversation(Runnable[OutputT, DepsT]):
    """What `agent.conversation(id)` returns. Each run is its next turn."""

    def __init__(self, id: str, config: Callable[[], AgentConfig], journal: Journal) -> None:
        if not (isinstance(id, str) and id and id.isprintable()):
            raise ConfigError(f"A conversation's id must be a line of text, not {id!r:.60}.")
        self.id, self._config, self._journal = id, config, journal

    @property
    def messages(self) -> Messages:
        """All of them, also those that the model now sees only as a summary."""
        return Messages(self._journal.recall(self.id, whole=True).messages)

    @property
    def latest(self) -> Result[Any] | None:
        """The last turn with any calls that await approval. Its output is JSON data."""
        if not (last := self._journal.recall(self.id).last):
            return None
        record = self._journal.record(last.run_id)
        return result_of(record, lambda _: record.root.output)

    def delete(self) -> None:
        self._journal.delete_conversation(self.id)

    def _launch(self) -> Launch:
        return Launch(self._config(), self._journal)

    async def _start(
        self, launch: Launch, prompt: Prompt, options: Mapping[str, Any]
    ) -> Result[OutputT]:
        return await launch.take_turn(self.id, prompt, options)
