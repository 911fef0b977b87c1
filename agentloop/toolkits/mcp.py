"""The tools of an MCP server, through the official SDK."""

from __future__ import annotations

import asyncio
import contextvars
import json
import os
import re
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import Any, Self

from ..context import RunContext
from ..errors import AgentError, ConfigError
from ..markup.arguments import fitted
from ..messages import Image
from ..request import ToolSchema
from ..tools.json_schema import inlined
from ..tools.tool import BaseTool, ToolError
from ..util.aio import loop_scope
from ..util.extras import needs_extra
from ..util.secrets import is_secret_name, keep_settings, without_secrets
from ..util.text import printable

_CONNECT_SECONDS = 60


class MCP:
    """A server's tools. It connects on first use, and closes with the event loop or `aclose`.

    Args:
        command: A program to start and talk to over stdio.
        url: A streamable HTTP endpoint.
        env: Variables for the program, which otherwise gets only the SDK's harmless few.
        headers: Headers for the endpoint.
        prefix: Put before each tool's name, to keep two servers apart.
        timeout: Seconds for one call.
    """

    def __init__(
        self,
        *,
        command: Sequence[str] | None = None,
        url: str | None = None,
        env: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
        prefix: str = "",
        timeout: float = 300,
        requires_approval: bool = False,
    ) -> None:
        if bool(command) == bool(url) or isinstance(command, str):
            raise ConfigError(
                "MCP takes either command=['program', 'argument'] or url='https://…'."
            )
        with needs_extra("mcp"):
            import mcp  # noqa: F401
        self.command, self.url = [str(part) for part in command or ()], url
        self.env, self.headers, self.prefix = dict(env or {}), dict(headers or {}), prefix
        self.timeout, self.requires_approval = timeout, requires_approval
        self._secrets = keep_settings(
            self.headers | {k: v for k, v in self.env.items() if is_secret_name(k)}
        )

    async def list_tools(self) -> list[BaseTool]:
        return (await self._connected()).tools

    async def aclose(self) -> None:
        if connection := loop_scope().values.pop(self, None):
            await connection.close()

    async def __aenter__(self) -> Self:
        await self._connected()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def call(self, name: str, arguments: dict[str, Any]) -> list[str | Image]:
        result = await (await self._connected()).call(name, arguments)
        parts = [_content(part) for part in result.content]
        parts = parts or [json.dumps(result.structured_content)]
        if result.is_error:
            raise ToolError("\n".join(part for part in parts if isinstance(part, str)))
        return parts

    async def _connected(self) -> _Connection:
        connections = loop_scope().values
        connection: _Connection | None = connections.get(self)
        if connection is None or connection.closing.is_set():
            connection = connections[self] = _Connection(self)
        await connection.ready.wait()
        if connection.failure:
            raise AgentError(connection.failure)
        return connection


class _Connection:
    """The SDK's contexts must be entered and left in one task, so each connection has its own."""

    def __init__(self, server: MCP) -> None:
        self.ready, self.closing = asyncio.Event(), asyncio.Event()
        self.tools: list[BaseTool] = []
        self.failure = ""
        self._client: Any = None
        self._owner = asyncio.create_task(self._own(server), context=contextvars.Context())

    async def call(self, name: str, arguments: dict[str, Any]) -> Any:
        from mcp import ConnectionClosedError

        call = asyncio.ensure_future(self._client.call_tool(name, arguments))
        try:
            await asyncio.wait([call, self._owner], return_when=asyncio.FIRST_COMPLETED)
            with suppress(ConnectionClosedError):
                if call.done():
                    return call.result()
        finally:
            call.cancel()
        await self.close()
        raise ToolError(
            "the MCP server stopped, so the outcome of this call is unknown. It will be started "
            "or reached afresh for the next call."
        )

    async def close(self) -> None:
        self.closing.set()
        await asyncio.wait([self._owner])

    async def _own(self, server: MCP) -> None:
        from mcp import Client

        with tempfile.TemporaryFile("w+", errors="replace") as complaints:
            try:
                async with asyncio.timeout(_CONNECT_SECONDS) as timeout, AsyncExitStack() as stack:
                    transport = await _transport(server, stack, complaints)
                    self._client = await stack.enter_async_context(Client(transport))
                    page = await self._client.list_tools()
                    listed = list(page.tools)
                    while page.next_cursor:
                        page = await self._client.list_tools(cursor=page.next_cursor)
                        listed += page.tools
                    self.tools = [_RemoteTool(server, tool) for tool in listed]
                    timeout.reschedule(None)
                    self.ready.set()
                    with suppress(
                        asyncio.CancelledError
                    ):  # the loop is ending: close in good order
                        await self.closing.wait()
            except Exception as error:
                cause: BaseException = error
                while isinstance(cause, BaseExceptionGroup):
                    cause = cause.exceptions[0]
                complaints.seek(0)
                name = server.command[0] if server.command else (server.url or "").partition("?")[0]
                self.failure = printable(
                    f"The MCP server {name} could not be used ({type(cause).__name__}: {cause}). "
                    f"Check its command or URL. {without_secrets(complaints.read())[-500:]}"
                ).strip()
            finally:
                self.closing.set()
                self.ready.set()


async def _transport(server: MCP, stack: AsyncExitStack, complaints: Any) -> Any:
    import httpx2
    from mcp import StdioServerParameters, stdio_client
    from mcp.client.streamable_http import streamable_http_client

    if server.url:
        http = httpx2.AsyncClient(headers=server.headers, timeout=httpx2.Timeout(30, read=None))
        return streamable_http_client(server.url, http_client=await stack.enter_async_context(http))
    # The SDK gives a server its own process group, but leaves behind what the server started.
    sweeper = ["/bin/sh", "-c", '"$@"; kill -s KILL -- -$$', "sh"] if os.name == "posix" else []
    program, *arguments = sweeper + server.command
    parameters = StdioServerParameters(command=program, args=arguments, env=server.env or None)
    return stdio_client(parameters, errlog=complaints)


class _RemoteTool(BaseTool):
    def __init__(self, server: MCP, tool: Any) -> None:
        name = re.sub(r"[^A-Za-z0-9_-]", "_", server.prefix + tool.name)[:64]
        schema = ToolSchema(name, tool.description or "", inlined(tool.input_schema))
        super().__init__(schema, requires_approval=server.requires_approval, timeout=server.timeout)
        self._server, self._remote_name = server, tool.name

    def bind(self, arguments: dict[str, Any], context: RunContext) -> partial[Any]:
        return partial(self._call, fitted(arguments, self.spec.schema.parameters))

    async def _call(self, arguments: dict[str, Any]) -> object:
        parts = await self._server.call(self._remote_name, arguments)
        texts = [part for part in parts if isinstance(part, str)]
        return "\n".join(texts) if len(texts) == len(parts) else parts


def _content(part: Any) -> str | Image:
    if part.type == "image":
        return Image(f"data:{part.mime_type};base64,{part.data}")
    inner = getattr(part, "resource", part)
    text = getattr(inner, "text", None)
    return text if isinstance(text, str) else f"[{part.type} {getattr(inner, 'uri', '')}]"
