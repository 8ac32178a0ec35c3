"""Give, change and withdraw ratings of replies."""

from typing import Any
from uuid import UUID

from django.db.models import Count, IntegerField, OuterRef, QuerySet, Subquery
from django.db.models.functions import Coalesce, JSONObject

from chat.models import MAX_ID_LENGTH, Feedback, Message, Session
from chat.sessions.actions import require_active
from chat.sessions.events import append_event
from chat.sessions.locking import lock_session
from chat.sessions.ratings import count_ratings, delete_ratings
from chat.sessions.serializers import FeedbackSerializer
from tenants.errors import Invalid, NotFound, Refusal
from tenants.lib.text import sanitize_for_postgres
from tenants.unit_of_work import database_now

MAX_COMMENT_LENGTH = 2000


class NotAReply(Refusal):
    code = "not_a_reply"


def rate_message(
    session_id: UUID,
    message_id: UUID,
    rating: str,
    comment: str | None = None,
    sender_id: str = "",
) -> Feedback:
    """Lock the session, and store or change this sender's rating of a reply.

    If `comment` is None, an unchanged rating keeps its comment. A repeat changes nothing, and
    appends no event.
    """
    _validate(rating, comment, sender_id)
    with lock_session(id=session_id) as session:
        require_active(session)
        reply = _find_reply(session, message_id)
        rater = {"session_id": session.id, "message_id": reply.id, "sender_id": sender_id}
        feedback = Feedback.objects.filter(**rater).first() or Feedback(**rater)
        if comment is None:
            comment = feedback.comment if feedback.rating == rating else ""
        given = rating, sanitize_for_postgres(comment).strip()
        if (feedback.rating, feedback.comment) != given:
            feedback.rating, feedback.comment = given
            feedback.rated_at = database_now()
            feedback.save()
            data = {**FeedbackSerializer(feedback).data, "feedback": count_ratings(reply.id)}
            append_event(session, "feedback.created", data, about=reply.id)
        return feedback


def withdraw_rating(session_id: UUID, message_id: UUID, sender_id: str = "") -> None:
    """Lock the session, and delete this sender's rating of a reply, if there is one."""
    with lock_session(id=session_id) as session:
        require_active(session)
        delete_ratings(
            session, _find_reply(session, message_id).ratings.filter(sender_id=sender_id)
        )


def with_rating_counts(messages: QuerySet[Message]) -> QuerySet[Message]:
    """Annotate each message with `feedback`: the number of its ratings of each kind."""

    def count(rating: str) -> Any:
        ratings = Feedback.objects.filter(message=OuterRef("id"), rating=rating).values("message")
        total = Subquery(ratings.annotate(total=Count("*")).values("total"))
        return Coalesce(total, 0, output_field=IntegerField())

    counts = JSONObject(**{rating: count(rating) for rating in Feedback.Rating.values})
    return messages.annotate(feedback=counts)


def _validate(rating: str, comment: str | None, sender_id: str) -> None:
    if rating not in Feedback.Rating.values:
        raise Invalid("rating: Give `up` or `down`.", field="rating")
    if comment and len(comment) > MAX_COMMENT_LENGTH:
        problem = f"comment: Use at most {MAX_COMMENT_LENGTH:,} characters."
        raise Invalid(problem, field="comment")
    if len(sender_id) > MAX_ID_LENGTH:
        raise Invalid(f"sender_id: Use at most {MAX_ID_LENGTH} characters.", field="sender_id")


def _find_reply(session: Session, message_id: UUID) -> Message:
    message = Message.objects.filter(id=message_id, session_id=session.id).only("role").first()
    if message is None:
        raise NotFound("There is no such message in this session.")
    if message.role != Message.Role.ASSISTANT:
        raise NotAReply("Only a reply can be rated, and this message is not one.")
    return message
