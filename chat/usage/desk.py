"""The support desk's figures. They are read from stored rows, so a reply does no work for them."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.db import connection

from tenants.unit_of_work import current_workspace_id

MAX_ROWS = 10_000
"""If a period has more sessions, handoffs or ratings than this, only its latest part is read."""

_START = """
    SELECT greatest(
        %(since)s,
        (SELECT active_at FROM chat_session
            WHERE workspace_id = %(workspace)s AND active_at >= %(since)s
            ORDER BY active_at DESC OFFSET %(rows)s LIMIT 1),
        (SELECT created_at FROM chat_handoff
            WHERE workspace_id = %(workspace)s AND created_at >= %(since)s
            ORDER BY created_at DESC OFFSET %(rows)s LIMIT 1),
        (SELECT rated_at FROM chat_feedback
            WHERE workspace_id = %(workspace)s AND rated_at >= %(since)s
            ORDER BY rated_at DESC OFFSET %(rows)s LIMIT 1)
    )
"""
_FIGURES = """
    WITH handoff AS (
        SELECT session_id, source, first_reply_at - created_at AS wait FROM chat_handoff
        WHERE workspace_id = %(workspace)s AND created_at >= %(since)s
    ), recent AS (
        SELECT id FROM chat_session WHERE workspace_id = %(workspace)s AND active_at >= %(since)s
        UNION SELECT session_id FROM handoff
    ), conversation AS (
        SELECT attempt.status, person.id IS NOT NULL AS had_person FROM recent
        LEFT JOIN LATERAL (
            SELECT status, finished_at FROM chat_attempt
            WHERE workspace_id = %(workspace)s AND session_id = recent.id
                AND finished_at IS NOT NULL
            ORDER BY turn DESC LIMIT 1
        ) attempt ON true
        LEFT JOIN LATERAL (
            SELECT id FROM chat_handoff
            WHERE workspace_id = %(workspace)s AND session_id = recent.id
                AND (ended_at IS NULL OR ended_at >= %(since)s)
            LIMIT 1
        ) person ON true
        WHERE attempt.finished_at >= %(since)s OR person.id IS NOT NULL
    )
    SELECT * FROM (
        SELECT count(*), count(*) FILTER (WHERE status = 'completed' AND NOT had_person)
        FROM conversation
    ) conversations, (
        SELECT count(*), count(wait),
            date_part('epoch', percentile_cont(0.5) WITHIN GROUP (ORDER BY wait))
        FROM handoff WHERE source <> 'takeover'
    ) handoffs, (
        SELECT count(*), count(*) FILTER (WHERE rating = 'up') FROM chat_feedback
        WHERE workspace_id = %(workspace)s AND rated_at >= %(since)s
    ) ratings, (
        SELECT count(*) FROM chat_session
        WHERE workspace_id = %(workspace)s AND waiting_since IS NOT NULL AND status = 'active'
    ) waiting
"""


@dataclass(frozen=True, slots=True)
class DeskFigures:
    """The figures from `since` until now. A conversation is one session during that time."""

    since: datetime
    conversations: int
    settled_by_bot: int
    handoffs: int
    answered_handoffs: int
    median_first_reply_seconds: float | None
    ratings: int
    good_ratings: int
    waiting_sessions: int

    @property
    def settled_share(self) -> float | None:
        return self.settled_by_bot / self.conversations if self.conversations else None

    @property
    def good_share(self) -> float | None:
        return self.good_ratings / self.ratings if self.ratings else None


def read_desk_figures(since: datetime) -> DeskFigures:
    parameters: dict[str, Any] = {
        "workspace": current_workspace_id(),
        "since": since,
        "rows": MAX_ROWS,
    }
    with connection.cursor() as cursor:
        cursor.execute(_START, parameters)
        (start,) = cursor.fetchone()
        cursor.execute(_FIGURES, parameters | {"since": start})
        return DeskFigures(start, *cursor.fetchone())
