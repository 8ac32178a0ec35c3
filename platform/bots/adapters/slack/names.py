"""What people are called. Events give only their ids."""

import asyncio
import time
from contextlib import suppress

from bots.adapters.protocol import SendFailed
from bots.adapters.slack.web_api import WebApi

# Slack wants an event acknowledged within three seconds, so a name is not waited for long.
LOOKUP_SECONDS = 1
LOOKUPS_PER_MESSAGE = 5
FRESH_SECONDS = 3600
RETRY_SECONDS = 60
FORGET_FROM = 10_000

_known: dict[tuple[WebApi, str], tuple[str, float]] = {}


async def names_of(api: WebApi, user_ids: list[str]) -> dict[str, str]:
    """A name that cannot be had is empty, or left out."""
    wanted = list(dict.fromkeys(user_ids))[:LOOKUPS_PER_MESSAGE]
    names = await asyncio.gather(*(_name_of(api, each) for each in wanted))
    return dict(zip(wanted, names, strict=True))


async def _name_of(api: WebApi, user_id: str) -> str:
    name, fresh_until = _known.get((api, user_id), ("", 0))
    if time.monotonic() < fresh_until:
        return name
    with suppress(SendFailed, TimeoutError):
        async with asyncio.timeout(LOOKUP_SECONDS):
            profile = (await api.ask("users.info", user=user_id)).within("user").within("profile")
        name = (profile.get("display_name") or profile.get("real_name"))[:255]
    if len(_known) >= FORGET_FROM:
        _known.clear()
    _known[api, user_id] = name, time.monotonic() + (FRESH_SECONDS if name else RETRY_SECONDS)
    return name
