"""A pipeline's knowledge bases, as one engine."""

from dataclasses import dataclass

from research.engines.protocol import Found, Hit
from research.knowledge.searching import search
from research.models import KnowledgeBase, Passage
from tenants.context import ExecutionContext


@dataclass(frozen=True, slots=True)
class Knowledge:
    context: ExecutionContext
    bases: list[KnowledgeBase]

    @property
    def name(self) -> str:
        return ", ".join(base.name for base in self.bases)

    async def search(self, query: str, limit: int) -> Found:
        matches = await search(self.context, self.bases, query, limit)
        return Found([_hit(match.passage) for match in matches.best], matches.warning)


def _hit(passage: Passage) -> Hit:
    return Hit(
        title=passage.document.title,
        url=passage.document.url,
        text=passage.text,
        document_id=str(passage.document_id),
        passage_id=str(passage.id),
        place=passage.place,
        is_markdown=passage.document.is_markdown,
    )
