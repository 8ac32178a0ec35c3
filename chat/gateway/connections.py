"""Run a bot's connection to its network.

A lease ensures that only one process runs it. Changing the bot or moving the workspace ends that
lease.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine
from datetime import timedelta
from functools import partial
from typing import Any
from uuid import UUID

from django.db import OperationalError

from bots.adapters.network import Ingress, Network
from bots.adapters.protocol import MissingAdapter, SendFailed
from bots.messages import Chat, Inbound
from bots.models import Connection
from chat.inbound.backlog import wait_for_room
from chat.inbound.from_network import WebhookIngress
from tenants.errors import Fenced, NotFound, Refusal, error_location
from tenants.jobs.cancellation import wait_for_cancel
from tenants.jobs.event_loop import in_unit
from tenants.jobs.executor import Job, run_in_transaction
from tenants.jobs.leases import Claim, acquire_lease, is_due, keep_renewed
from tenants.jobs.supervision import exits_as_errors
from tenants.jobs.wakeups import wake
from tenants.lib.retry import backoff_seconds
from tenants.unit_of_work import database_now
from tenants.workspaces.quotas import MONTHLY_QUOTAS, OverQuota

Status = Connection.Status
ConnectionHandler = Callable[[Ingress], Coroutine[Any, Any, None]]

MAX_BACKOFF_SECONDS = 300
STABLE_AFTER_SECONDS = 60
QUOTA_WAIT_SECONDS = 30
QUOTA_POLL_SECONDS = 1
REFUSED_SOCKET_INTERVAL = timedelta(seconds=10)

logger = logging.getLogger(__name__)


class LeasedIngress(WebhookIngress):
    """The ingress of a long-lived connection. Each of its commits requires the lease."""

    def __init__(self, claim: Claim, connection: Connection) -> None:
        super().__init__(claim.context, connection)
        self.claim, self.connection = claim, connection

    async def accept(self, chat: Chat, inbound: Inbound, **state: Any) -> None:
        """Accept a message, waiting while the backlog is full, and briefly if a quota is.

        If a monthly quota is used up, the message is stored without an answer. The network
        would not keep it for so long, and all of the bot's other chats would wait behind it.
        """
        await wait_for_room(self.claim.context.workspace_id)
        try:
            await self._commit_within_quotas(chat, inbound, state)
        except OverQuota as refusal:
            try:
                if refusal.quota not in MONTHLY_QUOTAS:
                    raise
                await self._commit_within_quotas(chat, inbound, state, over_quota=str(refusal))
            finally:  # The notice comes last, so that it follows a stored message.
                await self._report_refusal(chat, inbound, refusal)

    async def _commit_within_quotas(
        self, chat: Chat, inbound: Inbound, state: dict[str, Any], over_quota: str = ""
    ) -> None:
        """Wait briefly for a full quota, because not every network sends a message again."""
        give_up_at = time.monotonic() + QUOTA_WAIT_SECONDS
        while True:
            try:
                return await self._commit_message(chat, inbound, state, over_quota)
            except OverQuota as refusal:
                if time.monotonic() + refusal.details["retry_after"] > give_up_at:
                    raise
            await asyncio.sleep(QUOTA_POLL_SECONDS)

    async def _commit(self, write: Callable[[], object]) -> None:
        def write_under_lease() -> None:
            write()
            self.claim.renew()

        await run_in_transaction(self.claim, write_under_lease)


def claim_connection_job(connection_id: UUID) -> Job | None:
    """Handle a connection's wake-up: lock and claim it, and return the job that runs it."""
    connection = _lock_connection(id=connection_id)
    if connection is None or not is_due(connection):
        return None
    ingress, network = _claim_connection(connection), connection.bot.get_adapter()
    if isinstance(network, Network) and network.can_send():
        return Job(ingress.claim, partial(_run_connection, ingress, network.run_connection))
    problem = "Enter the bot's settings again."
    if isinstance(network, MissingAdapter):
        problem = network.problem
    _record_failure(ingress, SendFailed(problem, retryable=False))
    return None


