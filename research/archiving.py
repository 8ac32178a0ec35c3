"""The import rules of the research tables."""

from django.utils import timezone

from research.knowledge.documents import BEING_DELETED
from research.models import INDEX_VERSION, Document
from tenants.archive.rules import Row, Table


class Documents(Table, of=Document):
    def adjust(self, row: Row, withheld: list[str]) -> None:
        """Have a worker read a document again if an older release indexed it."""
        is_stored = row["stage"] != Document.Stage.FETCH and row["error"] != BEING_DELETED["error"]
        if is_stored and row.get("index_version", 1) < INDEX_VERSION:
            row.update(stage=Document.Stage.READ, tries=0, due_at=timezone.now().isoformat())
