"""The parts of a session that a visitor may see. Anything not listed here stays private."""

from typing import Any

from bots.adapters.buttons import buttons_of
from chat.buttons.presses import BUTTON_LIFETIME
from chat.models import Feedback, Message, Session
from chat.models.messages import TEMPORARY_STOPS
from chat.realtime.feed import Frame
from chat.sessions.serializers import describe_message
from pipelines.segments import ButtonPressSegment, attachments_in, parse_segments
from tenants.unit_of_work import database_now

SNAPSHOT_MESSAGES = 200


def snapshot(session: Session | None) -> Frame:
    """Return the conversation as it was at the session's `last_seq`."""
    if session is None:
        empty: Frame = {"messages": [], "reply_id": None, "ratings": {}, "stale_buttons": []}
        return {"type": "snapshot", **empty, "handling": Session.Handling.BOT, "name": ""}
    stored = Message.objects.filter(session_id=session.id, position__lte=session.last_seq)
    latest = stored.defer("trail").order_by("-position")[:SNAPSHOT_MESSAGES]
    shown = (_visible_message(describe_message(each), session.chat_id) for each in reversed(latest))
    messages = list(filter(None, shown))
    return {
        "type": "snapshot",
        "messages": messages,
        "reply_id": session.active_attempt_id,
        "ratings": _ratings_of(session, [each["id"] for each in messages]),
        "stale_buttons": [each.id for each in latest if _has_stale_buttons(session, each)],
        "handling": Session.Handling.HUMAN if session.taken_over_by else session.handling,
        "name": session.taken_over_by,
    }


def describe_rating(feedback: Feedback) -> dict[str, Any]:
    return {"rating": feedback.rating, "has_comment": bool(feedback.comment)}


def _ratings_of(session: Session, message_ids: list[str]) -> dict[str, Any]:
    ratings = Feedback.objects.filter(
        session_id=session.id, message_id__in=message_ids, sender_id=session.chat_id
    )
    return {str(each.message_id): describe_rating(each) for each in ratings}


def _has_stale_buttons(session: Session, message: Message) -> bool:
    is_old = message.created_at <= database_now() - BUTTON_LIFETIME
    return (is_old or message.position <= session.reset_at_seq) and bool(message.buttons)


def to_widget_frame(frame: Frame, visitor: str) -> Frame | None:
    """Convert a session's frame into the widget's frame, or return None to hide it."""
    data = frame.get("data", {})
    match frame["type"]:
        case "message.created" if message := _visible_message(data, visitor):
            return {"type": "message", "message": message}
        case "session.updated" if "handling" in data or "taken_over_by" in data:
            # An event has only the fields that changed.
            names = {"handling": "handling", "taken_over_by": "name"}
            return {"type": "handling", **{names[k]: data[k] or "" for k in names if k in data}}
        case "attempt.queued":
            return {"type": "busy", "reply_id": data["attempt_id"]}
        case "attempt.delta":
            return {"type": "delta", "offset": data["offset"], "text": data["text"]}
        case "attempt.step" if data.get("kind") == "restart":
            return {"type": "delta", "offset": 0, "text": ""}
        case "attempt.completed" | "attempt.failed" | "attempt.cancelled":
            return {"type": "idle", "reply_id": data["attempt_id"]}
        case "attempt.deleted" | "messages.deleted":
            ids = {"message_ids": data["message_ids"], "reply_id": data.get("attempt_id")}
            return {"type": "deleted", **ids}
    return None


def _visible_message(message: dict[str, Any], visitor: str) -> dict[str, Any] | None:
    """Return the public fields of a message, or None if the visitor may not see it."""
    role, sender = message["role"], message["sender"] or {}
    is_from_visitor = role == Message.Role.USER and sender.get("id") == visitor
    is_to_visitor = role in (Message.Role.ASSISTANT, Message.Role.NOTICE)
    if message["envelope"] or not (is_from_visitor or is_to_visitor):
        return None
    segments = parse_segments(message["segments"])
    presses = [each for each in segments if isinstance(each, ButtonPressSegment)]
    may_press_again = (message.get("unanswered") or {}).get("stage") in TEMPORARY_STOPS
    return {
        **{name: message[name] for name in ("id", "role", "text", "partial", "created_at")},
        "name": sender.get("name", "") if is_to_visitor else "",
        "reply_id": message["attempt_id"] if is_to_visitor else None,
        "files": [
            {"id": each.attachment_id, "name": each.name, "is_image": each.type == "image"}
            for each in attachments_in(segments)
        ],
        "buttons": [
            {"label": each.label, **({"url": each.url} if each.url else {"token": each.token})}
            for each in buttons_of(segments)
        ],
        "uses_buttons_of": presses[0].message_id if presses and not may_press_again else None,
    }
