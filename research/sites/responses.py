"""Record what a crawl's response means for its page, and queue the URLs that it leads to."""

import hashlib
from typing import Any

from yarl import URL

from research.knowledge.documents import digest_of
from research.knowledge.fetching import FetchFailed
from research.models import SitePage, SiteSource
from research.page_urls import CrawlScope, clean_url, origin_of, url_key
from research.sites import pages
from research.sites.fetching import GONE, REDIRECTS, Response
from research.sites.pages import State, pages_of
from research.sites.parsing import PageInfo
from tenants.unit_of_work import database_now

MAX_REDIRECTS = 5
MAX_WAITING_GROWTH = 256 * 2**10
"""A page that grew by more than this is no maintenance page, so it is stored at once."""
MAX_MAINTENANCE_LENGTH = 1000
MAINTENANCE_HOURS = 20
"""This is less than a day, so that the next daily sync accepts a page that has stayed so."""


def record_response(
    source: SiteSource, page: SitePage, response: Response, info: PageInfo | None
) -> None:
    """Update `page` and `source` without saving them, or raise `FetchFailed`."""
    if response.status in REDIRECTS:
        _follow_redirect(source, page, response)
    elif response.status in GONE:
        reason = f"The server answered {response.status}."
        if page.is_start or page.is_sitemap:
            raise FetchFailed(reason)
        page.state, page.reason = State.GONE, reason
    elif response.status == 304:
        page.state = State.STORED
        page.version.pop("suspect_since", None)
        follow_links(source, page, page.version["links"])
    elif info and info.is_sitemap:
        _follow_sitemap(source, page, info)
    elif page.is_sitemap:
        raise FetchFailed("This is not a sitemap.")
    elif info and response.is_supported:
        _record_content(source, page, response, info)
    else:
        page.state = State.SKIPPED
        page.reason = f"The format {response.content_type or 'of this file'} is not supported."


def follow_links(source: SiteSource, page: SitePage, links: list[str]) -> None:
    """Queue a page's links. A sitemap's source reads only the pages that are listed."""
    if links and page.is_linked and not pages_of(source).filter(is_sitemap=True).exists():
        pages.enqueue(source, _within_scope(source, links))


def _within_scope(source: SiteSource, urls: list[str]) -> list[str]:
    scope = CrawlScope.of(source.scope)
    return [scope.on_origin(url) for url in urls if scope.covers(url)]


def _follow_sitemap(source: SiteSource, page: SitePage, info: PageInfo) -> None:
    scope = CrawlScope.of(source.scope)
    if page.is_start and scope.path == f"{URL(page.url).raw_path}/":
        # A sitemap such as `/docs/sitemap` is a file, although it has no extension.
        scope = CrawlScope(scope.origin, scope.path.rstrip("/").rpartition("/")[0] + "/")
        source.scope = str(scope)
    if info.lists_sitemaps:
        urls = [scope.on_origin(url) for url in info.links if scope.is_same_site(url)]
    else:
        urls = _within_scope(source, info.links)
    if len(urls) < len(info.links):
        source.warn("outside_path", f"The sitemap's entries outside {scope} were left out.")
    if info.has_more_links:
        source.warn("sitemap_too_long", "Only the first 50,000 entries of a sitemap were read.")
    if page.is_start and not urls:
        raise FetchFailed(f"The sitemap lists no pages under {scope}.")
    page.state, page.is_sitemap = State.STORED, True
    pages.enqueue(source, urls, is_sitemap=info.lists_sitemaps)


def _follow_redirect(source: SiteSource, page: SitePage, response: Response) -> None:
    if not (response.location and (target := clean_url(response.location, page.url))):
        raise FetchFailed("The page redirects to an address that is not valid.")
    if page.is_start:
        source.scope = str(_scope_after_redirect(source, target))
    scope, is_temporary = CrawlScope.of(source.scope), response.status not in (301, 308)
    is_inside = scope.is_same_site(target) if page.is_sitemap else scope.covers(target)
    if not is_inside and (page.is_sitemap or (is_temporary and page.document_id)):
        raise FetchFailed(f"The page redirects to {target}, which is outside {scope}.")
    if is_inside:
        target = scope.on_origin(target)
        loops = pages_of(source).filter(url=target, state=State.REDIRECTED, is_start=True)
        if target == page.url or page.redirects >= MAX_REDIRECTS or (page.is_start and loops):
            raise FetchFailed("The server redirects too many times.")
        if page.is_linked:
            inherited = {"is_start": page.is_start, "is_sitemap": page.is_sitemap}
            pages.enqueue(source, [target], redirects=page.redirects + 1, **inherited)
    page.state, page.reason = State.REDIRECTED, f"The page redirects to {target}."
    page.fingerprint = hashlib.sha256(target.partition("?")[0].encode()).hexdigest()
    page.is_temporary = is_temporary


