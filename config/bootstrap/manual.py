"""Load Manyroom's own manual into the first bot's knowledge base."""

from pathlib import Path
from uuid import UUID

from research.knowledge import folder_import
from research.knowledge.documents import delete_document
from research.knowledge.indexing import index_in_process
from research.models import Document, KnowledgeBase
from tenants.unit_of_work import unit_of_work

NAME = "Manyroom's manual"
PAGES = Path(__file__).parents[1] / "manual_pages"
NOTHING_FOUND = (
    "I answer from Manyroom's manual, and found nothing on that there. Try "
    "“How do I add a model?”, “What happens after a crash?” or “How do I upload documents?”"
)
# This content type tells the manual's pages from the documents that users add to the same base.
_PAGE_TYPE = "text/markdown; charset=utf-8; source=manyroom-manual"
# Version 0.1.0 stored these pages of docs/ without that content type.
_UNMARKED_PAGES = """
    admin api architecture backup client console data deploying extending guarantees knowledge
    live models monitoring operating performance pipelines research session-messages sessions
    stages takeover tenancy tools networks/README networks/discord networks/langbot
    networks/matrix networks/onebot networks/openai networks/slack networks/telegram
    networks/widget
"""


def sync_manual(workspace_id: UUID) -> None:
    """Index the manual's new and changed pages, and delete the pages that no longer exist."""
    # A recursive glob would not follow the checkout's link to the docs.
    paths = sorted([*PAGES.glob("*.md"), *(PAGES / "docs").rglob("*.md")])
    pages = {folder_import.relative_name(PAGES, path): path for path in paths}
    with unit_of_work(workspace_id):
        if (base := KnowledgeBase.objects.filter(name=NAME).first()) is None:
            return
        stored = _stored_pages(base)
    for name in stored.keys() - pages.keys():
        with unit_of_work(workspace_id):
            delete_document(stored[name])
    for name, path in pages.items():
        if new := folder_import.add_file(
            workspace_id, base.id, name, path, stored.get(name), _PAGE_TYPE
        ):
            index_in_process(workspace_id, new)


def _stored_pages(base: KnowledgeBase) -> dict[str, Document]:
    """Return the base's manual pages by name. Mark them first if version 0.1.0 stored them."""
    marked = base.documents.filter(content_type=_PAGE_TYPE)
    if not marked.exists():
        names = ["README.md", "questions.md", *(f"docs/{n}.md" for n in _UNMARKED_PAGES.split())]
        # If two documents have the same name, a user added the later one.
        oldest = base.documents.filter(name__in=names).order_by("name", "created_at")
        unmarked = base.documents.filter(id__in=oldest.distinct("name").values("id"))
        unmarked.update(content_type=_PAGE_TYPE)
    return {document.name: document for document in marked}
