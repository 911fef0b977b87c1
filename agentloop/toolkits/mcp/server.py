"""An MCP server as a toolkit."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Self

from ...errors import AgentError, ConfigError
from ...tools.tool import BaseTool
from ...tools.toolkit import Toolkit
from ...util.aio import loop_scope
from ...util.extras import needs_extra
from ...util.secrets import is_secret_name, keep_settings
from ...util.text import clip, listed
from .connection import Address, Connection
from .remote import RemoteTool, valid_names

_LONGEST_INSTRUCTIONS = 4000


class MCP(Toolkit):
    """A server's tools. It connects on first use, and closes with the event loop or `aclose`.

    Args:
        command: A program to start and talk to over stdio.
        url: A streamable HTTP endpoint.
        env: Variables for the program, which otherwise gets only the SDK's harmless few.
        cwd: The program's working directory.
        headers: Headers for the endpoint.
        prefix: Put before each tool's name, to keep two servers apart.
        timeout: Seconds for one call.
        only: The names of the tools to offer. By default, all.
        requires_approval: True, the names of the tools that do, or a function of a tool's name and,
            if it takes a second parameter, the call's arguments.
        on_demand: Send only the tools' names until the model loads them. By default, if many.
    """

    def __init__(
        self,
        *,
        command: Sequence[str] | None = None,
        url: str | None = None,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        headers: Mapping[str, str] | None = None,
        prefix: str = "",
        timeout: float = 300,
        only: Collection[str] | None = None,
        requires_approval: bool | Collection[str] | Callable[..., Any] = False,
        on_demand: bool | None = None,
    ) -> None:
        if bool(command) == bool(url) or isinstance(command, str):
            raise ConfigError(
                "MCP takes either command=['program', 'argument'] or url='https://…'."
            )
        if isinstance(only, str) or isinstance(requires_approval, str):
            raise ConfigError(
                "only and requires_approval take a list of names, such as ['commit']."
            )
        if cwd and not os.path.isdir(cwd):
            raise ConfigError(f"The MCP server's cwd, {cwd}, is not a folder.")
        with needs_extra("mcp"):
            import mcp  # noqa: F401
        env, headers = dict(env or {}), dict(headers or {})
        self._secrets = keep_settings(headers | {k: v for k, v in env.items() if is_secret_name(k)})
        folder = os.path.abspath(cwd) if cwd else None
        self._address = Address(list(map(str, command or ())), url, folder, env, headers)
        self._prefix, self._only, self._approval = prefix, only, requires_approval
        self._options = {"timeout": timeout, "on_demand": on_demand}
        self._listed: list[Any] | None = None
        self._tools: list[BaseTool] = []
        self._instructions = ""

    @classmethod
    def from_config(cls, path: str | os.PathLike[str], **options: Any) -> list[Self]:
        """The servers of an `mcpServers` file. Each one's name is the prefix of its tools.

        `options` hold for all of them, in place of what the file says.
        """
        from .config import servers_in

        return [cls(**given | options) for given in servers_in(Path(path).expanduser())]

    async def list_tools(self) -> list[BaseTool]:
        try:
            connection = await self._connected()
        except AgentError:
            if self._listed is None:
                raise
            return self._tools  # a server that has gone fails its calls, and not the whole run
        self._instructions = connection.instructions.strip()
        if (found := await connection.tools()) != self._listed:
            if self._listed is None:
                self._refuse_wrong_names([each.name for each in found], connection)
            self._tools, self._listed = self._as_tools(found), found
        return self._tools

    async def instructions(self) -> str:
        if self._listed is None:
            await self.list_tools()
        if not (said := self._instructions):
            return ""
        names = listed([each.name for each in self._tools], 3)
        return f"The server of the tools {names} says:\n{clip(said, _LONGEST_INSTRUCTIONS)}"

    async def aclose(self) -> None:
        if connection := loop_scope().values.pop(self, None):
            await connection.close()

    async def __aenter__(self) -> Self:
        await self._connected()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def _as_tools(self, found: list[Any]) -> list[BaseTool]:
        found = list({each.name: each for each in found}.values())
        names = valid_names([self._prefix + each.name for each in found])
        tools: list[BaseTool] = []
        for name, each in zip(names, found, strict=True):
            known_as = {name, each.name, self._prefix + each.name}
            if self._only is None or not known_as.isdisjoint(self._only):
                rule = self._rule(each.name, known_as)
                tools.append(
                    RemoteTool(name, each, self._call, requires_approval=rule, **self._options)
                )
        return tools

    def _rule(self, name: str, known_as: set[str]) -> bool | Callable[..., Any]:
        if not callable(rule := self._approval):
            return not known_as.isdisjoint(rule) if isinstance(rule, Collection) else bool(rule)
        takes_arguments = len(inspect.signature(rule).parameters) > 1
        return lambda arguments: rule(name, arguments) if takes_arguments else rule(name)

    def _refuse_wrong_names(self, names: list[str], connection: Connection) -> None:
        """A misspelt name would let a call run unasked. One like no other may be yet to come."""
        prefixed = [self._prefix + name for name in names]
        known = {*names, *prefixed, *valid_names(prefixed)}
        needing_approval = self._approval if isinstance(self._approval, Collection) else ()
        for name in {*(self._only or ()), *needing_approval} - known:
            has_no_tool = self._only and known.isdisjoint(self._only)
            is_misspelt = get_close_matches(name.lower(), [each.lower() for each in known], 1, 0.7)
            if is_misspelt or has_no_tool or not connection.tools_may_change:
                raise ConfigError(
                    f"The MCP server {self._address.name} has no tool {name!r}. "
                    f"Its tools are: {listed(names, 40)}."
                )

    async def _call(self, name: str, arguments: dict[str, Any]) -> Any:
        return await (await self._connected()).call(name, arguments)

    async def _connected(self) -> Connection:
        connections = loop_scope().values
        connection: Connection | None = connections.get(self)
        if connection is None or connection.closing.is_set():
            connection = connections[self] = Connection(self._address)
        await connection.ready.wait()
        if connection.failure:
            raise AgentError(connection.failure)
        return connection
