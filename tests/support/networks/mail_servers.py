"""Strict IMAP and SMTP servers on loopback. Both refuse a login without TLS."""

import asyncio
import re
import select
import socket
import socketserver
import ssl
import threading
import time
from base64 import b64decode
from contextlib import suppress
from email import message_from_bytes, policy
from functools import cache
from imaplib import Time2Internaldate

import trustme
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from tests.support.ports import free_ports

ADDRESS, PASSWORD = "help@shop.example", 'mailbox "pass" phrase'


@cache
def authority():
    return trustme.CA()


@cache
def server_context(host="127.0.0.1"):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority().issue_cert(host).configure_cert(context)
    return context


def xoauth2(token):
    return f"user={ADDRESS}\1auth=Bearer {token}\1\1".encode()


class ImapServer(socketserver.ThreadingTCPServer):
    """One folder. It knows only the commands of a client that changes nothing."""

    daemon_threads = True

    def __init__(self, starttls=False):
        super().__init__(("127.0.0.1", 0), ImapSession)
        self.starttls, self.context = starttls, server_context()
        self.url = f"imap{'' if starttls else 's'}://127.0.0.1:{self.server_address[1]}"
        self.offers = {"IDLE", "STARTTLS"}
        self.password, self.token = PASSWORD, None
        self.uid_validity, self.mails = 7, {}
        """Each mail's bytes and the time at which it was stored, by UID."""
        self.unreadable, self.commands, self.sessions = set(), [], []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.disconnect()
        self.server_close()

    def add(self, content):
        self.mails = self.mails | {max(self.mails, default=0) + 1: (content, time.time())}

    def disconnect(self):
        for session in self.sessions:
            with suppress(OSError):
                socket.socket.shutdown(session.request, socket.SHUT_RDWR)


