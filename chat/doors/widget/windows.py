"""Counting in fixed windows: in Valkey or, while that is down, in this process."""

import time
from dataclasses import dataclass
from functools import cache
from typing import Any

from django.conf import settings
from redis.asyncio import BlockingConnectionPool, Redis

from chat.live.notifications import BROKER_ERRORS, BROKER_SECONDS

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


@dataclass(frozen=True, slots=True)
class Window:
    key: str
    most: int
    seconds: int


@dataclass(slots=True)
class _Count:
    until: float
    spent: int = 0


_own_counts: dict[str, _Count] = {}


async def spend(windows: list[Window]) -> float:
    """Count one in each window. If any is full, count none, and return the seconds to wait."""
    keys = [window.key for window in windows]
    numbers = [number for window in windows for number in (window.most, window.seconds)]
    try:
        return int(await _valkey().eval(_SPEND, len(keys), *keys, *numbers)) / 1000
    except BROKER_ERRORS:
        return _spend_here(windows)


def _spend_here(windows: list[Window]) -> float:
    now = time.monotonic()
    for key in [key for key, count in _own_counts.items() if count.until <= now]:
        del _own_counts[key]
    counts = {each: _own_counts.get(each.key) or _Count(now + each.seconds) for each in windows}
    if waits := [count.until - now for each, count in counts.items() if count.spent >= each.most]:
        return max(waits)
    for window, count in counts.items():
        count.spent += 1
        _own_counts[window.key] = count
    return 0


@cache
def _valkey() -> Any:
    waits = dict.fromkeys(("timeout", "socket_timeout", "socket_connect_timeout"), BROKER_SECONDS)
    pool = BlockingConnectionPool.from_url(settings.REDIS_URL, max_connections=8, **waits)
    return Redis(connection_pool=pool)
