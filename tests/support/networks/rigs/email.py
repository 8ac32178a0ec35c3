"""A mailbox, and a person who writes to it."""

import uuid
from contextlib import ExitStack
from email import policy
from email.message import EmailMessage
from email.utils import formatdate

from tests.support.networks.mail_servers import (
    ADDRESS,
    PASSWORD,
    ImapServer,
    SubmissionServer,
    authority,
)
from tests.support.networks.rig import Rig

ADA, AUTHSERV_ID = "ada@home.example", "mx.shop.example"


def new_mail(text, sender=ADA, *, is_authentic=True, answers=None, subtype="plain", **headers):
    """Return a mail as the receiving server stores it. `answers` is the mail that it replies to."""
    mail = EmailMessage(policy.SMTP.clone(max_line_length=998))
    verdict, domain = "pass" if is_authentic else "fail", sender.rpartition("@")[2]
    mail["Received"] = f"from out.{domain} by {AUTHSERV_ID}; {formatdate()}"
    mail["Authentication-Results"] = f"{AUTHSERV_ID}; dmarc={verdict} header.from={domain}"
    mail["From"], mail["To"], mail["Date"] = f"Ada <{sender}>", ADDRESS, formatdate()
    mail["Message-ID"] = f"<{uuid.uuid4().hex}@{domain}>"
    if answers:
        mail["In-Reply-To"] = answers["Message-ID"].strip()
    for name, value in headers.items():
        mail[name.replace("_", "-")] = value
    mail.set_content(text, subtype=subtype)
    return mail


def plain_text(mail):
    return mail.get_body("plain").get_content().replace("\r\n", "\n").removesuffix("\n")


class EmailRig(Rig):
    adapter = "email"
    has_groups = splits_replies = False
    imap_starttls, smtp_starttls = False, True

    def __enter__(self):
        self.replies, self._servers = [], ExitStack()
        self.imap = self._servers.enter_context(ImapServer(self.imap_starttls))
        self.smtp = self._servers.enter_context(SubmissionServer(self._take, self.smtp_starttls))
        return self

    def __exit__(self, *_):
        self._servers.close()

    def config(self):
        return {
            "address": ADDRESS,
            "imap_server": self.imap.url,
            "smtp_server": self.smtp.url,
            "password": PASSWORD,
            "authserv_id": AUTHSERV_ID,
            "ca_certificate": authority().cert_pem.bytes().decode(),
        }

    def event(self, text):
        return new_mail(text, References="<first@home.example>")

    def file_event(self, text, name, content, kind="text/plain"):
        mail = self.event(text)
        mail.add_attachment(content, *kind.split("/"), filename=name)
        return mail

    def voice_event(self, content):
        return self.file_event("", "voice.ogg", content, "audio/ogg")

    def unknown_event(self):
        return None

    def offer(self, event):
        if event is None:
            self.imap.sessions[-1].known = -1  # The server announces mail, and there is none.
        else:
            self.imap.add(event if isinstance(event, bytes) else event.as_bytes())

    def too_many_requests(self, seconds):
        return None  # SMTP cannot say how long to wait.

    def revoke(self):
        self.imap.password = self.smtp.password = "changed"

    def _take(self, recipients, mail):
        if self.script and (behaviour := self.script.popleft()):
            return behaviour(mail)
        assert recipients == [mail["To"]]
        self.replies.append(mail)
        self.sent.append(plain_text(mail))
        return None


RIGS = [EmailRig]
