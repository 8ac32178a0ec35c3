"""Put a fixed text into the language of a session's end user."""

from typing import Any

from bots.notices import Wording
from chat.models import Session


def wording_of(session: Session) -> Wording:
    """Return the session's language and its bot's rewordings. With no bot, that is English."""
    return session.bot.wording(session.language) if session.bot else Wording()


def notice_text(session: Session, key: str, /, **values: Any) -> str:
    """Return the notice that `bots.notices.NOTICES` has under `key`, as this session words it."""
    return wording_of(session).text(key, **values)