async def run_incoming_connection(
    workspace_id: UUID, bot_id: UUID, holding: ConnectionHandler
) -> None:
    """Run a connection that the network opened to us. It replaces any older connection.

    Return when `holding` returns, or raise `Fenced` when the connection must be closed.
    """

    def take_over() -> LeasedIngress:
        if (connection := _lock_connection(bot_id=bot_id, bot__enabled=True)) is None:
            raise NotFound("There is no such bot.")
        return _claim_connection(connection)

    ingress = await in_unit(workspace_id, take_over)
    with keep_renewed(ingress.claim):
        await _run_connection(ingress, holding, final_status=Status.WAITING)


async def record_refused_socket(workspace_id: UUID, bot_id: UUID, refusal: Refusal) -> None:
    """Store why the network's socket was refused, as the last error of a bot that has none open.

    Anyone can open a socket, so this never touches a working connection, and writes only seldom.
    """

    def record() -> None:
        idle = Connection.objects.filter(bot_id=bot_id).exclude(status=Status.CONNECTED)
        idle.exclude(error_at__gt=database_now() - REFUSED_SOCKET_INTERVAL).update(
            error=f"A connection from the network was refused. {refusal}", error_at=database_now()
        )

    await in_unit(workspace_id, record)


async def _run_connection(
    ingress: LeasedIngress, holding: ConnectionHandler, final_status: str | None = None
) -> None:
    """Run the connection until it ends, and then record its status or schedule a reconnect."""
    started_at = time.monotonic()
    try:
        await _run_until_cancelled(ingress, holding)
    except (Fenced, OperationalError):
        raise
    except SendFailed as error:
        failure = error
    except Refusal as refusal:  # The cursor has not moved, so the message will arrive again.
        if isinstance(refusal, OverQuota):  # The network works, so reset the backoff.
            ingress.connection.failures = 0
        wait = min(refusal.details.get("retry_after", 0), STABLE_AFTER_SECONDS)
        failure = SendFailed(f"A message was refused. {refusal}", retry_after=wait)
    except Exception as error:  # noqa: BLE001 - its text may quote a message or a token
        bot_id = ingress.connection.bot_id
        logger.error("The adapter of bot %s crashed: %s", bot_id, error_location(error))
        failure = SendFailed("The network sent something that cannot be read.")
    else:
        is_working = ingress.connection.status == Status.CONNECTED
        status = final_status or (Status.CONNECTED if is_working else Status.WAITING)
        await run_in_transaction(
            ingress.claim, partial(ingress.claim.release, status=status, failures=0)
        )
        return
    if time.monotonic() - started_at > STABLE_AFTER_SECONDS:
        ingress.connection.failures = 0
    await run_in_transaction(ingress.claim, _record_failure, ingress, failure)


async def _run_until_cancelled(ingress: LeasedIngress, holding: ConnectionHandler) -> None:
    """Run the connection, and raise `Fenced` if its lease is lost first."""

    async def hold() -> None:
        with exits_as_errors():
            await holding(ingress)

    work = asyncio.create_task(hold())
    stop = asyncio.create_task(wait_for_cancel(ingress.claim))
    try:
        await asyncio.wait([work, stop], return_when=asyncio.FIRST_COMPLETED)
        if not work.done():
            raise Fenced("The bot was changed, moved or taken over.")
        work.result()
    finally:
        work.cancel()
        stop.cancel()


def _lock_connection(**lookup: Any) -> Connection | None:
    rows = Connection.objects.select_for_update(of=["self"], no_key=True).select_related("bot")
    return rows.filter(**lookup).first()


def _claim_connection(connection: Connection) -> LeasedIngress:
    connection.status = Status.CONNECTING
    return LeasedIngress(acquire_lease(connection, "status"), connection)


def _record_failure(ingress: LeasedIngress, failure: SendFailed) -> None:
    connection, now = ingress.connection, database_now()
    error_fields: dict[str, Any] = {"error": str(failure), "error_at": now}
    if not failure.retryable:
        ingress.claim.release(status=Status.FAILED, **error_fields)
        return
    failures = min(connection.failures + 1, 100)
    backoff = backoff_seconds(
        failures, cap=MAX_BACKOFF_SECONDS, jitter=(0.8, 1), retry_after=failure.retry_after
    )
    connection.due_at = now + timedelta(seconds=backoff)
    ingress.claim.release(
        status=Status.RETRYING, due_at=connection.due_at, failures=failures, **error_fields
    )
    wake(connection)
