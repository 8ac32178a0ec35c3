"""The support desk's queues, their summary, and each user's unread marks.

Every open console asks for the summary every few seconds, so its queries read only the sessions
that are with people, and a bounded number of the others.
"""

from hashlib import sha256
from typing import Any
from uuid import UUID

from django.contrib.auth.models import User
from django.db.models import (
    BigIntegerField,
    Case,
    Count,
    Exists,
    Max,
    OuterRef,
    Q,
    QuerySet,
    Subquery,
    Sum,
    Value,
    When,
)
from django.db.models.functions import Coalesce, NullIf

from chat.attempts.approvals import pending_approvals
from chat.models import Message, ReadMark, Session
from chat.sessions.locking import lock_session
from tenants.unit_of_work import database_now

QUEUE_ORDERS = {
    "waiting": "waiting_since",
    "mine": "-active_at",
    "all": "-active_at",
    "approvals": "-active_at",
    "archived": "-active_at",
}
MAX_COUNTED = 1000
MAX_ARRIVALS = 20


def sessions_in(queue: str, user_id: int | None) -> QuerySet[Session]:
    """Return a queue's sessions in its order. An API key has no `user_id`, and so no sessions."""
    sessions = Session.objects.order_by(QUEUE_ORDERS[queue])
    if queue == "archived":
        return sessions.filter(status=Session.Status.ARCHIVED)
    sessions = sessions.filter(status=Session.Status.ACTIVE)
    if queue == "waiting":
        return sessions.filter(waiting_since__isnull=False)
    if queue == "mine":
        return sessions.filter(assignee_id=user_id) if user_id else sessions.none()
    if queue == "approvals":
        return sessions.filter(id__in=pending_approvals().values("attempt__session_id"))
    return sessions


def assignee_name() -> Subquery:
    """Return the name by which colleagues know the assignee of the outer query's session."""
    name = Coalesce(NullIf("first_name", Value("")), "username")
    return Subquery(User.objects.filter(id=OuterRef("assignee_id")).values(name=name))


def with_desk_state(sessions: QuerySet[Session], user_id: int | None) -> QuerySet[Any]:
    """Annotate each session with `assignee_name`, `awaits_approval` and `unread_position`."""
    approvals = pending_approvals().filter(attempt__session_id=OuterRef("id"))
    annotated: QuerySet[Any] = _with_unread(sessions, user_id).annotate(
        assignee_name=assignee_name(), awaits_approval=Exists(approvals)
    )
    return annotated


def summarize(user_id: int | None) -> dict[str, Any]:
    """Return each queue's size and version, and what the user may want to be notified of."""
    mine = _with_unread(sessions_in("mine", user_id), user_id)[:MAX_COUNTED]
    own = list(mine.values("id", "title", "last_seq", "unread_position"))
    waiting = sessions_in("waiting", user_id)
    approvals = _measure(sessions_in("approvals", user_id))
    return {
        "now": database_now(),
        "queues": {
            "waiting": _measure(waiting),
            "mine": {"count": len(own), "version": _version(own)},
            # A decision changes a row's mark before the session has a new event.
            "all": _measure(sessions_in("all", user_id), approvals),
            "approvals": approvals,
        },
        "arrivals": list(waiting.reverse().values("id", "title", "waiting_since")[:MAX_ARRIVALS]),
        "unread": [each for each in own if each["unread_position"]],
    }


def mark_read(session_id: UUID, user_id: int, position: int) -> None:
    """Lock the session, and move the user's mark forward to `position`. It never moves back."""
    with lock_session(id=session_id) as session:
        position = min(position, session.last_seq)
        mark, _ = ReadMark.objects.get_or_create(
            session_id=session.id, user_id=user_id, defaults={"position": position}
        )
        if mark.position < position:
            ReadMark.objects.filter(id=mark.id).update(position=position)


def _with_unread(sessions: QuerySet[Session], user_id: int | None) -> QuerySet[Any]:
    """Annotate the position of the customer's last message, if the user has yet to read it.

    Nobody has to read what the bot handles, so only a session that is with people can be unread.
    """
    if user_id is None:
        return sessions.annotate(unread_position=Value(None, BigIntegerField()))
    mark = ReadMark.objects.filter(session_id=OuterRef(OuterRef("id")), user_id=user_id)
    unread = Message.objects.filter(
        session_id=OuterRef("id"),
        role=Message.Role.USER,
        position__gt=Coalesce(Subquery(mark.values("position")), 0, output_field=BigIntegerField()),
    )
    last = Subquery(unread.order_by("-position").values("position")[:1])
    is_with_people = Q(handling__in=[Session.Handling.WAITING, Session.Handling.HUMAN])
    return sessions.annotate(unread_position=Case(When(is_with_people, then=last)))


def _measure(sessions: QuerySet[Session], *also: object) -> dict[str, Any]:
    # Every change to a session appends an event, so the sum of their numbers reveals it.
    found = sessions[:MAX_COUNTED].aggregate(
        count=Count("id"), events=Sum("last_seq"), active=Max("active_at")
    )
    return {"count": found["count"], "version": _version(found, *also)}


def _version(*state: object) -> str:
    return sha256(repr(state).encode()).hexdigest()[:16]