def _scope_after_redirect(source: SiteSource, target: str) -> CrawlScope:
    """Return the scope for a redirect of the source's own URL, or raise `FetchFailed`."""
    given, found = CrawlScope.of(source.url), CrawlScope.of(target)
    for scope in (given, CrawlScope.of(source.scope)):
        if scope.covers(target):
            return CrawlScope(found.origin, scope.path)
    is_new = not pages_of(source).filter(document__isnull=False).exists()
    is_wider = given.is_same_site(target) and given.path.startswith(found.path)
    if url_key(given.on_origin(target)) == url_key(source.url) or (is_new and not is_wider):
        return found
    raise FetchFailed(f"It redirects to {target}. If the site has moved, change the source's URL.")


def _record_content(source: SiteSource, page: SitePage, response: Response, info: PageInfo) -> None:
    if info.is_login:
        raise FetchFailed("The page asks for a password.")
    links = _within_scope(source, info.links)
    version: dict[str, Any] = {
        **response.validators,
        "digest": digest_of(response.content),
        "content_type": response.content_type,
        "links": links,
        "title": info.title,
        "length": info.length,
    }
    document = pages.find_document(source, page)
    is_changed = document is None or document.digest != version["digest"]
    page.fingerprint = info.fingerprint if is_changed else ""
    if is_changed and _may_be_maintenance(page, version):
        now = database_now().timestamp()
        if now - page.version.setdefault("suspect_since", now) < MAINTENANCE_HOURS * 3600:
            page.state, page.is_temporary = State.FAILED, True
            page.reason = (
                "The page has lost most of its text or links, like a maintenance page. "
                f"It is accepted if it stays so for {MAINTENANCE_HOURS} hours."
            )
            follow_links(source, page, page.version["links"])
            return
    follow_links(source, page, links)
    if reason := _reason_to_skip(source, page, info):
        page.state, page.reason = State.SKIPPED, reason
        return
    # A page that is new to a known site may be the maintenance page that a redirect leads to.
    alike = pages_of(source).filter(state=State.FETCHED, fingerprint=info.fingerprint)
    is_doubtful = (
        document.digest if document else (page.redirects and source.synced_at) or alike.exists()
    )
    most_bytes = MAX_WAITING_GROWTH + (document.size if document else 0)
    if is_changed and is_doubtful and len(response.content) <= most_bytes:
        if document and not page.document_id:
            pages_of(source).filter(document=document).update(document=None)
            page.document = document
        page.state, page.new_content, page.new_version = State.FETCHED, response.content, version
    else:
        pages.store_page(source, page, response.content, version)


def _may_be_maintenance(page: SitePage, new: dict[str, Any]) -> bool:
    """Return whether a page has lost most of its text or of its links.

    If such a page were accepted, every page that only it links to would be removed too.
    """
    if not (page.document_id and (old := page.version)):
        return False
    is_short = new["length"] <= MAX_MAINTENANCE_LENGTH
    if is_short and 5 * new["length"] < old.get("length", 0):
        return True
    before, now = (set(each["links"]) - {page.url} for each in (old, new))
    # A site that was reorganized has other links, but about as many.
    lost_links = len(before) >= max(1, 2 * len(now), 5 * len(before & now))
    return lost_links and (is_short or new["title"] != old["title"])


def _reason_to_skip(source: SiteSource, page: SitePage, info: PageInfo) -> str:
    if info.noindex:
        return "The page is marked noindex."
    others = pages_of(source).exclude(id=page.id)
    if twin := others.filter(key=page.key, state__in=pages.READ, is_linked=True).first():
        return f"The page is the same as {twin.url}."
    canonical = next(iter(_within_scope(source, [info.canonical] if info.canonical else [])), "")
    if not canonical or url_key(canonical) == page.key:
        return ""
    # A broken template names the home page as every page's canonical URL.
    is_home = url_key(canonical) in (url_key(source.scope), url_key(origin_of(canonical)))
    if is_home and URL(canonical).path.rstrip("/") != URL(page.url).path.rstrip("/"):
        return ""
    if others.filter(state__in=(*pages.DROPPED, State.FAILED), url=canonical).exists():
        return ""
    if page.is_linked:
        pages.enqueue(source, [canonical])
    return f"The page's canonical URL is {canonical}."
