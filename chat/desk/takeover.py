"""Let a person take over a session and reply instead of the bot. Each change locks the session.

A member may not act on a colleague's session without `force`. An API key is nobody's colleague: it
may always act, and is never the assignee.
"""

import uuid
from dataclasses import dataclass, replace
from typing import Any
from uuid import UUID

from django.contrib.auth.models import User
from django.db.models import QuerySet

from bots.messages import Inbound
from bots.notices import NOTICES
from chat.attempts.actions import request_cancel
from chat.attempts.handoff import leave_buffers_to_staff
from chat.inbound.accept import Accepted, deduplicate
from chat.models import MAX_ID_LENGTH, Handoff, Session
from chat.outbound.scheduled import send_as_bot
from chat.sessions.actions import TAKEOVER, require_active
from chat.sessions.events import append_event
from chat.sessions.handling import current_handoff, end_handoff, restart_timer, set_handling
from chat.sessions.locking import lock_session, lock_session_row, saving_changes
from chat.sessions.notices import notice_text
from chat.usage import quotas
from tenants import audit
from tenants.auth.access import AccessRevoked, is_operator
from tenants.context import Actor
from tenants.errors import Invalid, Refusal
from tenants.models import Member
from tenants.permissions import ROLE_SCOPES, Scope
from tenants.unit_of_work import current_unit, database_now

DEFAULT_NAME = NOTICES["staff_name"].text


class NotTakenOver(Refusal):
    code = "not_taken_over"


class AssignedToColleague(Refusal):
    code = "assigned_to_colleague"


class UnseenMessage(Refusal):
    code = "unseen_message"


@dataclass(frozen=True, slots=True)
class Force:
    """A member's decision to act in a colleague's session."""

    expected_assignee: int | None = None
    """The only colleague to whom the decision applies. With None, it applies to any."""


def take_over(session_id: UUID, name: str, force: Force | None = None) -> Session:
    """Pause the bot, cancel its active attempt, and leave the queued messages to the person."""
    user_id = _acting_user_id()
    if user_id and not _lock_assignable(user_id) and not is_operator(User.objects.get(id=user_id)):
        raise AccessRevoked
    with lock_session(id=session_id) as session:
        _require_own(session, force)
        # A key that repeats the current name changes nothing, so it displaces nobody.
        keeps_assignee = user_id is None and name == session.taken_over_by
        assignee_id = session.assignee_id if keeps_assignee else user_id
        _give_to(session, name, assignee_id, "session.taken_over")
    return session


def assign(session_id: UUID, user_id: int | None, force: Force | None = None) -> Session:
    """Take the session over for a member. With None, put a taken session back in `waiting`."""
    member = None if user_id is None else _lock_assignable(user_id)
    if user_id is not None and member is None:
        problem = "assignee: No member with this user id may answer in this workspace."
        raise Invalid(problem, field="assignee")
    with lock_session(id=session_id) as session:
        require_active(session)
        if member is None:
            _require_own(session, force)
            _release(session)
        elif user_id != session.assignee_id:
            _require_own(session, force)
            _give_to(session, name_of(member.user), user_id, "session.assigned")
    return session


def hand_back(session_id: UUID, force: Force | None = None, last_seq: int | None = None) -> None:
    """Resume the bot. It answers the next message, and sees the messages sent meanwhile."""
    with lock_session(id=session_id) as session:
        _require_own(session, force)
        _require_seen(session, last_seq)
        if session.is_bot_paused:
            end_handoff(session, Handoff.Outcome.HANDED_BACK)
            audit.record("session.handed_back", session_id=session.id)


def resolve(session_id: UUID, force: Force | None = None, last_seq: int | None = None) -> Session:
    """Hand the session back, and mark it as resolved until the customer's next message."""
    with lock_session(id=session_id) as session:
        require_active(session)
        _require_own(session, force)
        _require_seen(session, last_seq)
        if end_handoff(session, Handoff.Outcome.RESOLVED):
            append_event(session, "session.resolved", {"session_id": str(session.id)}, about=None)
            audit.record("session.resolved", session_id=session.id)
    return session


def release_sessions_of(user: User) -> None:
    """Put the sessions of a user who can no longer answer back in `waiting`."""
    ids = Session.objects.filter(assignee_id=user.id).order_by("id").values_list("id", flat=True)
    for session_id in ids:
        if session := lock_session_row(id=session_id, assignee_id=user.id):
            with saving_changes(session):
                _release(session)


