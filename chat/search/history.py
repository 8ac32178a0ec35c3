"""Search what one contact said, and the replies to it.

The index only suggests messages. Whether the contact may see one is decided from its stored row.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from heapq import nlargest
from uuid import UUID

from django.db.models import OuterRef, Q, QuerySet, Subquery, Value
from django.db.models.expressions import RawSQL
from django.db.models.functions import Coalesce

from bots.messages import ChatType
from chat.contacts.queries import is_shared_session
from chat.models import IndexEntry, Message, Session
from chat.search import ranking
from chat.search.index import array_literal, entries_with, hash_keys, message_terms, with_ids
from chat.search.indexing import BATCH_SIZE, language_of, request_indexing
from chat.search.ranking import Match, Neighbours
from chat.sessions.actions import TAKEOVER
from toolbox.protocol import ContactInfo

MAX_RESULTS = 10
MAX_SESSIONS = 200
MAX_CANDIDATES = 5000
MAX_UNINDEXED = 500
MAX_UNINDEXED_LENGTH = 500_000
RERANKED = 40

_QUESTIONS = Message.objects.filter(role=Message.Role.USER)
_SPOKEN = Message.objects.filter(role__in=[Message.Role.USER, Message.Role.ASSISTANT])


@dataclass(slots=True)
class Findings:
    messages: list[Message] = field(default_factory=list)
    terms: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    """Why some messages were not searched."""


def search_history(
    session: Session, contact: ContactInfo, query: str, attempt_id: UUID | None = None
) -> Findings:
    """Return the best messages for a query that is asked in `session`, outside the attempt."""
    language = language_of(session)
    found = Findings(terms=ranking.query_terms(query, language))
    sizes = _searched_sessions(session, contact, found)
    if not (found.terms and sizes):
        return found
    visible = _visible_messages(contact).filter(session_id__in=list(sizes))
    if attempt_id:
        visible = visible.exclude(attempt_id=attempt_id)

    # In this order, a message that is indexed in between is not missed.
    matches = _unindexed_matches(visible, language, found)
    matches |= _indexed_matches(visible, sizes, found)
    scores = ranking.keyword_scores(matches, sum(sizes.values()))

    rows = _with_neighbours(visible, nlargest(RERANKED, scores, key=scores.__getitem__))
    beside = {each for row in rows.values() for each in (row.previous_id, row.next_id) if each}
    rows |= _with_neighbours(visible, beside - rows.keys())
    best = ranking.rank(query, scores, rows)[:MAX_RESULTS]
    messages = Message.objects.only("role", "text", "created_at", "sender_id").in_bulk(best)
    found.messages = [messages[each] for each in best if each in messages]
    return found


def _searched_sessions(session: Session, contact: ContactInfo, found: Findings) -> dict[UUID, int]:
    """Return the number of messages in each session that may be searched from this one."""
    if not (contact.verified and session.bot_id) or is_shared_session(session, contact.external_id):
        return {session.id: session.message_count}
    written = _QUESTIONS.filter(sender_id=contact.external_id).values("session_id").distinct()
    sessions = Session.objects.filter(
        with_ids(written.values_list("session_id", flat=True)), bot_id=session.bot_id
    )
    sizes = list(
        sessions.order_by("-active_at").values_list("id", "message_count")[: MAX_SESSIONS + 1]
    )
    if len(sizes) > MAX_SESSIONS:
        found.warnings.append(f"Only the latest {MAX_SESSIONS} conversations were searched.")
    return dict(sizes[:MAX_SESSIONS])


def _visible_messages(contact: ContactInfo) -> QuerySet[Message]:
    """Return the contact's messages that no filter stopped, and the replies that are theirs."""
    person = contact.external_id
    asked = _QUESTIONS.filter(attempt_id=OuterRef("attempt_id"))
    earlier = _QUESTIONS.filter(
        session_id=OuterRef("session_id"), position__lt=OuterRef("position")
    )
    groups = Session.objects.filter(id=OuterRef("session_id"), chat_type=ChatType.GROUP)
    # Subqueries with a LIMIT run for each candidate. With EXISTS, the planner may scan instead.
    messages = Message.objects.alias(
        asker=Subquery(asked.filter(sender_id=person).values("sender_id")[:1]),
        other_asker=Subquery(asked.exclude(sender_id=person).values("sender_id")[:1]),
        group_id=Subquery(groups.values("id")[:1]),
        last_sender=Coalesce(
            Subquery(earlier.order_by("-position").values("sender_id")[:1]), Value(person)
        ),
    )
    said = Q(role=Message.Role.USER, sender_id=person, stopped_by__in=["", TAKEOVER, "cancel"])
    by_attempt = Q(asker__isnull=False, other_asker__isnull=True)
    # A staff reply or an outbound message has no attempt to say whom it was for.
    by_staff = Q(attempt_id__isnull=True, group_id__isnull=True, last_sender=person)
    return messages.filter(said | Q(by_attempt | by_staff, role=Message.Role.ASSISTANT))


