"""The three ways to start a run, which an agent and a conversation share.

Each has two signatures, so that a type checker asks for `deps` only of an agent with a `deps_type`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Generic, Unpack, overload

from typing_extensions import TypeVar

from ..history import Prompt
from ..result import OutputT, Result
from ..util.sync import run_blocking
from .options import RunOptions
from .start import Launch
from .stream import RunStream

DepsT = TypeVar("DepsT", default=None)


class Runnable(ABC, Generic[OutputT, DepsT]):
    @overload
    async def run(
        self: Runnable[OutputT, None], prompt: Prompt, *, deps: Any = ..., **o: Unpack[RunOptions]
    ) -> Result[OutputT]: ...
    @overload
    async def run(
        self, prompt: Prompt, *, deps: DepsT, **o: Unpack[RunOptions]
    ) -> Result[OutputT]: ...
    async def run(self, prompt: Prompt, **options: Any) -> Result[OutputT]:
        """Run to the end, or to a call that needs approval."""
        return await self._start(self._launch(), prompt, options)

    @overload
    def run_sync(
        self: Runnable[OutputT, None], prompt: Prompt, *, deps: Any = ..., **o: Unpack[RunOptions]
    ) -> Result[OutputT]: ...
    @overload
    def run_sync(
        self, prompt: Prompt, *, deps: DepsT, **o: Unpack[RunOptions]
    ) -> Result[OutputT]: ...
    def run_sync(self, prompt: Prompt, **options: Any) -> Result[OutputT]:
        return run_blocking(lambda: self.run(prompt, **options))

    @overload
    def stream(
        self: Runnable[OutputT, None], prompt: Prompt, *, deps: Any = ..., **o: Unpack[RunOptions]
    ) -> RunStream[OutputT]: ...
    @overload
    def stream(
        self, prompt: Prompt, *, deps: DepsT, **o: Unpack[RunOptions]
    ) -> RunStream[OutputT]: ...
    def stream(self, prompt: Prompt, **options: Any) -> RunStream[OutputT]:
        return RunStream(launch := self._launch(), lambda: self._start(launch, prompt, options))

    @abstractmethod
    def _launch(self) -> Launch: ...

    @abstractmethod
    async def _start(
        self, launch: Launch, prompt: Prompt, options: Mapping[str, Any]
    ) -> Result[OutputT]: ...
