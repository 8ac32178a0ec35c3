"""Search passages by keywords, and also by vector if the knowledge base has an embedding model."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from uuid import UUID

from django.db.models import F

from providers.protocol import ModelError
from research.knowledge.embedding import embed_query
from research.knowledge.keyword_index import match_keywords
from research.knowledge.ranking.relevance import is_relevant
from research.knowledge.vector_index import NO_PGVECTOR, has_pgvector, rank_by_vector
from research.models import KnowledgeBase, Passage
from tenants.context import ExecutionContext
from tenants.jobs.event_loop import in_unit

MAX_QUERY_LENGTH = 2000
FUSED_CANDIDATES = 100
EMBEDDING_SECONDS = 15
MIN_KEYWORD_WEIGHT, MAX_KEYWORD_WEIGHT = 0.05, 0.55


@dataclass(frozen=True, slots=True)
class Match:
    passage: Passage
    """The passage, with its document preloaded."""
    score: float
    is_relevant: bool = True
    """Whether the passage passes its base's relevance floor."""


@dataclass(frozen=True, slots=True)
class Matches:
    best: list[Match]
    warning: str = ""

    @property
    def relevant(self) -> list[Match]:
        """Those of `best` that pass the relevance floor. Without any, the bases have no answer."""
        return [match for match in self.best if match.is_relevant]


def load_bases(ids: Sequence[UUID]) -> list[KnowledgeBase]:
    return list(KnowledgeBase.objects.filter(id__in=ids).select_related("embedding_provider"))


async def search(
    scope: ExecutionContext | UUID, bases: Sequence[KnowledgeBase], query: str, limit: int
) -> Matches:
    """Return the best passages of bases that were loaded with `load_bases()`.

    If an embedding model fails, its base is searched by keywords only.
    """
    query, matches, warning = query[:MAX_QUERY_LENGTH], [], ""
    for base in bases:
        vector, baseline = None, 0.0
        try:
            # A base that was imported from an archive can have vectors without pgvector.
            if base.dimensions and not await in_unit(scope, has_pgvector):
                warning = f"Only keywords were searched. {NO_PGVECTOR}"
            elif base.dimensions:
                async with asyncio.timeout(EMBEDDING_SECONDS):
                    vector, baseline = await embed_query(base, query)
        except (ModelError, TimeoutError) as error:
            reason = str(error) or f"The model did not answer in {EMBEDDING_SECONDS} s."
            warning = f"Only keywords were searched, since the embedding model failed. {reason}"
        matches += await in_unit(scope, _find, base, query, vector, limit, baseline)
    # Scores are relative to their own base, so a base without an answer must not displace another.
    answering = {match.passage.base_id for match in matches if match.is_relevant}
    matches.sort(key=lambda match: (match.passage.base_id not in answering, -match.score))
    return Matches(matches[:limit], warning)


def _find(
    base: KnowledgeBase, query: str, vector: list[float] | None, limit: int, baseline: float = 0
) -> list[Match]:
    keywords = match_keywords(base, query)
    by_vector: dict[int, float] = {}
    if vector is None:
        scores = keywords.best(limit)
    else:
        depth = max(limit, FUSED_CANDIDATES)
        by_keywords, by_vector = keywords.best(depth), rank_by_vector(base, vector, depth)
        # Keywords count less if even their best passage has little of the question.
        share = sum(each.share for each in keywords.coverage(list(by_keywords)[:1]).values())
        weight = max(MIN_KEYWORD_WEIGHT, MAX_KEYWORD_WEIGHT * share)
        scores = _fuse_scores(by_keywords, by_vector, limit, weight)
    coverage = keywords.coverage(list(scores))
    similarity = {n: (cosine - baseline) / (1 - baseline) for n, cosine in by_vector.items()}
    passages = Passage.objects.filter(base=base, number__in=scores).select_related("document")
    # This statement sees one version of each document, even if a worker is replacing it.
    current = passages.filter(
        number__gte=F("document__first_number"),
        number__lt=F("document__first_number") + F("document__passage_count"),
    )
    passing = {
        n for n in scores if is_relevant(coverage[n], similarity.get(n), base.relevance_floor)
    }
    return [
        Match(passage, scores[passage.number], passage.number in passing)
        for passage in current.order_by("number")
    ]


def _fuse_scores(
    by_keywords: dict[int, float],
    by_vector: dict[int, float],
    limit: int,
    keyword_weight: float = 0.5,
) -> dict[int, float]:
    """Average the two scores, after scaling each so that its best is 1 and its floor is 0.

    Unlike rank fusion, this lets a clear lead in one ranking outweigh a near tie in the other.
    """
    fused: dict[int, float] = defaultdict(float)
    for scores, floor, weight in (
        (by_keywords, 0, keyword_weight),
        (by_vector, min(by_vector.values(), default=0), 1 - keyword_weight),
    ):
        span = max(scores.values(), default=0) - floor
        for number, score in sorted(scores.items()):
            fused[number] += weight * ((score - floor) / span if span else 1)
    return dict(sorted(fused.items(), key=lambda pair: -pair[1])[:limit])
