"""Delete messages that are older than a workspace's retention period.

A round starts every hour, and works through the workspace's sessions in batches. It ends
with the contacts that have no messages left.
"""

from contextlib import suppress
from datetime import datetime, timedelta
from itertools import takewhile
from uuid import UUID

from django.db.models import Exists, OuterRef, Q, Subquery

from chat.attempts.actions import delete_messages
from chat.contacts.queries import without_messages
from chat.memory.actions import delete_expired_memories
from chat.models import (
    Buffer,
    Contact,
    Delivery,
    Event,
    Handoff,
    Message,
    Note,
    OutboundMessage,
    Receipt,
    Retention,
    Session,
)
from chat.models.schedules import Schedule, ScheduleRun
from chat.sessions.actions import delete_session
from chat.sessions.handling import erase_reasons
from chat.sessions.locking import SessionGone, lock_session
from chat.sessions.notes import delete_notes
from tenants import audit
from tenants.context import Actor, ExecutionContext
from tenants.errors import Fenced
from tenants.jobs.failures import lock_unclaimed
from tenants.jobs.wakeups import wake
from tenants.models import Workspace
from tenants.queries.cross_workspace import find_new_retentions
from tenants.unit_of_work import current_unit, database_now, unit_of_work

ROUND_INTERVAL = timedelta(hours=1)
SESSION_BATCH_SIZE = 200
MESSAGE_BATCH_SIZE = 500
EVENT_BATCH_SIZE = 5000
CONTACT_BATCH_SIZE = 500
RETENTION = Actor("retention")

_FINISHED = Q(status=Schedule.Status.FINISHED, due_at=None)


def start_new_retentions() -> None:
    """Start a round in each workspace whose retention period is new or changed."""
    for workspace_id in find_new_retentions(Retention):
        with suppress(Fenced), unit_of_work(workspace_id) as unit:
            if days := _days_kept(workspace_id):
                fresh = {"days": days, "due_at": unit.now, "done_up_to": None}
                wake(Retention.objects.update_or_create(defaults=fresh)[0])


def apply_when_due(context: ExecutionContext, retention_id: UUID) -> None:
    """Handle a retention wake-up: process one batch, and schedule the next.

    This function opens its own unit of work, and locks at most one session.
    """
    with unit_of_work(context, actor=RETENTION) as unit:
        timers = Retention.objects.select_for_update(no_key=True)
        retention = timers.filter(id=retention_id, due_at__lte=unit.now).first()
        if retention is None:
            return
        days = _days_kept(context.workspace_id)
        cutoff = unit.now - timedelta(days=days or 0)
        if days and (
            _advance(retention, cutoff)
            or delete_expired_memories(cutoff)
            or _delete_idle_contacts(cutoff)
        ):
            retention.due_at = unit.now
        else:
            _end_round(retention)
        if days:
            retention.save()
            wake(retention)
        else:
            retention.delete()


def give_up_batch(retention_id: UUID, reason: str) -> None:
    """Skip the session that cannot be trimmed, or else end the round. The next one tries again."""
    if (retention := lock_unclaimed(Retention, retention_id)) is None:
        return
    current_unit().actor = RETENTION
    cutoff = database_now() - timedelta(days=retention.days)
    session_id = _next_to_trim(retention, cutoff)[0]
    audit.record("retention.failed", None, session_id=session_id, error=reason)
    if session_id:
        retention.done_up_to = session_id
    else:
        _end_round(retention)
    retention.save()


def _days_kept(workspace_id: UUID) -> int | None:
    return Workspace.objects.get(id=workspace_id).retention_days


def _advance(retention: Retention, cutoff: datetime) -> bool:
    """Trim the next session that has expired data. Return False when none is left."""
    session_id, is_page_full = _next_to_trim(retention, cutoff)
    if session_id is None:
        return is_page_full
    with suppress(SessionGone):
        if _trim(session_id, cutoff, retention):
            return True
    retention.done_up_to = session_id
    return True


def _next_to_trim(retention: Retention, cutoff: datetime) -> tuple[UUID | None, bool]:
    """Return the first session of the next page with expired data, and whether that page is full.

    `done_up_to` moves past the sessions before it.
    """
    # No message is older than the first event in its session's log, so that event is enough to
    # check.
    log = Event.objects.filter(session=OuterRef("id")).order_by("seq")
    sessions = Session.objects.annotate(oldest=Subquery(log.values("created_at")[:1]))
    if retention.done_up_to:
        sessions = sessions.filter(id__gt=retention.done_up_to)
    page = list(sessions.order_by("id")[:SESSION_BATCH_SIZE])
    for session in page:
        if _is_expired_session(session, cutoff) or (session.oldest and session.oldest < cutoff):
            return session.id, len(page) == SESSION_BATCH_SIZE
        retention.done_up_to = session.id
    return None, len(page) == SESSION_BATCH_SIZE


