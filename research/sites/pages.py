"""A crawl's queue of pages, and their documents. The caller must hold the source's lock."""

from typing import Any

from django.db.models import Count, Q, QuerySet

from research.knowledge import documents
from research.models import Document, SitePage, SiteSource
from research.page_urls import url_key
from tenants.unit_of_work import current_workspace_id, unit_of_work
from tenants.workspaces.quotas import OverQuota

State = SitePage.State

READ = (State.STORED, State.FETCHED)
DROPPED = (State.REDIRECTED, State.SKIPPED, State.GONE)
"""A page in one of these states loses its document, unless the site has an outage."""
NOT_VISITED: dict[str, Any] = {
    "reason": "",
    "fingerprint": "",
    "new_content": b"",
    "new_version": {},
    "tries": 0,
    "redirects": 0,
    "is_temporary": False,
    "is_start": False,
    "is_sitemap": False,
}
# Redirects, duplicates and broken links give no document, so they need a limit of their own.
URLS_PER_PAGE, SPARE_URLS = 5, 200


def pages_of(source: SiteSource) -> QuerySet[SitePage]:
    return SitePage.objects.filter(source=source).defer("new_content")


def enqueue(source: SiteSource, urls: list[str], **fields: Any) -> None:
    """Queue the URLs that this sync has not seen yet."""
    rows = pages_of(source)
    found = rows.filter(url__in=urls)
    existing = set(found.values_list("url", flat=True))
    position = rows.exclude(state=State.UNSEEN).count()
    queued = {**NOT_VISITED, "state": State.QUEUED, "is_linked": True, **fields}
    position += found.filter(Q(state=State.UNSEEN) | Q(is_linked=False)).update(
        **queued, position=position
    )
    new = [url for url in dict.fromkeys(urls) if url not in existing]
    room = max(0, source.max_pages * URLS_PER_PAGE + SPARE_URLS - position)
    if len(new) > room:
        warn_of_limit(source)
    made = (
        SitePage(source=source, url=url, key=url_key(url), position=number, **queued)
        for number, url in enumerate(new[:room], position)
    )
    SitePage.objects.bulk_create(made, batch_size=1000)


def warn_of_limit(source: SiteSource) -> None:
    message = f"Pages were left out, because the page limit is {source.max_pages:,}."
    source.warn("page_limit", message)


def next_page(source: SiteSource) -> SitePage | None:
    """Return the page to fetch next. At the page limit, only known pages are fetched."""
    rows = pages_of(source)
    known = rows.filter(document__isnull=False)
    kept = rows.filter(Q(document__isnull=False) | Q(state=State.FETCHED)).exclude(
        Q(state__in=DROPPED) | Q(is_linked=False) & ~Q(state__in=(State.UNSEEN, State.QUEUED))
    )
    queued = rows.filter(state=State.QUEUED).order_by("-is_sitemap", "position", "url")
    if kept.count() >= source.max_pages:
        queued = queued.filter(
            Q(key__in=known.values("key")) | Q(is_sitemap=True) | Q(is_start=True)
        )
    if page := queued.first():
        return page
    has_unlinked = known.filter(state=State.UNSEEN).update(state=State.QUEUED)
    return next_page(source) if has_unlinked else None


def current_version(page: SitePage) -> dict[str, Any]:
    """Return the page's version if its document still holds that version, or else nothing."""
    intact = Document.objects.filter(digest=page.version.get("digest", "-")).exclude(
        status=Document.Status.FAILED
    )
    is_current = page.document_id and intact.filter(id=page.document_id).exclude(url="").exists()
    return dict(page.version) if is_current else {}


def find_document(source: SiteSource, page: SitePage) -> Document | None:
    """Return the base's document for a page's URL, whoever added it."""
    return next(iter(documents.find_copies(source.base_id, url=page.url)), None)


def store_page(source: SiteSource, page: SitePage, content: bytes, version: dict[str, Any]) -> None:
    """Give the page a document with this content. An unchanged document is not indexed again."""
    document = find_document(source, page) or Document(base_id=source.base_id, is_crawled=True)
    if document.digest != version["digest"] or document.status == Document.Status.FAILED:
        file = documents.File("", content, version["content_type"])
        try:
            with unit_of_work(current_workspace_id()):
                document = documents.save_document(document, url=page.url, file=file, is_sync=True)
        except OverQuota as error:
            page.state, page.reason = State.FAILED, str(error)
            source.warn("over_quota", f"Pages were left out. {error}")
            return
    # The page may have had another spelling of its URL before.
    pages_of(source).filter(document=document).exclude(id=page.id).update(document=None)
    if page.document_id != document.id:
        release_document(page)
    page.document, page.version, page.state = document, version, State.STORED


def release_document(page: SitePage) -> None:
    """Delete the page's document, unless a user added it or another source has it too."""
    if document_id := page.document_id:
        page.document, page.version = None, {}
        SitePage.objects.filter(id=page.id).update(document=None, version={})
        unused = Document.objects.filter(id=document_id, is_crawled=True, site_pages=None)
        if document := unused.first():
            documents.delete_document(document)


def count_pages(source: SiteSource) -> dict[str, int]:
    counts = dict(
        pages_of(source).filter(is_sitemap=False).values_list("state").annotate(Count("id"))
    )
    return {
        "queued": counts.get(State.QUEUED, 0),
        "stored": sum(counts.get(state, 0) for state in READ),
        "skipped": sum(counts.get(state, 0) for state in DROPPED),
        "failed": counts.get(State.FAILED, 0),
    }
