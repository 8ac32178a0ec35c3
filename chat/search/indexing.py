"""Index messages in background batches, so that a reply does not pay for it.

The scheduler's hourly round, an import, and a search that meets many unindexed messages start a
run. It repeats every minute until it finds nothing to do.
"""

import logging
from datetime import datetime, timedelta
from uuid import UUID

from django.db.models import Func, IntegerField
from django.db.models.functions import Upper

from bots.languages import ENGLISH
from chat.models import IndexEntry, IndexRun, Message, Session
from chat.models.message_index import EVERY_ENTRY
from chat.search.index import hash_keys, message_terms, substring_keys
from tenants.context import ExecutionContext
from tenants.jobs.failures import lock_unclaimed
from tenants.jobs.wakeups import wake
from tenants.queries.compiled import insert
from tenants.unit_of_work import current_unit, database_now, unit_of_work

BATCH_SIZE = 200
BATCH_BYTES = 100_000
MIN_AGE = timedelta(minutes=1)
"""A newer message may be part of a running attempt, which should not wait for a batch's locks."""

UNINDEXED = Message.objects.filter(is_indexed=False)

logger = logging.getLogger(__name__)


def request_indexing() -> None:
    """Start a run, unless the workspace has one or has nothing to index."""
    if UNINDEXED.exists() and not IndexRun.objects.exists():
        run = IndexRun(due_at=database_now())
        IndexRun.objects.bulk_create([run], ignore_conflicts=True)
        if not current_unit().suspended:  # Otherwise the sweeper finds it after the resumption.
            wake(run)


def index_when_due(context: ExecutionContext, run_id: UUID) -> None:
    """Handle a run's wake-up: index one batch, and schedule the next."""
    with unit_of_work(context) as unit:
        runs = IndexRun.objects.select_for_update(skip_locked=True)
        if (run := runs.filter(id=run_id, due_at__lte=unit.now).first()) is None:
            return
        if index_batch(unit.now - MIN_AGE):
            run.due_at = unit.now
            wake(run)
        elif UNINDEXED.exists():
            run.due_at = unit.now + MIN_AGE  # The sweeper sends this wake-up.
        else:
            run.delete()
            return
        run.save(update_fields=["due_at"])


def give_up_run(run_id: UUID, reason: str) -> None:
    """End the run. Searches still read unindexed messages, and the next request starts again."""
    if run := lock_unclaimed(IndexRun, run_id):
        logger.error("Indexing messages failed, and will be tried again within an hour: %s", reason)
        run.delete()


def language_of(session: Session) -> str:
    """Return the language in which the session's words are stemmed: that of its bot."""
    return (session.bot.language if session.bot else ENGLISH).split("-")[0].lower()


def index_batch(until: datetime) -> int:
    """Index the newest unindexed messages up to a time, and return their number.

    This waits for no lock. It skips a message that is being changed or deleted.
    """
    waiting = UNINDEXED.filter(created_at__lte=until).order_by("-created_at")
    sizes = waiting.select_for_update(no_key=True, skip_locked=True).values_list(
        "id", Func("text", function="octet_length", output_field=IntegerField())
    )
    ids, total = [], 0
    for message_id, size in sizes[:BATCH_SIZE]:
        if total < BATCH_BYTES:
            ids.append(message_id)
            total += size
    batch = Message.objects.filter(id__in=ids)
    rows = list(batch.values_list("id", "session_id", "created_at", "text", Upper("text")))
    sessions = Session.objects.filter(id__in={row[1] for row in rows}).prefetch_related("bot")
    languages = {session.id: language_of(session) for session in sessions}
    entries = []
    for message_id, session_id, created_at, text, upper_text in rows:
        terms = message_terms(text, languages[session_id])
        entries.append(
            IndexEntry(
                id=message_id,
                message_id=message_id,
                session_id=session_id,
                created_at=created_at,
                keys=[EVERY_ENTRY, *substring_keys(upper_text), *hash_keys(session_id, terms)],
                length=len(terms),
            )
        )
    if entries:
        insert(*entries)
        batch.update(is_indexed=True)
    return len(entries)
