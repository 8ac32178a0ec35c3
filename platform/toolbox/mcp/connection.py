"""One attempt's connection to an MCP server. Only `servers` may import this, since it is slow."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

import httpx2
from mcp import Client, types
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import MCPError, SessionNotFoundError

from tenants.text import storable
from toolbox.mcp.transport import GuardedTransport, TransportFailure
from toolbox.models import McpServer
from toolbox.protocol import Call, Tool, ToolError

T = TypeVar("T")

LISTING_SECONDS = 10
CLOSING_SECONDS = 1
MAX_LISTED_TOOLS = 500
MAX_PAGES = 20
MAX_DESCRIPTION_LENGTH = 4000
MAX_ERROR_LENGTH = 500

_running: set[asyncio.Task[None]] = set()


class _Link:
    """The SDK's client, in a task of its own: its task groups must end where they began."""

    def __init__(self, server: McpServer) -> None:
        self._client: asyncio.Future[Client | Exception] = asyncio.Future()
        self._closing = asyncio.Event()
        self.task = asyncio.create_task(self._hold(server))
        _running.add(self.task)
        self.task.add_done_callback(_running.discard)

    async def client(self) -> Client:
        client = await asyncio.shield(self._client)
        if isinstance(client, Exception):
            raise client
        return client

    def close(self) -> None:
        self._closing.set()
        if not self._client.done():
            self._client.set_result(TransportFailure("The connection was closed."))
            self.task.cancel()

    async def _hold(self, server: McpServer) -> None:
        try:
            http = httpx2.AsyncClient(
                transport=GuardedTransport(),
                headers={"Authorization": f"Bearer {server.token}"} if server.token else {},
                trust_env=False,  # A proxy would take the place of our transport.
            )
            streams = streamable_http_client(
                server.url,
                http_client=http,
                max_sse_event_size=None,  # The transport limits the whole response.
                keep_open_on_network_error=True,
            )
            # Validating results would run the server's schema, whose patterns could hang us.
            async with http, Client(streams, validate_tool_results=False, cache=None) as client:
                self._client.set_result(client)
                await self._closing.wait()
        except Exception as error:  # noqa: BLE001 - raised to whoever waits for the client
            if not self._client.done():
                self._client.set_result(error)


class Connection:
    def __init__(self, server: McpServer) -> None:
        self._server = server
        self._link: _Link | None = None

    async def list_tools(self) -> list[Tool]:
        """The server's tools, each named SERVER/TOOL, or a `ToolError`."""
        try:
            async with asyncio.timeout(LISTING_SECONDS):
                listed = await self._ask(_every_tool)
        except TimeoutError:
            raise self._failure("It did not answer in time.") from None
        return [
            Tool(
                name=f"{self._server.name}/{each.name}",
                description=self._safe(each.description or "")[:MAX_DESCRIPTION_LENGTH],
                parameters=each.input_schema,
                run=partial(self._call, each.name),
            )
            for each in listed
        ]

    async def close(self) -> None:
        if self._link:
            self._link.close()
            await asyncio.wait([self._link.task], timeout=CLOSING_SECONDS)

    async def _call(self, name: str, call: Call) -> str:
        result = await self._ask(lambda client: client.call_tool(name, call.arguments))
        text = self._safe(_text_of(result))
        if result.is_error:
            raise ToolError(text or "The tool failed, and did not say why.")
        return text

    async def _ask(self, question: Callable[[Client], Awaitable[T]]) -> T:
        try:
            link = self._live_link()
            try:
                return await question(await link.client())
            except SessionNotFoundError:  # The server did not run it, so it is safe to repeat.
                link.close()
                if self._link is link:
                    self._link = None
                return await question(await self._live_link().client())
        except Exception as error:  # noqa: BLE001 - a server can make the SDK raise anything
            raise self._failure(_reason(error)) from None

    def _live_link(self) -> _Link:
        if self._link is None or self._link.task.done():
            self._link = _Link(self._server)
        return self._link

    def _failure(self, reason: str) -> ToolError:
        reason = self._safe(reason)[:MAX_ERROR_LENGTH]
        return ToolError(f"The MCP server “{self._server.name}” failed. {reason}")

    def _safe(self, text: str) -> str:
        token = self._server.token
        return storable(text.replace(token, "[token]") if token else text)


async def _every_tool(client: Client) -> list[types.Tool]:
    tools: list[types.Tool] = []
    cursor = None
    for _ in range(MAX_PAGES):
        page = await client.list_tools(cursor=cursor)
        tools += page.tools
        if len(tools) > MAX_LISTED_TOOLS:
            raise TransportFailure(f"It lists more than {MAX_LISTED_TOOLS} tools.")
        if not (cursor := page.next_cursor):
            return tools
    raise TransportFailure(f"Its list of tools has more than {MAX_PAGES} pages.")


def _reason(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    for each in (error, error.__cause__):
        if isinstance(each, TransportFailure):
            return str(each)
    if isinstance(error, MCPError) and error.code != types.PARSE_ERROR:
        return error.message
    # A parser quotes pieces of its input, and a piece of the token would not be recognised.
    return f"The exchange was not valid MCP ({type(error).__name__})."


def _text_of(result: types.CallToolResult) -> str:
    if not result.content and result.structured_content is not None:
        return json.dumps(result.structured_content, ensure_ascii=False)
    return "\n".join(map(_text_of_block, result.content))


def _text_of_block(block: types.ContentBlock) -> str:
    match block:
        case types.TextContent(text=text):
            return text
        case types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
            return text
        case types.ResourceLink():
            return f"[{block.name}: {block.uri}]"
    return f"[Left out: {block.type} content, which is not text.]"
