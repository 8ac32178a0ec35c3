"""Tell a person on a chat network that the button they pressed is stale."""

from datetime import timedelta

from bots.messages import ChatType
from chat.models import Message, Session
from chat.outbound import deliveries
from chat.sessions.events import append_message
from chat.sessions.notices import notice_text
from tenants.unit_of_work import database_now

NOTICE_INTERVAL = timedelta(minutes=1)
GROUP_NOTICE_INTERVAL = timedelta(minutes=15)
MESSAGES_SEARCHED = 1000


def send_stale_notice(session: Session) -> None:
    """Send the notice, unless the chat has just had it. The caller must hold the session's lock."""
    text = notice_text(session, "stale_button")
    interval = GROUP_NOTICE_INTERVAL if session.chat_type == ChatType.GROUP else NOTICE_INTERVAL
    messages = Message.objects.filter(session_id=session.id).order_by("-position")
    recent_notices = Message.objects.filter(
        id__in=messages.values("id")[:MESSAGES_SEARCHED],
        role=Message.Role.NOTICE,
        text=text,
        created_at__gt=database_now() - interval,
    )
    if not recent_notices.exists():
        session.active_at = database_now()
        notice = append_message(session, role=Message.Role.NOTICE, text=text)
        deliveries.enqueue(session, notice, reply_to=[], in_worker=False)
