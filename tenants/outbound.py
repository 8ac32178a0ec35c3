"""The HTTP client for URLs that a tenant supplied, with a guard against private addresses.

The guard runs when a socket is created. It therefore checks the address that is really connected
to, however the host was spelled, resolved or redirected.
"""

import asyncio
import errno
import ipaddress
import os
import socket
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from email.utils import parsedate_to_datetime
from functools import cache
from typing import Any

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from django.conf import settings
from django.core.exceptions import ValidationError
from django.utils import timezone
from yarl import URL

from tenants.lib.retry import ServiceError
from tenants.unit_of_work import in_unit_of_work

MAX_URL_LENGTH = 2000
HANDSHAKE_SECONDS = 15
PRIVATE_ADDRESS = (
    "The host has a private address, which the operator has not listed in "
    "MANYROOM_ALLOWED_PRIVATE_NETWORKS."
)
_NAT64 = ipaddress.ip_network("64:ff9b::/96")
_dns_threads = ThreadPoolExecutor(256, "dns")  # A thread starts only when no other is idle.


class Unreachable(ServiceError):
    """A request got no complete response. The message omits the URL, which may be secret."""

    retryable = True


class RequestTimeout(Unreachable):
    """The request timed out."""


class BlockedURL(Unreachable):
    """The URL is invalid or leads to a blocked address, so a retry cannot succeed."""

    retryable = False


def is_allowed(host: str) -> bool:
    """Return whether an IP address is public, or in a private network that the operator allows."""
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
        raise ValidationError("A URL cannot contain a user name or password.")
    if len(value) > MAX_URL_LENGTH:
        raise ValidationError(f"A URL can be {MAX_URL_LENGTH} characters long at most.")


def validate_public_url(value: str) -> None:
    """Reject a URL that the guard is certain to block. Host names are not resolved."""
    validate_http_url(value)
    host = URL(value).host or ""
    with suppress(ValueError):  # A host name is checked when the connection is made.
        if not any(map(is_allowed, ["127.0.0.1", "::1"] if host == "localhost" else [host])):
            raise ValidationError(f"Manyroom may not connect to {host}. {PRIVATE_ADDRESS}")


def changes_origin(old: str, new: str) -> bool:
    """Return whether the two URLs differ in scheme, host or port."""
    try:
        return URL(new).origin() != URL(old).origin()
    except ValueError:  # URL validation reports a malformed URL.
        return False


@asynccontextmanager
async def request(
    method: str, url: str | URL, *, guarded: bool = True, **options: Any
) -> AsyncIterator[aiohttp.ClientResponse]:
    """Send a request on the process's event loop. Disable `guarded` only for an operator's URL."""
    if in_unit_of_work():
        raise RuntimeError("No network call may be made inside a unit of work.")
    options.setdefault("allow_redirects", False)
    with _translate_errors():
        async with _client(guarded).request(method, url, **options) as response:
            yield response


@asynccontextmanager
async def websocket(url: str, **options: Any) -> AsyncIterator[aiohttp.ClientWebSocketResponse]:
    """Open a websocket, with the same address guard as `request`."""
    with _translate_errors():
        async with asyncio.timeout(HANDSHAKE_SECONDS):
            connection = await _client(True).ws_connect(url, **options)
        async with connection:
            yield connection


async def connect(host: str, port: int) -> socket.socket:
    """Open a TCP connection for a protocol other than HTTP, with the same address guard."""
    loop = asyncio.get_running_loop()
    try:
        addresses = await _look_up(host, port)
    except (OSError, UnicodeError):
        raise Unreachable("The host name does not resolve.") from None
    failure: Unreachable = BlockedURL(PRIVATE_ADDRESS)
    for family, kind, protocol, _, address in addresses:
        if not is_allowed(str(address[0])):
            continue
        try:
            with ExitStack() as unless_connected:
                connection = unless_connected.enter_context(socket.socket(family, kind, protocol))
                connection.setblocking(False)
                async with asyncio.timeout(HANDSHAKE_SECONDS):
                    await loop.sock_connect(connection, address)
                unless_connected.pop_all()
                return connection
        except OSError as error:
            reason = os.strerror(error.errno) if error.errno else "no address answered"
            failure = Unreachable(f"The connection failed ({reason}).")
    raise failure


async def read_at_most(response: aiohttp.ClientResponse, size: int) -> bytes:
    try:
        return await response.content.readexactly(size)
    except asyncio.IncompleteReadError as error:
        return error.partial


def is_retryable(status: int) -> bool:
    """Return whether a request that failed with this HTTP status is retryable."""
    return status in (408, 429) or status >= 500


def retry_after(response: aiohttp.ClientResponse) -> float:
    """Return the seconds to wait according to the `Retry-After` header, or 0."""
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


async def _look_up(host: str, port: int, family: int = socket.AF_UNSPEC) -> list[Any]:
    """Look up a host name on a thread of its own.

    uvloop runs only two lookups at once, so two dead name servers would hold up every connection.
    """
    arguments = host, port, family, socket.SOCK_STREAM, 0, socket.AI_ADDRCONFIG
    return await asyncio.wrap_future(_dns_threads.submit(socket.getaddrinfo, *arguments))


class _Resolver(AbstractResolver):
    """Gives `_look_up` to aiohttp, whose connector joins lookups of the same name."""

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        found = await _look_up(host, port, family)
        return [
            ResolveResult(
                hostname=host,
                # A link-local IPv6 address also needs its interface.
                host=f"{address}%{ipv6[1]}" if ipv6 and ipv6[1] else address,
                port=port,
                family=found_family,
                proto=protocol,
                flags=socket.AI_NUMERICHOST | socket.AI_NUMERICSERV,
            )
            for found_family, _, protocol, _, (address, _, *ipv6) in found
        ]

    async def close(self) -> None:
        pass


@cache
def _client(guarded: bool) -> aiohttp.ClientSession:
    # There are two clients, so that a tenant never reuses a pooled connection that was not checked.
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(
            limit=0, resolver=_Resolver(), socket_factory=_guarded_socket if guarded else None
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
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except TimeoutError:
        raise RequestTimeout("The server did not answer in time.") from None
    except aiohttp.ClientConnectorDNSError:
        raise Unreachable("The host name does not resolve.") from None
    except aiohttp.ClientSSLError:
        raise Unreachable("The server's TLS handshake or certificate is not valid.") from None
    except aiohttp.ClientConnectorError as error:
        if PRIVATE_ADDRESS in str(error.os_error):
            raise BlockedURL(PRIVATE_ADDRESS) from None
        reason = os.strerror(error.errno) if error.errno else "no address answered"
        raise Unreachable(f"The connection failed ({reason}).") from None
    except (aiohttp.InvalidURL, aiohttp.NonHttpUrlClientError, UnicodeError):
        raise BlockedURL("The URL is not a valid HTTP address.") from None
    except aiohttp.TooManyRedirects:
        raise Unreachable("The server redirects too many times.") from None
    except aiohttp.ClientError:
        raise Unreachable("The connection broke before the answer was complete.") from None
