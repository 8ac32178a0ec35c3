"""Save, sync and delete sources. Each function locks the base, and then the source."""

from collections.abc import Iterator
from datetime import timedelta
from uuid import UUID

from django.core.exceptions import ValidationError
from django.db.models import QuerySet

from research.knowledge.documents import NotFound, lock_base
from research.models import Document, KnowledgeBase, SitePage, SiteSource
from research.page_urls import clean_url, url_key
from research.sites.pages import pages_of, release_document
from tenants import audit
from tenants.configuration import save_configuration
from tenants.dependants import Dependants
from tenants.jobs.wakeups import wake
from tenants.queries.compiled import save
from tenants.unit_of_work import database_now

DELETION_BATCH_SIZE = 20
_SETTINGS = ("url", "refresh_hours", "max_pages")


def visible_sources() -> QuerySet[SiteSource]:
    """Return the sources, without deleted ones whose documents are still being removed."""
    return SiteSource.objects.exclude(status=SiteSource.Status.DELETING)


def save_source(source: SiteSource) -> None:
    """Create or change a source. A new URL or page limit starts a sync."""
    lock_base(source.base_id)
    wanted, before = {name: getattr(source, name) for name in _SETTINGS}, None
    if not source._state.adding:
        before = _lock_source(source.id)
        source.refresh_from_db()  # A crawl may have written its progress since the row was loaded.
        for name, value in wanted.items():
            setattr(source, name, value)
    source.clean_fields(exclude=["workspace", "base"])
    check_url_is_new(source)
    save_configuration(source)
    if before is None or before.url != source.url:
        pages_of(source).update(version={})  # The stored links were chosen for the old path.
        source.scope = ""
        save(source, "scope")
        _start(source)
    elif before.max_pages != source.max_pages:
        _start(source)
    elif before.refresh_hours != source.refresh_hours and not source.is_running:
        hours, last = source.refresh_hours, source.synced_at or database_now()
        source.due_at = last + timedelta(hours=hours) if hours else None
        save(source, "due_at")


def check_url_is_new(source: SiteSource) -> None:
    if not clean_url(source.url):
        raise ValidationError({"url": "This URL is not valid, or is too long once it is encoded."})
    others = visible_sources().filter(base_id=source.base_id).exclude(id=source.id)
    if url_key(source.url) in map(url_key, others.values_list("url", flat=True)):
        raise ValidationError({"url": "The knowledge base already has a source with this URL."})


def sync_source(source: SiteSource) -> SiteSource:
    """Start a sync now. A sync that is already running simply continues."""
    lock_base(source.base_id)
    source = _lock_source(source.id)
    if not source.is_running:
        _start(source)
        audit.record("source.sync_requested", source)
    return source


def delete_source(source: SiteSource) -> None:
    """Delete a source and a batch of its documents. A worker deletes any others."""
    lock_base(source.base_id)
    source = _lock_source(source.id)
    audit.record_change(source, None)
    delete_batch(source)


def documents_of_source(source: SiteSource) -> Iterator[Dependants]:
    shared = SitePage.objects.filter(document__base=source.base_id).exclude(source=source)
    rows = Document.objects.filter(is_crawled=True, site_pages__source=source)
    yield Dependants(rows.exclude(id__in=shared.values("document")), "will be deleted")


def sources_of_base(base: KnowledgeBase) -> Iterator[Dependants]:
    rows = visible_sources().filter(base=base)
    yield Dependants(rows, "will be deleted", list_filter={"base__id__exact": base.id})


def delete_batch(source: SiteSource) -> None:
    """Delete some documents, and then queue the next batch or delete the source.

    The caller must hold the base's and the source's locks.
    """
    stored = pages_of(source).filter(document__isnull=False)
    for page in stored[:DELETION_BATCH_SIZE]:
        release_document(page)
    if stored.exists():
        _start(source, SiteSource.Status.DELETING)
    else:
        source.delete()


def _start(source: SiteSource, status: str = SiteSource.Status.PENDING) -> None:
    # Clearing the lease fences any worker that is crawling.
    source.status, source.error = status, ""
    source.lease_token, source.due_at = None, database_now()
    save(source, "status", "error", "lease_token", "due_at")
    wake(source)


def _lock_source(source_id: UUID) -> SiteSource:
    if source := visible_sources().select_for_update(no_key=True).filter(id=source_id).first():
        return source
    raise NotFound("There is no such source in this workspace.")
