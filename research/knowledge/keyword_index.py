"""The keyword index, which has one row of packed entries per term and block of passage numbers.

The index is an ordinary B-tree that starts with the workspace and the knowledge base. Row-level
security therefore does not slow it down, and each base is scored with its own statistics.
"""

from collections import defaultdict
from typing import Any

from django.db import connection

from research.knowledge.chunking import ENTRY
from research.knowledge.ranking import keywords, query, spelling
from research.models import INDEX_VERSION, Document, KnowledgeBase, Posting

# Adding a document rewrites only rows of the last block. A search reads one row per term and block.
BLOCK = 1024
MAX_QUERY_TERMS = query.MAX_KEYWORDS
INSERT_BATCH_SIZE = 2000
# A typo is compared with all words of a few blocks, and with those that begin alike in the rest.
VOCABULARY_BLOCKS = 4
SHORT_PREFIX_BLOCKS = 32

Row = tuple[int, str, bytes]
"""A block, a term, and the term's packed entries in that block."""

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
_TERMS_BY_PREFIX = """
    SELECT DISTINCT term
    FROM unnest(%s::int[], %s::text[]) AS wanted (block, prefix), LATERAL (
        SELECT term FROM research_posting
        WHERE workspace_id = %s AND base_id = %s AND block = wanted.block
            AND term >= prefix AND term < prefix || chr(1114111) OFFSET 0
    ) AS found
"""


def add_entries(base: KnowledgeBase, first_number: int, entries: dict[str, bytes]) -> None:
    """Index passages, numbered from `first_number`. The caller must hold the base's lock."""
    for rows in batches_of_rows(first_number, entries):
        add_rows(base, rows)


def batches_of_rows(first_number: int, entries: dict[str, bytes]) -> list[list[Row]]:
    """Arrange the entries of passages that are numbered from `first_number` for `add_rows()`."""
    rows: dict[tuple[int, str], bytearray] = defaultdict(bytearray)
    for term, packed in entries.items():
        for number, count, length in ENTRY.iter_unpack(packed):
            block, offset = divmod(first_number + number, BLOCK)
            rows[block, term] += ENTRY.pack(offset, count, length)
    ordered = sorted((*key, bytes(packed)) for key, packed in rows.items())
    return [
        ordered[at : at + INSERT_BATCH_SIZE] for at in range(0, len(ordered), INSERT_BATCH_SIZE)
    ]


def add_rows(base: KnowledgeBase, rows: list[Row]) -> None:
    """Add one batch to the index. The caller must hold the base's lock."""
    with connection.cursor() as cursor:
        cursor.execute(_ADD, [base.workspace_id, base.id, *map(list, zip(*rows, strict=True))])


def remove_entries(base: KnowledgeBase, numbers: range) -> None:
    """Remove all index entries of these passages. The caller must hold the base's lock."""
    for block in blocks_of(numbers):
        after: str | None = ""
        while after is not None:
            after = remove_batch_of_entries(base, numbers, block, after)


