"""Parse a mail, and read from its headers who sent it and whether a program did."""

import re
from contextlib import suppress
from email import message_from_bytes, policy
from email.message import Message
from email.parser import BytesHeaderParser
from email.utils import parsedate_to_datetime
from typing import Any

from bots.adapters.email.identity import UNVERIFIED, ReplyId, is_address
from bots.messages import Sender

MAX_HEADER_CHARACTERS = 16_000
MAX_SUBJECT_CHARACTERS = 300
NO_AUTHSERV_ID = "none"
"""The value of `authserv_id` for a server that begins the header with its first result."""

_LIST_HEADERS = ("List-Id", "List-Unsubscribe", "List-Post", "Mailing-List")
_AUTOREPLY_HEADERS = ("X-Autoreply", "X-Autorespond", "X-Failed-Recipients")
_NO_REPLY = re.compile(r"(mailer-daemon|postmaster|no[-_.]?reply|do[-_.]?not[-_.]?reply)\b")
_RETURNED_ID = re.compile(rb"^Message-ID:\s{0,9}(<[!-;=?-~]{1,400}>)", re.IGNORECASE | re.MULTILINE)
_RESULT_TOKEN = re.compile(r"\\.|.", re.DOTALL)


class _Lenient(policy.Compat32):
    """Gives headers as undecoded text of bounded length, because the strict parser is slow."""

    def header_source_parse(self, sourcelines: list[str]) -> tuple[str, str]:
        name, value = super().header_source_parse(sourcelines)
        return name, value[:MAX_HEADER_CHARACTERS]

    def header_fetch_parse(self, name: str, value: str) -> str:
        text = value.encode(errors="surrogateescape").decode(errors="replace")
        return text.replace("\r", "").replace("\n", "").strip()


def parse(content: bytes) -> Message:
    return message_from_bytes(content, policy=_Lenient())


def parse_headers(content: bytes) -> Message:
    return BytesHeaderParser(policy=_Lenient()).parsebytes(content)


def decoded(value: str) -> str:
    """Return a header's text on one line, with its encoded words decoded."""
    text = str(policy.default.header_factory("subject", value[:4000]))
    return " ".join(text.encode(errors="replace").decode().replace("\0", "").split())


def subject_of(mail: Message) -> str:
    return decoded(mail.get("Subject", ""))[:MAX_SUBJECT_CHARACTERS].rstrip()


def received_at(mail: Message) -> float | None:
    """Return when the last server received the mail. This survives a mailbox's migration."""
    with suppress(ValueError, OverflowError):
        return parsedate_to_datetime(mail.get("Received", "").rpartition(";")[2]).timestamp()
    return None


def sender_of(mail: Message, authserv_id: str) -> Sender | None:
    """Return the mail's author, or None unless `From` has exactly one usable address."""
    if len(values := mail.get_all("From", [])) != 1:
        return None
    header: Any = policy.default.header_factory("from", values[0][:2000])
    if len(header.addresses) != 1:
        return None
    address, name = header.addresses[0].addr_spec, decoded(header.addresses[0].display_name)
    if not is_address(address) or address not in values[0]:
        return None
    address = address.lower()
    if _is_authenticated(mail, address.rpartition("@")[2], authserv_id):
        return Sender(address, name)
    return Sender(UNVERIFIED + address, name, verified=False)


def automatic_kind(mail: Message, address: str) -> str:
    """Return what the mail is if a program sent it, or else an empty string (RFC 3834)."""
    if mail.get_content_type() == "multipart/report" or mail.get("Return-Path") == "<>":
        return "a bounce or a report"
    precedence = mail.get("Precedence", "").lower()
    if precedence in ("list", "bulk", "junk") or any(name in mail for name in _LIST_HEADERS):
        return "from a mailing list or a bulk sender"
    if (
        any(not re.match(r"(?i)no\b", each) for each in mail.get_all("Auto-Submitted", []))
        or precedence == "auto_reply"
        or any(name in mail for name in _AUTOREPLY_HEADERS)
        or re.search(r"(?i)\b(all|autoreply)\b", mail.get("X-Auto-Response-Suppress", ""))
        or _NO_REPLY.match(address)
    ):
        return "automatic"
    return ""


def bounce_of(mail: Message, content: bytes) -> tuple[ReplyId, str] | None:
    """If the mail says that one of the bot's replies was not delivered, return which and why."""
    causes = ["It gave no status code."] if "X-Failed-Recipients" in mail else []
    if mail.get_content_type() == "multipart/report":
        causes[:0] = [
            f"{part.get('Status', '')} {part.get('Diagnostic-Code', '')}"
            for part in mail.walk()
            if part.get("Action", "").lower().startswith("failed")
        ]
    if not causes:
        return None
    returned = [each.decode() for each in _RETURNED_ID.findall(content)]
    replies = filter(None, map(ReplyId.parse, [*returned, mail.get("In-Reply-To", "")]))
    return next(((reply, decoded(causes[0])[:300]) for reply in replies), None)


def _is_authenticated(mail: Message, domain: str, authserv_id: str) -> bool:
    """Return whether our own server found that the mail comes from this domain (RFC 8601).

    Only the topmost header counts, because the sender may have written any other.
    """
    first, *results = _split_results(mail.get("Authentication-Results", "").lower())
    if authserv_id.lower() == NO_AUTHSERV_ID and "=" in first:
        results.append(first)
    elif not authserv_id or first.split()[:1] != [authserv_id.lower()]:
        return False
    is_aligned = False
    for result in results:
        verdict, *words = result.split() or [""]
        domains = {
            name: value.rpartition("@")[2] for name, _, value in (w.partition("=") for w in words)
        }
        if verdict == "dmarc=fail":
            return False
        is_aligned |= domain == {
            "dmarc=pass": domains.get("header.from"),
            "dkim=pass": domains.get("header.d", domains.get("header.i")),
            "spf=pass": domains.get("smtp.mailfrom"),
        }.get(verdict)
    return is_aligned


def _split_results(header: str) -> list[str]:
    """Split at semicolons. Comments and quoted strings may hold the sender's own text, so comments
    are dropped, and a quoted string loses the characters that would end its value.
    """
    kept, depth, is_quoted = [], 0, False
    for token in _RESULT_TOKEN.findall(header):
        if token == '"' and not depth:
            is_quoted = not is_quoted
        elif is_quoted:
            kept.append(token if token.isalnum() or token in "@.-" else "_")
        elif token in "()":
            depth = max(0, depth + (1 if token == "(" else -1))
            kept.append(" ")
        elif not depth:
            kept.append(token if len(token) == 1 else "_")
    return "".join(kept).split(";")
