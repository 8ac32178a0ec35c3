"""Count and delete ratings of replies, for both a withdrawal and an erasure."""

from uuid import UUID

from django.db.models import Count, Q, QuerySet

from chat.models import Event, Feedback, Session
from chat.sessions.events import append_event


def count_ratings(message_id: UUID) -> dict[str, int]:
    """Return a message's `feedback`. Each event that changes it carries its new value."""
    counts = {rating: Count("id", filter=Q(rating=rating)) for rating in Feedback.Rating.values}
    return Feedback.objects.filter(message_id=message_id).aggregate(**counts)


def delete_ratings(session: Session, ratings: QuerySet[Feedback]) -> int:
    """Delete ratings, redact the events that repeat them, and return how many were deleted.

    The caller must hold the session's lock.
    """
    found = list(ratings.values_list("id", "message_id", "message__position"))
    if not found:
        return 0
    ids, message_ids, positions = zip(*found, strict=True)
    Event.objects.filter(
        session_id=session.id,
        seq__gt=min(positions),
        subject_id__in=message_ids,
        type="feedback.created",
        data__id__in=[str(each) for each in ids],
    ).update(type="redacted", data={})
    Feedback.objects.filter(id__in=ids).delete()
    for feedback_id, message_id, _ in found:
        data = {"id": str(feedback_id), "message_id": str(message_id)}
        counts = {"feedback": count_ratings(message_id)}
        append_event(session, "feedback.deleted", {**data, **counts}, about=message_id)
    return len(found)
