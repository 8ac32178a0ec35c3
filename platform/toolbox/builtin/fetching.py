"""The `fetch_url` tool."""

import asyncio
import time
from contextlib import AbstractAsyncContextManager

import aiohttp
from django.core.exceptions import ValidationError

from tenants import outbound
from tenants.lib.html import readable_text
from tenants.lib.text import decode_text
from toolbox import wikimedia
from toolbox.protocol import MAX_RESULT_LENGTH, Call, Tool, ToolError, object_schema

MAX_BYTES = 2 * 2**20
MAX_REDIRECTS = 5
FETCH_SECONDS = 20
_HTML = ("text/html", "application/xhtml+xml")
_ACCEPT = "text/html, text/*, application/json, */*;q=0.1"


def open_page(
    url: str, accept: str, seconds: float
) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
    """Start a GET request that follows redirects, through the outbound guard.

    Raises `ValidationError` or `outbound.Unreachable`.
    """
    outbound.validate_http_url(url)
    return outbound.request(
        "GET",
        url,
        headers={"Accept": accept},
        allow_redirects=True,
        max_redirects=MAX_REDIRECTS + 1,  # aiohttp also counts the redirect that it rejects.
        timeout=aiohttp.ClientTimeout(total=seconds),
        middlewares=[wikimedia.apply_policy_by_host],
    )


async def _fetch_url(call: Call) -> str:
    async def download() -> tuple[aiohttp.ClientResponse, bytes]:
        async with open_page(call.arguments["url"], _ACCEPT, FETCH_SECONDS) as response:
            _require_text(response)
            return response, await outbound.read_at_most(response, MAX_BYTES + 1)

    try:
        deadline = time.monotonic() + FETCH_SECONDS
        response, body = await wikimedia.wait_out_rate_limit(download, deadline)
    except ValidationError as error:
        raise ToolError(error.messages[0]) from None
    except outbound.Unreachable as error:
        raise ToolError(f"Could not fetch the URL. {error}") from None
    text = await asyncio.to_thread(_response_text, response, body[:MAX_BYTES])
    if len(body) > MAX_BYTES:
        return f"[Only the first {MAX_BYTES // 2**20} MiB were fetched.]\n{text}"
    return text or "The page has no text."


def _require_text(response: aiohttp.ClientResponse) -> None:
    if response.status >= 300:
        raise ToolError(f"Could not fetch the URL. It answered HTTP {response.status}.")
    media_type = response.content_type
    if not (
        media_type.startswith("text/") or media_type.endswith(("/json", "+json", "/xml", "+xml"))
    ):
        raise ToolError(f"The URL holds {media_type[:100]}, which is not HTML, text or JSON.")


def _response_text(response: aiohttp.ClientResponse, body: bytes) -> str:
    content_type = response.headers.get("Content-Type")
    if response.content_type.endswith("json") and not response.charset:
        # JSON is UTF-8 by definition, whatever a <meta> tag in one of its strings says.
        content_type = f"{response.content_type}; charset=utf-8"
    text = decode_text(body, content_type, str(response.url))
    if response.content_type in _HTML:
        return readable_text(text, str(response.url), enough=MAX_RESULT_LENGTH)
    return text


FETCH_URL = Tool(
    "fetch_url",
    "Fetch a public web page, or a text or JSON document, and return its text.",
    object_schema(url="An http:// or https:// URL."),
    _fetch_url,
    read_only=True,
)
