"""The Celery tasks that index a document and sync a source."""

from functools import partial
from uuid import UUID

from research.knowledge.indexing import claim_indexing_job
from research.models import Document, SiteSource
from research.sites.crawl import claim_crawl_step, give_up_source
from tenants.jobs.executor import claim_and_run
from tenants.jobs.failures import lock_unclaimed
from tenants.jobs.wakeups import task_for


def give_up_document(document_id: UUID, reason: str) -> None:
    if lock_unclaimed(Document, document_id):
        Document.objects.filter(id=document_id).update(
            status=Document.Status.FAILED, error=reason, due_at=None
        )


index_document = task_for(
    Document, partial(claim_and_run, Document, claim_indexing_job), give_up_document
)
sync_source = task_for(
    SiteSource, partial(claim_and_run, SiteSource, claim_crawl_step), give_up_source
)
