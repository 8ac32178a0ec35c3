"""The widget's limits on messages, files, ratings and open streams.

Requests are counted in fixed windows in Valkey, or in this process while Valkey is down.
"""

import math
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from ipaddress import IPv6Address, ip_address, ip_network

from chat.endpoints.widget.auth import WidgetRequest
from tenants.errors import RateLimited
from tenants.lib.valkey import BROKER_ERRORS, valkey_client

STREAM_RETRY_SECONDS = 15
VISITOR_RATINGS_PER_MINUTE = 30
ADDRESS_RATINGS_PER_HOUR = 600

# Either every window is incremented or none is, so rejected messages do not use up the bot's limit.
_INCREMENT_SCRIPT = """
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
"""The open streams by key. Each process counts its own, because they use its sockets."""


@dataclass(frozen=True, slots=True)
class Window:
    key: str
    limit: int
    seconds: int


@dataclass(slots=True)
class _Count:
    until: float
    spent: int = 0


_local_counts: dict[str, _Count] = {}


async def check_message_limits(call: WidgetRequest, visitor: str) -> None:
    """Count a message against the limits of its visitor, address and bot, or raise."""
    config = call.bot.config
    windows = [
        Window(_visitor_key(call, visitor), config["visitor_messages_per_minute"], 60),
        Window(_key(call, _address_of(call)), config["address_messages_per_hour"], 3600),
        Window(_key(call, "all"), config["bot_messages_per_hour"], 3600),
    ]
    await _count(windows, "Too many messages.")


async def check_upload_limits(call: WidgetRequest, visitor: str) -> None:
    """Count a file against the limits of its visitor, address and bot, or raise."""
    config = call.config
    windows = [
        Window(_key(call, f"files:visitor:{visitor}"), config["visitor_files_per_hour"], 3600),
        Window(_key(call, f"files:{_address_of(call)}"), config["address_files_per_hour"], 3600),
        Window(_key(call, "files:all"), config["bot_files_per_hour"], 3600),
    ]
    await _count(windows, "Too many files.")


async def check_rating_limits(call: WidgetRequest, visitor: str) -> None:
    """Count a rating, or raise. Each one adds an event, and may call a webhook."""
    windows = [
        Window(_key(call, f"ratings:visitor:{visitor}"), VISITOR_RATINGS_PER_MINUTE, 60),
        Window(_key(call, f"ratings:{_address_of(call)}"), ADDRESS_RATINGS_PER_HOUR, 3600),
    ]
    await _count(windows, "Too many ratings.")


async def _count(windows: list[Window], problem: str) -> None:
    if wait := await increment_windows(windows):
        raise RateLimited(problem, retry_after=math.ceil(wait))


async def increment_windows(windows: list[Window]) -> float:
    """Increment every window and return 0. If any is full, return the seconds to wait instead."""
    keys = [window.key for window in windows]
    numbers = [number for window in windows for number in (window.limit, window.seconds)]
    try:
        wait = await valkey_client().eval(_INCREMENT_SCRIPT, len(keys), *keys, *numbers)
    except BROKER_ERRORS:
        return _increment_locally(windows)
    return int(wait) / 1000


def _increment_locally(windows: list[Window]) -> float:
    now = time.monotonic()
    for key in [key for key, count in _local_counts.items() if count.until <= now]:
        del _local_counts[key]
    counts = {each: _local_counts.get(each.key) or _Count(now + each.seconds) for each in windows}
    if waits := [count.until - now for each, count in counts.items() if count.spent >= each.limit]:
        return max(waits)
    for window, count in counts.items():
        count.spent += 1
        _local_counts[window.key] = count
    return 0


@contextmanager
def counted_stream(call: WidgetRequest, visitor: str) -> Iterator[None]:
    """Count an open stream while the block runs, or raise `RateLimited`."""
    limits = {
        _visitor_key(call, visitor): call.bot.config["visitor_streams"],
        _key(call, _address_of(call)): call.bot.config["address_streams"],
    }
    if any(_open_streams[key] >= limits[key] for key in limits):
        raise RateLimited("Too many streams.", retry_after=STREAM_RETRY_SECONDS)
    _open_streams.update(limits.keys())
    try:
        yield
    finally:
        for key in limits:
            _open_streams[key] -= 1
            if not _open_streams[key]:
                del _open_streams[key]


def _visitor_key(call: WidgetRequest, visitor: str) -> str:
    return _key(call, f"visitor:{visitor}")  # A user's id could be "all", or an address.


def _key(call: WidgetRequest, who: str) -> str:
    return f"manyroom:widget:{call.bot.id}:{who}"


def _address_of(call: WidgetRequest) -> str:
    try:
        address = ip_address((call.request.scope.get("client") or [""])[0])
    except ValueError:
        return "unknown"
    if isinstance(address, IPv6Address):  # One subscriber has a whole /64.
        return str(address.ipv4_mapped or ip_network((address.packed, 64), strict=False))
    return str(address)
