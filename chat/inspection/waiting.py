"""Find the chats that wait for something: a person's reply, or a delivery that has failed."""

from datetime import timedelta

from django.db.models import BigIntegerField, Count, Exists, OuterRef, Q, QuerySet, Subquery, Sum
from django.db.models.functions import Coalesce

from chat.models import Attempt, Delivery, Message, Session
from chat.outbound.deliveries import failing_deliveries
from tenants.unit_of_work import database_now

GIVEN_UP_SHOWN_FOR = timedelta(days=7)


def awaits_a_person() -> Q:
    """Return the condition for a session that waits, or is taken over and is owed a reply."""
    is_owed_a_reply = ~Q(taken_over_by="") & Q(Exists(_messages_after_last_reply()))
    return Q(handling=Session.Handling.WAITING) | is_owed_a_reply


def count_messages_awaiting_a_person() -> int:
    counts = _messages_after_last_reply().values("session_id").annotate(count=Count("id"))
    sessions = Session.objects.filter(awaits_a_person(), status=Session.Status.ACTIVE)
    # A request for a person counts even if it is a command, which is not in the history.
    each = Coalesce(Subquery(counts.values("count")), 1)
    return int(sessions.aggregate(total=Sum(each))["total"] or 0)


def is_not_delivering() -> Q:
    """Return the condition for a session whose delivery is failing, or was given up.

    A delivery that was given up counts until a later one arrives, or the session is archived.
    """
    later = _delivered().filter(
        session_id=OuterRef("session_id"), position__gt=OuterRef("position")
    )
    given_up = _given_up().filter(~Exists(later), session_id=OuterRef("id"))
    is_failing = Q(id__in=failing_deliveries().values("session_id"))
    return is_failing | Q(Exists(given_up), status=Session.Status.ACTIVE)


def given_up_by_bot() -> QuerySet[Delivery]:
    """Return each bot's last delivery that was given up, unless a later one of that bot arrived."""
    recent = _given_up().filter(created_at__gt=database_now() - GIVEN_UP_SHOWN_FOR)
    last = recent.order_by("session__bot_id", "-created_at").distinct("session__bot_id")
    later = _delivered().filter(
        session__bot_id=OuterRef("session__bot_id"), created_at__gt=OuterRef("created_at")
    )
    return Delivery.objects.filter(~Exists(later), id__in=last.values("id"))


def _given_up() -> QuerySet[Delivery]:
    return Delivery.objects.filter(status=Delivery.Status.FAILED)


def _delivered() -> QuerySet[Delivery]:
    return Delivery.objects.filter(status=Delivery.Status.DELIVERED)


def _messages_after_last_reply() -> QuerySet[Message]:
    """Return the outer query's session's questions since its last reply that was not cancelled."""
    replies = Message.objects.filter(
        session_id=OuterRef(OuterRef("id")), role=Message.Role.ASSISTANT, turn__isnull=False
    ).exclude(attempt__status=Attempt.Status.CANCELLED)
    last_turn = Subquery(replies.order_by("-turn").values("turn")[:1])
    return Message.objects.filter(
        session_id=OuterRef("id"),
        role=Message.Role.USER,
        turn__gt=Coalesce(last_turn, 0, output_field=BigIntegerField()),
    )
