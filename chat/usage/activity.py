"""Hourly activity counters. They are updated as things happen, so charts read no messages."""

import math
import uuid
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

from django.db.models import DateTimeField, Func, Sum, Value

from chat.models import Activity, Attempt, DailyUsage, Session
from tenants.db import prepared
from tenants.unit_of_work import current_unit, database_now

Outcome = Activity.Outcome
_HAVE_COSTS = (
    *(Outcome.COMPLETED, Outcome.NO_REPLY, Outcome.FAILED, Outcome.CANCELLED),
    Outcome.OTHER_CALLS,
)

PERIODS = {
    "day": (timedelta(hours=1), 24),
    "week": (timedelta(hours=6), 28),
    "month": (timedelta(days=1), 30),
}
# With a single row, all of a busy workspace's replies would have to commit one at a time.
SHARDS = 8
KEEP_FOR = timedelta(days=31)
"""This covers the longest of `PERIODS`."""
DELETE_BATCH_SIZE = 5000

ADD_ACTIVITY = """
    INSERT INTO chat_activity AS activity (id, workspace_id, created_at, hour, outcome, bot_id,
        speed, shard, count, messages, milliseconds, input_tokens, output_tokens,
        estimated_attempts, attempts_with_warnings, known_cost, priced)
    VALUES (%s, %s, now(), %s, %s, %s, %s, %s, %s, %s, %s, %s, %s, %s, %s, %s, %s)
    ON CONFLICT ON CONSTRAINT one_activity_row DO UPDATE SET
        count = activity.count + excluded.count,
        messages = activity.messages + excluded.messages,
        milliseconds = activity.milliseconds + excluded.milliseconds,
        input_tokens = activity.input_tokens + excluded.input_tokens,
        output_tokens = activity.output_tokens + excluded.output_tokens,
        estimated_attempts = activity.estimated_attempts + excluded.estimated_attempts,
        attempts_with_warnings = activity.attempts_with_warnings + excluded.attempts_with_warnings,
        known_cost = activity.known_cost + excluded.known_cost,
        priced = activity.priced + excluded.priced
"""


