"""Find messages by substrings in any letter case, for the inbox and the REST API.

The index and the unindexed messages give the candidates, and `icontains` decides.
"""

from collections.abc import Sequence
from uuid import UUID

from django.db import connection
from django.db.models import Q, QuerySet

from chat.models import IndexEntry, Message
from chat.search.index import array_literal, entries_with, substring_keys, with_ids
from chat.search.indexing import BATCH_SIZE, UNINDEXED, request_indexing

MAX_CANDIDATES = 5000
"""With more candidates than this, reading the messages in order soon fills a page."""

# The LIMIT keeps the planner from reading the workspace's messages in the place of these few.
_SESSIONS_OF_CANDIDATES = """
    SELECT DISTINCT found.session_id FROM unnest(%s::uuid[]) candidate (id), LATERAL (
        SELECT session_id, text FROM chat_message WHERE id = candidate.id LIMIT 1
    ) found WHERE strpos(upper(found.text), upper(%s)) > 0
"""


def messages_containing(messages: QuerySet[Message], words: Sequence[str]) -> QuerySet[Message]:
    """Keep the messages that contain every word. The result is complete, whatever the index has."""
    for word in words:
        messages = messages.filter(text__icontains=word)
    if not words:
        return messages
    unindexed = _unindexed(MAX_CANDIDATES + 1)
    candidates = unindexed + _indexed(" ".join(words), MAX_CANDIDATES + 1)
    return messages if len(candidates) > MAX_CANDIDATES else messages.filter(with_ids(candidates))


def sessions_containing(text: str, limit: int) -> tuple[Q, str]:
    """Return the condition for sessions with the text in a message, and a warning if it misses any.

    At most `limit` indexed and `limit` unindexed messages are read.
    """
    unindexed, indexed = _unindexed(limit + 1), _indexed(text, limit + 1, newest=True)
    warnings = []
    if len(unindexed) > limit:
        warnings.append("Older messages are still being indexed, so some results may be missing.")
    if len(indexed) > limit:
        warnings.append(
            f"More than {limit:,} messages may match, and only the latest {limit:,} of them were "
            "searched. Search for a longer text."
        )
    with connection.cursor() as cursor:
        candidates = array_literal(unindexed[:limit] + indexed[:limit])
        cursor.execute(_SESSIONS_OF_CANDIDATES, [candidates, text])
        return with_ids(session_id for (session_id,) in cursor), " ".join(warnings)


def _unindexed(limit: int) -> list[UUID]:
    """Call this before `_indexed`, so that a message that is indexed in between is not missed."""
    ids = list(UNINDEXED.order_by("-created_at").values_list("id", flat=True)[:limit])
    if len(ids) > BATCH_SIZE:
        request_indexing()
    return ids


def _indexed(text: str, limit: int, newest: bool = False) -> list[UUID]:
    with connection.cursor() as cursor:
        cursor.execute("SELECT upper(%s)", [text])
        keys = substring_keys(cursor.fetchone()[0], only_longest=True)
    entries = IndexEntry.objects.values_list("id", flat=True)
    with entries_with(all_keys=keys):
        return list((entries.order_by("-created_at") if newest else entries)[:limit])
