"""Holding a bot's connection. A lease gives it one holder, and a move or a change fences that."""

import asyncio
import logging
import random
import time
from collections.abc import Callable, Coroutine
from datetime import timedelta
from functools import partial
from typing import Any
from uuid import UUID

from django.db import OperationalError

from bots.adapters.network import Line, Network
from bots.adapters.protocol import SendFailed
from bots.messages import Chat, Inbound
from bots.models import Connection
from chat.gateway.intake import HookLine
from tenants.errors import Fenced, NotFound, Refusal, where_raised
from tenants.loop import in_unit
from tenants.quotas import OverQuota
from tenants.unit_of_work import database_now
from tenants.work.leases import Claim, is_due, take
from tenants.work.renewals import kept_alive
from tenants.work.running import Job, commit
from tenants.work.stops import until_unwanted
from tenants.work.wakeups import wake

Status = Connection.Status
Holding = Callable[[Line], Coroutine[Any, Any, None]]

LONGEST_BACKOFF_SECONDS = 300
STEADY_AFTER_SECONDS = 60
WAITS_FOR_ROOM_SECONDS = 30
LOOKS_FOR_ROOM_SECONDS = 1

logger = logging.getLogger(__name__)


class HeldLine(HookLine):
    """Whatever it commits needs the lease."""

    def __init__(self, claim: Claim, connection: Connection) -> None:
        super().__init__(claim.context, connection)
        self.claim, self.connection = claim, connection

    async def accept(self, chat: Chat, inbound: Inbound, **state: Any) -> None:
        """A quota that soon has room is waited for, since not every network offers it again."""
        give_up_at = time.monotonic() + WAITS_FOR_ROOM_SECONDS
        while True:
            try:
                return await super().accept(chat, inbound, **state)
            except OverQuota as refusal:
                if time.monotonic() + refusal.details["retry_after"] > give_up_at:
                    raise
            await asyncio.sleep(LOOKS_FOR_ROOM_SECONDS)

    async def _commit(self, write: Callable[[], object]) -> None:
        def fenced() -> None:
            write()
            self.claim.renew()

        await commit(self.claim, fenced)


def claim_to_hold(connection_id: UUID) -> Job | None:
    connection = _locked(id=connection_id)
    if connection is None or not is_due(connection):
        return None
    line, network = _take(connection), connection.bot.connect()
    if isinstance(network, Network) and network.can_send():
        return Job(line.claim, partial(_hold, line, network.hold))
    _record_failure(line, SendFailed("Enter the bot's settings again.", permanent=True))
    return None


async def hold_dialled(workspace_id: UUID, bot_id: UUID, holding: Holding) -> None:
    """For a network that connects to us. The newest connection takes the place of any other.

    It returns when `holding` does, or raises `Fenced` once the connection should be closed.
    """

    def take_over() -> HeldLine:
        if (connection := _locked(bot_id=bot_id, bot__enabled=True)) is None:
            raise NotFound("There is no such bot.")
        return _take(connection)

    line = await in_unit(workspace_id, take_over)
    with kept_alive(line.claim):
        await _hold(line, holding, ends_as=Status.WAITING)


async def _hold(line: HeldLine, holding: Holding, ends_as: str | None = None) -> None:
    began = time.monotonic()
    try:
        await _while_wanted(line, holding)
    except (Fenced, OperationalError):
        raise
    except SendFailed as error:
        failure = error
    except Refusal as refusal:  # The cursor has not moved, so the message will come again.
        if isinstance(refusal, OverQuota):  # The network is fine, so the backoff does not grow.
            line.connection.failures = 0
        wait = min(refusal.details.get("retry_after", 0), STEADY_AFTER_SECONDS)
        failure = SendFailed(f"A message was refused. {refusal}", retry_after=wait)
    except Exception as error:  # noqa: BLE001 - its text may quote a message or a token
        bot_id = line.connection.bot_id
        logger.error("The adapter of bot %s crashed: %s", bot_id, where_raised(error))
        failure = SendFailed("The network sent something that cannot be read.")
    else:
        is_working = line.connection.status == Status.CONNECTED
        status = ends_as or (Status.CONNECTED if is_working else Status.WAITING)
        await commit(line.claim, partial(line.claim.settle, status=status, failures=0))
        return
    if time.monotonic() - began > STEADY_AFTER_SECONDS:
        line.connection.failures = 0
    await commit(line.claim, _record_failure, line, failure)


async def _while_wanted(line: HeldLine, holding: Holding) -> None:
    work, stop = asyncio.create_task(holding(line)), asyncio.create_task(until_unwanted(line.claim))
    try:
        await asyncio.wait([work, stop], return_when=asyncio.FIRST_COMPLETED)
        if not work.done():
            raise Fenced("The bot was changed, moved or taken over.")
        work.result()
    finally:
        work.cancel()
        stop.cancel()


def _locked(**lookup: Any) -> Connection | None:
    rows = Connection.objects.select_for_update(of=["self"], no_key=True).select_related("bot")
    return rows.filter(**lookup).first()


def _take(connection: Connection) -> HeldLine:
    connection.status = Status.CONNECTING
    return HeldLine(take(connection, "status"), connection)


def _record_failure(line: HeldLine, failure: SendFailed) -> None:
    connection, now = line.connection, database_now()
    told: dict[str, Any] = {"error": str(failure), "error_at": now}
    if failure.permanent:
        line.claim.settle(status=Status.FAILED, **told)
        return
    failures = min(connection.failures + 1, 100)
    backoff = min(2 ** (failures - 1), LONGEST_BACKOFF_SECONDS) * random.uniform(0.8, 1)
    connection.due_at = now + timedelta(seconds=max(backoff, failure.retry_after))
    line.claim.settle(status=Status.RETRYING, due_at=connection.due_at, failures=failures, **told)
    wake(connection)
