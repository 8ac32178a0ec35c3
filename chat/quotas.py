"""Counting a workspace's messages, attempts, tokens and bytes against its limits."""

from collections.abc import Callable
from datetime import timedelta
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
from tenants.models import Meter
from tenants.quotas import OverQuota, lock_meter, spend_rate
from tenants.statements import save
from tenants.unit_of_work import current_unit, database_now
from tenants.work.running import NotYet

# Adding up the stored bytes reads every session, so the total is carried forward for a while.
MEASURED_FOR = timedelta(minutes=1)
MEASURED_FOR_WHEN_FULL = timedelta(seconds=2)
GUESSED = 2**20
"""The size of a file that is not downloaded yet."""

OTHER_STORES: list[Callable[[], int]] = []
"""Each counts the bytes that an upper app keeps for the workspace."""


def size_of(inbound: Inbound) -> int:
    downloads = sum("url" in segment for segment in inbound.segments)
    return Message(text=inbound.text, segments=inbound.segments).text_bytes + downloads * GUESSED


def note_download() -> None:
    """Its real size is now known, so have the next check add everything up afresh."""
    if current_unit().quotas.stored_bytes is not None:
        Meter.objects.update(measured_at=None)


def admit_message(session: Session, size: int, answers: int) -> None:
    """Raise `OverQuota` unless there is room for a message. Needs the session's lock.

    `answers` is how many more messages will then await an answer.
    """
    limits = current_unit().quotas
    if limits.are_lifted:
        return
    meter = lock_meter()
    if answers:
        if limits.monthly_tokens is not None and tokens_this_month() >= limits.monthly_tokens:
            now = database_now()
            next_month = (now.replace(day=28) + timedelta(days=4)).replace(day=1)
            raise OverQuota("monthly_tokens", (_midnight(next_month) - now).total_seconds())
        if limits.backlog is not None and backlog() + answers > limits.backlog:
            raise OverQuota("backlog", 5)
        is_idle = not (session.active_attempt_id or session.buffer_count)
        most = limits.concurrent_attempts
        if is_idle and most is not None and live_attempts().count() >= most:
            raise OverQuota("concurrent_attempts", 2)
    if limits.messages_per_minute is not None:
        spend_rate(meter, limits.messages_per_minute)
    admit_bytes(size, meter)


def admit_bytes(size: int, meter: Meter | None = None) -> None:
    if (most := current_unit().quotas.stored_bytes) is None:
        return
    meter = meter or lock_meter()
    trusted_for = MEASURED_FOR if meter.stored_bytes + size <= most else MEASURED_FOR_WHEN_FULL
    if meter.measured_at is None or database_now() - meter.measured_at > trusted_for:
        meter.stored_bytes, meter.measured_at = stored_bytes(), database_now()
    if meter.stored_bytes + size > most:
        raise OverQuota("stored_bytes", 3600)
    meter.stored_bytes += size
    save(meter, "stored_bytes", "measured_at")


def require_room_to_run() -> None:
    """Messages that were acknowledged wait here for the workspace's running attempts."""
    if (most := current_unit().quotas.concurrent_attempts) is not None:
        lock_meter()
        if live_attempts().filter(lease_token__isnull=False, due_at__gt=Now()).count() >= most:
            raise NotYet


def use_of_quotas() -> dict[str, int]:
    return {
        "backlog": backlog(),
        "concurrent_attempts": live_attempts().count(),
        "monthly_tokens": tokens_this_month(),
        "stored_bytes": stored_bytes(),
    }


def live_attempts() -> QuerySet[Attempt]:
    return Attempt.objects.filter(status__in=LIVE_STATUSES)


def backlog() -> int:
    return sum(_total(rows, F("message_ids__len")) for rows in (Buffer.objects, live_attempts()))


def tokens_this_month() -> int:
    month = DailyUsage.objects.filter(day__gte=database_now().date().replace(day=1))
    return _total(month, F("input_tokens") + F("output_tokens"))


def stored_bytes() -> int:
    # An upload that is still being written is marked as discarded, but not yet due.
    files = Attachment.objects.exclude(status=Attachment.Status.DISCARDED, due_at__lte=Now())
    awaited = GUESSED * files.filter(status=Attachment.Status.PENDING).count()
    others = sum(count() for count in OTHER_STORES)
    unsent = OutboundMessage.objects.filter(message=None)
    texts = _total(Session.objects, F("text_bytes")) + _total(
        unsent, Func("text", function="octet_length", output_field=IntegerField())
    )
    return texts + _total(files, F("size")) + awaited + others


def _total(rows: Any, expression: Any) -> int:
    return int(rows.aggregate(total=Sum(expression))["total"] or 0)


def _midnight(moment: Any) -> Any:
    return moment.replace(hour=0, minute=0, second=0, microsecond=0)
