"""Send each reply to its network through the outbox, in order within its session."""

import logging
import re
from asyncio import to_thread
from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import Any
from uuid import UUID

from django.core.files.storage import default_storage
from django.db.models import QuerySet

from bots.actions import record_connection_error
from bots.adapters import ADAPTERS
from bots.adapters.buttons import present_buttons
from bots.adapters.protocol import Adapter, SendFailed, WindowClosed
from bots.messages import Chat, Outbound, OutboundFile, Progress
from chat.models import Delivery, Message, Session, WebhookEvent
from chat.models.messages import attachment_path
from chat.models.sessions import adapter_of
from chat.outbound.outbox import Outbox
from chat.outbound.reply_context import close_reply_window, reply_context_of
from chat.outbound.schedule_runs import record_failed_delivery
from chat.sessions.actions import require_bot_may_reply
from chat.sessions.locking import SessionGone, lock_session
from chat.sessions.webhook_events import emit_event
from chat.usage.activity import Outcome, count_activity
from chat.usage.metrics import record_delivery_metrics
from pipelines.segments import AttachmentSegment, ImageSegment, parse_segments
from tenants.errors import NotFound
from tenants.jobs.executor import Job, has_capacity, run_claimed, run_in_transaction
from tenants.jobs.failures import lock_unclaimed
from tenants.jobs.leases import Claim, is_due
from tenants.jobs.wakeups import wake
from tenants.lib.text import sanitize_for_postgres, sanitize_json_for_postgres
from tenants.queries.compiled import CompiledQuery, insert
from tenants.unit_of_work import current_unit, current_workspace_id, database_now

logger = logging.getLogger(__name__)

_PART_KEY = re.compile(
    r"(?P<delivery>[0-9a-f]{32})(?P<resend>[0-9]{15})-(?P<index>[0-9]{1,6})(?:-[0-9]+)?"
)
"""The form of `Outbound.part_key()`. A part that was split again has one more number."""
_LOCKED = CompiledQuery(
    Delivery.objects.select_for_update(of=["self"], no_key=True).select_related(
        "message", "session__bot"
    )
)


class _ReplyOutbox(Outbox[Delivery, Session]):
    def queue_of(self, row: Delivery) -> dict[str, Any]:
        return {"session_id": row.session_id}

    def lock_queue(self, row: Delivery) -> AbstractContextManager[Session]:
        return lock_session(id=row.session_id)

    def progress_of(self, row: Delivery) -> dict[str, Any]:
        return _sent_parts(row)

    def after_try(self, owner: Session, row: Delivery, failure: SendFailed | None) -> None:
        if row.status == Delivery.Status.PENDING:
            count_activity(owner, Outcome.UNDELIVERED)
            record_delivery_metrics(row, "retrying")
            return
        reported = _with_early_report(owner, row)
        if failure:
            _announce_failure(owner, row, str(failure))
        elif not reported:
            record_delivery_metrics(row, "delivered")
        if reported:
            _apply_report(owner, reported)


_outbox = _ReplyOutbox(Delivery, "reply")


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
    for its turn. Otherwise a worker with spare capacity claims it here and runs `_send()`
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
    if _outbox.has_head({"session_id": session.id}):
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
        _outbox.send_again(delivery)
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
            _outbox.give_up(session, delivery, reason)


def report_failure(bot_id: UUID, key: str, failure: SendFailed) -> None:
    """Record that the network could not deliver a part which it had accepted.

    This function locks the session and then the delivery. A pending delivery keeps the report
    until its try ends, because the report can arrive before the send is recorded.
    """
    if not (part := _PART_KEY.fullmatch(key)):
        return
    delivery_id = UUID(part["delivery"])
    with suppress(SessionGone), lock_session(bot_id=bot_id, deliveries__id=delivery_id) as session:
        delivery = _LOCKED.find(id=delivery_id)
        if delivery is None or _resend_key(delivery) != part["resend"]:
            return  # The reply was deleted, or has been sent again since.
        report = {"part": int(part["index"]), "error": sanitize_for_postgres(str(failure))}
        report["window_closed"] = isinstance(failure, WindowClosed)
        earlier = delivery.reported_failure
        if earlier is None or report["part"] < earlier["part"]:
            delivery.reported_failure = report
        if delivery.status == Delivery.Status.PENDING:
            delivery.save(update_fields=["reported_failure"])
        else:
            _apply_report(session, delivery)


