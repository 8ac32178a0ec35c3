"""Manyroom's own manual, as the first bot's knowledge base."""

from pathlib import Path
from uuid import UUID

from research.knowledge import folders
from research.knowledge.indexing import index_here
from research.models import KnowledgeBase
from tenants.unit_of_work import unit_of_work

NAME = "Manyroom's manual"
PAGES = Path(__file__).with_name("manual_pages")
NOTHING_FOUND = (
    "I answer from Manyroom's manual, and found nothing on that there. Try "
    "“How do I add a model?”, “What happens after a crash?” or “How do I upload documents?”"
)


def keep_current(workspace_id: UUID) -> None:
    """Index the pages that are new in this release, so that the first message finds them."""
    with unit_of_work(workspace_id):
        if (base := KnowledgeBase.objects.filter(name=NAME).first()) is None:
            return
        known = folders.known_files(base.id)
    # A recursive glob would not follow the checkout's link to the docs.
    for path in sorted([*PAGES.glob("*.md"), *(PAGES / "docs").rglob("*.md")]):
        name = folders.name_in(PAGES, path)
        if document := folders.add_file(workspace_id, base.id, name, path, known.get(name)):
            index_here(workspace_id, document)
