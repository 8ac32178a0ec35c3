"""Check a workspace's messages, attempts, tokens, costs and stored bytes against its quotas."""

from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from decimal import Decimal
from typing import Any

from django.db.models import F, Func, IntegerField, QuerySet, Sum
from django.db.models.functions import Now

from bots.messages import Inbound
from chat.models import (
    LIVE_STATUSES,
    Attachment,
    Attempt,
    Buffer,
    DailyUsage,
    Message,
    OutboundMessage,
    Session,
)
from chat.usage.costs import cost_this_month
from pipelines.segments import attachments_in
from tenants.jobs.executor import AtCapacity
from tenants.lib.money import dollars_to_json
from tenants.models import Meter
from tenants.queries.compiled import save
from tenants.unit_of_work import current_unit, database_now
from tenants.workspaces.quotas import (
    LASTING_QUOTAS,
    MONTHLY_QUOTAS,
    OverQuota,
    consume_rate_limit,
    lock_meter,
)

# Measuring the stored bytes reads every session, so the total is cached for this long.
MEASUREMENT_TTL = timedelta(minutes=1)
MEASUREMENT_TTL_WHEN_FULL = timedelta(seconds=2)
ASSUMED_DOWNLOAD_BYTES = 2**20
"""The assumed size of a file that is not downloaded yet."""

WARNING_PERCENT = 80

Amount = int | Decimal

EXTRA_BYTE_COUNTERS: list[Callable[[], int]] = []
"""Functions that higher apps register to count the bytes that they store for the workspace."""


def size_of(inbound: Inbound) -> int:
    downloads = sum(bool(each.url) for each in attachments_in(inbound.segments))
    return (
        Message(text=inbound.text, segments=inbound.segments).text_bytes
        + downloads * ASSUMED_DOWNLOAD_BYTES
    )


def invalidate_stored_bytes() -> None:
    """Discard the cached total of stored bytes, because a file's real size is now known."""
    if current_unit().quotas.stored_bytes is not None:
        Meter.objects.update(measured_at=None)


def admit_message(session: Session, size: int | None, answers: int) -> None:
    """Count a message against the quotas, or raise `OverQuota`.

    `answers` is the number of messages that this adds to the backlog. With a `size` of None, the
    storage quota is not checked. The caller must hold the session's lock. If the workspace has
    quotas, this function locks its meter.
    """
    limits = current_unit().quotas
    if limits.is_unlimited:
        return
    meter = lock_meter()
    if answers:
        check_monthly_quotas()
        if limits.backlog is not None and backlog() + answers > limits.backlog:
            raise OverQuota("backlog", 5)
        is_idle = not (session.active_attempt_id or session.buffer_count)
        limit = limits.concurrent_attempts
        if is_idle and limit is not None and working_attempts().count() >= limit:
            raise OverQuota("concurrent_attempts", 2)
    if limits.messages_per_minute is not None:
        consume_rate_limit(meter, limits.messages_per_minute)
    if size is not None:
        admit_bytes(size, meter)


def check_monthly_quotas() -> None:
    """Raise `OverQuota` if this month's tokens or dollars are used up."""
    for name, used, limit in _measure(MONTHLY_QUOTAS):
        if used >= limit:
            now = database_now()
            next_month = (now.replace(day=28) + timedelta(days=4)).replace(day=1)
            raise OverQuota(name, (_midnight(next_month) - now).total_seconds())


def admit_bytes(size: int, meter: Meter | None = None) -> None:
    """Count bytes against the storage quota, or raise `OverQuota`. This may lock the meter."""
    if (limit := current_unit().quotas.stored_bytes) is None:
        return
    meter = meter or lock_meter()
    max_age = MEASUREMENT_TTL if meter.stored_bytes + size <= limit else MEASUREMENT_TTL_WHEN_FULL
    if meter.measured_at is None or database_now() - meter.measured_at > max_age:
        meter.stored_bytes, meter.measured_at = stored_bytes(), database_now()
    if meter.stored_bytes + size > limit:
        raise OverQuota("stored_bytes", 3600)
    meter.stored_bytes += size
    save(meter, "stored_bytes", "measured_at")