def _with_early_report(session: Session, delivery: Delivery) -> Delivery | None:
    """Return the delivery as it is stored, if a failure was reported while it was pending."""
    adapter = ADAPTERS.get(session.bot.adapter) if session.bot else None
    if not (adapter and adapter.reports_failures):
        return None
    return Delivery.objects.filter(id=delivery.id, reported_failure__isnull=False).first()


def _apply_report(session: Session, delivery: Delivery) -> None:
    """Fail a finished delivery, or send it again. The caller must hold the session's lock."""
    report, delivery.reported_failure = delivery.reported_failure, None
    if report["window_closed"]:
        close_reply_window(session, delivery.tried_at)
        # The reports of a reply's parts come in any order, so all the parts are sent again.
        delivery.parts_sent, delivery.preview_id = 0, ""
        _outbox.send_again(delivery)
        return
    if delivery.status == Delivery.Status.DELIVERED:
        delivery.status, delivery.delivered_at = Delivery.Status.FAILED, None
        delivery.error, delivery.parts_sent = report["error"], report["part"]
        _announce_failure(session, delivery, delivery.error)
    delivery.parts_sent = min(delivery.parts_sent, report["part"])
    delivery.save()


def _announce_failure(session: Session, delivery: Delivery, error: str) -> None:
    """Show a delivery's final failure in the metrics, the bot's status and the webhooks."""
    count_activity(session, Outcome.UNDELIVERED)
    record_delivery_metrics(delivery, "failed")
    record_failed_delivery(delivery.message.attempt_id, error)
    if session.bot:
        record_connection_error(session.bot, f"A reply was not delivered. {error}")
    ids = {"delivery_id": str(delivery.id), "message_id": str(delivery.message_id)}
    data = {**ids, "tries": delivery.tries, "error": error}
    emit_event(WebhookEvent.DELIVERY_FAILED, data, session.id)


def _resend_key(delivery: Delivery) -> str:
    return f"{delivery.queued_at:%j%H%M%S%f}"


def _claim(delivery: Delivery) -> Job:
    adapter = adapter_of(delivery.session)
    session = delivery.session
    chat = Chat(session.chat_type, session.chat_id, reply_context_of(session))
    send = partial(_send, delivery, adapter, chat, _external_ids(delivery, adapter))
    return _outbox.claim(delivery, send)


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
    queue = {"session_id": session.id}
    deleted = Delivery.objects.filter(message_id__in=message_ids).delete()[0]
    if deleted and not _outbox.has_head(queue):
        _outbox.advance(queue)


async def _send(
    delivery: Delivery, adapter: Adapter | None, chat: Chat, external_ids: list[str], claim: Claim
) -> None:
    if adapter is None:
        raise SendFailed("The bot was deleted, or has nowhere to send to.", retryable=False)
    await adapter.send(_build_outbound(claim, delivery, adapter, chat, external_ids))


def _sent_parts(delivery: Delivery) -> dict[str, Any]:
    """Return the change that stores the ids that the adapter has added to its `Progress`."""
    return {"part_ids": sanitize_json_for_postgres(delivery.part_ids)} if delivery.part_ids else {}


def _build_outbound(
    claim: Claim, delivery: Delivery, adapter: Adapter, chat: Chat, external_ids: list[str]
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
        chat=chat,
        session_id=session.id,
        attempt_id=message.attempt_id,
        message_id=message.id,
        reply_to=delivery.reply_to,
        role=message.role,
        text=text,
        segments=segments,
        buttons=buttons,
        partial=message.partial,
        is_plain_text=message.is_staff_reply or message.role == Message.Role.NOTICE,
        created_at=message.created_at,
        external_ids=external_ids,
        files=[_outbound_file(claim, each) for each in message.files],
        progress=Progress(
            delivery.parts_sent,
            delivery.preview_id,
            save_progress,
            _resend_key(delivery),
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

    is_image, file_id = isinstance(segment, ImageSegment), str(segment.attachment_id)
    return OutboundFile(segment.name, is_image, partial(to_thread, read), file_id)
