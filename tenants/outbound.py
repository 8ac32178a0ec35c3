"""The one way to a URL that a tenant supplied.

The guard sits where a socket is made, so it sees the address that is really connected to,
however the host was spelled, resolved or redirected.
"""

import asyncio
import errno
import ipaddress
import os
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from email.utils import parsedate_to_datetime
from functools import cache
from typing import Any

import aiohttp
from django.conf import settings
from django.core.exceptions import ValidationError
from django.utils import timezone
from yarl import URL

from tenants.unit_of_work import in_unit_of_work

MAX_URL_LENGTH = 2000
HANDSHAKE_SECONDS = 15
PRIVATE_ADDRESS = (
    "It is a private address, which the operator has not listed in "
    "MANYROOM_ALLOWED_PRIVATE_NETWORKS."
)
_NAT64 = ipaddress.ip_network("64:ff9b::/96")


class Unreachable(Exception):
    """A request got no whole answer. The message holds no part of the URL, which may be secret."""

    passing = True
    """Whether the same request may succeed later."""


class Silent(Unreachable):
    pass


class Barred(Unreachable):
    passing = False


def is_allowed(host: str) -> bool:
    address = ipaddress.ip_address(host)
    if isinstance(address, ipaddress.IPv6Address):
        if address in _NAT64:
            address = ipaddress.IPv4Address(address.packed[-4:])
        elif embedded := address.ipv4_mapped or address.sixtofour:
            address = embedded
    if any(address in network for network in settings.ALLOWED_PRIVATE_NETWORKS):
        return True
    site_local = isinstance(address, ipaddress.IPv6Address) and address.is_site_local
    return address.is_global and not (address.is_multicast or address.is_reserved or site_local)


def validate_http_url(value: str) -> None:
    try:
        url = URL(value)
        usable = url.scheme in ("http", "https") and url.host and value.split() == [value]
    except ValueError:
        usable = False
    if not usable:
        raise ValidationError("Enter a URL that starts with http:// or https://.")
    if url.user or url.password:
        raise ValidationError("A URL cannot hold a user name or password.")
    if len(value) > MAX_URL_LENGTH:
        raise ValidationError(f"A URL can be {MAX_URL_LENGTH} characters long at most.")


def validate_public_url(value: str) -> None:
    """Tell the user early about a URL that the guard is sure to refuse. It asks no resolver."""
    validate_http_url(value)
    host = URL(value).host or ""
    with suppress(ValueError):  # A name is judged when it is connected to.
        if not any(map(is_allowed, ["127.0.0.1", "::1"] if host == "localhost" else [host])):
            raise ValidationError(f"Manyroom may not connect to {host}. {PRIVATE_ADDRESS}")


def changes_origin(old: str, new: str) -> bool:
    try:
        return URL(new).origin() != URL(old).origin()
    except ValueError:  # A malformed URL has an error of its own.
        return False


@asynccontextmanager
async def request(
    method: str, url: str, *, guarded: bool = True, **options: Any
) -> AsyncIterator[aiohttp.ClientResponse]:
    """Make a request on the process's loop. Turn `guarded` off only for an operator's own URL."""
    if in_unit_of_work():
        raise RuntimeError("No network call may be made inside a unit of work.")
    options.setdefault("allow_redirects", False)
    with _explained_errors():
        async with _client(guarded).request(method, url, **options) as response:
            yield response


@asynccontextmanager
async def websocket(url: str, **options: Any) -> AsyncIterator[aiohttp.ClientWebSocketResponse]:
    """Open a websocket, under the same guard as a request."""
    with _explained_errors():
        async with asyncio.timeout(HANDSHAKE_SECONDS):
            connection = await _client(True).ws_connect(url, **options)
        async with connection:
            yield connection


async def read_at_most(response: aiohttp.ClientResponse, size: int) -> bytes:
    try:
        return await response.content.readexactly(size)
    except asyncio.IncompleteReadError as shorter:
        return shorter.partial


def is_passing(status: int) -> bool:
    """Whether a request that was refused with this status may succeed later."""
    return status in (408, 429) or status >= 500


def retry_after(response: aiohttp.ClientResponse) -> float:
    """The seconds that a response asks us to wait, or 0."""
    value = response.headers.get("Retry-After", "")
    try:
        if value.replace(".", "", 1).isdecimal():
            return float(value)
        return max(0, (parsedate_to_datetime(value) - timezone.now()).total_seconds())
    except (TypeError, ValueError):
        return 0


async def close_clients() -> None:
    for guarded in (True, False):
        await _client(guarded).close()
    _client.cache_clear()


@cache
def _client(guarded: bool) -> aiohttp.ClientSession:
    # Two clients, so that no tenant is handed a pooled connection that the guard never saw.
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(
            limit=0, socket_factory=_guarded_socket if guarded else None
        ),
        cookie_jar=aiohttp.DummyCookieJar(),
        headers={"User-Agent": "Manyroom"},
    )


def _guarded_socket(address_info: aiohttp.AddrInfoType) -> socket.socket:
    family, kind, protocol, _, address = address_info
    if not is_allowed(address[0]):
        raise PermissionError(errno.EACCES, PRIVATE_ADDRESS)
    return socket.socket(family, kind, protocol)


@contextmanager
def _explained_errors() -> Iterator[None]:
    try:
        yield
    except TimeoutError:
        raise Silent("It did not answer in time.") from None
    except aiohttp.ClientConnectorDNSError:
        raise Unreachable("Its host name does not resolve.") from None
    except aiohttp.ClientSSLError:
        raise Unreachable("Its TLS handshake or certificate is not valid.") from None
    except aiohttp.ClientConnectorError as error:
        if PRIVATE_ADDRESS in str(error.os_error):
            raise Barred(PRIVATE_ADDRESS) from None
        reason = os.strerror(error.errno) if error.errno else "no address answered"
        raise Unreachable(f"The connection failed ({reason}).") from None
    except (aiohttp.InvalidURL, aiohttp.NonHttpUrlClientError, UnicodeError):
        raise Barred("Its URL is not a valid HTTP address.") from None
    except aiohttp.TooManyRedirects:
        raise Unreachable("It redirects too many times.") from None
    except aiohttp.ClientError:
        raise Unreachable("The connection broke before the answer was complete.") from None
