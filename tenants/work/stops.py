"""Noticing that running work should stop: it was cancelled, deleted, moved or taken over.

One query asks after all of a worker's claims, so a stop depends on no message arriving.
"""

import asyncio
from contextlib import suppress

from django.db import OperationalError

from tenants.lookups import find_wanted_claims
from tenants.loop import in_thread
from tenants.work.leases import Claim

POLL_SECONDS = 0.25

_watched: dict[Claim, asyncio.Event] = {}
_watcher: asyncio.Task[None] | None = None


async def until_unwanted(claim: Claim) -> None:
    global _watcher
    _watched[claim] = asyncio.Event()
    if _watcher is None or _watcher.done():
        _watcher = asyncio.create_task(_watch())
    try:
        await _watched[claim].wait()
    finally:
        del _watched[claim]


async def _watch() -> None:
    while _watched:
        await asyncio.sleep(POLL_SECONDS)
        for kind in {claim.kind for claim in _watched}:
            claims = {claim: stop for claim, stop in _watched.items() if claim.kind is kind}
            with suppress(OperationalError):
                wanted = await in_thread(find_wanted_claims, kind, [c.work_id for c in claims])
                for claim, stop in claims.items():
                    if claim.token not in wanted:
                        stop.set()
