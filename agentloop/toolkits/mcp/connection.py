"""One connection to an MCP server."""

from __future__ import annotations

import asyncio
import contextvars
import os
import tempfile
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from typing import Any

from ...tools.tool import ToolError
from ...util.secrets import without_secrets
from ...util.text import printable

_CONNECT_SECONDS = 60
_MOST_PAGES = 1000


@dataclass(frozen=True)
class Address:
    command: list[str]
    url: str | None
    cwd: str | None
    env: dict[str, str] = field(repr=False)
    headers: dict[str, str] = field(repr=False)

    @property
    def name(self) -> str:
        return (
            self.command[0] if self.command else without_secrets(self.url or "").partition("?")[0]
        )


class Connection:
    """The SDK's contexts must be entered and left in one task, so each connection has its own."""

    def __init__(self, address: Address) -> None:
        self.ready, self.closing = asyncio.Event(), asyncio.Event()
        self.failure = self.instructions = ""
        self.tools_may_change = False
        self._tools: list[Any] = []
        self._is_stale = False
        self._client: Any = None
        self._owner = asyncio.create_task(self._own(address), context=contextvars.Context())

    async def tools(self) -> list[Any]:
        """The same list until the server says that it has changed."""
        if self._is_stale:
            self._is_stale = False
            try:
                async with asyncio.timeout(_CONNECT_SECONDS):
                    self._tools = await self._list()
            except Exception:  # the old list still serves, and a call will show what is wrong
                self._is_stale = True
        return self._tools

    async def call(self, name: str, arguments: dict[str, Any]) -> Any:
        from mcp import ConnectionClosedError

        call = asyncio.ensure_future(self._client.call_tool(name, arguments))
        try:
            await asyncio.wait([call, self._owner], return_when=asyncio.FIRST_COMPLETED)
            with suppress(ConnectionClosedError):
                if call.done():
                    # Word of a change that this call made may come after its result, or never.
                    self._is_stale |= self.tools_may_change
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

    async def _list(self) -> list[Any]:
        tools, cursor = [], None
        for _ in range(_MOST_PAGES):
            page = await self._client.list_tools(cursor=cursor, cache_mode="refresh")
            tools += page.tools
            if not (cursor := page.next_cursor):
                break
        return tools

    async def _hear(self, message: object) -> None:
        self._is_stale |= getattr(message, "method", "") == "notifications/tools/list_changed"

    async def _own(self, address: Address) -> None:
        with tempfile.TemporaryFile("w+", errors="replace") as complaints:
            try:
                async with asyncio.timeout(_CONNECT_SECONDS) as timeout, AsyncExitStack() as stack:
                    await self._open(await _transport(address, stack, complaints), stack)
                    timeout.reschedule(None)
                    self.ready.set()
                    with suppress(asyncio.CancelledError):  # the loop is ending: close in order
                        await self.closing.wait()
            except Exception as error:
                cause: BaseException = error
                while isinstance(cause, BaseExceptionGroup):
                    cause = cause.exceptions[0]
                complaints.seek(0)
                said = without_secrets(complaints.read())[-500:]
                self.failure = printable(
                    f"The MCP server {address.name} could not be used ({type(cause).__name__}: "
                    f"{cause}). Check its command or URL. {said}"
                ).strip()
            finally:
                self.closing.set()
                self.ready.set()

    async def _open(self, transport: Any, stack: AsyncExitStack) -> None:
        from mcp import Client, MCPError
        from mcp.client.subscriptions import ListenNotSupportedError, SubscriptionLost

        client = await stack.enter_async_context(Client(transport, message_handler=self._hear))
        self._client, self.instructions = client, client.instructions or ""
        offered = client.server_capabilities.tools
        self.tools_may_change = bool(offered and offered.list_changed)
        if self.tools_may_change:
            # Older servers tell of changes unasked.
            with suppress(ListenNotSupportedError, SubscriptionLost, MCPError):
                await stack.enter_async_context(client.listen(tools_list_changed=True))
        self._tools = await self._list()


async def _transport(address: Address, stack: AsyncExitStack, complaints: Any) -> Any:
    import httpx2
    from mcp import StdioServerParameters, stdio_client
    from mcp.client.streamable_http import streamable_http_client

    if address.url:
        http = httpx2.AsyncClient(headers=address.headers, timeout=httpx2.Timeout(30, read=None))
        return streamable_http_client(
            address.url, http_client=await stack.enter_async_context(http)
        )
    # The SDK gives a server its own process group, but leaves behind what the server started.
    sweeper = ["/bin/sh", "-c", '"$@"; kill -s KILL -- -$$', "sh"] if os.name == "posix" else []
    program, *arguments = sweeper + address.command
    parameters = StdioServerParameters(
        command=program, args=arguments, env=address.env or None, cwd=address.cwd
    )
    return stdio_client(parameters, errlog=complaints)