def check_concurrency_quota() -> None:
    """Raise `AtCapacity` if the workspace is running as many attempts as its quota allows.

    The attempt's messages were already acknowledged, so it waits and is not rejected.
    """
    if (limit := current_unit().quotas.concurrent_attempts) is not None:
        lock_meter()
        if live_attempts().filter(lease_token__isnull=False, due_at__gt=Now()).count() >= limit:
            raise AtCapacity


def quota_usage() -> dict[str, int]:
    return {
        "backlog": backlog(),
        "concurrent_attempts": working_attempts().count(),
        "monthly_tokens": tokens_this_month(),
        "stored_bytes": stored_bytes(),
    }


def used_up_quotas() -> list[str]:
    """Return the names of the lasting quotas that have no room left."""
    return [name for name, used, limit in _measure(LASTING_QUOTAS) if used >= limit]


def nearly_used_quotas() -> list[tuple[str, Amount, Amount]]:
    """Return the name, usage and limit of each monthly quota that has reached `WARNING_PERCENT`."""
    return [
        (name, used, limit)
        for name, used, limit in _measure(MONTHLY_QUOTAS)
        if is_nearly_used(used, limit)
    ]


def is_nearly_used(used: Amount, limit: Amount) -> bool:
    return used * 100 >= limit * WARNING_PERCENT


def _measure(names: Iterable[str]) -> Iterator[tuple[str, Amount, Amount]]:
    """Yield the name, usage and limit of lasting quotas. One that is not set costs no statement."""
    measures: dict[str, Callable[[], Amount]] = {
        "monthly_tokens": tokens_this_month,
        "monthly_cost": lambda: cost_this_month().known,
        "stored_bytes": stored_bytes,
    }
    for name in names:
        if (limit := getattr(current_unit().quotas, name)) is not None:
            yield name, measures[name](), limit


def quota_title(name: str) -> str:
    return name.replace("_", " ").capitalize()


def live_attempts() -> QuerySet[Attempt]:
    return Attempt.objects.filter(status__in=LIVE_STATUSES)


def working_attempts() -> QuerySet[Attempt]:
    """Return the live attempts that do not wait for approval, which can take a day."""
    return live_attempts().filter(awaited_step_id=None)


def backlog() -> int:
    """Return the number of messages that are waiting for a reply."""
    waiting = Buffer.objects, working_attempts()
    return sum(_total(rows, F("message_ids__len")) for rows in waiting)


def tokens_this_month() -> int:
    month = DailyUsage.objects.filter(day__gte=database_now().date().replace(day=1))
    return _total(month, F("input_tokens") + F("output_tokens"))


def stored_bytes() -> int:
    # An upload that is still being written is marked as discarded, but not yet due.
    files = Attachment.objects.exclude(status=Attachment.Status.DISCARDED, due_at__lte=Now())
    awaited = ASSUMED_DOWNLOAD_BYTES * files.filter(status=Attachment.Status.PENDING).count()
    others = sum(count() for count in EXTRA_BYTE_COUNTERS)
    unsent = OutboundMessage.objects.filter(message=None)
    text_bytes = Func("text", function="octet_length", output_field=IntegerField())
    texts = _total(Session.objects, F("text_bytes")) + _total(unsent, text_bytes)
    return texts + _total(files, F("size") + text_bytes) + awaited + others


def _total(rows: Any, expression: Any) -> int:
    return int(rows.aggregate(total=Sum(expression))["total"] or 0)


def _midnight(moment: Any) -> Any:
    return moment.replace(hour=0, minute=0, second=0, microsecond=0)


def amount_to_json(amount: Amount | None) -> int | str | None:
    return dollars_to_json(amount) if isinstance(amount, Decimal) else amount
