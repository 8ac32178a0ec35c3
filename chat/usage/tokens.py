"""Count attempts and tokens by day, bot and model. The counts outlive sessions and bots."""

import json
import uuid
from datetime import date
from typing import Any
from uuid import UUID

from chat.models import Attempt, Session
from chat.usage.activity import ADD_ACTIVITY, activity_of
from chat.usage.costs import ADD_COSTS
from chat.usage.reports import COST_COLUMNS, TOKEN_COLUMNS, Totals, read_totals
from providers.costs.charges import CHAT, Charge
from tenants.db import prepared
from tenants.lib import csv as lib_csv
from tenants.unit_of_work import current_unit

COLUMNS = ["day", "bot", "bot_name", "model", *TOKEN_COLUMNS, *COST_COLUMNS]
# With a single row, all of a busy bot's replies would have to commit one at a time.
SHARDS = 16

_ADD = """
    INSERT INTO chat_dailyusage AS usage (id, workspace_id, created_at, day, bot_id, bot_name,
        model, shard, attempts, input_tokens, output_tokens, estimated_attempts,
        attempts_with_costs)
    VALUES (%s, %s, now(), %s, %s, %s, %s, %s, {attempts}, %s, %s, %s, {attempts})
    ON CONFLICT ON CONSTRAINT one_usage_row DO UPDATE SET attempts = usage.attempts + {attempts},
        input_tokens = usage.input_tokens + excluded.input_tokens,
        output_tokens = usage.output_tokens + excluded.output_tokens,
        estimated_attempts = usage.estimated_attempts + excluded.estimated_attempts,
        attempts_with_costs = usage.attempts_with_costs + {attempts}
"""
# The three inserts share one statement, because every reply runs them.
_ADD_ALL = f"WITH _ AS ({_ADD.format(attempts=1)}), __ AS ({ADD_COSTS}) {ADD_ACTIVITY}"


def count_attempt(session: Session, attempt: Attempt, has_reply: bool = True) -> None:
    """Add an ended attempt to the daily usage and costs, and to the hourly activity."""
    unit = current_unit()
    where: list[Any] = [
        unit.context.workspace_id,
        unit.now.date(),
        session.bot_id,
        str(session.bot or ""),
    ]
    tokens = [attempt.input_tokens, attempt.output_tokens, int(attempt.usage_estimated)]
    usage = [uuid.uuid4(), *where, attempt.model, session.id.int % SHARDS, *tokens]
    costs = [*where, session.id.int % SHARDS, json.dumps(attempt.charges)]
    prepared.defer(_ADD_ALL, usage + costs + activity_of(session, attempt, has_reply))


def count_other_tokens(charges: list[Charge]) -> None:
    """Add the chat tokens of a test run to the daily usage, without counting an attempt."""
    unit = current_unit()
    for charge in sorted(charges, key=lambda each: each.model):  # The order prevents a deadlock.
        if charge.kind == CHAT:
            row = [uuid.uuid4(), unit.context.workspace_id, unit.now.date(), None, "", charge.model]
            counts = [charge.input_tokens, charge.output_tokens, 0]
            prepared.defer(_ADD.format(attempts=0), [*row, 0, *counts])


def read_days(
    since: date, until: date, bot: UUID | None = None
) -> list[tuple[dict[str, Any], Totals]]:
    """Return each day, bot and model with its totals, from `since` to `until`, inclusive."""
    found = read_totals(["day", "bot_id", "model"], since, until, **{"bot_id": bot} if bot else {})
    rows = [
        ({"day": day, "bot": bot_id, "bot_name": name, "model": model}, totals)
        for (day, bot_id, model), (name, totals) in found.items()
    ]
    return sorted(
        rows, key=lambda row: (row[0]["day"], row[0]["bot_name"].lower(), row[0]["model"])
    )


def read_usage(since: date, until: date, bot: UUID | None = None) -> list[dict[str, Any]]:
    """Return the usage from `since` to `until`, inclusive."""
    return [key | totals.to_json() for key, totals in read_days(since, until, bot)]


def as_csv(rows: list[dict[str, Any]]) -> str:
    return "".join(lib_csv.as_csv(COLUMNS, (row.values() for row in rows)))
