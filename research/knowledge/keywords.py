"""The keyword index: for each term and block of passage numbers, one row of packed entries.

It is an ordinary B-tree on the workspace and the base, so row-level security does not slow it,
and every statistic is the base's own.
"""

import re
from collections import defaultdict
from typing import Any

from django.db import connection

from research.knowledge.bm25 import rarity, saturation
from research.knowledge.cutting import ENTRY
from research.knowledge.terms import terms_of, words_in
from research.models import KnowledgeBase, Posting

# Adding a document rewrites rows of the last block only. A search reads a row of each block.
BLOCK = 1024
MAX_QUERY_TERMS = 128
ROWS_AT_ONCE = 5000

# PostgreSQL has lists of the words that say nothing of a topic, such as "what" and "the".
_STOP_WORDS = {
    "da": "danish",
    "de": "german",
    "en": "english",
    "es": "spanish",
    "fi": "finnish",
    "fr": "french",
    "hu": "hungarian",
    "it": "italian",
    "ne": "nepali",
    "nl": "dutch",
    "no": "norwegian",
    "nb": "norwegian",
    "nn": "norwegian",
    "pt": "portuguese",
    "ru": "russian",
    "sv": "swedish",
    "tr": "turkish",
}
_ADD = """
    INSERT INTO research_posting AS posting
        (id, workspace_id, created_at, base_id, block, term, entries)
    SELECT gen_random_uuid(), %s, now(), %s, * FROM unnest(%s::int[], %s::text[], %s::bytea[])
    ON CONFLICT ON CONSTRAINT one_posting DO UPDATE
    SET entries = posting.entries || excluded.entries
"""
_REPLACE = """
    UPDATE research_posting SET entries = (%s::bytea[])[array_position(%s::uuid[], id)]
    WHERE id = ANY(%s::uuid[])
"""


def add_entries(base: KnowledgeBase, first_number: int, entries: dict[str, bytes]) -> None:
    """Index a document whose passages are numbered from there. Needs the base's lock."""
    rows: dict[tuple[int, str], bytearray] = defaultdict(bytearray)
    for term, packed in entries.items():
        for number, count, length in ENTRY.iter_unpack(packed):
            block, offset = divmod(first_number + number, BLOCK)
            rows[block, term] += ENTRY.pack(offset, count, length)
    ordered = sorted((*key, bytes(packed)) for key, packed in rows.items())
    with connection.cursor() as cursor:
        for start in range(0, len(ordered), ROWS_AT_ONCE):
            columns = map(list, zip(*ordered[start : start + ROWS_AT_ONCE], strict=True))
            cursor.execute(_ADD, [base.workspace_id, base.id, *columns])


def remove_entries(base: KnowledgeBase, numbers: range) -> None:
    """Leave no trace of these passages. Needs the base's lock."""
    for block in range(numbers.start // BLOCK, (numbers.stop - 1) // BLOCK + 1) if numbers else ():
        gone = range(numbers.start - block * BLOCK, numbers.stop - block * BLOCK)
        rows = Posting.objects.filter(base=base, block=block)
        if 0 in gone and BLOCK - 1 in gone:
            rows.delete()
            continue
        emptied, shortened = [], {}
        for row_id, packed in rows.values_list("id", "entries"):
            kept = [entry for entry in ENTRY.iter_unpack(packed) if entry[0] not in gone]
            if not kept:
                emptied.append(row_id)
            elif len(kept) * ENTRY.size < len(packed):
                shortened[row_id] = b"".join(ENTRY.pack(*entry) for entry in kept)
        Posting.objects.filter(id__in=emptied).delete()
        with connection.cursor() as cursor:
            cursor.execute(_REPLACE, [list(shortened.values()), list(shortened), list(shortened)])


def postings_for(base: KnowledgeBase, terms: list[str]) -> Any:
    blocks = range(base.next_number // BLOCK + 1)
    rows = Posting.objects.filter(base=base, block__in=blocks, term__in=terms)
    return rows.values_list("term", "block", "entries")


def rank_by_keywords(base: KnowledgeBase, query: str, limit: int) -> dict[int, float]:
    """Passages' numbers, best first, with their share of the highest score that there could be."""
    import numpy  # Not at the top: a process that never searches is spared its memory.

    terms = _telling_terms(query, base.language)
    if not (terms and base.term_count):
        return {}
    postings: dict[str, list[tuple[int, bytes]]] = {term: [] for term in terms}
    for term, block, packed in postings_for(base, terms):
        postings[term].append((block, packed))

    scores, ideal = numpy.zeros(base.next_number + BLOCK), 0.0
    for rows in postings.values():
        entries = numpy.frombuffer(b"".join(packed for _, packed in rows), "<u2").reshape(-1, 3)
        starts = numpy.array([block * BLOCK for block, _ in rows], int)
        numbers = starts.repeat([len(packed) // ENTRY.size for _, packed in rows]) + entries[:, 0]
        weight = rarity(min(len(entries), base.passage_count), base.passage_count)
        usual_length = base.term_count / base.passage_count
        scores[numbers] += weight * saturation(entries[:, 1], entries[:, 2], usual_length)
        ideal += weight
    found = scores.nonzero()[0]
    best = found[numpy.argsort(-scores[found], kind="stable")[:limit]]
    return {int(number): float(scores[number]) / ideal for number in best}


def _telling_terms(query: str, language: str) -> list[str]:
    """Without its stop words, unless it has no others. WHO, US and SQL's WHERE are none."""
    words = words_in(query, language)
    if words and language in _STOP_WORDS:
        capitals = [] if query.isupper() else filter(str.isupper, re.findall(r"\w{2,}", query))
        with connection.cursor() as cursor:
            cursor.execute(
                "SELECT word FROM unnest(%s::text[]) word"
                " WHERE ts_lexize(%s, word) <> '{}' OR word = ANY(%s::text[])",
                [words, f"{_STOP_WORDS[language]}_stem", words_in(" ".join(capitals), language)],
            )
            words = [word for (word,) in cursor] or words
    return list(dict.fromkeys(terms_of(words, language)))[:MAX_QUERY_TERMS]