class ImapSession(socketserver.BaseRequestHandler):
    def handle(self):
        self.server.sessions.append(self)
        self.is_secure = self.is_logged_in = False
        self.known, self.uid_validity = None, self.server.uid_validity
        with suppress(OSError):
            self.file = self.request.makefile("rb")
            if not self.server.starttls:
                self.secure()
            self.say("* OK Ready")
            while line := self.file.readline().decode():
                tag, _, command = line.removesuffix("\r\n").partition(" ")
                self.server.commands.append(command)
                self.say(f"{tag} {self.answer(command)}")
                if command == "STARTTLS":
                    self.secure()
        self.request.close()

    def secure(self):
        self.request = self.server.context.wrap_socket(self.request, server_side=True)
        self.file, self.is_secure = self.request.makefile("rb"), True

    def say(self, line, literal=None):
        tail = b"" if literal is None else b" {%d}\r\n%s)" % (len(literal), literal)
        self.request.sendall(line.encode() + tail + b"\r\n")

    def announce(self):
        if self.known != (count := len(self.server.mails)):
            self.known = count
            self.say(f"* {count} EXISTS")

    def answer(self, command):
        server = self.server
        if command == "CAPABILITY":
            offers = server.offers & ({"IDLE"} if self.is_logged_in else {"STARTTLS"})
            self.say(" ".join(["* CAPABILITY IMAP4rev1", *offers]))
        elif command == "STARTTLS" and not self.is_secure:
            pass
        elif not self.is_secure:
            return "NO [PRIVACYREQUIRED] Use TLS"
        elif not self.is_logged_in:
            return self.log_in(command)
        elif command.startswith("EXAMINE "):
            if command != 'EXAMINE "INBOX"':
                return "NO [NONEXISTENT] No such folder"
            self.announce()
            self.say(f"* OK [UIDVALIDITY {server.uid_validity}] Valid")
        elif self.known is None:
            return "BAD No folder is open"
        else:
            return self.answer_in_folder(command)
        return "OK Done"

    def log_in(self, command):
        if command == "AUTHENTICATE XOAUTH2":
            self.say("+ ")
            self.is_logged_in = b64decode(self.file.readline()) == xoauth2(self.server.token)
        else:
            password = self.server.password.replace('"', '\\"')
            self.is_logged_in = command == f'LOGIN "{ADDRESS}" "{password}"'
        return "OK Welcome" if self.is_logged_in else "NO [AUTHENTICATIONFAILED] Failed"

    def answer_in_folder(self, command):
        if self.uid_validity != self.server.uid_validity:
            raise ConnectionResetError
        mails = self.server.mails
        uids = sorted(mails)[: self.known]
        fetch = r"UID FETCH (\d+) \(RFC822.SIZE INTERNALDATE BODY.PEEK\[(HEADER|)\]<0\.(\d+)>\)"
        if found := re.fullmatch(r"UID SEARCH UID (\d+):\*( SINCE \d\d?-\w{3}-\d{4})?", command):
            matches = [uid for uid in uids if uid >= int(found[1])] or uids[-1:]
            self.say(" ".join(["* SEARCH", *map(str, matches)]))
        elif found := re.fullmatch(r"UID SEARCH ([1-9]\d*):([1-9]\d*)", command):
            self.say(" ".join(["* SEARCH", *map(str, uids[int(found[1]) - 1 : int(found[2])])]))
        elif found := re.fullmatch(fetch, command):
            if (uid := int(found[1])) in self.server.unreadable:
                return "NO [SERVERBUG] The mail is corrupt"
            content, stored_at = mails[uid]
            section = content.partition(b"\r\n\r\n")[0] if found[2] else content
            facts = f"RFC822.SIZE {len(content)} INTERNALDATE {Time2Internaldate(stored_at)}"
            start = f"* {uids.index(uid) + 1} FETCH (UID {uid} {facts} BODY[{found[2]}]<0>"
            self.say(start, section[: int(found[3])])
        elif command == "IDLE" and "IDLE" in self.server.offers:
            self.say("+ Idling")
            while not select.select([self.request], [], [], 0.02)[0]:
                self.announce()
            if self.file.readline() != b"DONE\r\n":
                return "BAD Expected DONE"
        elif command != "NOOP":
            return "BAD Unknown command"
        self.announce()
        return "OK Done"


class SubmissionServer:
    """Takes mail from the mailbox's own address, after a login. `on_mail` may refuse a mail."""

    def __init__(self, on_mail, starttls=True):
        self.on_mail, self.password, self.token = on_mail, PASSWORD, None
        [port] = free_ports(1)
        self.url = f"smtp{'' if starttls else 's'}://127.0.0.1:{port}"
        tls = {"tls_context" if starttls else "ssl_context": server_context()}
        self._controller = Controller(
            self,
            "127.0.0.1",
            port,
            server_hostname="smtp.shop.example",
            authenticator=self._log_in,
            auth_require_tls=starttls,
            **tls,
        )

    def __enter__(self):
        self._controller.start()
        return self

    def __exit__(self, *_):
        self._controller.stop()

    def _log_in(self, server, session, envelope, mechanism, data):
        is_right = tuple(data) == (ADDRESS.encode(), self.password.encode())
        return AuthResult(success=is_right, handled=False)

    async def auth_XOAUTH2(self, server, arguments):
        return AuthResult(success=b64decode(arguments[1]) == xoauth2(self.token), handled=False)

    async def handle_DATA(self, server, session, envelope):
        if not session.authenticated or envelope.mail_from != ADDRESS:
            return "530 Log in, and send from your own address"
        if not envelope.content.isascii() or re.search(rb"[^\r]\n", envelope.content):
            return "554 Only 7-bit lines that end in CRLF"
        mail = message_from_bytes(envelope.content, policy=policy.strict)
        try:
            return await asyncio.to_thread(self.on_mail, envelope.rcpt_tos, mail) or "250 OK"
        except ConnectionResetError:
            server.transport.abort()
            return "421 Gone"
