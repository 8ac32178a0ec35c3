"""A real SMTP server on loopback, which requires a login and rejects one address."""

import re
from email import message_from_bytes, policy
from queue import Queue

from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from tests.support.ports import free_ports

USER, PASSWORD, UNKNOWN_ADDRESS = "manyroom", "smtp-secret", "unknown@example.com"


def link_in(mail):
    return re.search(r"^http\S+", mail.get_content(), re.MULTILINE)[0]


class SmtpServer:
    def __init__(self):
        self.inbox, [self.port] = Queue(), free_ports(1)
        self.settings = {
            "EMAIL_HOST": "127.0.0.1",
            "EMAIL_PORT": self.port,
            "EMAIL_HOST_USER": USER,
            "EMAIL_HOST_PASSWORD": PASSWORD,
            "DEFAULT_FROM_EMAIL": "Manyroom <manyroom@example.com>",
        }
        self._controller = Controller(
            self, "127.0.0.1", self.port, authenticator=self._log_in, auth_require_tls=False
        )

    def __enter__(self):
        self._controller.start()
        return self

    def __exit__(self, *_):
        self._controller.stop()

    def _log_in(self, server, session, envelope, mechanism, data):
        return AuthResult(success=tuple(data) == (USER.encode(), PASSWORD.encode()), handled=False)

    async def handle_RCPT(self, server, session, envelope, address, options):
        if not session.authenticated or address == UNKNOWN_ADDRESS:
            return "550 Refused"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        mail = message_from_bytes(envelope.content, policy=policy.strict)
        self.inbox.put((envelope.rcpt_tos, mail))
        return "250 OK"

    def next_mail(self, to):
        recipients, mail = self.inbox.get(timeout=30)
        assert recipients == [to]
        return mail
