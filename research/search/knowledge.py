"""Search a pipeline's knowledge bases for the passages that may answer a question."""

from collections.abc import Sequence
from dataclasses import dataclass

from research.engines.protocol import Hit, SearchResults
from research.knowledge.search import Matches, search
from research.models import KnowledgeBase, Passage
from research.questions import heading_matches_question, without_file_placeholders
from research.small_talk import is_small_talk
from tenants.context import ExecutionContext

FAQ_DEPTH = 50
"""How many matches are checked for a heading that is the exact question.

Such an FAQ entry ranks first, even if other passages use the question's words more often.
"""


@dataclass(frozen=True, slots=True)
class KnowledgeEngine:
    context: ExecutionContext
    bases: list[KnowledgeBase]

    @property
    def name(self) -> str:
        return ", ".join(base.name for base in self.bases)

    async def search(self, query: str, limit: int) -> SearchResults:
        matches = await search_relevant(self.context, self.bases, query, limit)
        return SearchResults([hit_from_passage(m.passage) for m in matches.best], matches.warning)


async def search_relevant(
    context: ExecutionContext, bases: Sequence[KnowledgeBase], query: str, limit: int
) -> Matches:
    """Return the FAQ entries for this very question, and then the passages above the floor.

    Small talk finds only an FAQ entry, such as one with the heading "Hello!".
    """
    # The documents lack an attachment's name, which would keep a short question below the floor.
    query = without_file_placeholders(query)
    matches = await search(context, bases, query, max(limit, FAQ_DEPTH))
    entries = [m for m in matches.best if heading_matches_question(m.passage.heading, query)]
    others = [] if is_small_talk(query) else [m for m in matches.relevant if m not in entries]
    return Matches([*entries, *others][:limit], matches.warning)


def hit_from_passage(passage: Passage) -> Hit:
    return Hit(
        title=passage.document.title,
        url=passage.document.url,
        text=passage.text,
        document_id=str(passage.document_id),
        passage_id=str(passage.id),
        place=passage.place,
        is_markdown=passage.document.is_markdown,
    )
