"""End a sync: rule out an outage, and only then replace changed pages and remove missing ones."""

from datetime import timedelta

from django.db.models import Count, Q

from research.models import SiteSource
from research.sites import pages
from research.sites.pages import State, pages_of
from tenants.unit_of_work import database_now

BATCH_SIZE = 10
HOURS_AFTER_FAILURE = 1


def finish_batch(source: SiteSource) -> None:
    """Apply some of a complete crawl's changes, and end the sync if none are left."""
    rows = pages_of(source)
    if not source.is_finishing:
        if problem := _find_outage(source):
            end_sync(source, problem)
            return
        _drop_unlinked_pages(source)
        source.is_finishing = True
    to_release = Q(state__in=pages.DROPPED, document__isnull=False)
    batch = rows.filter(to_release | Q(state=State.FETCHED)).order_by("-state")[:BATCH_SIZE]
    for page in batch:
        if page.state == State.FETCHED:
            pages.store_page(source, page, bytes(page.new_content), page.new_version)
            page.new_content, page.new_version = b"", {}
            page.save()
        else:
            pages.release_document(page)
    if not batch:
        if rows.filter(state=State.QUEUED).exists():
            pages.warn_of_limit(source)
        if failed := rows.filter(state=State.FAILED).order_by("position"):
            first, count = failed[0], len(failed)
            message = f"{count:,} of the pages failed. The first is {first.url}: {first.reason}"
            source.warn("pages_failed", message)
        rows.filter(state__in=(State.UNSEEN, State.QUEUED), document=None).delete()
        end_sync(source)


def end_sync(source: SiteSource, error: str = "", retry_after: float = 0) -> None:
    """End a sync and schedule the next one. The caller saves the source."""
    now, hours = database_now(), source.refresh_hours
    if error:
        unfinished = pages_of(source).filter(state__in=(State.QUEUED, State.FETCHED))
        unfinished.update(state=State.UNSEEN, new_content=b"", new_version={})
    else:
        source.synced_at = now
    source.status = SiteSource.Status.FAILED if error else SiteSource.Status.READY
    source.error, source.robots_origin, source.robots_text = error, "", ""
    pause = max(3600 * (HOURS_AFTER_FAILURE if error else hours), retry_after)
    source.lease_token, source.due_at = None, now + timedelta(seconds=pause) if hours else None


def _find_outage(source: SiteSource) -> str:
    """Fail the pages that were answered with a stand-in. Return a reason if none can be trusted."""
    rows = pages_of(source).filter(is_sitemap=False)
    known = rows.filter(document__isnull=False)
    groups = known.exclude(fingerprint="").values("fingerprint")
    shared = groups.annotate(texts=Count("document__digest", distinct=True)).filter(texts__gt=1)
    alike = rows.filter(fingerprint__in=[each["fingerprint"] for each in shared])
    stand_ins = alike.filter(state__in=(State.FETCHED, State.SKIPPED))
    if _all_got_one_title(source):
        stand_ins = rows.filter(state=State.FETCHED)
    stand_ins.update(
        state=State.FAILED,
        reason="Different pages got the same answer, such as a maintenance or login page.",
        is_temporary=True,
        new_content=b"",
    )
    if known.filter(state__in=pages.READ).exists():
        return ""
    redirected = known.filter(Q(is_temporary=True) | Q(id__in=alike), state=State.REDIRECTED)
    if rows.filter(state=State.FETCHED).exists() and not redirected.exists():
        return ""
    causes = rows.exclude(reason="").order_by("position")
    cause = causes.filter(state=State.FAILED).first() or causes.first()
    return "No page could be read." + (f" {cause.url}: {cause.reason}" if cause else "")


def _all_got_one_title(source: SiteSource) -> bool:
    """Return whether every page changed, and all now have the same new title.

    This finds a maintenance page whose text varies, for example with the time.
    """
    rows = pages_of(source).filter(is_sitemap=False, document__isnull=False)
    if rows.filter(state=State.STORED).exists():
        return False
    changed = rows.filter(state=State.FETCHED)
    old_titles = set(changed.values_list("version__title", flat=True))
    titles = set(changed.values_list("new_version__title", flat=True))
    if len(titles) != 1 or titles & old_titles or changed.count() < 2:
        return False
    # A site whose pages always shared a title may just have been renamed.
    return len(old_titles) > 1 or not changed.exclude(new_version__links=[]).exists()


def _drop_unlinked_pages(source: SiteSource) -> None:
    """Drop the pages that nothing links to, unless a page that failed may link to them."""
    rows = pages_of(source)
    hides_links = Q(is_temporary=True) | Q(is_sitemap=True)
    if not rows.filter(hides_links, state=State.FAILED, is_linked=True).exists():
        rows.filter(is_linked=False, state__in=pages.READ).update(
            state=State.GONE, reason="The page is no longer linked or listed.", new_content=b""
        )
