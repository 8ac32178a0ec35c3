"""Addresses, and the ids of senders, threads and replies."""

import hashlib
import re
from dataclasses import dataclass
from typing import Self

UNVERIFIED = "unverified:"
"""The start of an unauthenticated sender's id. No address has a colon, so the ids never clash."""
MAX_ADDRESS_LENGTH = 220
"""With this length, a chat id still fits its column."""

_ATOM = r"[A-Za-z0-9!#$%&'*+/=?^_`{|}~-]+"
_ADDRESS = re.compile(rf"{_ATOM}(?:\.{_ATOM})*@[A-Za-z0-9-]+(?:\.[A-Za-z0-9-]+)*")
_CHAT_ID = re.compile(rf"(?:{UNVERIFIED})?(.*?)(?:/([0-9a-f]{{16}}))?", re.DOTALL)
_MESSAGE_ID = re.compile(r"<[!-;=?-~]{1,250}>")
_REPLY_ID = re.compile(r"<([0-9a-f]{32}\d*-0)\.([0-9a-f]{16})\.([0-9a-f]{8})@[^>]+>")
_SUBJECT_PREFIXES = re.compile(
    r"\A(?:(?:re|aw|sv|antw|res|rif|odp|回复|回覆|答复) ?[:\uff1a] ?)+", re.IGNORECASE
)


@dataclass(frozen=True, slots=True)
class ReplyId:
    """The `Message-ID` of a reply. It leads an answer to its thread, and a bounce to its delivery.

    Anyone who has seen the reply knows this id, so it proves nothing about a sender.
    """

    key: str
    """The delivery's `part_key`."""
    thread: str
    subject_digest: str

    @classmethod
    def parse(cls, message_id: str) -> Self | None:
        return cls(*found.groups()) if (found := _REPLY_ID.fullmatch(message_id)) else None

    def header(self, domain: str) -> str:
        return f"<{self.key}.{self.thread}.{self.subject_digest}@{domain}>"


def digest(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:16]


def is_address(text: str) -> bool:
    """Return whether this is one plain address, which is safe in a header and in a command."""
    is_encoded = "=?" in text  # Some clients would decode it into another address.
    return len(text) <= MAX_ADDRESS_LENGTH and not is_encoded and bool(_ADDRESS.fullmatch(text))


def message_ids_in(header: str) -> list[str]:
    return [each for each in _MESSAGE_ID.findall(header) if "=?" not in each]


def bare_subject(subject: str) -> str:
    """Return the subject without the prefixes that replies add."""
    return _SUBJECT_PREFIXES.sub("", subject)


def subject_digest(sender_id: str, subject: str) -> str:
    return digest(sender_id, "".join(bare_subject(subject).split()))[:8]


def chat_id_of(sender_id: str, message_ids: list[str]) -> str:
    """Return the chat of a mail, given the ids that it refers to, oldest first, and then its own.

    The sender is part of the chat's id, so someone who copies a thread's ids gets another session.
    """
    replies = filter(None, map(ReplyId.parse, reversed(message_ids)))
    return f"{sender_id}/{next((each.thread for each in replies), digest(message_ids[0]))}"


def parse_chat_id(chat_id: str) -> tuple[str, str, str]:
    """Return the sender's id, the address and the thread. A bare address has no thread."""
    found = _CHAT_ID.fullmatch(chat_id)
    assert found is not None
    return chat_id[: found.end(1)], found[1], found[2] or ""
