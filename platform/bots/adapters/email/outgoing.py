"""Write a reply as one mail, and send it by SMTP."""

import mimetypes
import re
from email import policy
from email.header import Header
from email.message import EmailMessage
from email.utils import format_datetime, formataddr

import aiosmtplib

from bots.adapters.email.account import TIMEOUT_SECONDS, TRANSFER_SECONDS, Server
from bots.adapters.email.identity import (
    ReplyId,
    bare_subject,
    digest,
    message_ids_in,
    parse_chat_id,
    subject_digest,
)
from bots.markup import Part
from bots.messages import Outbound

# Headers are encoded here and never folded again, because the library would decode them first.
_POLICY = policy.SMTP.clone(cte_type="7bit", refold_source="none")


def compose(
    message: Outbound, parts: list[Part], files: list[tuple[str, bytes]], name: str, address: str
) -> tuple[str, bytes]:
    """Return the `Message-ID` and the bytes of a reply from this name and address."""
    sender_id, recipient, thread = parse_chat_id(message.chat.id)
    handle, name = message.chat.reply_context.handle, _one_line(name)
    references = message_ids_in(" ".join(handle.get("references", [])))
    parent = (message_ids_in(" ".join(message.external_ids)) or references)[-1:]
    if parent and parent[0] in references:  # Later mails of the thread may have arrived since.
        references = references[: references.index(parent[0])]
    subject = bare_subject(_one_line(handle.get("subject", ""))) or name
    reply_id = ReplyId(
        message.part_key(), thread or digest(message.session_id), subject_digest(sender_id, subject)
    )
    message_id = reply_id.header(address.rpartition("@")[2])
    sender = formataddr((name, address))
    if not _is_literal(name):
        sender = f"{_encoded(name, 'From')}\n <{address}>"
    headers = {
        "From": sender,
        "To": recipient,
        "Subject": _encoded(f"Re: {subject}" if parent else subject, "Subject"),
        "Date": format_datetime(message.created_at),
        "Message-ID": message_id,
        "In-Reply-To": "".join(parent),
        "References": "\n ".join([*references, *parent]),
        "Auto-Submitted": "auto-replied" if parent else "auto-generated",
        "X-Auto-Response-Suppress": "OOF, AutoReply",
    }
    mail = EmailMessage(_POLICY)
    for header, value in headers.items():
        if value:
            mail.set_raw(header, value)
    html = "".join(part.text for part in parts)
    mail.set_content("\n\n".join(part.plain for part in parts))
    mail.add_alternative(f'<html><body><div dir="auto">{html}</div></body></html>', subtype="html")
    for file_name, content in files:
        kind, compression = mimetypes.guess_type(file_name)
        if not kind or compression or kind.startswith(("message/", "multipart/")):
            kind = "application/octet-stream"
        safe_name = _one_line(file_name).replace("=?", "=_")
        mail.add_attachment(content, *kind.split("/"), filename=safe_name)
    return message_id, mail.as_bytes()


async def submit(server: Server, address: str, mail: tuple[str, bytes] | None = None) -> None:
    """Log in and send `mail`, which is a recipient and its bytes. Without it, only log in."""
    with server.translating_errors(), await server.connect() as connected:
        smtp = aiosmtplib.SMTP(
            sock=connected.dup(),
            hostname=server.host,
            local_hostname=address.rpartition("@")[2],
            use_tls=not server.uses_starttls,
            start_tls=False,
            tls_context=server.tls,
            timeout=TIMEOUT_SECONDS,
        )
        try:
            await _log_in(smtp, server)
            if mail:
                await smtp.sendmail(address, [mail[0]], mail[1], timeout=TRANSFER_SECONDS)
        except aiosmtplib.SMTPRecipientsRefused as error:
            code, answer = error.recipients[0].code, error.recipients[0].message
            problem = "refused the recipient"
            raise server.failure(problem, f"{code} {answer}", retryable=code < 500) from None
        except aiosmtplib.SMTPAuthenticationError as error:
            if error.code < 500:
                raise server.failure("does not allow a login now", error.code) from None
            raise server.login_refused() from None
        except aiosmtplib.SMTPResponseException as error:
            answer, is_temporary = f"{error.code} {error.message}", error.code < 500
            raise server.failure("refused the mail", answer, retryable=is_temporary) from None
        except OSError:
            raise
        except aiosmtplib.SMTPException as error:
            raise server.failure("cannot be used", error.message) from None
        finally:
            smtp.close()


async def _log_in(smtp: aiosmtplib.SMTP, server: Server) -> None:
    await smtp.connect()
    await smtp.ehlo()
    if server.uses_starttls:
        if not smtp.supports_extension("starttls"):
            raise server.lacks_starttls()
        await smtp.starttls()
        await smtp.ehlo()
    log_in = smtp.auth_xoauth2 if server.uses_oauth else smtp.login
    await log_in(server.username, server.secret)


def _one_line(text: str) -> str:
    return " ".join(re.sub(r"[\x00-\x1f\x7f]", " ", text).split())


def _is_literal(text: str) -> bool:
    return text.isascii() and "=?" not in text


def _encoded(text: str, header: str) -> str:
    return Header(text, "us-ascii" if _is_literal(text) else "utf-8", header_name=header).encode()
