"""A read-only IMAP connection, through the outbound guard and with TLS.

`imaplib` blocks, so each connection runs its commands in a thread of its own. It waits for new mail
on the event loop.
"""

import asyncio
import imaplib
import re
import socket
import ssl
import time
from base64 import b64encode
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar

from bots.adapters.email.account import TIMEOUT_SECONDS, TRANSFER_SECONDS, Server

T = TypeVar("T")

IDLE_SECONDS = 240
"""How often IDLE is renewed. Servers allow 29 minutes, but routers drop a silent socket sooner."""
POLL_SECONDS = 30.0
MAX_OVERHEAD_BYTES = 8 * 2**20
"""How much a server may send for one command, beyond the content that was asked for."""


@dataclass(frozen=True, slots=True)
class Fetched:
    content: bytes
    size: int
    """The size of the whole mail."""
    stored_at: float


class _Client(imaplib.IMAP4):
    """`imaplib` on a socket that is already connected, with IDLE, and limits on what it reads."""

    def __init__(self, server: Server, connected: socket.socket) -> None:
        self._server, self._buffer, self._internals = server, bytearray(), _untyped(self)
        self.sock = self._buffer_source = connected
        self.allow(0)
        super().__init__(server.host, server.port)

    def allow(self, size: int) -> None:
        """Set the limits for the next command."""
        self._bytes_left = size + MAX_OVERHEAD_BYTES
        self._deadline = time.monotonic() + TRANSFER_SECONDS

    def open(self, host: str = "", port: int = 0, timeout: float | None = None) -> None:
        self.host, self.port = host, port
        self.sock.settimeout(TIMEOUT_SECONDS)
        if not self._server.uses_starttls:
            self.sock = self._server.tls.wrap_socket(self.sock, server_hostname=host)

    def shutdown(self) -> None:
        self.sock.close()

    def read(self, size: int) -> bytes:
        while len(self._buffer) < size:
            self._receive()
        data = bytes(self._buffer[:size])
        del self._buffer[:size]
        return data

    def readline(self) -> bytes:
        if self._buffer_source is not self.sock:  # Anyone may have written what preceded TLS.
            self._buffer, self._buffer_source = bytearray(), self.sock
        while (end := self._buffer.find(b"\n")) < 0:
            self._receive()
        return self.read(end + 1)

    def log_in(self) -> None:
        server = self._server
        if server.uses_starttls:
            if "STARTTLS" not in self.capabilities or self.state != "NONAUTH":
                raise server.lacks_starttls()
            self.starttls(server.tls)
        try:
            if server.uses_oauth:  # A second challenge holds an error, and takes an empty answer.
                answers = [f"user={server.username}\1auth=Bearer {server.secret}\1\1".encode()]
                self.authenticate("XOAUTH2", lambda _: answers.pop() if answers else b"")
            else:
                self.login(_quoted(server.username), server.secret)
        except self.abort:
            raise
        except self.error as error:
            if re.search(r"\[(UNAVAILABLE|INUSE|LIMIT|SERVERBUG|ALERT)\]", str(error)):
                raise server.failure("does not allow a login now", error) from None
            raise server.login_refused() from None
        self._internals._get_capabilities()  # A server may offer IDLE only after the login.

    def start_idle(self) -> bytes:
        """Send IDLE. Return its tag, or nothing if the server refuses it."""
        tag: bytes = self._internals._new_tag()
        self.send(tag + b" IDLE\r\n")
        while self._internals._get_response():  # It returns None for the server's go-ahead.
            if self.tagged_commands[tag]:
                del self.tagged_commands[tag]
                return b""
        return tag

    def has_news(self) -> bool:
        """Read what has arrived during IDLE, without waiting. Return whether to look for mail."""
        self.sock.settimeout(0)
        try:
            with suppress(ssl.SSLWantReadError):
                self._receive()
        finally:
            self.sock.settimeout(TIMEOUT_SECONDS)
        while b"\n" in self._buffer:
            self._internals._get_response()
        return bool({"EXISTS", "BYE"} & self.untagged_responses.keys())

    def stop_idle(self, tag: bytes) -> None:
        self.send(b"DONE\r\n")
        self._internals._command_complete("IDLE", tag)

    def _receive(self) -> None:
        if time.monotonic() > self._deadline:
            raise TimeoutError
        if not (data := self.sock.recv(65536)):
            raise ConnectionResetError
        self._bytes_left -= len(data)
        if self._bytes_left < 0:
            raise self._server.failure("sent more than was asked for")
        self._buffer += data


