"""Give the vectors of a document's old passages to its new passages that have the same text."""

import hashlib
from collections import defaultdict
from uuid import UUID

from django.db.models import F

from research.knowledge.chunking import indexed_text
from research.models import Document, Embedding, KnowledgeBase, Passage

BATCH_SIZE = 100

Move = tuple[UUID, UUID, str]
"""An embedding's id, the id of its new passage, and the digest of that passage's text."""


def text_digest(title: str, passage: Passage) -> str:
    words = indexed_text(title, passage.heading, passage.text).split()
    return hashlib.blake2b(" ".join(words).encode(), digest_size=16).hexdigest()


def find_moves(document: Document) -> list[list[Move]]:
    """Pair the hidden passages' vectors with current passages that lack one, in batches."""
    hidden = document.hidden_numbers
    between = {"passage__number__gte": hidden.start, "passage__number__lt": hidden.stop}
    old = Embedding.objects.filter(passage__document=document, **between)
    old = old.filter(passage__number__gte=F("base__model_first_number"))
    spare = defaultdict(list)
    for each in old.select_related("passage").defer("vector") if hidden else ():
        spare[each.digest or text_digest(document.title, each.passage)].append(each.id)
    moves = []
    for passage in document.current_passages.filter(embeddings=None) if spare else ():
        if ids := spare.get(digest := text_digest(document.title, passage)):
            moves.append((ids.pop(), passage.id, digest))
    return [moves[at : at + BATCH_SIZE] for at in range(0, len(moves), BATCH_SIZE)]


def move_vectors(base: KnowledgeBase, moves: list[Move]) -> None:
    """Store one batch. The caller must hold the base's and the document's locks."""
    rows = [Embedding(id=row, passage_id=passage, digest=digest) for row, passage, digest in moves]
    Embedding.objects.filter(base=base).bulk_update(rows, ["passage", "digest"])
