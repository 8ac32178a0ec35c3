"""Sync a source in the background. Each claim sends at most one request, and commits its result.

The pause between two requests is the row's due time, so a waiting crawl holds no worker's slot.
"""

from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import Any
from uuid import UUID

from research import subprocesses
from research.knowledge.documents import lock_base
from research.knowledge.fetching import FetchFailed
from research.models import Document, SitePage, SiteSource
from research.page_urls import CrawlScope, clean_url, origin_of
from research.parsers.protocol import Unreadable
from research.sites import pages
from research.sites.actions import delete_batch
from research.sites.fetching import Response, fetch_page, fetch_robots
from research.sites.finishing import end_sync, finish_batch
from research.sites.pages import State, pages_of
from research.sites.parsing import PageInfo, check_robots, inspect_page
from research.sites.responses import follow_links, record_response
from tenants.jobs.event_loop import in_bulk_thread
from tenants.jobs.executor import Job
from tenants.jobs.failures import lock_unclaimed
from tenants.jobs.leases import Claim, acquire_lease, is_due
from tenants.jobs.wakeups import wake
from tenants.lib.retry import backoff_seconds
from tenants.queries.compiled import save
from tenants.unit_of_work import database_now, unit_of_work

DELAY_SECONDS = 0.25
MAX_TRIES = 3
MAX_FAILURES_IN_A_ROW = 25
MAX_PAUSE_SECONDS = 3600
MAX_RETRY_AFTER_SECONDS = 7 * 86_400
MAX_PENDING_DOCUMENTS = 10
"""A crawl pauses while this many of its documents wait, so an upload never waits behind more."""

_PROGRESS = (
    *("status", "error", "warnings", "synced_at", "scope", "is_finishing", "failures_in_a_row"),
    *("robots_origin", "robots_text", "lease_token", "due_at"),
)


def claim_crawl_step(source_id: UUID) -> Job | None:
    source = SiteSource.objects.select_for_update(no_key=True).filter(id=source_id).first()
    if source is None or not is_due(source):
        return None
    if source.status == SiteSource.Status.DELETING:
        claim = acquire_lease(source)
        return Job(claim, partial(_commit_locked, claim, source, partial(delete_batch, source)))
    has_crashed = source.lease_token is not None
    if source.status != SiteSource.Status.SYNCING:
        _begin(source)
    waiting = pages_of(source).filter(document__status=Document.Status.PENDING, document__tries=0)
    if waiting.count() >= MAX_PENDING_DOCUMENTS:
        _save_progress(source, pause=1)
        return None
    page = None if source.is_finishing else pages.next_page(source)
    if page and has_crashed:
        page.tries += 1
        save(page, "tries")
    claim = acquire_lease(source, *_PROGRESS[:-2])
    step = _Step(claim, source, page, pages.current_version(page) if page else {})
    return Job(claim, step.run)


def give_up_source(source_id: UUID, reason: str) -> None:
    if source := lock_unclaimed(SiteSource, source_id):
        is_deleting = source.status == SiteSource.Status.DELETING
        end_sync(source, reason)
        if is_deleting:
            source.error, source.due_at = f"Its deletion failed, so delete it again. {reason}", None
        save(source, *_PROGRESS)


async def _commit_locked(claim: Claim, source: SiteSource, write: Callable[[], None]) -> None:
    """Call `write` under the base's lock and the source's lease."""

    def locked() -> None:
        lock_base(source.base_id)
        claim.renew()
        write()

    await in_bulk_thread(claim.context.workspace_id, unit_of_work(claim.context)(locked))


def _begin(source: SiteSource) -> None:
    start = clean_url(source.url)
    source.status, source.error, source.warnings = SiteSource.Status.SYNCING, "", []
    source.is_finishing, source.failures_in_a_row, source.robots_origin = False, 0, ""
    given = CrawlScope.of(start)
    if not source.scope or given.covers(source.scope):  # Its redirects are followed afresh.
        source.scope = str(given)
    pages_of(source).filter(document=None).delete()
    pages_of(source).update(**pages.NOT_VISITED, state=State.UNSEEN, is_linked=False)
    pages.enqueue(source, [start], is_start=True)