class Mailbox:
    """One folder. Nothing in it is changed, not even a mail's `\\Seen` flag."""

    uid_validity: int
    count: int
    """The number of mails when the folder was opened."""

    def __init__(self, server: Server, connected: socket.socket) -> None:
        self._server, self._socket = server, connected
        self._thread = ThreadPoolExecutor(1, "imap")
        self._client: _Client | None = None

    async def open(self, folder: str) -> None:
        def log_in_and_examine() -> None:
            # The client gets a copy of the socket, so that `close()` can always interrupt it.
            self._client = client = _Client(self._server, self._socket.dup())
            client.log_in()
            status, answer = client.select(_quoted(_modified_utf7(folder)), readonly=True)
            if status != "OK":
                raise self._server.failure(f"cannot open the folder {folder}", _text(answer))
            self.count = int(answer[-1] or 0)
            self.uid_validity = int(client.response("UIDVALIDITY")[1][-1])

        await self._run(log_in_and_examine)

    def close(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()
        self._thread.submit(lambda: self._client.shutdown() if self._client else None)
        self._thread.shutdown(wait=False)

    async def last_uids(self, count: int) -> list[int]:
        """Return the UIDs of the last mails that the folder had when it was opened."""
        if not self.count:
            return []
        return await self._search(f"{max(1, self.count - count + 1)}:{self.count}")

    async def uids_after(self, uid: int, since: float) -> list[int]:
        """Return the later UIDs. Mail that was stored days before `since` may be left out."""
        criteria = ["UID", f"{uid + 1}:*"]
        if since:  # The server compares days, in its own time zone.
            day = imaplib.Time2Internaldate(since - 2 * 24 * 3600)[1:12].strip()
            criteria += ["SINCE", day]
        # `n:*` also matches the last mail if its UID is below n.
        return [each for each in await self._search(*criteria) if each > uid]

    async def fetch(self, uid: int, section: str, limit: int) -> Fetched | None:
        """Return up to `limit` bytes of a mail's section, or None if the mail is gone."""
        items = f"(RFC822.SIZE INTERNALDATE BODY.PEEK[{section}]<0.{limit}>)"
        answer = await self._uid_command("FETCH", str(uid), items, size=limit)
        pieces = [each if isinstance(each, tuple) else (each or b"", None) for each in answer]
        labels = b" ".join(label for label, _ in pieces).decode(errors="replace")
        size = re.search(r"(?i)RFC822\.SIZE (\d+)", labels)
        date = re.search(r'(?i)INTERNALDATE "([^"]+)"', labels)
        if not (size and date):
            return None
        content = next((content for _, content in pieces if content is not None), b"")
        stored_at = time.time()
        with suppress(ValueError, OverflowError):
            stored_at = parsedate_to_datetime(date[1].strip().replace("-", " ", 2)).timestamp()
        return Fetched(content, int(size[1]), stored_at)

    async def wait_for_mail(self) -> None:
        """Return when mail may have arrived, or when it is time to renew IDLE."""
        client = self._opened
        if "EXISTS" in client.untagged_responses:  # It arrived during an earlier command.
            return
        if not ("IDLE" in client.capabilities and (tag := await self._run(client.start_idle))):
            await asyncio.sleep(POLL_SECONDS)
            await self._run(client.noop)
            return
        renew_at = time.monotonic() + IDLE_SECONDS
        while time.monotonic() < renew_at and not await self._run(client.has_news):
            await self._until_readable(renew_at - time.monotonic())
        await self._run(lambda: client.stop_idle(tag))

    @property
    def _opened(self) -> _Client:
        assert self._client is not None
        return self._client

    async def _search(self, *criteria: str) -> list[int]:
        self._opened.untagged_responses.clear()
        answer = await self._uid_command("SEARCH", *criteria)
        return sorted(int(uid) for line in answer for uid in (line or b"").split())

    async def _uid_command(self, name: str, *arguments: str, size: int = 0) -> list[Any]:
        client = self._opened
        status, answer = await self._run(lambda: client.uid(name, *arguments), size)
        if client.response("UIDVALIDITY")[1][-1] not in (None, b"%d" % self.uid_validity):
            raise self._server.failure("has renumbered the folder")
        if status != "OK":
            raise self._server.failure(f"refused a {name} command", _text(answer))
        return answer

    async def _until_readable(self, seconds: float) -> None:
        loop, is_readable = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(descriptor := self._socket.fileno(), is_readable.set)
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await is_readable.wait()
        finally:
            loop.remove_reader(descriptor)

    async def _run(self, command: Callable[[], T], size: int = 0) -> T:
        if self._client:
            self._client.allow(size)
        with self._server.translating_errors():
            try:
                return await asyncio.get_running_loop().run_in_executor(self._thread, command)
            except imaplib.IMAP4.error as error:
                raise self._server.failure("ended the session", error) from None


async def open_mailbox(server: Server, folder: str) -> Mailbox:
    """Log in and open a folder. The caller must close it."""
    with server.translating_errors():
        mailbox = Mailbox(server, await server.connect())
    try:
        await mailbox.open(folder)
    except BaseException:
        mailbox.close()
        raise
    return mailbox


def _untyped(value: object) -> Any:
    """Give access to the private methods of `imaplib`, which has IDLE only from Python 3.14."""
    return value


def _text(answer: list[Any]) -> str:
    return answer[-1].decode(errors="replace") if isinstance(answer[-1], bytes) else ""


def _quoted(text: str) -> str:
    return '"{}"'.format(re.sub(r'["\\]', r"\\\g<0>", text))


def _modified_utf7(folder: str) -> str:
    def encode(run: re.Match[str]) -> str:
        return f"&{b64encode(run[0].encode('utf-16-be'), b'+,').decode().rstrip('=')}-"

    return re.sub(r"[^ -~]+", encode, folder.replace("&", "&-"))
