"""Delete ratings of replies, for both a withdrawal and an erasure."""

from django.db.models import QuerySet

from chat.models import Event, Feedback, Session
from chat.sessions.events import append_event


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
        append_event(session, "feedback.deleted", data, about=message_id)
    return len(found)
