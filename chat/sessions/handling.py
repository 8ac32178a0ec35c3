"""Change who handles a session, and keep its `Handoff` row and that row's timer in step.

Every function here requires the caller to hold the session's lock.
"""

from datetime import datetime, timedelta
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from django.db.models import QuerySet

from chat.models import Handoff, Session
from chat.sessions.events import append_event, redact_events
from chat.sessions.serializers import describe_handling
from pipelines.models import Pipeline
from pipelines.office_hours import parse_office_hours
from tenants.jobs.wakeups import wake
from tenants.unit_of_work import database_now

Handling = Session.Handling


def set_handling(
    session: Session, handling: str, name: str = "", assignee_id: int | None = None
) -> bool:
    """Set who handles the session, and return whether that changed anything. It sends no query."""
    before = describe_handling(session)
    is_waiting = handling == Handling.WAITING
    session.waiting_since = (session.waiting_since or database_now()) if is_waiting else None
    session.handling, session.taken_over_by, session.assignee_id = handling, name, assignee_id
    if not session.is_bot_paused:
        session.handoff_reason = ""
    changes = {k: v for k, v in describe_handling(session).items() if v != before[k]}
    if changes:
        _record(session, changes)
    return bool(changes)


def set_reason(session: Session, reason: str, handoff_id: UUID | None = None) -> None:
    """Set the reason, in an event of its own, so that an erasure can redact it alone."""
    if reason != session.handoff_reason:
        session.handoff_reason = reason
        _record(session, {"handoff_reason": reason or None}, handoff_id)


def _record(session: Session, changes: dict[str, Any], about: UUID | None = None) -> None:
    append_event(session, "session.updated", {"session_id": str(session.id), **changes}, about)


def current_handoff(session: Session, source: str = Handoff.Source.TAKEOVER) -> Handoff:
    """Return the session's open handoff, or a new one that is not saved yet."""
    found = Handoff.objects.filter(session_id=session.id, ended_at=None).first()
    return found or Handoff(session_id=session.id, position=session.last_seq, source=source)


def restart_timer(session: Session, handoff: Handoff) -> None:
    """Save the handoff with a new deadline. Its wake-up runs `expire_handoff()`."""
    handoff.due_at = None
    if (pipeline := pipeline_of(session)) and (timeout := timeout_of(session, pipeline)):
        # Nobody can attend to a wait while the office is closed.
        opens = next_opening(pipeline) if session.handling == Handling.WAITING else None
        handoff.due_at = (opens or database_now()) + timeout
    handoff.save()
    if handoff.due_at:
        wake(handoff)


def end_handoff(session: Session, outcome: str) -> bool:
    """Give the session back to the bot, and return whether that changed anything."""
    Handoff.objects.filter(session_id=session.id, ended_at=None).update(
        ended_at=database_now(), outcome=outcome, due_at=None
    )
    is_resolved = outcome == Handoff.Outcome.RESOLVED
    return set_handling(session, Handling.RESOLVED if is_resolved else Handling.BOT)


def erase_reasons(session: Session, handoffs: QuerySet[Handoff]) -> None:
    """Erase the reasons of those handoffs that are the session's. They may quote a customer."""
    if found := list(handoffs.filter(session_id=session.id).exclude(reason="")):
        ids = [each.id for each in found]
        Handoff.objects.filter(id__in=ids).update(reason="")
        redact_events(session, ids, since=min(each.position for each in found))
        if any(each.ended_at is None for each in found):
            set_reason(session, "")


def pipeline_of(session: Session) -> Pipeline | None:
    """Return the pipeline that would answer the session without a new message to route."""
    is_routed = session.bot and session.bot.has_rules and session.pipeline_id
    pipeline: Pipeline | None = (session if is_routed else session.bot or session).pipeline
    return pipeline


def timeout_of(session: Session, pipeline: Pipeline) -> timedelta | None:
    is_waiting = session.handling == Handling.WAITING
    minutes = pipeline.handoff_wait_minutes if is_waiting else pipeline.takeover_idle_minutes
    return timedelta(minutes=minutes) if minutes else None


def office_zone(pipeline: Pipeline) -> ZoneInfo:
    return ZoneInfo(pipeline.office_time_zone or pipeline.time_zone)


def next_opening(pipeline: Pipeline) -> datetime | None:
    """Return the present time if the office is open, or else when it opens, if that is known."""
    hours = parse_office_hours(pipeline.office_hours)
    return hours.next_open(database_now(), office_zone(pipeline))
