"""The outbox: send each reply to its network at least once, in order within its session.

Only one pending delivery of a session, called the head, has a `due_at`. When the head succeeds or
fails permanently, the oldest pending delivery becomes the head.
"""

import logging
from asyncio import to_thread
from datetime import timedelta
from functools import partial
from typing import Any
from uuid import UUID

from django.core.files.storage import default_storage
from django.db import OperationalError
from django.db.models import QuerySet

from bots.actions import record_connection_error
from bots.adapters.protocol import Adapter, SendFailed
from bots.buttons import present_buttons
from bots.messages import Chat, Outbound, OutboundFile, Progress
from chat.models import Delivery, Message, Session
from chat.models.messages import attachment_path
from chat.models.sessions import adapter_of
from chat.sessions.actions import require_bot_may_reply
from chat.sessions.locking import lock_session
from chat.usage.activity import Outcome, count_activity
from chat.usage.metrics import record_delivery_metrics
from pipelines.segments import AttachmentSegment, ImageSegment, parse_segments
from tenants.errors import Fenced, NotFound, Refusal, error_location
from tenants.jobs.executor import Job, has_capacity, run_claimed, run_in_transaction
from tenants.jobs.failures import lock_unclaimed
from tenants.jobs.leases import Claim, acquire_lease, is_due
from tenants.jobs.wakeups import wake
from tenants.lib.retry import backoff_seconds
from tenants.lib.text import sanitize_json_for_postgres
from tenants.queries.compiled import CompiledQuery, insert, save
from tenants.unit_of_work import current_unit, current_workspace_id, database_now

GIVE_UP_AFTER = timedelta(days=1)
MAX_BACKOFF_SECONDS = 600
MAX_RETRY_AFTER_SECONDS = 3600
# A crash is likely to repeat, so it must not block the chat's later replies for a day.
MAX_TRIES_ON_CRASH = 5

logger = logging.getLogger(__name__)

_PENDING = CompiledQuery(
    Delivery.objects.filter(status=Delivery.Status.PENDING).order_by("position")
)
_LOCKED = CompiledQuery(
    Delivery.objects.select_for_update(of=["self"], no_key=True).select_related(
        "message", "session__bot"
    )
)
_HEADS = CompiledQuery(Delivery.objects.filter(due_at__isnull=False))


class StillPending(Refusal):
    code = "delivery_pending"


def failing_deliveries() -> QuerySet[Delivery]:
    """Return the deliveries that failed and will be retried.

    Each blocks its session's later ones.
    """
    return Delivery.objects.filter(due_at__isnull=False).exclude(error="")


def enqueue(
    session: Session,
    message: Message,
    reply_to: list[UUID],
    in_worker: bool = True,
    preview_id: str = "",
) -> None:
    """Create a delivery for a message, if the session's bot has somewhere to send it.

    The caller must hold the session's lock. If an earlier delivery is pending, the new one waits
    for `_advance_queue()`. Otherwise a worker with spare capacity claims it here and runs `_send()`
    after the commit, which saves a wake-up. In any other case a wake-up runs
    `claim_delivery_job()`.
    """
    try:
        if adapter_of(session) is None:
            return
    except Exception:  # The message must still commit. The delivery's claim counts the failure.
        logger.exception("The adapter of bot %s crashed", session.bot_id)
        in_worker = False
    delivery = Delivery(
        session=session, message=message, position=message.position, reply_to=reply_to
    )
    delivery.preview_id = preview_id
    if _has_head(session):
        insert(delivery)
    elif in_worker and has_capacity(Delivery, current_workspace_id()):
        current_unit().after_commit.append(partial(run_claimed, _claim(delivery)))
    else:
        delivery.due_at = database_now()
        wake(insert(delivery))


