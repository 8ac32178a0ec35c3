"""Ask for a person, by request or with the model's tool, and end a handoff that nobody attends."""

from uuid import UUID

from django.db import transaction
from django.db.models import Q

from chat.attempts.actions import replace_attempt
from chat.attempts.actions import request_handoff as request_handoff
from chat.attempts.handoff import can_hand_over
from chat.inbound.accept import enqueue_copy
from chat.models import Attempt, Event, Handoff, Message, Session, Step
from chat.outbound import deliveries
from chat.sessions import handling
from chat.sessions.actions import TAKEOVER, is_disabled, require_enabled
from chat.sessions.events import append_message
from chat.sessions.locking import lock_session
from chat.sessions.notices import notice_text
from chat.usage import quotas
from tenants import audit
from tenants.context import Actor, ExecutionContext
from tenants.jobs.executor import run_in_transaction
from tenants.jobs.failures import lock_unclaimed
from tenants.jobs.wakeups import wake
from tenants.unit_of_work import database_now, unit_of_work
from tenants.workspaces.quotas import OverQuota
from toolbox.protocol import HANDOFF_TOOL, Call, Tool, ToolError, object_schema

TIMEOUT = Actor("timeout")


def hand_over(session_id: UUID, reason: str) -> Session:
    """Lock the session, and put it in `waiting` at the request of a member or a key."""
    with lock_session(id=session_id) as session:
        require_enabled(session.bot)
        if request_handoff(session, reason, Handoff.Source.API):
            audit.record("session.handoff_requested", session_id=session.id)
    return session


async def _request_human(call: Call) -> str:
    """Check the request. The handoff itself commits with the end of the attempt."""

    def is_possible() -> bool:
        session = Session.objects.filter(id=call.caller.session_id).first()
        return session is not None and can_hand_over(session)

    if not await run_in_transaction(call.caller.claim, is_possible):
        raise ToolError("No person can be called into this chat. Say so, and help as you can.")
    return "The team is being asked to take over."


REQUEST_HUMAN = Tool(
    HANDOFF_TOOL,
    "Hand the conversation to a person of the support team, if the user asks for one or you cannot "
    "help. This ends your turn. The user is told automatically, so do not announce it.",
    object_schema(reason="What the user needs, in one sentence for the team."),
    _request_human,
)


def expire_handoff(context: ExecutionContext, handoff_id: UUID) -> None:
    """Handle a handoff's wake-up: give the session back to the bot, and tell the customer.

    This function opens its own unit of work and locks the session.
    """
    with unit_of_work(context, actor=TIMEOUT), lock_session(handoffs__id=handoff_id) as session:
        handoff = Handoff.objects.filter(id=handoff_id).first()
        if handoff is None or handoff.due_at is None:
            return
        if handoff.due_at > database_now():
            wake(handoff)
            return
        pipeline = handling.pipeline_of(session)
        can_answer = session.status == Session.Status.ACTIVE and not is_disabled(session.bot)
        if not (can_answer and pipeline and handling.timeout_of(session, pipeline)):
            handling.restart_timer(session, handoff)
            return
        was_waiting = session.handling == Session.Handling.WAITING
        handling.end_handoff(session, Handoff.Outcome.TIMED_OUT)
        audit.record("session.handoff_timed_out", session_id=session.id)
        text = notice_text(session, "handoff_timed_out" if was_waiting else "takeover_timed_out")
        notice = append_message(session, role=Message.Role.NOTICE, text=text)
        deliveries.enqueue(session, notice, reply_to=[], in_worker=False)
        _answer_last_message(session, handoff)


def _answer_last_message(session: Session, handoff: Handoff) -> None:
    """Queue the last message that was left to the staff, unless a person has replied since.

    If there is none, retry the attempt that the handoff cancelled.
    """
    # A message with a detail is a command, and an outbound message has no sender.
    is_left = Q(role=Message.Role.USER, stopped_by=TAKEOVER, stop_detail="", is_context=False)
    is_staff_reply = Q(role=Message.Role.ASSISTANT) & ~Q(sender_id="")
    messages = Message.objects.filter(session_id=session.id, turn__gt=handoff.position)
    last = messages.filter(is_left | is_staff_reply, attempt=None).order_by("position").last()
    if last is not None and last.role == Message.Role.ASSISTANT:
        return
    interrupted = None if last else _interrupted_attempt(session, handoff)
    if last is None and interrupted is None:
        return
    answers = len(interrupted.message_ids) if interrupted else 1
    try:
        with transaction.atomic():
            quotas.admit_message(session, size=0, answers=answers)
    except OverQuota:
        return  # The message stays marked as unanswered.
    if interrupted:
        replace_attempt(session, interrupted.id, is_admitted=True)
    elif last:
        enqueue_copy(session, last)


def _interrupted_attempt(session: Session, handoff: Handoff) -> Attempt | None:
    """Return the attempt that the handoff cancelled, unless it had begun to call a tool.

    A retry would repeat the tool's effects. If the tool is `request_human`, the wait would repeat.
    """
    last = Attempt.objects.filter(session_id=session.id).order_by("turn").last()
    # A schedule repeats its own cancelled run.
    if last is None or last.status != Attempt.Status.CANCELLED or last.is_scheduled:
        return None
    since_queued = Event.objects.filter(session_id=session.id, seq__gte=last.turn)
    cancels = since_queued.filter(type__in=["attempt.cancelling", "attempt.cancelled"])
    first_cancel = cancels.order_by("seq").first()
    if not first_cancel or first_cancel.seq <= handoff.position:
        return None  # Somebody had stopped it before the handoff.
    if last.turn <= session.reset_at_seq:
        return None
    return None if Step.objects.filter(attempt_id=last.id, kind="tool_call").exists() else last


def give_up_handoff(handoff_id: UUID, reason: str) -> None:
    """Stop the timer, so that the session stays with the staff, and record that."""
    if handoff := lock_unclaimed(Handoff, handoff_id):
        Handoff.objects.filter(id=handoff_id).update(due_at=None)
        audit.record("handoff_timeout.failed", session_id=handoff.session_id, error=reason)