def activity_of(session: Session, attempt: Attempt, has_reply: bool = True) -> list[Any]:
    """Return the parameters of `ADD_ACTIVITY` for an attempt that has ended."""
    elapsed_ms = max(1, (database_now() - attempt.created_at) // timedelta(milliseconds=1))
    is_silent = attempt.status == Attempt.Status.COMPLETED and not has_reply
    outcome = Outcome.NO_REPLY if is_silent else attempt.status
    speed = round(2 * math.log2(elapsed_ms)) if outcome == Outcome.COMPLETED else 0
    amounts = [len(attempt.message_ids), elapsed_ms, attempt.input_tokens, attempt.output_tokens]
    amounts += [int(attempt.usage_estimated), int(bool(attempt.warnings))]
    amounts += [attempt.known_cost, int(attempt.cost is not None)]
    return [*_session_row_key(session, outcome, speed), 1, *amounts]


def count_activity(session: Session, outcome: Outcome, messages: int = 0) -> None:
    """Count one outcome that is not the end of an attempt."""
    prepared.defer(ADD_ACTIVITY, [*_session_row_key(session, outcome, 0), 1, messages, *[0] * 7])


def count_other_calls(known_cost: Decimal, is_priced: bool, shard: int) -> None:
    """Count the cost of model calls that belong to no attempt."""
    row_key = _row_key(Outcome.OTHER_CALLS, None, speed=0, shard=shard)
    prepared.defer(ADD_ACTIVITY, [*row_key, 1, *[0] * 6, known_cost, int(is_priced)])


def add_refusals(counts: Mapping[tuple[UUID | None, str], int]) -> None:
    """Add numbers of refused messages, which are keyed by bot id and cause."""
    for bot_id, cause in sorted(counts, key=str):  # In this order, two processes cannot deadlock.
        row_key = _row_key(cause, bot_id, speed=0, shard=0)
        prepared.defer(ADD_ACTIVITY, [*row_key, counts[bot_id, cause], *[0] * 8])


def delete_old_activity() -> bool:
    """Delete a batch of the rows that no chart shows any more. Return whether more may remain."""
    old = Activity.objects.filter(hour__lt=database_now() - KEEP_FOR).values_list("id", flat=True)
    batch = list(old[:DELETE_BATCH_SIZE])
    return Activity.objects.filter(id__in=batch).delete()[0] == DELETE_BATCH_SIZE


def _session_row_key(session: Session, outcome: str, speed: int) -> list[Any]:
    # Only failures are counted per bot. Otherwise the number of rows would grow with the bots.
    bot_id = session.bot_id if outcome in (Outcome.FAILED, Outcome.UNDELIVERED) else None
    return _row_key(outcome, bot_id, speed, session.id.int % SHARDS)


def _row_key(outcome: str, bot_id: UUID | None, speed: int, shard: int) -> list[Any]:
    unit = current_unit()
    hour = unit.now.replace(minute=0, second=0, microsecond=0)
    return [uuid.uuid4(), unit.context.workspace_id, hour, str(outcome), bot_id, speed, shard]


@dataclass(slots=True)
class ActivityInterval:
    """The activity totals of one interval of time."""

    start: datetime
    messages: int = 0
    unanswered_messages: int = 0
    replies: int = 0
    failed_attempts: int = 0
    failed_deliveries: int = 0
    """The number of failed tries, so one delivery may count several times."""
    input_tokens: int = 0
    output_tokens: int = 0
    estimated_attempts: int = 0
    attempts_with_warnings: int = 0
    refused_messages: int = 0
    known_cost: Decimal = Decimal(0)
    _unpriced: int = 0
    _latency_buckets: dict[int, list[int]] = field(
        default_factory=lambda: defaultdict(lambda: [0, 0])
    )
    """The number of replies and their total milliseconds, for each latency bucket."""

    @property
    def cost(self) -> Decimal | None:
        return None if self._unpriced else self.known_cost

    @property
    def median_ms(self) -> int | None:
        return self._percentile(0.5)

    @property
    def p95_ms(self) -> int | None:
        return self._percentile(0.95)

    def add(self, row: dict[str, Any]) -> None:
        outcome, count = row["outcome"], row["total_count"]
        self.messages += row["total_messages"]
        self.input_tokens += row["total_input_tokens"]
        self.output_tokens += row["total_output_tokens"]
        self.estimated_attempts += row["total_estimated_attempts"]
        self.attempts_with_warnings += row["total_attempts_with_warnings"]
        self.failed_attempts += count * (outcome == Outcome.FAILED)
        self.failed_deliveries += count * (outcome == Outcome.UNDELIVERED)
        self.refused_messages += count * (outcome in Activity.REFUSALS)
        self.known_cost += row["total_known_cost"]
        self._unpriced += (count - row["total_priced"]) * (outcome in _HAVE_COSTS)
        if outcome == Outcome.COMPLETED:
            self.replies += count
            self._latency_buckets[row["speed"]][0] += count
            self._latency_buckets[row["speed"]][1] += row["total_milliseconds"]
        else:
            self.unanswered_messages += row["total_messages"]

    def _percentile(self, share: float) -> int | None:
        """Return the mean of the bucket that holds the percentile.

        A bucket spans a factor of √2.
        """
        left = share * self.replies
        for _, (count, milliseconds) in sorted(self._latency_buckets.items()):
            if (left := left - count) <= 0:
                return milliseconds // count
        return None


def read_activity(period: str) -> tuple[ActivityInterval, list[ActivityInterval]]:
    """Return the totals of the whole period and of each interval. The last is still in progress."""
    step, parts = PERIODS[period]
    now = database_now()
    midnight = now.replace(hour=0, minute=0, second=0, microsecond=0)
    since = midnight + ((now - midnight) // step + 1 - parts) * step
    whole, spans = (
        ActivityInterval(since),
        [ActivityInterval(since + index * step) for index in range(parts)],
    )
    start = Func(
        Value(step), "hour", Value(since), function="date_bin", output_field=DateTimeField()
    )
    amounts = (
        *("count", "messages", "milliseconds", "input_tokens", "output_tokens"),
        *("estimated_attempts", "attempts_with_warnings", "known_cost", "priced"),
    )
    rows = Activity.objects.filter(hour__gte=since, hour__lte=now).values(
        "outcome", "speed", start=start
    )
    for row in rows.annotate(**{f"total_{name}": Sum(name) for name in amounts}):
        whole.add(row)
        spans[(row["start"] - since) // step].add(row)
    return whole, spans


def failures_by_bot(since: datetime) -> dict[tuple[UUID | None, str], int]:
    """Return the number of failures and refusals since a time, keyed by bot id and outcome."""
    rows = Activity.objects.filter(hour__gte=since, bot_id__isnull=False)
    totals = rows.values_list("bot_id", "outcome").annotate(total=Sum("count"))
    return {(bot_id, outcome): total for bot_id, outcome, total in totals}


def refusals_by_cause(since: datetime) -> dict[str, int]:
    rows = Activity.objects.filter(hour__gte=since, outcome__in=Activity.REFUSALS)
    return dict(rows.values_list("outcome").annotate(total=Sum("count")).order_by("outcome"))


def has_ever_replied() -> bool:
    """Return whether any attempt has ended with a reply.

    The usage totals do not record outcomes, so an attempt older than the activity rows counts too.
    """
    oldest_kept = database_now() - KEEP_FOR
    return (
        Activity.objects.filter(outcome=Outcome.COMPLETED).exists()
        or DailyUsage.objects.filter(day__lte=oldest_kept.date()).exists()
    )
