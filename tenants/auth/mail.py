"""Send the deployment's mail over SMTP, within rate limits that all processes share."""

import logging
import smtplib
import ssl
from datetime import timedelta
from email.utils import make_msgid
from urllib.parse import urlsplit

from django.conf import settings
from django.core.mail import EmailMessage
from django.db import connection
from django.db.models import F
from django.db.models.functions import Now
from django.utils.crypto import salted_hmac

from tenants.db.connections import borrowed_connection
from tenants.errors import RateLimited, Unavailable
from tenants.models import MailCounter

logger = logging.getLogger(__name__)

_CAUSES: dict[type[Exception], str] = {
    smtplib.SMTPAuthenticationError: "The mail server rejected Manyroom's login.",
    smtplib.SMTPRecipientsRefused: "The mail server rejected the recipient's address.",
    smtplib.SMTPSenderRefused: "The mail server rejected the sender, or needs TLS or a login.",
    smtplib.SMTPDataError: "The mail server rejected the message.",
    smtplib.SMTPNotSupportedError: "The mail server does not offer the configured TLS or login.",
    ssl.SSLError: "The TLS connection to the mail server failed.",
    ValueError: "An address or the mail server's login has characters that cannot be sent.",
}


class MailNotSent(Unavailable):
    code = "mail_not_sent"


def missing_settings() -> list[str]:
    """Return the variables that must still be set before mail can be sent."""
    needed = {
        "EMAIL_HOST": settings.EMAIL_HOST,
        "DEFAULT_FROM_EMAIL": settings.DEFAULT_FROM_EMAIL,
        # A link never comes from a request's Host header, which the requester chooses.
        "MANYROOM_PUBLIC_URL": settings.PUBLIC_URL,
    }
    return [name for name, value in needed.items() if not value]


def can_send_mail() -> bool:
    return not missing_settings()


def require_mail() -> None:
    if missing := missing_settings():
        raise MailNotSent(f"This deployment sends no mail until it has {', '.join(missing)}.")


def send_mail(address: str, subject: str, body: str) -> None:
    """Send a plain-text message, or raise `MailNotSent`. Call this outside any transaction."""
    if connection.in_atomic_block:
        raise RuntimeError("Mail cannot be sent inside a transaction.")
    require_mail()
    headers = {
        "Auto-Submitted": "auto-generated",
        "Message-ID": make_msgid(domain=urlsplit(settings.PUBLIC_URL).hostname),
    }
    try:
        EmailMessage(one_line(subject), body, to=[address], headers=headers).send()
    except (OSError, ValueError) as error:
        logger.warning("A mail was not sent: %s", error)
        raise MailNotSent(describe_failure(error)) from None


def describe_failure(error: Exception) -> str:
    """Name the cause. The server's own words are left out, because they may quote a secret."""
    causes = (text for kind, text in _CAUSES.items() if isinstance(error, kind))
    return next(causes, "The mail server cannot be reached, or did not answer.")


def one_line(name: str) -> str:
    """Return a name without line breaks, so that it cannot add a header or a paragraph."""
    return " ".join("".join(each if each.isprintable() else " " for each in name).split())


def count_mail(key: str, hourly_limit: int, what: str) -> None:
    """Count one mail against `key`, or raise `RateLimited`. `what` names the things counted."""
    digest = salted_hmac("mail counter", key.lower(), algorithm="sha256").hexdigest()
    counters = MailCounter.objects
    with borrowed_connection():
        counters.filter(created_at__lt=Now() - timedelta(hours=1)).delete()
        counters.bulk_create([MailCounter(key=digest)], ignore_conflicts=True)
        if not counters.filter(key=digest, count__lt=hourly_limit).update(count=F("count") + 1):
            raise RateLimited(f"The limit is {hourly_limit} {what} in an hour. Try again later.")
