"""All that a visitor sees of their session. What is not named here stays inside."""

from typing import Any

from chat.live.feed import Frame
from chat.models import Message, Session
from chat.shapes import describe_message

HISTORY = 200


def snapshot(session: Session | None) -> Frame:
    """The conversation as of the session's `last_seq`."""
    if session is None:
        return {"type": "snapshot", "messages": [], "reply_id": None}
    stored = Message.objects.filter(session_id=session.id, position__lte=session.last_seq)
    latest = stored.defer("trail").order_by("-position")[:HISTORY]
    shown = (_shown(describe_message(each), session.chat_id) for each in reversed(latest))
    messages = list(filter(None, shown))
    return {"type": "snapshot", "messages": messages, "reply_id": session.active_attempt_id}


def narrowed(frame: Frame, visitor: str) -> Frame | None:
    data = frame.get("data", {})
    match frame["type"]:
        case "message.created" if message := _shown(data, visitor):
            return {"type": "message", "message": message}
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


def _shown(message: dict[str, Any], visitor: str) -> dict[str, Any] | None:
    role, sender = message["role"], message["sender"] or {}
    is_theirs = role == Message.Role.USER and sender.get("id") == visitor
    is_for_them = role in (Message.Role.ASSISTANT, Message.Role.NOTICE)
    if message["envelope"] or not (is_theirs or is_for_them):
        return None
    files = [each for each in message["segments"] if "attachment_id" in each and is_for_them]
    return {
        **{name: message[name] for name in ("id", "role", "text", "partial", "created_at")},
        "name": sender.get("name", ""),
        "reply_id": message["attempt_id"] if is_for_them else None,
        "files": [{"id": each["attachment_id"], "name": each.get("name", "")} for each in files],
    }