def _unindexed_matches(
    visible: QuerySet[Message], language: str, found: Findings
) -> dict[UUID, Match]:
    unindexed = visible.filter(is_indexed=False).order_by("-created_at")
    rows = list(unindexed.values_list("id", "text")[: MAX_UNINDEXED + 1])
    matches, wanted, length = {}, set(found.terms), 0
    is_complete = True
    for number, (message_id, text) in enumerate(rows):
        if not (is_complete := number < MAX_UNINDEXED and length < MAX_UNINDEXED_LENGTH):
            found.warnings.append("Older messages are still being indexed, and were not searched.")
            break
        terms, length = message_terms(text, language), length + len(text)
        if counts := Counter(term for term in terms if term in wanted):
            matches[message_id] = Match(counts, len(terms))
    if len(rows) > BATCH_SIZE or not is_complete:
        request_indexing()
    return matches


def _indexed_matches(
    visible: QuerySet[Message], session_ids: Iterable[UUID], found: Findings
) -> dict[UUID, Match]:
    terms = {
        session_id: dict(zip(hash_keys(session_id, found.terms), found.terms, strict=True))
        for session_id in session_ids
    }
    keys = [key for by_key in terms.values() for key in by_key]
    matching_keys = RawSQL(
        "ARRAY(SELECT key FROM unnest(keys) key WHERE key = ANY(%s::integer[]))",
        [array_literal(keys)],
    )
    entries = IndexEntry.objects.filter(session_id__in=list(terms)).order_by("-created_at")
    with entries_with(any_key=keys):
        columns = entries.values_list("id", "session_id", "length", matching_keys)
        rows = list(columns[: MAX_CANDIDATES + 1])
    if len(rows) > MAX_CANDIDATES:
        found.warnings.append(f"Only the latest {MAX_CANDIDATES:,} matches were ranked.")
    allowed = set(visible.filter(with_ids(row[0] for row in rows)).values_list("id", flat=True))
    return {
        message_id: Match(counts, length)
        for message_id, session_id, length, own_keys in rows[:MAX_CANDIDATES]
        if message_id in allowed
        and (counts := Counter(filter(None, map(terms[session_id].get, own_keys))))
    }


def _with_neighbours(visible: QuerySet[Message], ids: Iterable[UUID]) -> dict[UUID, Neighbours]:
    in_session = _SPOKEN.filter(session_id=OuterRef("session_id")).values("id")
    rows = visible.filter(with_ids(ids)).values_list(
        "id",
        "session_id",
        "created_at",
        Subquery(in_session.filter(position__lt=OuterRef("position")).order_by("-position")[:1]),
        Subquery(in_session.filter(position__gt=OuterRef("position")).order_by("position")[:1]),
    )
    return {message_id: Neighbours(*rest) for message_id, *rest in rows}