def blocks_of(numbers: range) -> range:
    return range(numbers.start // BLOCK, (numbers.stop - 1) // BLOCK + 1) if numbers else range(0)


def remove_batch_of_entries(
    base: KnowledgeBase, numbers: range, block: int, after: str
) -> str | None:
    """Remove these passages from one batch of a block's terms, which begins after `after`.

    Return the batch's last term, or None if no terms follow. The caller must hold the base's lock.
    """
    removed = range(numbers.start - block * BLOCK, numbers.stop - block * BLOCK)
    is_whole_block = 0 in removed and BLOCK - 1 in removed
    terms = Posting.objects.filter(base=base, block=block, term__gt=after).order_by("term")
    rows = list(terms.values_list("id", "term", "entries")[:INSERT_BATCH_SIZE])
    emptied, shortened = [], {}
    for row_id, _, packed in rows:
        entries = () if is_whole_block else ENTRY.iter_unpack(packed)
        if not (kept := [entry for entry in entries if entry[0] not in removed]):
            emptied.append(row_id)
        elif len(kept) * ENTRY.size < len(packed):
            shortened[row_id] = b"".join(ENTRY.pack(*entry) for entry in kept)
    with connection.cursor() as cursor:
        cursor.execute("DELETE FROM research_posting WHERE id = ANY(%s::uuid[])", [emptied])
        cursor.execute(_REPLACE, [list(shortened.values()), list(shortened), list(shortened)])
    return rows[-1][1] if len(rows) == INSERT_BATCH_SIZE else None


def postings_for(base: KnowledgeBase, terms: list[str]) -> Any:
    blocks = range(base.next_number // BLOCK + 1)
    rows = Posting.objects.filter(base=base, block__in=blocks, term__in=terms)
    return rows.values_list("term", "block", "entries")


def rank_by_keywords(base: KnowledgeBase, query: str, limit: int) -> dict[int, float]:
    """Map passage numbers to scores, best first. A score is a fraction of the possible maximum."""
    return match_keywords(base, query).best(limit)


def match_keywords(base: KnowledgeBase, question: str) -> keywords.KeywordMatches:
    asked = query.parse_query(question, base.language) if base.term_count else []
    return keywords.KeywordMatches(StoredIndex(base), asked)


class StoredIndex:
    """Reads one base's index for one search."""

    def __init__(self, base: KnowledgeBase) -> None:
        self.base, self.language = base, base.language
        self.size = base.next_number + BLOCK
        self.passage_count, self.term_count = base.passage_count, base.term_count

    def read(self, terms: list[str]) -> dict[str, keywords.Postings]:
        import numpy  # Imported here to save memory in processes that never search.

        rows_by_term: dict[str, list[tuple[int, bytes]]] = defaultdict(list)
        for term, block, packed in postings_for(self.base, terms):
            rows_by_term[term].append((block, packed))

        hiding = Document.objects.filter(base=self.base, hidden_count__gt=0)
        is_hidden = numpy.zeros(self.size, bool)
        for first, count in hiding.values_list("hidden_first_number", "hidden_count"):
            is_hidden[first : first + count] = True

        found = {}
        for term, rows in rows_by_term.items():
            entries = numpy.frombuffer(b"".join(each for _, each in rows), "<u2").reshape(-1, 3)
            starts = numpy.array([block * BLOCK for block, _ in rows], int)
            numbers = starts.repeat([len(each) // ENTRY.size for _, each in rows]) + entries[:, 0]
            if (shown := ~is_hidden[numbers]).any():
                found[term] = keywords.Postings(numbers[shown], *entries[shown, 1:].T)
        return found

    def terms_near(self, words: list[str]) -> set[str]:
        """Return terms among which the corrections of these words are likely to be."""
        # Reindexing leaves empty blocks behind, which must not count.
        ends = Document.objects.filter(base=self.base, passage_count__gt=0)
        blocks = list(range(self.base.next_number // BLOCK + 1))
        if len(blocks) > VOCABULARY_BLOCKS and self.passage_count < SHORT_PREFIX_BLOCKS * BLOCK:
            spans = ends.values_list("first_number", "passage_count")
            blocks = sorted({b for at, count in spans for b in blocks_of(range(at, at + count))})
        sample = blocks[:: -(-len(blocks) // VOCABULARY_BLOCKS) or 1]
        length = 2 if len(blocks) <= SHORT_PREFIX_BLOCKS else 3
        prefixes = {each[:length] for word in words for each in spelling.slips(word)}
        wanted = [(block, "") for block in sample]
        wanted += [(block, each) for block in set(blocks) - set(sample) for each in prefixes]
        columns: list[Any] = [[block for block, _ in wanted], [prefix for _, prefix in wanted]]
        with connection.cursor() as cursor:
            cursor.execute(_TERMS_BY_PREFIX, [*columns, self.base.workspace_id, self.base.id])
            return {term for (term,) in cursor.fetchall()}

    def is_outdated(self) -> bool:
        old = Document.objects.filter(base=self.base, index_version__lt=INDEX_VERSION)
        return old.filter(passage_count__gt=0).exists()