def _save_progress(source: SiteSource, pause: float) -> None:
    if source.status == SiteSource.Status.SYNCING:
        source.lease_token, source.due_at = None, database_now() + timedelta(seconds=pause)
        wake(source)
    save(source, *_PROGRESS)


class _Step:
    def __init__(
        self, claim: Claim, source: SiteSource, page: SitePage | None, version: dict[str, Any]
    ) -> None:
        self.claim, self.source, self.page, self.version = claim, source, page, version
        self.pause = 0.0

    async def run(self) -> None:
        if (page := self.page) is None:
            await self._commit(finish_batch, self.source)
            return
        try:
            await self._visit(page)
        except FetchFailed as error:
            await self._commit(self._fail, page, error)
        except (Unreadable, subprocesses.SubprocessFailed) as error:
            await self._commit(self._fail, page, FetchFailed(str(error)))

    async def _visit(self, page: SitePage) -> None:
        source, call = self.source, subprocesses.indexing_pool.call
        may_be_sitemap = page.is_start or page.is_sitemap
        if page.tries >= MAX_TRIES:
            raise FetchFailed("The worker stopped several times while it fetched this page.")
        if not (may_be_sitemap or CrawlScope.of(source.scope).covers(page.url)):
            await self._commit(self._skip, page, f"The page is outside {source.scope}.")
            return
        self.pause = DELAY_SECONDS
        origin = origin_of(page.url)
        needs_robots = source.robots_origin != origin
        if needs_robots:
            source.robots_text, source.robots_origin = await fetch_robots(origin), origin
        is_allowed, delay = True, 0.0
        if source.robots_text:
            is_allowed, delay = await call(check_robots, source.robots_text, page.url)
        self.pause = min(max(DELAY_SECONDS, delay), MAX_PAUSE_SECONDS)
        if needs_robots:
            await self._commit(lambda: None)
        elif not is_allowed:
            self.pause = 0
            source.warn("robots_txt", "Pages were left out, because robots.txt forbids them.")
            if may_be_sitemap:
                raise FetchFailed("The site's robots.txt forbids this page.")
            await self._commit(self._skip, page, "The site's robots.txt forbids this page.")
        else:
            response, info = await fetch_page(page.url, self.version, may_be_sitemap), None
            if response.status == 200 and (response.is_supported or may_be_sitemap):
                body = (response.content, response.content_type, response.robots_headers)
                info = await call(inspect_page, page.url, *body, may_be_sitemap)
            await self._commit(self._record, page, response, info)

    async def _commit(self, write: Callable[..., None], *arguments: Any) -> None:
        """Call `write` under the base's lock and the lease, and schedule the next step."""

        def locked() -> None:
            self.source.refresh_from_db(fields=["refresh_hours", "max_pages"])
            if self.page:  # A user may have deleted the document in the meantime.
                self.page.refresh_from_db(fields=["document"])
            write(*arguments)
            if self.page:
                self.page.save()
            _save_progress(self.source, self.pause)

        await _commit_locked(self.claim, self.source, locked)

    def _record(self, page: SitePage, response: Response, info: PageInfo | None) -> None:
        self.source.failures_in_a_row, page.reason = 0, ""
        record_response(self.source, page, response, info)

    def _skip(self, page: SitePage, reason: str) -> None:
        page.state, page.reason = State.SKIPPED, reason

    def _fail(self, page: SitePage, error: FetchFailed) -> None:
        source, wait = self.source, min(error.retry_after, MAX_RETRY_AFTER_SECONDS)
        page.tries, page.reason = page.tries + 1, str(error)
        self.pause = max(self.pause, wait)
        if error.retryable and page.tries < MAX_TRIES and wait <= MAX_PAUSE_SECONDS:
            self.pause = max(self.pause, backoff_seconds(page.tries))
            return
        page.state, page.is_temporary = State.FAILED, error.retryable
        source.failures_in_a_row += error.retryable
        if page.is_start:
            end_sync(source, f"{page.url} could not be read. {error}", wait)
        elif wait > MAX_PAUSE_SECONDS:
            end_sync(source, f"The site asked for a pause of over an hour. {error}", wait)
        elif source.failures_in_a_row >= MAX_FAILURES_IN_A_ROW:
            end_sync(source, f"{MAX_FAILURES_IN_A_ROW} pages in a row failed. {error}", wait)
        else:
            follow_links(source, page, page.version.get("links", []))