def retry_delivery(delivery: Delivery, *, is_owed: bool = False) -> Delivery:
    """Queue a finished delivery for another day of tries, or end a pending one's backoff now.

    `is_owed` marks the first real delivery of a reply, which is sent whatever the bot's state.

    This function locks the session and then the delivery. A wake-up runs `claim_delivery_job()`
    once the delivery is the head.
    """
    with lock_session(id=delivery.session_id) as session:
        if (locked := _LOCKED.find(id=delivery.id)) is None:
            raise NotFound("This reply was deleted.")
        delivery = locked
        if not is_owed:
            # A person who has taken over needs to resend their own replies, and those in the way.
            is_needed = (
                delivery.message.is_staff_reply or delivery.status == Delivery.Status.PENDING
            )
            require_bot_may_reply(session, even_if_taken_over=is_needed)
        # A delivered message is sent again from the start. A failed one resumes where it stopped.
        if delivery.status == Delivery.Status.DELIVERED:
            delivery.parts_sent, delivery.preview_id = 0, ""
        if delivery.status != Delivery.Status.PENDING:
            delivery.status, delivery.queued_at = Delivery.Status.PENDING, database_now()
            delivery.tries, delivery.delivered_at = 0, None
        elif delivery.lease_token:
            raise StillPending("This reply is being sent right now.")
        elif delivery.due_at is None:
            raise StillPending("This reply is already queued, and is sent after an earlier one.")
        delivery.error = ""
        # A later reply that is between two tries gives way, so that the chat gets them in order.
        later = Delivery.objects.filter(session_id=session.id, position__gt=delivery.position)
        later.filter(due_at__isnull=False, lease_token=None).update(due_at=None)
        if delivery.due_at:
            delivery.due_at = database_now()
            wake(delivery)
        delivery.save()
        if not _has_head(session):  # An even earlier reply may be waiting too.
            _advance_queue(session)
            delivery.refresh_from_db(fields=["due_at"])
    return delivery


def claim_delivery_job(delivery_id: UUID) -> Job | None:
    """Handle a delivery's wake-up: claim the delivery if it is due, and return its job.

    This function locks the delivery but not the session. After the claim commits, the worker runs
    `_send()` on its event loop.
    """
    delivery = _LOCKED.find(id=delivery_id)
    return _claim(delivery) if delivery and is_due(delivery) else None


def give_up_delivery(delivery_id: UUID, reason: str) -> None:
    """Lock the session, mark the delivery as failed, and advance the queue."""
    with lock_session(deliveries__id=delivery_id) as session:
        if delivery := lock_unclaimed(Delivery, delivery_id):
            count_activity(session, Outcome.UNDELIVERED)
            _fail(session, acquire_lease(delivery), delivery, reason)


def _claim(delivery: Delivery) -> Job:
    """Count a try, acquire the lease, and return the job that sends the delivery."""
    delivery.tries, delivery.tried_at = delivery.tries + 1, database_now()
    claim = acquire_lease(delivery, "tries", "tried_at")
    adapter = adapter_of(delivery.session)
    return Job(claim, partial(_send, claim, delivery, adapter, _external_ids(delivery, adapter)))


def _external_ids(delivery: Delivery, adapter: Adapter | None) -> list[str]:
    """Return the external ids of the messages that the reply answers, if the adapter uses them."""
    if not (adapter and adapter.needs_external_ids and delivery.reply_to):
        return []
    answered = Message.objects.filter(id__in=delivery.reply_to).order_by("position")
    return list(answered.values_list("outside_id", flat=True))


def delete_deliveries(session: Session, message_ids: list[UUID]) -> None:
    """Delete the deliveries of messages that are being deleted, and advance the queue.

    The caller must hold the session's lock.
    """
    if Delivery.objects.filter(message_id__in=message_ids).delete()[0] and not _has_head(session):
        _advance_queue(session)


def _advance_queue(session: Session) -> None:
    """Make the oldest pending delivery the head. Its wake-up runs `claim_delivery_job()`.

    The session must have no head, and the caller must hold the session's lock.
    """
    if head := _PENDING.find(session_id=session.id):
        head.due_at = database_now()
        save(head, "due_at")
        wake(head)


async def _send(
    claim: Claim, delivery: Delivery, adapter: Adapter | None, external_ids: list[str]
) -> None:
    """Send the message through the adapter, with no lock held, and then record the result."""
    try:
        if adapter is None:
            raise SendFailed("The bot was deleted, or has nowhere to send to.", retryable=False)
        await adapter.send(_build_outbound(claim, delivery, adapter, external_ids))
    except SendFailed as failure:
        await run_in_transaction(claim, _record_failure, claim, delivery, failure)
    except (Fenced, OperationalError):
        raise
    except Exception as error:  # noqa: BLE001 - its text may quote a message or a token
        logger.error("Delivery %s crashed: %s", delivery.id, error_location(error))
        crash = SendFailed("Sending crashed. See the server log for the cause.")
        crash.max_tries = MAX_TRIES_ON_CRASH
        await run_in_transaction(claim, _record_failure, claim, delivery, crash)
    else:
        await run_in_transaction(claim, _record_success, claim, delivery, ends_lease=True)


