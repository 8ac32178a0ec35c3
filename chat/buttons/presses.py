"""Turn a button's token, or its number in a list, into the message of the person who pressed it.

A button is stored only in its message, so deleting, erasing or exporting that covers it too. A
receipt records that a person has used a message's buttons. The caller must hold the session's lock.
"""

import hashlib
import re
import secrets
from dataclasses import replace
from datetime import timedelta
from uuid import UUID

from bots.adapters.buttons import buttons_of, is_shown_natively
from bots.messages import ChatType, Inbound
from chat.models import Message, Receipt, Session
from chat.models.messages import TEMPORARY_STOPS
from chat.sessions.notices import notice_text
from pipelines.segments import ButtonPressSegment, MentionSegment, QuoteSegment, TextSegment
from tenants.errors import Refusal
from tenants.queries.compiled import insert
from tenants.unit_of_work import database_now

BUTTON_LIFETIME = timedelta(days=30)
DOUBLE_CLICK = timedelta(seconds=10)
STOPPED_DOUBLE_CLICK = timedelta(seconds=1)
"""A person who was told to try again may do so at once, and that press must not be dropped."""
GROUP_LIST_LIFETIME = timedelta(minutes=10)
"""After this time, a number in a group is more likely to be a part of the members' own talk."""

_TOKEN = re.compile(r"(\d{1,17})-[\w-]{22}", re.ASCII)
_NUMBER = re.compile(r"\s{0,9}(\d{1,2})[.)。]?\s{0,9}")


class StaleButton(Refusal):
    """Every cause has the same text, which tells nothing to someone who tries out tokens."""

    code = "stale_button"

    def __init__(self, session: Session) -> None:
        super().__init__(notice_text(session, "stale_button"))


class DoubleClick(Exception):
    """The person has just pressed this same button."""

    def __init__(self, first_message_id: UUID) -> None:
        self.first_message_id = first_message_id


def resolve_press(session: Session, inbound: Inbound, message_id: UUID) -> Inbound:
    """Return a press as the message to store under `message_id`, and any other message unchanged.

    Raise `StaleButton` or `DoubleClick` for a token that must not give a message.
    """
    if inbound.button_token:
        offer, button = _find_button(session, inbound.button_token)
        _use_buttons(session, offer, button, inbound.sender.id, message_id)
    elif chosen := _find_numbered_button(session, inbound):
        offer, button = chosen
        try:
            _use_buttons(session, offer, button, inbound.sender.id, message_id)
        except (StaleButton, DoubleClick):
            return inbound  # What a person has typed is never dropped.
    else:
        return inbound
    press = ButtonPressSegment(button["label"], button["value"], str(offer.id))
    return replace(inbound, text=press.label, segments=[press], reply_to=None, album="")


def _find_offer(session: Session, position: int, lifetime: timedelta) -> Message | None:
    """Return the bot's message at this position, unless it is too old or precedes a reset."""
    if position <= session.reset_at_seq:
        return None
    return Message.objects.filter(
        session_id=session.id,
        position=position,
        role=Message.Role.ASSISTANT,
        created_at__gt=database_now() - lifetime,
    ).first()


def _find_button(session: Session, token: str) -> tuple[Message, dict[str, str]]:
    parts = _TOKEN.fullmatch(token)
    if parts and (offer := _find_offer(session, int(parts[1]), BUTTON_LIFETIME)):
        for button in _choices_of(offer):
            if secrets.compare_digest(button["token"].encode(), token.encode()):
                return offer, button
    raise StaleButton(session)


def _find_numbered_button(
    session: Session, inbound: Inbound
) -> tuple[Message, dict[str, str]] | None:
    """Return the button that the message chooses, if it is a number that follows a list."""
    if not (session.buttons_position and session.bot):
        return None
    adapter, in_group = session.bot.get_adapter(), session.chat_type == ChatType.GROUP
    if not (number := _number_in(inbound, adapter.own_ids())):
        return None
    lifetime = GROUP_LIST_LIFETIME if in_group else BUTTON_LIFETIME
    offer = _find_offer(session, session.buttons_position, lifetime)
    if offer is None or number > len(choices := _choices_of(offer)):
        return None
    # A client that waits for its reply always gets a list, whatever the bot's adapter is.
    if session.delivers and is_shown_natively(adapter, offer.text, buttons_of(offer.content)):
        return None
    later = Message.objects.filter(session_id=session.id, position__gt=offer.position)
    own = later.filter(sender_id=inbound.sender.id).exclude(stopped_by__in=TEMPORARY_STOPS)
    if in_group and own.exists():
        return None
    return offer, choices[number - 1]


def _number_in(inbound: Inbound, bot_ids: set[str]) -> int:
    """Return the number that is the whole message, or 0. It may mention or quote only the bot."""
    if inbound.reply_to and inbound.reply_to.sender_id not in {"", *bot_ids}:
        return 0
    text = "" if inbound.segments else inbound.text
    for segment in inbound.segments:
        if isinstance(segment, TextSegment):
            text += segment.text
        elif isinstance(segment, MentionSegment) and segment.id in bot_ids:
            text += " "
        elif not isinstance(segment, QuoteSegment):
            return 0
    found = _NUMBER.fullmatch(text)
    return int(found[1]) if found else 0


def _choices_of(offer: Message) -> list[dict[str, str]]:
    return [each for each in offer.buttons if "token" in each and "value" in each]


def _use_buttons(
    session: Session, offer: Message, button: dict[str, str], sender_id: str, message_id: UUID
) -> None:
    """Record the person's one choice among the message's buttons, or raise if they have made it."""
    person = _digest(sender_id) if session.chat_type == ChatType.GROUP else ""
    key = {"session_id": session.id, "client_id": f"buttons:{offer.id}:{person}"}
    digest = _digest(button["token"])
    if first := Receipt.objects.filter(**key).first():
        stopped = Message.objects.filter(id=first.message_id, stopped_by__in=TEMPORARY_STOPS)
        may_repeat = stopped.exists()
        interval = STOPPED_DOUBLE_CLICK if may_repeat else DOUBLE_CLICK
        if first.digest == digest and database_now() - first.created_at < interval:
            raise DoubleClick(first.message_id)
        if not may_repeat:
            raise StaleButton(session)
        first.delete()
    insert(Receipt(digest=digest, message_id=message_id, sender_id=sender_id, **key))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
