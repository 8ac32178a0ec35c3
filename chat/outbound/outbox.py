"""The outbox: send each row at least once, in order within its queue. Replies and webhooks use it.

Only one pending row of a queue, called the head, has a `due_at`. When the head succeeds or fails
permanently, the oldest pending row becomes the head.
"""

import logging
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from datetime import timedelta
from functools import partial
from typing import Any, Generic, TypeVar

from django.db import OperationalError

from bots.adapters.protocol import SendFailed
from chat.models.messages import OutboxWork
from tenants.errors import Fenced, Refusal, error_location
from tenants.jobs.executor import Job, run_in_transaction
from tenants.jobs.leases import Claim, acquire_lease
from tenants.jobs.wakeups import wake
from tenants.lib.retry import backoff_seconds
from tenants.queries.compiled import CompiledQuery, save
from tenants.unit_of_work import database_now

GIVE_UP_AFTER = timedelta(days=1)
MAX_BACKOFF_SECONDS = 600
MAX_RETRY_AFTER_SECONDS = 3600
# A crash is likely to repeat, so it must not block the queue's later rows for a day.
MAX_TRIES_ON_CRASH = 5

Status = OutboxWork.Status
Row = TypeVar("Row", bound=OutboxWork)
Owner = TypeVar("Owner")

logger = logging.getLogger(__name__)


class StillPending(Refusal):
    code = "delivery_pending"


class Outbox(ABC, Generic[Row, Owner]):
    """Claims, sends, retries and orders the rows of one model.

    Except for `claim()`, a method's caller must hold the lock of the row's queue.
    """

    def __init__(self, kind: type[Row], noun: str) -> None:
        self.kind, self._noun = kind, noun
        self._heads = CompiledQuery(kind.objects.filter(due_at__isnull=False))
        self._pending = CompiledQuery(
            kind.objects.filter(status=Status.PENDING).order_by("position")
        )

    @abstractmethod
    def queue_of(self, row: Row) -> dict[str, Any]:
        """Return the lookup that selects the rows of this row's queue."""

    @abstractmethod
    def lock_queue(self, row: Row) -> AbstractContextManager[Owner]:
        """Lock the row's queue. The result is passed to `after_try()`."""

    @abstractmethod
    def after_try(self, owner: Owner, row: Row, failure: SendFailed | None) -> None:
        """React to a try, in the transaction that records it. `row.status` is the new status."""

    def progress_of(self, row: Row) -> dict[str, Any]:
        """Return more changes to store with the result of a try."""
        return {}

    def claim(self, row: Row, send: Callable[[Claim], Awaitable[None]], *changed: str) -> Job:
        """Count a try, acquire the lease, and return the job that calls `send`."""
        row.tries, row.tried_at = row.tries + 1, database_now()
        claim = acquire_lease(row, "tries", "tried_at", *changed)
        return Job(claim, partial(self._send, claim, row, send))

    def has_head(self, queue: dict[str, Any]) -> bool:
        return self._heads.find(**queue) is not None

    def advance(self, queue: dict[str, Any]) -> None:
        """Make the oldest pending row the head, and wake it. The queue must have no head."""
        if head := self._pending.find(**queue):
            head.due_at = database_now()
            save(head, "due_at")
            wake(head)

    def give_up(self, owner: Owner, row: Row, reason: str) -> None:
        """Fail a locked row that no worker has claimed, and advance its queue."""
        self._finish(owner, acquire_lease(row), row, SendFailed(reason, retryable=False))

    def send_again(self, row: Row) -> None:
        """Queue a locked, finished row for another day of tries, or end a pending one's backoff."""
        if row.status != Status.PENDING:
            row.status, row.queued_at = Status.PENDING, database_now()
            row.tries, row.delivered_at = 0, None
        elif row.lease_token:
            raise StillPending(f"This {self._noun} is being sent right now.")
        elif row.due_at is None:
            raise StillPending(
                f"This {self._noun} is already queued, and is sent after an earlier one."
            )
        row.error, queue = "", self.queue_of(row)
        # A later row that is between two tries gives way, so that they arrive in order.
        later = self.kind.objects.filter(**queue, position__gt=row.position)
        later.filter(due_at__isnull=False, lease_token=None).update(due_at=None)
        if row.due_at:
            row.due_at = database_now()
            wake(row)
        row.save()
        if not self.has_head(queue):  # An even earlier row may be waiting too.
            self.advance(queue)
            row.refresh_from_db(fields=["due_at"])

    async def _send(self, claim: Claim, row: Row, send: Callable[[Claim], Awaitable[None]]) -> None:
        """Call `send` with no lock held, and then record the result."""
        try:
            await send(claim)
        except SendFailed as failure:
            await run_in_transaction(claim, self._record, claim, row, failure)
        except (Fenced, OperationalError):
            raise
        except Exception as error:  # noqa: BLE001 - its text may quote a message or a token
            logger.error("Delivery %s crashed: %s", row.id, error_location(error))
            crash = SendFailed("Sending crashed. See the server log for the cause.")
            crash.max_tries = MAX_TRIES_ON_CRASH
            await run_in_transaction(claim, self._record, claim, row, crash)
        else:
            await run_in_transaction(claim, self._record, claim, row, None, ends_lease=True)

    def _record(self, claim: Claim, row: Row, failure: SendFailed | None) -> None:
        """Lock the queue, and either schedule a retry or finish the row."""
        with self.lock_queue(row) as owner:
            if failure is None or _is_final(row, failure):
                self._finish(owner, claim, row, failure)
                return
            backoff = backoff_seconds(
                row.tries,
                cap=MAX_BACKOFF_SECONDS,
                jitter=(0.8, 1),
                retry_after=min(failure.retry_after, MAX_RETRY_AFTER_SECONDS),
            )
            row.status, row.due_at = Status.PENDING, database_now() + timedelta(seconds=backoff)
            claim.release(due_at=row.due_at, error=str(failure), **self.progress_of(row))
            wake(row)
            self.after_try(owner, row, failure)

    def _finish(self, owner: Owner, claim: Claim, row: Row, failure: SendFailed | None) -> None:
        row.status = Status.FAILED if failure else Status.DELIVERED
        result = (
            {"error": str(failure)} if failure else {"error": "", "delivered_at": database_now()}
        )
        claim.release(status=row.status, **result, **self.progress_of(row))
        self.advance(self.queue_of(row))
        self.after_try(owner, row, failure)


def _is_final(row: OutboxWork, failure: SendFailed) -> bool:
    is_last_try = failure.max_tries is not None and row.tries >= failure.max_tries
    return not failure.retryable or is_last_try or database_now() - row.queued_at >= GIVE_UP_AFTER