def _record_success(claim: Claim, delivery: Delivery) -> None:
    """Lock the session, mark the delivery as delivered, and advance the queue."""
    with lock_session(id=delivery.session_id) as session:
        sent = _sent_parts(delivery)
        claim.release(
            status=Delivery.Status.DELIVERED, delivered_at=database_now(), error="", **sent
        )
        record_delivery_metrics(delivery, "delivered")
        _advance_queue(session)


def _record_failure(claim: Claim, delivery: Delivery, failure: SendFailed) -> None:
    """Lock the session, and either schedule a retry or fail the delivery and advance the queue.

    A retry's wake-up runs `claim_delivery_job()` again.
    """
    with lock_session(id=delivery.session_id) as session:
        count_activity(session, Outcome.UNDELIVERED)
        is_last_try = failure.max_tries is not None and delivery.tries >= failure.max_tries
        is_too_old = database_now() - delivery.queued_at >= GIVE_UP_AFTER
        if not failure.retryable or is_last_try or is_too_old:
            _fail(session, claim, delivery, str(failure))
        else:
            backoff = backoff_seconds(
                delivery.tries,
                cap=MAX_BACKOFF_SECONDS,
                jitter=(0.8, 1),
                retry_after=min(failure.retry_after, MAX_RETRY_AFTER_SECONDS),
            )
            delivery.due_at = database_now() + timedelta(seconds=backoff)
            claim.release(due_at=delivery.due_at, error=str(failure), **_sent_parts(delivery))
            record_delivery_metrics(delivery, "retrying")
            wake(delivery)


def _fail(session: Session, claim: Claim, delivery: Delivery, reason: str) -> None:
    claim.release(status=Delivery.Status.FAILED, error=reason, **_sent_parts(delivery))
    record_delivery_metrics(delivery, "failed")
    _advance_queue(session)
    if session.bot:
        record_connection_error(session.bot, f"A reply was not delivered. {reason}")


def _sent_parts(delivery: Delivery) -> dict[str, Any]:
    """Return the change that stores the ids that the adapter has added to its `Progress`."""
    return {"part_ids": sanitize_json_for_postgres(delivery.part_ids)} if delivery.part_ids else {}


def _has_head(session: Session) -> bool:
    return _HEADS.find(session_id=session.id) is not None


def _build_outbound(
    claim: Claim, delivery: Delivery, adapter: Adapter, external_ids: list[str]
) -> Outbound:
    """Build the message for the adapter, with a callback that saves how many parts were sent."""

    async def save_progress(parts_sent: int) -> None:
        renew = partial(claim.renew, parts_sent=parts_sent, **_sent_parts(delivery))
        await run_in_transaction(claim, renew)

    session, message = delivery.session, delivery.message
    segments = parse_segments(message.segments)
    text, buttons = present_buttons(adapter, message.text, segments, message.is_staff_reply)
    return Outbound(
        delivery_id=delivery.id,
        chat=Chat(session.chat_type, session.chat_id),
        session_id=session.id,
        attempt_id=message.attempt_id,
        message_id=message.id,
        reply_to=delivery.reply_to,
        role=message.role,
        text=text,
        segments=segments,
        buttons=buttons,
        partial=message.partial,
        is_plain_text=message.is_staff_reply,
        created_at=message.created_at,
        external_ids=external_ids,
        files=[_outbound_file(claim, each) for each in message.files],
        progress=Progress(
            delivery.parts_sent,
            delivery.preview_id,
            save_progress,
            f"{delivery.queued_at:%j%H%M%S%f}",
            delivery.part_ids,
        ),
    )


def _outbound_file(claim: Claim, segment: AttachmentSegment) -> OutboundFile:
    def read() -> bytes:
        path = attachment_path(claim.context.workspace_id, segment.attachment_id)
        try:
            with default_storage.open(path) as file:
                return bytes(file.read())
        except FileNotFoundError:
            problem = f"The file {segment.name} is missing from the server's storage."
            raise SendFailed(problem, retryable=False) from None

    return OutboundFile(segment.name, isinstance(segment, ImageSegment), partial(to_thread, read))
