"""How much strangers may ask of a widget."""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from ipaddress import IPv6Address, ip_address, ip_network
from typing import Any

from django.conf import settings
from redis.asyncio import BlockingConnectionPool, Redis

from chat.doors.widget.admission import Call
from chat.live.notifications import BROKER_ERRORS, BROKER_SECONDS
from tenants.api.errors import Unavailable
from tenants.errors import Refusal

STREAM_RETRY_SECONDS = 15

# All are counted or none is, so that refused messages cannot use up the bot's allowance.
_SPEND = """
local wait = 0
for i, key in ipairs(KEYS) do
    if tonumber(redis.call('GET', key) or 0) >= tonumber(ARGV[2 * i - 1]) then
        wait = math.max(wait, redis.call('PTTL', key), 1)
    end
end
if wait > 0 then return wait end
for i, key in ipairs(KEYS) do
    if redis.call('INCR', key) == 1 then redis.call('EXPIRE', key, ARGV[2 * i]) end
end
return 0
"""

_open_streams: Counter[str] = Counter()
"""Each process counts its own, since it is its sockets that they use up."""


class RateLimited(Refusal):
    status = 429
    code = "rate_limited"


async def spend_message(call: Call, visitor: str) -> None:
    """Without Valkey nothing is let in, since strangers could then spend without bound."""
    config = call.bot.config
    windows = {
        visitor: (config["visitor_messages_per_minute"], 60),
        _address_of(call): (config["address_messages_per_hour"], 3600),
        "all": (config["bot_messages_per_hour"], 3600),
    }
    keys = [_key(call, who) for who in windows]
    numbers = [number for window in windows.values() for number in window]
    try:
        wait_ms = await _valkey().eval(_SPEND, len(keys), *keys, *numbers)
    except BROKER_ERRORS:
        raise Unavailable("Messages cannot be counted.") from None
    if wait_ms:
        raise RateLimited("Too many messages.", retry_after=math.ceil(wait_ms / 1000))


@contextmanager
def counted_stream(call: Call, visitor: str) -> Iterator[None]:
    most = {
        _key(call, visitor): call.bot.config["visitor_streams"],
        _key(call, _address_of(call)): call.bot.config["address_streams"],
    }
    if any(_open_streams[key] >= most[key] for key in most):
        raise RateLimited("Too many streams.", retry_after=STREAM_RETRY_SECONDS)
    _open_streams.update(most.keys())
    try:
        yield
    finally:
        for key in most:
            _open_streams[key] -= 1
            if not _open_streams[key]:
                del _open_streams[key]


def _key(call: Call, who: str) -> str:
    return f"manyroom:widget:{call.bot.id}:{who}"


def _address_of(call: Call) -> str:
    try:
        address = ip_address((call.exchange.scope.get("client") or [""])[0])
    except ValueError:
        return "unknown"
    if isinstance(address, IPv6Address):  # One subscriber has a whole /64.
        return str(address.ipv4_mapped or ip_network((address.packed, 64), strict=False))
    return str(address)


@cache
def _valkey() -> Any:
    waits = dict.fromkeys(("timeout", "socket_timeout", "socket_connect_timeout"), BROKER_SECONDS)
    pool = BlockingConnectionPool.from_url(settings.REDIS_URL, max_connections=8, **waits)
    return Redis(connection_pool=pool)