def _delete_idle_contacts(cutoff: datetime) -> bool:
    """Delete a batch of old contacts that have no messages. Return whether more may remain."""
    idle = without_messages(Contact.objects.filter(active_at__lt=cutoff))
    # A locked contact is being updated, so it is no longer idle.
    batch = list(
        idle.select_for_update(skip_locked=True).values_list("id", flat=True)[:CONTACT_BATCH_SIZE]
    )
    Contact.objects.filter(id__in=batch).delete()
    return len(batch) == CONTACT_BATCH_SIZE


def _end_round(retention: Retention) -> None:
    if retention.removed_messages or retention.removed_sessions:
        counts = {"messages": retention.removed_messages, "sessions": retention.removed_sessions}
        audit.record("retention.applied", None, days=retention.days, **counts)
    retention.removed_messages = retention.removed_sessions = 0
    retention.done_up_to, retention.due_at = None, database_now() + ROUND_INTERVAL


def _trim(session_id: UUID, cutoff: datetime, retention: Retention) -> bool:
    """Lock the session and delete one batch. Return whether more may remain."""
    with lock_session(id=session_id) as session:
        removed = delete_messages(session, _expired_messages(session, cutoff))
        retention.removed_messages += removed
        delete_notes(session, Note.objects.filter(created_at__lt=cutoff))
        erase_reasons(session, Handoff.objects.filter(created_at__lt=cutoff))
        Handoff.objects.filter(session=session, ended_at__lt=cutoff).delete()
        if not session.last_inbound_at or session.last_inbound_at < cutoff:
            session.reply_handle = None
        _trim_schedules(session, cutoff)
        deleted_counts = _trim_log(session, cutoff), _trim_receipts(session, cutoff)
        if removed or EVENT_BATCH_SIZE in deleted_counts:
            return True
        if _is_expired_session(session, cutoff):
            delete_session(session.id)
            retention.removed_sessions += 1
        return False


def _is_expired_session(session: Session, cutoff: datetime) -> bool:
    """Return whether the session is empty, inactive since the cutoff, and has nothing scheduled."""
    awaited = OutboundMessage.objects.filter(session=session, due_at__isnull=False)
    new_notes = Note.objects.filter(session=session, created_at__gte=cutoff)
    is_idle = session.message_count == 0 and session.active_at < cutoff
    planned = Schedule.objects.filter(session=session).exclude(_FINISHED)
    return is_idle and not any(rows.exists() for rows in (awaited, new_notes, planned))


def _trim_schedules(session: Session, cutoff: datetime) -> None:
    """Delete old runs, and the schedules that finished before the cutoff."""
    ScheduleRun.objects.filter(schedule__session=session, created_at__lt=cutoff).delete()
    Schedule.objects.filter(_FINISHED, session=session, run_at__lt=cutoff).delete()


def _expired_messages(session: Session, cutoff: datetime) -> list[Message]:
    """Return a batch of expired messages that are neither buffered nor being answered.

    An attempt's messages expire together, when all are old and none has a pending delivery.
    """
    first = Message.objects.filter(session=session).order_by("position")[:MESSAGE_BATCH_SIZE]
    old = list(Message.objects.filter(id__in=first.values("id"), created_at__lt=cutoff))
    blocking = Message.objects.filter(
        Q(created_at__gte=cutoff) | Q(deliveries__status=Delivery.Status.PENDING),
        attempt_id__in={message.attempt_id for message in old},
    )
    kept = {session.active_attempt_id, *blocking.values_list("attempt_id", flat=True)} - {None}
    for message_ids in Buffer.objects.filter(session=session).values_list("message_ids", flat=True):
        kept.update(message_ids)
    return [message for message in old if kept.isdisjoint([message.id, message.attempt_id])]


def _trim_log(session: Session, cutoff: datetime) -> int:
    """Delete old events from the start of the log only, so that the rest has no gaps."""
    events = Event.objects.filter(session=session).order_by("seq")
    if first_kept := Message.objects.filter(session=session).order_by("position").first():
        events = events.filter(seq__lt=first_kept.position)
    dates = events.values_list("seq", "created_at")[:EVENT_BATCH_SIZE]
    old = [seq for seq, _ in takewhile(lambda event: event[1] < cutoff, dates)]
    return events.filter(seq__lte=old[-1]).delete()[0] if old else 0


def _trim_receipts(session: Session, cutoff: datetime) -> int:
    has_message = Exists(Message.objects.filter(id=OuterRef("message_id")))
    old = Receipt.objects.filter(~has_message, session=session, created_at__lt=cutoff)
    return Receipt.objects.filter(id__in=old.values("id")[:EVENT_BATCH_SIZE]).delete()[0]
