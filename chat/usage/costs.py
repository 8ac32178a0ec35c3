"""Count what model calls cost, by day, bot, provider and model. A stored cost never changes."""

import json
import random
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Any
from uuid import UUID

from django.db.models import Sum

from chat.models import LIVE_STATUSES, Attempt, DailyCost
from chat.usage.activity import SHARDS, count_other_calls
from providers.costs.charges import CHAT, Call, Charge, known_cost, total_cost
from providers.protocol import Usage
from tenants.db import prepared
from tenants.errors import Fenced
from tenants.jobs.event_loop import in_thread_for
from tenants.jobs.leases import is_due
from tenants.jobs.supervision import log_and_continue
from tenants.unit_of_work import current_unit, database_now, unit_of_work

AFTER_RECORDING: list[Callable[[], None]] = []
"""Functions that run after `record_charges()`, in its unit of work."""

# The rows are written in order, so that two transactions cannot deadlock.
ADD_COSTS = """
    INSERT INTO chat_dailycost AS costs (id, workspace_id, created_at, day, bot_id, bot_name, shard,
        kind, provider_name, is_shared, model, calls, unpriced_calls, input_tokens, output_tokens,
        cached_tokens, known_cost)
    SELECT gen_random_uuid(), %s::uuid, now(), %s::date, %s::uuid, %s::text, %s::smallint,
        kind, provider, is_shared, model, sum(calls), sum(calls * (cost IS NULL)::int),
        sum(input_tokens), sum(output_tokens), sum(cached_tokens), coalesce(sum(cost), 0)
    FROM json_to_recordset(%s::json) AS charge (kind text, provider text, is_shared boolean,
        model text, calls bigint, input_tokens bigint, output_tokens bigint, cached_tokens bigint,
        cost numeric)
    GROUP BY kind, provider, is_shared, model ORDER BY kind, provider, is_shared, model
    ON CONFLICT ON CONSTRAINT one_cost_row DO UPDATE SET calls = costs.calls + excluded.calls,
        unpriced_calls = costs.unpriced_calls + excluded.unpriced_calls,
        input_tokens = costs.input_tokens + excluded.input_tokens,
        output_tokens = costs.output_tokens + excluded.output_tokens,
        cached_tokens = costs.cached_tokens + excluded.cached_tokens,
        known_cost = costs.known_cost + excluded.known_cost
"""


def with_unpriced_usage(charges: list[Charge], usage: Usage, model: str = "") -> list[Charge]:
    """Add the tokens of calls that a runner made with its own client. Those have no price."""
    chats = [each for each in charges if each.kind == CHAT]
    read = max(0, usage.input_tokens - sum(each.input_tokens for each in chats))
    written = max(0, usage.output_tokens - sum(each.output_tokens for each in chats))
    if not (read or written):
        return charges
    return [*charges, Charge(CHAT, usage.model or model, input_tokens=read, output_tokens=written)]


def final_costs(attempt: Attempt, usage: Usage) -> dict[str, Any]:
    """Return the values of an ended attempt's cost fields."""
    stored = [Charge.from_json(each) for each in attempt.charges]
    charges = with_unpriced_usage(stored, usage, attempt.model)
    return {
        "charges": [each.to_json() for each in charges],
        "cost": total_cost(charges),
        "known_cost": known_cost(charges),
    }


def record_charges(charges: Sequence[Charge]) -> None:
    """Count model calls that belong to no attempt, such as a test run's. Use it in a unit of work.

    They count towards `monthly_cost`, but not towards `monthly_tokens`.
    """
    if not charges:
        return
    unit, shard = current_unit(), random.randrange(SHARDS)
    rows = json.dumps([each.to_json() for each in charges])
    prepared.defer(ADD_COSTS, [unit.context.workspace_id, unit.now.date(), None, "", shard, rows])
    count_other_calls(known_cost(charges), total_cost(list(charges)) is not None, shard)
    for hook in AFTER_RECORDING:
        hook()


def record_costs_before_deleting(attempt_id: UUID) -> None:
    """Count a live attempt's model calls so far. The caller must hold its session's lock.

    If a worker holds the attempt, that worker counts them once it finds the attempt gone.
    """
    attempt = Attempt.objects.filter(id=attempt_id, status__in=LIVE_STATUSES).first()
    if attempt and (attempt.lease_token is None or is_due(attempt)):
        record_charges([Charge.from_json(each) for each in attempt.charges])


async def record_call(workspace_id: UUID, call: Call) -> None:
    """Count a call that belongs to no ledger. A failure is logged, and spoils no answer."""

    def record() -> None:
        charges = [call.charge()]
        with suppress(Fenced), unit_of_work(workspace_id, even_if_suspended=True):
            record_charges(charges)

    with log_and_continue(record_call):
        await in_thread_for(workspace_id, record)


@dataclass(frozen=True, slots=True)
class MonthlyCost:
    known: Decimal
    unpriced_calls: int


def cost_this_month() -> MonthlyCost:
    month = DailyCost.objects.filter(day__gte=database_now().date().replace(day=1))
    sums = month.aggregate(known=Sum("known_cost"), unpriced=Sum("unpriced_calls"))
    return MonthlyCost(sums["known"] or Decimal(0), sums["unpriced"] or 0)
