"""List, answer and dismiss knowledge gaps. A gap is all the rows that share a key."""

import re
from typing import Any
from uuid import UUID

from django.contrib.postgres.aggregates import ArrayAgg
from django.db.models import Count, Max, OuterRef, Q, QuerySet, Subquery

from pipelines.models import Pipeline
from research.knowledge.documents import File, NotFound, lock_base, save_document
from research.models import MAX_TITLE_LENGTH, Document, KnowledgeBase, KnowledgeGap
from tenants import audit
from tenants.errors import Invalid

MAX_ANSWER_LENGTH = 20_000
_MARKUP = re.compile(r"[\\`*_\[\]<>#&~|]")


def group_gaps(askings: "QuerySet[KnowledgeGap]") -> "QuerySet[Any]":
    """Return each question's first row, with `count`, `last_asked_at` and `pipeline_ids`."""
    first = askings.order_by("key", "created_at", "id").distinct("key")
    group = askings.filter(key=OuterRef("key")).order_by().values("key")
    pipelines = ArrayAgg(
        "attempt__pipeline_id", distinct=True, filter=Q(attempt__pipeline__isnull=False)
    )
    totals = {"count": Count("id"), "last_asked_at": Max("created_at"), "pipeline_ids": pipelines}
    return KnowledgeGap.objects.filter(id__in=first.values("id")).annotate(
        **{
            name: Subquery(group.annotate(total=total).values("total"))
            for name, total in totals.items()
        }
    )


def bases_by_pipeline() -> dict[UUID, list[UUID]]:
    return dict(Pipeline.objects.values_list("id", "knowledge_bases"))


def base_ids_of(gap: Any, bases: dict[UUID, list[UUID]]) -> list[UUID]:
    """Return the bases that a grouped gap's pipelines search, given `bases_by_pipeline()`."""
    return list(dict.fromkeys(b for each in gap.pipeline_ids or () for b in bases.get(each, ())))


def dismiss_gap(gap: KnowledgeGap) -> None:
    """Delete every asking of the question. It is listed again when it is next asked."""
    count = KnowledgeGap.objects.filter(key=gap.key).delete()[0]
    audit.record("knowledge_gap.dismissed", None, count=count)


def answer_gap(gap: Any, answer: str, base: KnowledgeBase | None, question: str = "") -> Document:
    """Save an answer as a document, and close the gap for the pipelines that search its base.

    `gap` comes from `group_gaps()`. This locks the base.
    """
    bases = bases_by_pipeline()
    searched = base_ids_of(gap, bases)
    if base is None and len(searched) != 1:
        raise Invalid("knowledge_base: Choose the base for the answer.", field="knowledge_base")
    if base and searched and base.id not in searched:
        problem = "No pipeline that was asked this question searches that base."
        raise Invalid(f"knowledge_base: {problem}", field="knowledge_base")
    base = lock_base(base.id if base else searched[0])
    still_open = [each for each, ids in bases.items() if ids and base.id not in ids]
    askings = KnowledgeGap.objects.filter(key=gap.key).exclude(attempt__pipeline_id__in=still_open)
    if not askings.delete()[0]:
        raise NotFound("This knowledge gap has already been answered or dismissed.")
    question = " ".join((question or gap.question).split())
    heading = _MARKUP.sub(r"\\\g<0>", question)
    file = File("", f"# {heading}\n\n{answer}\n".encode(), "text/markdown; charset=utf-8")
    return save_document(Document(base=base), title=question[:MAX_TITLE_LENGTH], file=file)
