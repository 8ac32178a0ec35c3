"""Get embeddings from a knowledge base's model, which is either a provider's or the local one."""

import asyncio

from django.conf import settings

from providers.embedding import embed
from providers.protocol import ModelError
from research import subprocesses
from research.local_embeddings import NoLocalModel, embed_locally
from research.models import KnowledgeBase

MAX_DIMENSIONS = 4000  # The most that pgvector indexes.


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


def check_dimensions(base: KnowledgeBase, size: int) -> None:
    if size > MAX_DIMENSIONS or base.dimensions not in (0, size):
        allowed = base.dimensions or f"at most {MAX_DIMENSIONS}"
        message = f"The model's vectors have {size} dimensions, but must have {allowed}."
        raise ModelError("model_error", message)
