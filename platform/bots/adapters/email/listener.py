"""Follow a mailbox with a cursor of `UIDVALIDITY` and UID, which commits with each message.

A server that changes `UIDVALIDITY` has renumbered its mail, so the folder is read again from its
start. The state therefore also says which mail is old: `seen` lists the latest mails, and every
other old mail arrived before `seen_since`. The state holds only numbers and hashes.
"""

import logging
import time
from dataclasses import replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from django.conf import settings

from bots.adapters.email import headers
from bots.adapters.email.identity import digest
from bots.adapters.email.imap import Mailbox
from bots.adapters.email.incoming import Bounce, Ignored, Incoming, fingerprint_of, read_mail
from bots.adapters.network import Ingress
from bots.adapters.protocol import SendFailed
from pipelines.segments import AttachmentSegment, TextSegment
from tenants.errors import error_location
from tenants.jobs.event_loop import in_bulk_thread

if TYPE_CHECKING:
    from bots.models import Bot

MAX_SEEN = 100
MAX_HEADER_BYTES = 2**18
CUT_OFF_BYTES = 2**20
"""How much is read of a mail that is too large."""
MAX_FETCH_TRIES = 4
MAX_COUNTED_REPLIES = 2000
CLOCK_MARGIN_SECONDS = 3600
HOUR = 3600

logger = logging.getLogger(__name__)


