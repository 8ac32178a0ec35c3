"""Tell a person on a chat network that a quota keeps the bot from answering."""

from datetime import timedelta

from bots.messages import Chat
from bots.models import Bot
from bots.notices import NOTICES
from chat.inbound.accept import lock_chat_session
from chat.models import Message
from chat.outbound import deliveries
from chat.sessions.events import append_message
from chat.sessions.notices import notice_text
from tenants.unit_of_work import database_now

QUOTA_NOTICE = NOTICES["quota"].text
NOTICE_INTERVAL = timedelta(hours=1)
MESSAGES_SEARCHED = 1000


def send_quota_notice(bot: Bot, chat: Chat) -> None:
    """Lock the chat's session and send the notice, unless the chat has just had it.

    The notice is not checked against the quotas, because it must be sent when they are used up.
    """
    with lock_chat_session(bot, chat) as session:
        text = notice_text(session, "quota")
        messages = Message.objects.filter(session_id=session.id).order_by("-position")
        recent_notices = Message.objects.filter(
            id__in=messages.values("id")[:MESSAGES_SEARCHED],
            role=Message.Role.NOTICE,
            text=text,
            created_at__gt=database_now() - NOTICE_INTERVAL,
        )
        if not recent_notices.exists():
            session.active_at = database_now()
            notice = append_message(session, role=Message.Role.NOTICE, text=text)
            deliveries.enqueue(session, notice, reply_to=[], in_worker=False)
