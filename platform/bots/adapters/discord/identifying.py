"""When a new session may begin. Discord resets a token that sends 1,000 IDENTIFYs in a day.

Discord's count covers whatever else uses the token. Ours holds even if that one is wrong.
"""

import asyncio
import time
from typing import Any

from bots.adapters.network import Line
from bots.adapters.protocol import SendFailed

# By the hour, so that a bad morning does not keep a bot away for the rest of the day.
PER_HOUR = 15
HOUR_SECONDS = 3600
# Discord asks for five. The rest is for the commit that comes between our clock and theirs.
APART_SECONDS = 6


async def until_our_count_allows(line: Line) -> None:
    moments, now = line.state.get("identified_at", []), time.time()
    if len(moments) >= PER_HOUR and (wait := moments[-PER_HOUR] + HOUR_SECONDS - now) > 0:
        raise _paused(f"The bot has begun {PER_HOUR} sessions within an hour.", wait)
    if moments:
        await asyncio.sleep(min(max(0, moments[-1] + APART_SECONDS - now), APART_SECONDS))


def require_reserve(limit: Any) -> None:
    """`limit` is Discord's `session_start_limit`, of which half is never touched."""
    try:
        has_reserve = limit["remaining"] > limit["total"] / 2
        wait = min(max(60, limit["reset_after"] / 1000), 24 * HOUR_SECONDS)
    except (LookupError, TypeError, OverflowError):
        raise SendFailed("Discord did not say how many sessions the bot may begin.") from None
    if not has_reserve:
        raise _paused("Half of this token's sessions for the day are used.", wait)


async def count_one(line: Line) -> None:
    """Call it before the IDENTIFY. The count outlasts a new token, as Discord's does."""
    await line.save(identified_at=[*line.state.get("identified_at", []), time.time()][-PER_HOUR:])


def _paused(reason: str, seconds: float) -> SendFailed:
    advice = f"It waits {seconds // 60 + 1:.0f} min, so that Discord does not reset its token."
    return SendFailed(f"{reason} {advice}", retry_after=seconds)
