"""Enforce a workspace's quotas. New work is rejected, but acknowledged work is never dropped."""

import math
from datetime import timedelta

from tenants.errors import Refusal
from tenants.lib.money import format_dollars
from tenants.models import Meter
from tenants.queries.compiled import CompiledQuery, save
from tenants.unit_of_work import current_unit, database_now

MINUTE = timedelta(minutes=1)
MONTHLY_QUOTAS = ("monthly_tokens", "monthly_cost")
LASTING_QUOTAS = (*MONTHLY_QUOTAS, "stored_bytes")
"""The quotas that stay used up. The others have room again within seconds or minutes."""

_METERS = CompiledQuery(Meter.objects.select_for_update(no_key=True))


class OverQuota(Refusal):
    status = 429
    code = "quota_exceeded"
    sender_waits = False
    """Whether the refused message was meant for the bot, so that its sender expects a reply."""

    def __init__(self, limit: str, retry_after: float) -> None:
        allowed = getattr(current_unit().quotas, limit)
        amount = format_dollars(allowed) if limit == "monthly_cost" else f"{allowed:,}"
        super().__init__(
            f"This workspace has reached its limit {limit}, which is {amount}.",
            limit=limit,
            retry_after=max(1, math.ceil(retry_after)),
        )
        self.quota = limit


def lock_meter() -> Meter:
    """Lock and return the workspace's meter, creating it if needed.

    The lock serializes the workspace's quota checks. Take it after the session's lock.
    """
    while (meter := _METERS.find()) is None:
        Meter.objects.bulk_create([Meter()], ignore_conflicts=True)
    return meter


def consume_rate_limit(meter: Meter, per_minute: int) -> None:
    """Count one message against the rate limit, or raise `OverQuota`.

    The limit is a token bucket that holds one minute of messages and refills evenly.
    """
    now = database_now()
    full_at = max(meter.bucket_full_at, now) + MINUTE / per_minute
    if (too_early := (full_at - now - MINUTE).total_seconds()) > 0.001:
        raise OverQuota("messages_per_minute", too_early)
    meter.bucket_full_at = full_at
    save(meter, "bucket_full_at")


def has_spare_rate() -> bool:
    """Return whether one more message leaves half of the rate limit. This may lock the meter."""
    if (per_minute := current_unit().quotas.messages_per_minute) is None:
        return True
    used = lock_meter().bucket_full_at - database_now()
    return used <= max(MINUTE / 2 - MINUTE / per_minute, timedelta())
