"""Save and delete knowledge bases."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any
from uuid import UUID

from django.db.models import Case, Count, F, Q, Sum, Value, When

from research.knowledge import documents, keyword_index
from research.knowledge.documents import lock_base
from research.knowledge.vector_index import drop_hnsw_indexes, require_pgvector
from research.local_embeddings import NAME, local_model_for
from research.models import Document, Embedding, KnowledgeBase, Passage, Posting
from tenants.configuration import delete_configuration, require_deletable, save_configuration
from tenants.dependants import Dependants
from tenants.models import TenantModel
from tenants.unit_of_work import current_unit, current_workspace_id, database_now

DELETION_BATCH_SIZE = 2000
MIN_TERMS_FOR_LANGUAGE = 100

_INDEX_FIELDS = ("dimensions", "passage_count", "term_count", "next_number", "model_first_number")


@dataclass(frozen=True, slots=True)
class DocumentSummary:
    counts: dict[str, int]
    """The number of documents in each status."""
    with_warnings: int
    suggested_language: str | None
    """The documents' language, if it is clear and is not the base's."""


def save_base(base: KnowledgeBase) -> None:
    """Save a knowledge base. A new language or embedding model reindexes all its documents."""
    if base.embedding_model:
        require_pgvector()
    if not base._state.adding:
        before = lock_base(base.id)
        for name in _INDEX_FIELDS:
            setattr(base, name, getattr(before, name))
        has_new_model = embedding_model_key(base) != embedding_model_key(before)
        if has_new_model or base.language != before.language:
            _reindex_all(base)
        if has_new_model:
            base.dimensions, base.model_first_number = 0, base.next_number
            _drop_indexes_on_commit(base)
            _delete_embeddings(base)
    save_configuration(base)


def enable_local_model(base_id: UUID) -> str | None:
    """Give a base the local model for its language. Return None if it has a model already."""
    base = lock_base(base_id)
    if base.embedding_model:
        return None
    base.embedding_model = local_model_for(base.language)
    save_base(base)
    return base.embedding_model


def use_suggested_language(base_id: UUID) -> str | None:
    """Give a base its documents' language, and return it. Return None if there is none."""
    base = lock_base(base_id)
    if language := summarize_documents(base).suggested_language:
        set_language(base, language)
        save_base(base)
    return language


def set_language(base: KnowledgeBase, language: str) -> None:
    """Change a base's language without saving it, and replace a model that knows only English."""
    base.language = language
    if base.embedding_model == NAME and not base.embedding_provider_id:
        base.embedding_model = local_model_for(language)


def delete_base(base: KnowledgeBase) -> None:
    """Delete a base. A large one's documents are hidden now, and deleted after the commit."""
    require_deletable(base)
    base.next_number = lock_base(base.id).next_number
    if base.next_number > DELETION_BATCH_SIZE:
        _hide_all(base)
        documents.after_commit_in_units(_delete_in_batches, base)
    else:
        _delete_now(base)


def documents_of(base: KnowledgeBase) -> Iterator[Dependants]:
    rows = Document.objects.filter(base=base)
    yield Dependants(rows, "will be deleted", list_filter={"base__id__exact": base.id})


def _delete_now(base: KnowledgeBase) -> None:
    _drop_indexes_on_commit(base)
    delete_configuration(base)


def _hide_all(base: KnowledgeBase) -> None:
    """Hide every passage, so that the index's rows can be deleted in any order."""
    rows = Document.objects.filter(base=base)
    rows.update(**documents.BEING_DELETED)
    shown = rows.filter(passage_count__gt=0)
    for document in shown.filter(hidden_count__gt=0):
        documents.remove_hidden_passages(base, documents.lock_document(document.id))
    shown.update(
        hidden_first_number=F("first_number"),
        hidden_count=F("passage_count"),
        passage_count=0,
        term_count=0,
    )
    KnowledgeBase.objects.filter(id=base.id).update(passage_count=0, term_count=0)


def _delete_in_batches(unit: Any, base: KnowledgeBase) -> None:
    """Delete the hidden passages' rows, and then the base. Later passages go with the base."""
    for block in range(base.next_number // keyword_index.BLOCK):
        _delete_rows(unit, Posting, {"base": base, "block": block})
    _delete_rows(unit, Passage, {"base": base, "number__lt": base.next_number})
    unit(_delete_now)(base)


def _delete_embeddings(base: KnowledgeBase) -> None:
    """Delete the old model's embeddings. A large base's go in batches after the commit.

    Reindexing gives the passages new numbers, so the batches cannot reach a new embedding.
    """
    if base.next_number > DELETION_BATCH_SIZE:
        old = {"base": base, "passage__number__lt": base.next_number}
        documents.after_commit_in_units(_delete_rows, Embedding, old)
    else:
        Embedding.objects.filter(base=base).delete()


def _delete_rows(unit: Any, kind: type[TenantModel], lookup: dict[str, Any]) -> None:
    def delete_batch() -> bool:
        ids = list(kind.objects.filter(**lookup).values_list("id", flat=True)[:DELETION_BATCH_SIZE])
        kind.objects.filter(id__in=ids).delete()
        return len(ids) == DELETION_BATCH_SIZE

    while unit(delete_batch)():
        pass


def count_documents(base: KnowledgeBase) -> dict[str, int]:
    return summarize_documents(base).counts


def summarize_documents(base: KnowledgeBase) -> DocumentSummary:
    groups = Document.objects.filter(base=base).values_list("status", "language")
    totals = groups.annotate(
        count=Count("id"), warned=Count("id", filter=~Q(warnings=[])), terms=Sum("term_count")
    )
    counts, with_warnings = dict.fromkeys(Document.Status.values, 0), 0
    terms_by_language: Counter[str] = Counter()
    for status, language, count, warned, terms in totals:
        counts[status] += count
        with_warnings += warned
        terms_by_language[language] += terms
    main = _main_language(terms_by_language)
    return DocumentSummary(counts, with_warnings, None if main == base.language else main)


def _main_language(terms: Counter[str]) -> str | None:
    """Return the language of half of all the text, and of 80% of that whose language is known."""
    known = terms.total() - terms[""]
    needed = max(MIN_TERMS_FOR_LANGUAGE, terms.total() / 2, 0.8 * known)
    return next((code for code, count in terms.items() if code and count >= needed), None)


def _reindex_all(base: KnowledgeBase) -> None:
    """Mark all documents as pending. The sweeper then sends their wake-ups in batches."""
    stages = Document.Stage
    Document.objects.filter(base=base).update(
        stage=Case(When(stage=stages.FETCH, then=F("stage")), default=Value(stages.READ)),
        status=Document.Status.PENDING,
        tries=0,
        error="",
        lease_token=None,
        due_at=database_now(),
    )


def _drop_indexes_on_commit(base: KnowledgeBase) -> None:
    current_unit().after_commit.append(partial(drop_hnsw_indexes, current_workspace_id(), base.id))


def embedding_model_key(base: KnowledgeBase) -> tuple[object, str]:
    return base.embedding_provider_id, base.embedding_model
