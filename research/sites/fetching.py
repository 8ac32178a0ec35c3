"""Send a crawl's requests, through the outbound guard."""

from dataclasses import dataclass, field
from typing import Any

import aiohttp
from django.conf import settings
from yarl import URL

from research.knowledge.fetching import FetchFailed
from research.parsers.extensions import BY_EXTENSION, BY_MEDIA_TYPE
from tenants import outbound
from tenants.lib.text import sanitize_for_postgres
from toolbox import wikimedia
from toolbox.builtin.fetching import open_page

FETCH_SECONDS = 60
MAX_ROBOTS_BYTES = 500 * 2**10
REDIRECTS = (301, 302, 303, 307, 308)
GONE = (404, 410)

_ACCEPT = "text/html, application/xml;q=0.9, application/pdf;q=0.9, */*;q=0.5"
_CONDITIONS = {"etag": "If-None-Match", "last_modified": "If-Modified-Since"}


@dataclass(frozen=True, slots=True)
class Response:
    status: int
    content: bytes = b""
    content_type: str = ""
    is_supported: bool = True
    location: str = ""
    validators: dict[str, str] = field(default_factory=dict)
    robots_headers: list[str] = field(default_factory=list)


async def fetch_robots(origin: str) -> str:
    """Return a site's robots.txt. By RFC 9309, a 4xx allows everything, and a 5xx nothing."""
    try:
        async with open_page(f"{origin}/robots.txt", "text/plain", FETCH_SECONDS) as response:
            if outbound.is_retryable(response.status):
                raise _bad_status(response)
            if response.status != 200:
                return ""
            content = await outbound.read_at_most(response, MAX_ROBOTS_BYTES)
    except (outbound.Unreachable, FetchFailed) as error:
        raise FetchFailed(
            f"The site's robots.txt could not be fetched. {error}",
            retryable=error.retryable,
            retry_after=error.retry_after,
        ) from None
    return sanitize_for_postgres(content.decode("utf-8-sig", "replace"))


async def fetch_page(url: str, version: dict[str, Any], may_be_sitemap: bool) -> Response:
    """Fetch a URL unless it still has `version`. The crawl checks and follows a redirect itself."""
    conditions = {header: version[key] for key, header in _CONDITIONS.items() if version.get(key)}
    try:
        async with outbound.request(
            "GET",
            URL(url, encoded=True),
            headers={"Accept": _ACCEPT, **conditions},
            timeout=aiohttp.ClientTimeout(total=FETCH_SECONDS),
            middlewares=[wikimedia.apply_policy_by_host],
        ) as response:
            status, headers = response.status, response.headers
            if status in (*GONE, *REDIRECTS) or (status == 304 and conditions):
                return Response(status, location=headers.get("Location", ""))
            if status != 200:
                raise _bad_status(response)
            is_supported = _is_supported(response)
            content = await _read(response) if is_supported or may_be_sitemap else b""
    except outbound.Unreachable as error:
        raise FetchFailed(
            str(error), retryable=error.retryable, retry_after=error.retry_after
        ) from None
    given = {"etag": headers.get("ETag", ""), "last_modified": headers.get("Last-Modified", "")}
    return Response(
        status,
        content,
        sanitize_for_postgres(headers.get("Content-Type", ""))[:200],
        is_supported,
        validators={k: v for k, v in given.items() if v.isascii() and v.isprintable()},
        robots_headers=headers.getall("X-Robots-Tag", []),
    )


async def _read(response: aiohttp.ClientResponse) -> bytes:
    content = await outbound.read_at_most(response, settings.MAX_DOCUMENT_BYTES + 1)
    if len(content) > settings.MAX_DOCUMENT_BYTES:
        raise FetchFailed(f"The file is larger than {settings.MAX_DOCUMENT_BYTES >> 20} MiB.")
    return content


def _is_supported(response: aiohttp.ClientResponse) -> bool:
    """Servers often send a file with a generic type, so its extension counts too."""
    is_generic = response.content_type.startswith(("application/", "binary/"))
    has_extension = response.url.suffix.lower() in BY_EXTENSION
    return response.content_type in BY_MEDIA_TYPE or (is_generic and has_extension)


def _bad_status(response: aiohttp.ClientResponse) -> FetchFailed:
    return FetchFailed(
        f"The server answered {response.status}.",
        retryable=outbound.is_retryable(response.status),
        retry_after=outbound.retry_after(response),
    )
