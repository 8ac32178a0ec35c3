"""Build an HTTP tool's request, send it through the outbound guard, and read the response."""

import asyncio
import json
import re
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import aiohttp
from django.core.exceptions import ValidationError
from yarl import URL

from tenants import outbound
from tenants.lib.text import decode_text, sanitize_for_postgres
from toolbox.http_tools.headers import HIDDEN, redact
from toolbox.http_tools.schema import validate_arguments
from toolbox.http_tools.templates import METHODS_WITH_BODY, UrlTemplate, Values, other_arguments
from toolbox.protocol import Call, ContactInfo, Tool, ToolError, truncate_result

if TYPE_CHECKING:
    from toolbox.models import HttpTool

REQUEST_SECONDS = 30
MAX_RESPONSE_BYTES = 2**20
_BINARY_TYPES = ("image/", "audio/", "video/", "application/pdf", "application/zip")
_JSON_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|.)")


@dataclass(frozen=True, slots=True)
class SentRequest:
    method: str
    url: URL
    headers: dict[str, str]
    """The tool's headers, without their values."""
    body: str | None


@dataclass(frozen=True, slots=True)
class Response:
    status: int
    body: str


@dataclass(frozen=True, slots=True)
class Exchange:
    """What happened in one call. It holds no secret."""

    ok: bool
    result: str
    """The text for the model."""
    request: SentRequest | None = None
    response: Response | None = None


def as_tool(tool: "HttpTool") -> Tool:
    run = partial(_run, tool)
    return Tool(tool.name, tool.description, tool.parameters, run, read_only=tool.method == "GET")


async def _run(tool: "HttpTool", call: Call) -> str:
    exchange = await call_http_tool(tool, call.arguments, call.caller.contact)
    if not exchange.ok:
        raise ToolError(exchange.result)
    return exchange.result


async def call_http_tool(
    tool: "HttpTool", arguments: dict[str, Any], contact: ContactInfo | None
) -> Exchange:
    try:
        request = await asyncio.to_thread(_build_request, tool, Values(arguments, contact))
    except ToolError as error:
        return Exchange(False, str(error))
    except ValidationError as error:
        return Exchange(False, error.messages[0])
    try:
        response = await _send(request, tool.headers)
    except outbound.Unreachable as error:
        is_harmless = tool.method == "GET" or isinstance(error, outbound.BlockedURL)
        effect = "" if is_harmless else " It may have had an effect."
        return Exchange(False, f"The request failed. {error}{effect}", request)
    ok = response.status < 300
    result = f"The API answered HTTP {response.status}.\n{response.body}".strip()
    return Exchange(ok, truncate_result((ok and response.body) or result), request, response)


def _build_request(tool: "HttpTool", values: Values) -> SentRequest:
    validate_arguments(values.arguments, tool.parameters)
    url = UrlTemplate.parse(tool.url)
    others = other_arguments(values.arguments, url, tool.body)
    hidden = dict.fromkeys(tool.headers, HIDDEN)
    if tool.method not in METHODS_WITH_BODY:
        return SentRequest(tool.method, values.fill_url(url, others), hidden, None)
    body = values.fill_json(tool.body) | {name: values.arguments[name] for name in others}
    text = json.dumps(body, ensure_ascii=False)
    return SentRequest(tool.method, values.fill_url(url, ()), hidden, text)


async def _send(request: SentRequest, headers: dict[str, str]) -> Response:
    """Send the request. No redirect is followed, so the headers reach only the tool's own URL."""
    body = request.body and aiohttp.BytesPayload(
        request.body.encode(), content_type="application/json"
    )
    async with outbound.request(
        request.method,
        request.url,
        headers=headers,
        data=body,
        timeout=aiohttp.ClientTimeout(total=REQUEST_SECONDS),
        middlewares=[] if request.method == "GET" else [_never_resend],
    ) as response:
        content = await outbound.read_at_most(response, MAX_RESPONSE_BYTES + 1)
    text = await asyncio.to_thread(lambda: redact(_response_text(response, content), headers))
    return Response(response.status, truncate_result(sanitize_for_postgres(text)))


async def _never_resend(
    request: aiohttp.ClientRequest, handler: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """Hide the errors after which aiohttp would send a PUT or a DELETE a second time."""
    try:
        return await handler(request)
    except aiohttp.ClientConnectorError:
        raise
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError):
        raise aiohttp.ClientPayloadError from None


def _response_text(response: aiohttp.ClientResponse, content: bytes) -> str:
    if 300 <= response.status < 400:
        return "[Redirects are not followed. The tool's URL must be the final one.]"
    media_type = response.content_type
    if media_type.startswith(_BINARY_TYPES) or (b"\0" in content[:1024] and not response.charset):
        return "[Left out: the response is not text.]"
    content_type = response.headers.get("Content-Type")
    if media_type.endswith("json") and not response.charset:
        content_type = f"{media_type}; charset=utf-8"
    text = decode_text(content[:MAX_RESPONSE_BYTES], content_type, str(response.url))
    if text.lstrip().startswith(("{", "[", '"')):
        text = _JSON_ESCAPE.sub(_unescape, text)
    if len(content) > MAX_RESPONSE_BYTES:
        return f"[Only the first {MAX_RESPONSE_BYTES // 2**20} MiB was read.]\n{text}"
    return text


def _unescape(escape: re.Match[str]) -> str:
    """Undo an optional JSON escape. It costs the model tokens, and could hide a secret."""
    character = chr(int(escape[1], 16)) if escape[1] else ""
    if character and character.isprintable():
        return json.dumps(character, ensure_ascii=False)[1:-1]
    return "/" if escape[0] == r"\/" else escape[0]
