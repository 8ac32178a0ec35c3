"""Get embeddings from a knowledge base's model, which is either a provider's or the local one."""

import asyncio
import math
from itertools import chain, combinations, islice
from statistics import fmean

from django.conf import settings

from providers.embedding import embed
from providers.protocol import ModelError
from research import subprocesses
from research.knowledge.chunking import indexed_parts, indexed_text
from research.local_embeddings import NoLocalModel, embed_locally
from research.models import KnowledgeBase, Passage

MAX_DIMENSIONS = 4000  # The most that pgvector indexes.
UNRELATED_TEXTS = (
    "How long should rice be boiled?",
    "The committee postponed its vote on the harbour budget until spring.",
    "Which planet has the most moons?",
    "To reset the printer, hold the grey button for five seconds.",
    "Can I return shoes without a receipt?",
    "Her second novel follows three sisters through a long war.",
)
MAX_BASELINE = 0.9
MAX_BASELINES = 10_000

_baselines: dict[object, float] = {}


async def embed_texts(base: KnowledgeBase, texts: list[str], *, bulk: bool) -> list[list[float]]:
    """Embed texts, or raise `ModelError`. The base's `embedding_provider` must be preloaded."""
    if base.embedding_provider:
        vectors = await embed(base.embedding_provider, base.embedding_model, texts)
    else:
        run = subprocesses.indexing_pool.call if bulk else asyncio.to_thread
        try:
            folder = settings.MODELS_DIR or settings.DATA_DIR.path / "models"
            vectors = await run(embed_locally, texts, folder, base.embedding_model)
        except (NoLocalModel, subprocesses.SubprocessFailed) as error:
            raise ModelError("model_error", str(error)) from None
    check_dimensions(base, len(vectors[0]))
    return vectors


async def embed_passages(
    base: KnowledgeBase, title: str, passages: list[Passage]
) -> list[list[float]]:
    """Embed a document's passages, or raise `ModelError`.

    The small local models lose the later rows and paragraphs of a passage, so they embed each one,
    and the passage gets the mean.
    """
    if base.embedding_provider:
        texts = [indexed_text(title, each.heading, each.text) for each in passages]
        return await embed_texts(base, texts, bulk=True)
    parts = [indexed_parts(title, each.heading, each.text) for each in passages]
    vectors = iter(await embed_texts(base, list(chain(*parts)), bulk=True))
    return [list(map(fmean, zip(*islice(vectors, len(each)), strict=True))) for each in parts]


async def embed_query(base: KnowledgeBase, query: str) -> tuple[list[float], float]:
    """Return a query's vector, and the similarity that the model gives to unrelated texts.

    That baseline is about 0 for some models and over 0.7 for others. Each process measures it once.
    """
    key = base.id, base.embedding_provider_id, base.embedding_model
    baseline = _baselines.get(key) if base.embedding_provider else 0
    texts = [query, *(UNRELATED_TEXTS if baseline is None else ())]
    vector, *unrelated = await embed_texts(base, texts, bulk=False)
    if baseline is None:
        if len(_baselines) >= MAX_BASELINES:
            _baselines.clear()
        mean = fmean(_cosine(*pair) for pair in combinations(unrelated, 2))
        baseline = _baselines[key] = min(max(mean, 0), MAX_BASELINE)
    return vector, baseline


def _cosine(first: list[float], second: list[float]) -> float:
    product = sum(a * b for a, b in zip(first, second, strict=True))
    return product / (math.hypot(*first) * math.hypot(*second) or 1)


def check_dimensions(base: KnowledgeBase, size: int) -> None:
    if size > MAX_DIMENSIONS or base.dimensions not in (0, size):
        allowed = base.dimensions or f"at most {MAX_DIMENSIONS}"
        message = f"The model's vectors have {size} dimensions, but must have {allowed}."
        raise ModelError("model_error", message)
