"""Turn a mail into a message for the bot, or into the reason why it is not answered."""

from base64 import b64encode
from dataclasses import dataclass
from email.message import Message

from django.conf import settings

from bots.adapters.email import body, headers
from bots.adapters.email.identity import (
    UNVERIFIED,
    ReplyId,
    chat_id_of,
    digest,
    message_ids_in,
    subject_digest,
)
from bots.adapters.network import file_segment
from bots.messages import Chat, ChatType, Inbound, Quoted, Segment, Sender
from pipelines.segments import QuoteSegment, TextSegment

MAX_TEXT_CHARACTERS = 100_000
MAX_QUOTE_CHARACTERS = 5000
MAX_PARTS = 1000
MAX_REFERENCES = 10
IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
CUT_OFF = "[This mail is too large, so only its beginning was read, without its attachments.]"


@dataclass(frozen=True, slots=True)
class Incoming:
    chat: Chat
    inbound: Inbound


@dataclass(frozen=True, slots=True)
class Bounce:
    reply: ReplyId
    cause: str


@dataclass(frozen=True, slots=True)
class Ignored:
    reason: str
    is_routine: bool = False
    """Whether nobody awaits an answer, because a program sent the mail."""


def fingerprint_of(mail: Message) -> str:
    """Return an id that stays the same when the mail gets a new UID."""
    unique = mail.get("Message-ID") or mail.get("Received")
    return digest(unique, *(mail.get(name) for name in ("From", "Date", "Subject")))


def read_mail(
    content: bytes, is_whole: bool, own_address: str, authserv_id: str
) -> Incoming | Bounce | Ignored:
    """Read a mail, or its beginning. This may compute for seconds."""
    pieces = content.split(b"\n--", MAX_PARTS)
    if len(pieces) > MAX_PARTS:  # Parsing takes time for each part.
        content, is_whole = b"\n--".join(pieces[:-1]), False
    mail = headers.parse(content)
    if bounce := headers.bounce_of(mail, content):
        return Bounce(*bounce)
    sender = headers.sender_of(mail, authserv_id)
    address = sender.id.removeprefix(UNVERIFIED) if sender else ""
    if kind := headers.automatic_kind(mail, address):
        return Ignored(f"it is {kind}", is_routine=True)
    if sender is None:
        return Ignored("its From header does not have exactly one plain ASCII address")
    if address == own_address.lower():
        return Ignored("it is from the bot's own address", is_routine=True)
    return _incoming(mail, sender, is_whole)


def _incoming(mail: Message, sender: Sender, is_whole: bool) -> Incoming | Ignored:
    own_id = message_ids_in(mail.get("Message-ID", ""))[:1]
    references = message_ids_in(f"{mail.get('References', '')} {mail.get('In-Reply-To', '')}")
    references = list(dict.fromkeys(references))
    parent = ReplyId.parse(references[-1]) if references else None
    subject = headers.subject_of(mail)

    text, files = body.content_of(mail)
    words, quote = body.split_quote(text[:MAX_TEXT_CHARACTERS], subject, bool(references))
    if len(text) > MAX_TEXT_CHARACTERS and not quote:
        words += f"\n\n[Only the first {MAX_TEXT_CHARACTERS:,} characters of this mail were read.]"
    if not is_whole:
        words, files = f"{words}\n\n{CUT_OFF}", []
    # The session already has the subject of the bot's own mail, and "2" must remain a choice.
    is_known = parent and parent.subject_digest == subject_digest(sender.id, subject)
    if subject and not is_known:
        words = f"Subject: {subject}\n\n{words}"
    if not ((words := words.strip()) or files):
        return Ignored("it is empty")

    segments: list[Segment] = []
    if quote and not parent:  # The bot may never have seen the mail that this one answers.
        segments.append(QuoteSegment(quote[:MAX_QUOTE_CHARACTERS]))
    segments += [TextSegment(words)] * bool(words)
    segments += [_file(*each) for each in files]
    thread = [*references, *own_id]
    inbound = Inbound(
        words,
        segments,
        sender,
        reply_to=Quoted(references[-1]) if parent else None,
        id=fingerprint_of(mail),
        outside_id="".join(own_id),
        reply_handle={"subject": subject, "references": thread[:1] + thread[1:][-MAX_REFERENCES:]},
    )
    chat_id = chat_id_of(sender.id, thread or [fingerprint_of(mail)])
    return Incoming(Chat(ChatType.PERSON, chat_id), inbound)


def _file(name: str, kind: str, content: bytes) -> Segment:
    """Return a segment that holds the file itself, because the mail may be moved at any time.

    One byte over the limit is enough for the download to report that the file is too large.
    """
    reference = b64encode(content[: settings.MAX_ATTACHMENT_BYTES + 1]).decode()
    return file_segment(
        reference, name, is_image=kind in IMAGE_TYPES, is_audio=kind.startswith("audio/")
    )
