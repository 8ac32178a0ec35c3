"""The keys of the message index, and the way to look them up under row-level security.

A key is a 32-bit hash. That of a substring includes the workspace, and that of a term includes the
session, so a lookup reads few entries of others. Keys can collide, so a match is only a candidate.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from uuid import UUID
from zlib import crc32

from django.db import connection, transaction
from django.db.models import Q
from django.db.models.expressions import RawSQL

from chat.models.message_index import EVERY_ENTRY
from tenants.lib.search.tokenizer import split_words, tokenize
from tenants.unit_of_work import current_workspace_id

SUBSTRING_LENGTH = 3
MAX_TOKENIZED_LENGTH = 50_000
EXACT = "="
"""The prefix of a term that is a word as it was written. It matches in any language."""


def hash_keys(owner_id: UUID, texts: Iterable[str]) -> list[int]:
    seed = crc32(owner_id.bytes)
    return [crc32(text.encode(), seed) - 2**31 for text in texts]


def substring_keys(upper_text: str, only_longest: bool = False) -> list[int]:
    """Return the keys of each word's short substrings. A search needs only the longest.

    The text must be from PostgreSQL's `upper()`, which `icontains` uses. Python's differs.
    """
    substrings: set[str] = set()
    for word in set(upper_text.split()):
        longest = min(len(word), SUBSTRING_LENGTH)
        for size in range(longest if only_longest else 1, longest + 1):
            substrings.update(word[start : start + size] for start in range(len(word) - size + 1))
    return hash_keys(current_workspace_id(), substrings)


def message_terms(text: str, language: str) -> list[str]:
    text = text[:MAX_TOKENIZED_LENGTH]
    return tokenize(text, language) + [EXACT + word for word in split_words(text, language)]


def array_literal(values: Iterable[object]) -> str:
    """Return numbers or UUIDs as an array, which is much cheaper than adapting a long list."""
    return f"{{{','.join(map(str, values))}}}"


def with_ids(ids: Iterable[object]) -> Q:
    return Q(id__in=RawSQL("SELECT unnest(%s::uuid[])", [array_literal(ids)]))


@contextmanager
def entries_with(all_keys: Iterable[int] = (), any_key: Iterable[int] = ()) -> Iterator[None]:
    """Make `IndexEntry` show only the entries with these keys, which it finds by its GIN index.

    The block may only read, because the settings are undone by rolling back to a savepoint.
    """
    with transaction.atomic():
        with connection.cursor() as cursor:
            cursor.execute(
                "SELECT set_config('manyroom.all_keys', %s, true),"
                " set_config('manyroom.any_key', %s, true), set_config('jit', 'off', true),"
                " set_config('enable_bitmapscan', 'on', true),"
                " set_config('enable_seqscan', 'off', true)",
                [array_literal(list(keys) or [EVERY_ENTRY]) for keys in (all_keys, any_key)],
            )
        yield
        transaction.set_rollback(True)