def assignable_members() -> QuerySet[Member]:
    roles = [role for role, scopes in ROLE_SCOPES.items() if Scope.SESSIONS_WRITE in scopes]
    return Member.objects.filter(role__in=roles, user__is_active=True).select_related("user")


def reply_as_operator(session_id: UUID, reply: Inbound) -> Accepted:
    """Store a person's reply as the bot's message, and enqueue its delivery."""
    with lock_session(id=session_id) as session:
        message_id = uuid.uuid4()
        # Prefix the id, so that it cannot collide with a network's message id.
        prefixed = replace(reply, id=f"reply:{reply.id}"[:MAX_ID_LENGTH])
        if reply.id is not None and (first := deduplicate(session, prefixed, message_id)):
            return first
        if reply.refusal:
            raise reply.refusal
        require_active(session)
        if not session.taken_over_by:
            raise NotTakenOver("Take the session over first. Otherwise the bot would answer too.")
        _require_own(session, force=None)
        quotas.admit_message(session, quotas.size_of(reply), answers=0)
        sender = {"sender_id": current_unit().actor.tag, "sender_name": _shown_name(session)}
        send_as_bot(session, reply.text, reply.segments, message_id, **sender)
        handoff = current_handoff(session)
        handoff.first_reply_at = handoff.first_reply_at or database_now()
        restart_timer(session, handoff)
        return Accepted(message_id, session.id, None)


def name_of(user: object) -> str:
    """Return the name to show to end users. The username is a credential, so it is never used."""
    return str(getattr(user, "first_name", ""))[:100] or DEFAULT_NAME


def _shown_name(session: Session) -> str:
    """Return the name on a person's replies. The default name is in the end user's language."""
    name = session.taken_over_by
    return notice_text(session, "staff_name")[:100] if name == DEFAULT_NAME else name


def _acting_user_id() -> int | None:
    actor = current_unit().actor
    return int(actor.id) if actor.kind == Actor.USER else None


def _lock_assignable(user_id: int) -> Member | None:
    """Lock a member before the session, so that their removal cannot miss the assignment."""
    members = assignable_members().select_for_update(of=["self"], no_key=True)
    return members.filter(user_id=user_id).first()


def _require_own(session: Session, force: Force | None) -> None:
    user_id = _acting_user_id()
    if user_id is None or session.assignee_id in (None, user_id):
        return
    if force and force.expected_assignee in (None, session.assignee_id):
        return
    colleague = User.objects.filter(id=session.assignee_id or 0).first()
    name = (colleague.first_name or colleague.username) if colleague else session.taken_over_by
    raise AssignedToColleague(
        f"This session is assigned to {name}.", assignee=session.assignee_id, assignee_name=name
    )


def _require_seen(session: Session, last_seq: int | None) -> None:
    """Refuse to end a handoff over a message that neither the staff nor the bot would answer."""
    if last_seq is None or not session.is_bot_paused:
        return
    if session.messages.filter(position__gt=last_seq, stopped_by=TAKEOVER).exists():
        raise UnseenMessage("The customer has just written again. Read that message first.")


def _give_to(session: Session, name: str, assignee_id: int | None, action: str) -> None:
    require_active(session)
    handoff, previous = current_handoff(session), session.assignee_id
    if set_handling(session, Session.Handling.HUMAN, name, assignee_id):
        # Identify the session by id, because its title contains a user's text.
        audit.record(action, session_id=session.id, **_assignment(previous, assignee_id))
    restart_timer(session, handoff)
    leave_buffers_to_staff(session)
    if session.active_attempt_id:
        request_cancel(session, session.active_attempt_id)


def _release(session: Session) -> None:
    """Put a session that is taken over back in the queue. The customer is not told."""
    if not session.taken_over_by:
        return
    audit.record(
        "session.unassigned", session_id=session.id, **_assignment(session.assignee_id, None)
    )
    if session.status == Session.Status.ARCHIVED:
        end_handoff(session, Handoff.Outcome.ARCHIVED)
    else:
        set_handling(session, Session.Handling.WAITING)
        restart_timer(session, current_handoff(session))


def _assignment(old: int | None, new: int | None) -> dict[str, Any]:
    return {} if old == new else {"assignee": {"from": old, "to": new}}