class Listener:
    def __init__(self, bot: "Bot", mailbox: Mailbox, ingress: Ingress) -> None:
        self._bot, self._config, self._mailbox, self._ingress = bot, bot.config, mailbox, ingress

    async def listen(self) -> None:
        await self._place_cursor()
        await self._ingress.mark_connected()
        while True:
            state = self._ingress.state
            for uid in await self._mailbox.uids_after(state["uid"], state["old_before"]):
                await self._handle(uid)
            await self._mailbox.wait_for_mail()

    async def _place_cursor(self) -> None:
        config, state = self._config, self._ingress.state
        # The same address on another server is the same mailbox, after a migration.
        mailbox = digest(config["address"].lower(), config["folder"])
        numbering = [digest(config["imap_server"], config["username"]), self._mailbox.uid_validity]
        cursor: dict[str, Any] = {"numbering": numbering, "uid": 0, "failed_fetch": None}
        if state.get("mailbox") != mailbox:
            await self._ingress.save(mailbox=mailbox, **cursor | await self._skip_old_mail())
        elif state["numbering"] != numbering:
            old = {"old_before": state["seen_since"], "old": [each for _, each in state["seen"]]}
            await self._ingress.save(**cursor, **old)

    async def _skip_old_mail(self) -> dict[str, Any]:
        """Return the state in which all mail that the folder has now counts as read."""
        uids = await self._mailbox.last_uids(MAX_SEEN)
        seen = []
        for uid in uids:
            try:
                if found := await self._identify(uid):
                    seen.append(found[:2])
            except SendFailed as failure:  # If the connection broke, the next command says so.
                logger.info("Bot %s could not read an old mail. %s", self._bot.id, failure)
        seen.sort()
        since = int(time.time()) - CLOCK_MARGIN_SECONDS
        if seen and self._mailbox.count > MAX_SEEN:
            since = max(since, seen[0][0])
        last = max(uids, default=0)
        return {"uid": last, "seen": seen, "seen_since": since, "old_before": 0, "old": []}

    async def _identify(self, uid: int) -> tuple[int, str, int] | None:
        """Return when a mail arrived, its fingerprint and its size, or None if it is gone."""
        if not (head := await self._mailbox.fetch(uid, "HEADER", MAX_HEADER_BYTES)):
            return None
        mail = await in_bulk_thread(self._bot.workspace_id, headers.parse_headers, head.content)
        arrived = min(headers.received_at(mail) or head.stored_at, head.stored_at, time.time())
        return int(arrived), fingerprint_of(mail), head.size

    async def _handle(self, uid: int) -> None:
        try:
            fetched = await self._fetch_if_new(uid)
        except SendFailed as failure:
            await self._count_failed_fetch(uid, failure)
            raise
        if fetched is None:
            await self._ingress.save(uid=uid)
            return
        arrived, fingerprint, content, is_whole = fetched
        cursor = {"uid": uid, **self._remember(arrived, fingerprint)}
        date = datetime.fromtimestamp(max(arrived, 0), UTC)
        name = f"The mail of {date:%-d %b, %H:%M} UTC (UID {uid})"
        match await self._read(content, is_whole):
            case Incoming() as incoming:
                await self._accept(incoming, name, cursor)
                return
            case Bounce(reply, cause):
                bounced = SendFailed(f"The mail bounced. {cause}", retryable=False)
                await self._ingress.report_failure(reply.key, bounced)
            case Ignored(reason, is_routine):
                logger.info("Bot %s ignored mail %d, because %s.", self._bot.id, uid, reason)
                record = self._ingress.record_notice if is_routine else self._ingress.record_error
                await record(f"{name} was not answered, because {reason}.")
        await self._ingress.save(**cursor)

    async def _fetch_if_new(self, uid: int) -> tuple[int, str, bytes, bool] | None:
        """Return a mail's arrival, fingerprint and content, and whether that content is whole."""
        if not (found := await self._identify(uid)):
            return None
        (arrived, fingerprint, size), state = found, self._ingress.state
        known = {*state["old"], *(each for _, each in state["seen"])}
        if arrived < state["old_before"] or fingerprint in known:
            logger.info("Bot %s ignored mail %d, because it is old.", self._bot.id, uid)
            return None
        largest = settings.MAX_ATTACHMENT_BYTES * 2  # Encoding makes a file a third larger.
        limit = largest if size < largest else min(largest, CUT_OFF_BYTES)
        mail = await self._mailbox.fetch(uid, "", limit)
        return (arrived, fingerprint, mail.content, len(mail.content) < limit) if mail else None

    async def _count_failed_fetch(self, uid: int, failure: SendFailed) -> None:
        """Skip a mail that the server keeps failing to send, so that later mail is still read."""
        failed_uid, tries = self._ingress.state["failed_fetch"] or (uid, 0)
        tries = tries + 1 if failed_uid == uid else 1
        if tries < MAX_FETCH_TRIES:
            await self._ingress.save(failed_fetch=[uid, tries])
            return
        await self._ingress.save(uid=uid, failed_fetch=None)
        raise SendFailed(f"The mail with UID {uid} was skipped after {tries} tries. {failure}")

    async def _read(self, content: bytes, is_whole: bool) -> Incoming | Bounce | Ignored:
        arguments = content, is_whole, self._config["address"], self._config["authserv_id"]
        try:
            return await in_bulk_thread(self._bot.workspace_id, read_mail, *arguments)
        except Exception as error:  # noqa: BLE001 - no mail may block the mailbox
            logger.warning("Bot %s could not parse a mail: %s", self._bot.id, error_location(error))
            return Ignored("it is malformed")

    def _remember(self, arrived: int, fingerprint: str) -> dict[str, Any]:
        state = self._ingress.state
        seen = sorted([*map(tuple, state["seen"]), (arrived, fingerprint)])
        since = max([state["seen_since"], *(at for at, _ in seen[:-MAX_SEEN])])
        return {"seen": seen[-MAX_SEEN:], "seen_since": since}

    async def _accept(self, incoming: Incoming, name: str, cursor: dict[str, Any]) -> None:
        """Commit the mail. It is stored without an answer if its sender has had too many."""
        inbound, now, limit = incoming.inbound, int(time.time()), self._config["replies_per_hour"]
        sender = digest(str(self._bot.id), inbound.sender.id)
        replies = [each for each in self._ingress.state.get("replies", []) if each[0] > now - HOUR]
        if sum(each[1] == sender for each in replies) < limit:
            replies = [*replies, [now, sender]][-MAX_COUNTED_REPLIES:]
            await self._ingress.accept(incoming.chat, inbound, replies=replies, **cursor)
            return
        reason = f"its sender has reached replies_per_hour, which is {limit}."
        # A stopped message would keep its files in the database, where no quota counts them.
        segments = [
            TextSegment(f"\n[Left in the mailbox: {each.name}]")
            if isinstance(each, AttachmentSegment)
            else each
            for each in inbound.segments
        ]
        stopped = replace(inbound, segments=segments, stop_reason=f"Not answered, because {reason}")
        await self._ingress.accept(incoming.chat, stopped, **cursor)
        await self._ingress.record_error(f"{name} was not answered, because {reason}")
