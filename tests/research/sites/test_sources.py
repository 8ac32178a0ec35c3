"""Tests of crawling a site, and of keeping its documents in sync."""

import gzip
import itertools
from datetime import UTC, datetime, timedelta

import pytest

from research import subprocesses
from research.knowledge.documents import default_title
from research.knowledge.folder_import import known_files
from research.models import Document, SitePage, SiteSource
from research.sites import actions, crawl, responses
from tenants.context import COMMAND_LINE
from tenants.workspaces.actions import change_workspace
from tenants.workspaces.placement import move_workspace
from tests.support.archives import import_as_tenant, workspace_command
from tests.support.races import run_concurrently
from tests.support.servers import status
from tests.support.services.site_server import SiteServer, html, sitemap


@pytest.fixture
def site(monkeypatch):
    async def in_this_process(work, *arguments):
        return work(*arguments)

    monkeypatch.setattr(subprocesses.indexing_pool, "call", in_this_process)
    monkeypatch.setattr(crawl, "DELAY_SECONDS", 0)
    monkeypatch.setattr(crawl, "backoff_seconds", lambda tries: 0)
    with SiteServer() as server:
        yield server


class Source:
    def __init__(self, tenant, base, site, start, **settings):
        self.tenant, self.base, self.site = tenant, base, site
        sources = f"/knowledge-bases/{base}/sources"
        made = tenant.create(sources, url=site.address + start, **settings)
        self.path = f"{sources}/{made['id']}"
        tenant.work()

    def sync(self):
        self.site.requests.clear()
        self.tenant.expect(202, "POST", f"{self.path}/sync")
        self.tenant.work()
        return self.get()

    def get(self):
        return self.tenant.get(self.path)

    def warnings(self):
        return {each["code"] for each in self.get()["warnings"]}

    def titles(self):
        return sorted(each["title"] for each in self.tenant.documents(self.base))


def test_a_site_is_crawled_under_its_path_and_kept_in_sync(tenant, base, site):
    links = ["a?utm_source=x#top", "index.html", "moved", "print", "secret", "hidden", "broken"]
    site.pages = {
        "/robots.txt": b"User-agent: *\nDisallow: /docs/secret",
        "/docs": status(301, Location="/docs/"),
        "/docs/": html("Home", *links, "/docs-old", "notes.txt", "away"),
        "/docs/index.html": html("Home"),
        "/docs/a": html("Apples", "b", "c"),
        "/docs/b": html("Bananas", "d"),
        "/docs/c": html("Cherries"),
        "/docs/d": html("Dates"),
        "/docs/moved": status(301, Location="/docs/a"),
        "/docs/away": status(302, Location="/docs-old"),
        "/docs/print": html("Print", head='<link rel="canonical" href="a">'),
        "/docs/hidden": html("Hidden", head='<meta name="robots" content="noindex">'),
        "/docs/broken": status(403),
        "/docs/notes.txt": b"Notes on walnuts",
    }
    source, notes = Source(tenant, base, site, "/docs"), f"{site.address}/docs/notes.txt"
    assert source.titles() == ["Apples", "Bananas", "Cherries", "Dates", "Home", "notes.txt"]
    assert sorted(site.requests) == sorted(site.pages)
    assert source.get()["pages"] == {"queued": 0, "stored": 6, "skipped": 7, "failed": 1}
    assert source.warnings() == {"robots_txt", "pages_failed"}
    (failed,) = tenant.all(f"{source.path}/pages?state=failed")
    assert failed["reason"] == "The server answered 403."
    assert tenant.search(base, "walnuts")[0]["url"] == notes
    with tenant.unit():
        assert known_files(base) == {}  # These are the documents that `--prune` may delete.

    before = {each["title"]: each for each in tenant.documents(base)}
    site.pages |= {"/docs/b": html("Blueberries", "e"), "/docs/e": html("Elder"), "/docs/c": None}
    tenant.work_after(24 * 3600 + 5)
    assert source.titles() == ["Apples", "Blueberries", "Elder", "Home", "notes.txt"]
    after = {each["title"]: each for each in tenant.documents(base)}
    assert after["Blueberries"]["id"] == before["Bananas"]["id"]
    assert after["Apples"]["indexed_at"] == before["Apples"]["indexed_at"]
    assert {"/docs/", "/docs/a"} <= set(site.unchanged)


def test_an_outage_changes_nothing(tenant, base, site):
    site.pages = {"/": html("Home", "a", "b"), "/a": html("A"), "/b": html("B")}
    source, numbers = Source(tenant, base, site, "/"), itertools.count()
    before = tenant.documents(base)

    def page(text):
        return status(200, text.encode(), Content_Type="text/html")

    def redirects(exchange):
        behaviour = (
            page(html("Down")) if exchange.path == "/down" else status(302, Location="/down")
        )
        behaviour(exchange)

    def varies(exchange):
        page(f"<title>Down</title><a href=/>Home</a> Request {next(numbers)}")(exchange)

    login = html("Log in", head='<input type="password">')
    for outage in (status(503), status(404), html("Down", "help"), login, redirects, varies):
        site.everything = outage
        result = source.sync()
        assert (result["status"], tenant.documents(base)) == ("failed", before), result
    site.everything, site.pages["/robots.txt"] = None, status(500)
    assert "robots.txt" in source.sync()["error"] and set(site.requests) == {"/robots.txt"}
    site.pages |= {"/robots.txt": status(403), "/": html("Home", "a"), "/a": status(500)}
    assert source.sync()["status"] == "ready" and source.titles() == ["A", "B", "Home"]


def test_a_page_that_loses_its_text_or_links_is_accepted_later(tenant, base, site, monkeypatch):
    home = html("Home", "a")
    site.pages = {"/": home, "/a": html("Apples are red. " * 20)}
    source = Source(tenant, base, site, "/")
    before = tenant.documents(base)
    homes = [{"/": html("Home")}, {"/": html("We are upgrading. " * 100)}]
    for change in (*homes, {"/": home, "/a": html("A")}):
        site.pages |= change
        assert source.sync()["pages"]["failed"] == 1 and tenant.documents(base) == before
    assert ["suspect_since" in each.version for each in tenant.rows(SitePage)].count(True) == 1
    monkeypatch.setattr(responses, "MAINTENANCE_HOURS", 0)
    assert source.sync()["warnings"] == [] and tenant.search(base, "apples") == []


def test_a_sitemap_index_is_read_up_to_the_page_limit(tenant, base, site):
    def listing(*names):
        return gzip.compress(sitemap(*(f"{site.address}/{name}" for name in names)))

    site.pages = {f"/{name}": html(name, "unlisted") for name in "abc"}
    index = sitemap(f"{site.address}/maps/1.xml.gz", root="sitemapindex", entry="sitemap")
    site.pages |= {"/sitemap.xml": index, "/maps/1.xml.gz": listing(*"abc")}
    source = Source(tenant, base, site, "/sitemap.xml", max_pages=2)
    assert (source.titles(), source.warnings()) == (["a", "b"], {"page_limit"})
    site.pages["/maps/1.xml.gz"] = listing()
    assert source.sync()["warnings"] and source.titles() == ["a", "b"]
    site.pages["/maps/1.xml.gz"] = listing(*"bc")
    assert source.sync()["warnings"] == [] and source.titles() == ["b", "c"]
    assert "/unlisted" not in site.requests


def test_a_crawl_waits_as_the_site_asks_and_stops_at_the_quota(tenant, base, site):
    def pause():
        (row,) = tenant.rows(SiteSource)
        assert row.lease_token is None
        return round((row.due_at - datetime.now(UTC)) / timedelta(seconds=100))

    site.pages = {
        "/robots.txt": b"User-agent: *\nCrawl-delay: 100",
        "/": status(429, Retry_After=900),
    }
    source = Source(tenant, base, site, "/")
    assert (site.requests, pause()) == (["/robots.txt"], 1)
    tenant.work_after(105)
    assert source.sync()["status"] == "syncing" and (site.requests, pause()) == ([], 9)
    change_workspace(tenant.workspace.id, COMMAND_LINE, stored_bytes=10)
    site.pages["/"] = html("Home")
    tenant.work_after(905)
    tenant.work_after(105)
    assert (source.get()["status"], source.warnings()) == ("failed", {"over_quota"})
    assert source.titles() == []


def test_a_url_is_stored_once_and_goes_with_its_last_source(tenant, base, site, monkeypatch):
    site.pages = {"/": html("Home", "x/", "own"), "/x/": html("X"), "/own": html("Own")}
    site.pages["/old"] = status(301, Location="/own")
    own = f"{site.address}/own"
    added = run_concurrently(*[lambda: tenant.add_document(base, url=own)] * 2)
    assert added[0] == added[1]
    whole, part = Source(tenant, base, site, "/"), Source(tenant, base, site, "/x/")
    assert whole.titles() == ["Home", "Own", "X"]
    again = {"url": f"{site.address}/x#top"}
    assert tenant.refusal(400, "POST", f"/knowledge-bases/{base}/sources", again)["field"] == "url"
    path = f"/knowledge-bases/{base}/documents"
    assert tenant.refusal(409, "PUT", f"{path}/{added[0]}", again)["code"] == "duplicate_url"

    monkeypatch.setattr(actions, "DELETION_BATCH_SIZE", 1)
    tenant.expect(204, "DELETE", whole.path)
    assert len(tenant.rows(SiteSource, status="deleting")) == 1
    for method in ("GET", "DELETE"):
        tenant.refusal(404, method, whole.path)
    tenant.work()
    assert len(tenant.rows(SiteSource)) == 1
    assert part.titles() == ["Own", "X"]
    tenant.expect(204, "DELETE", part.path)
    tenant.work()
    assert part.titles() == ["Own"] and tenant.rows(SitePage) == []

    with tenant.unit():  # An earlier release stored duplicates, without keys.
        older = Document.objects.create(base_id=base, title="Older", url=own, status="ready")
    assert tenant.add_document(base, url=f"{own}?utm_medium=mail#top") == str(older.id)
    redirected = tenant.add_document(base, url=f"{site.address}/old")
    tenant.work()
    assert "already has" in tenant.get(f"{path}/{redirected}")["error"]


def test_a_crawl_follows_a_site_to_its_new_host_and_survives_a_move(tenant, base, site):
    site.pages = {"/docs/": html("Home", "a"), "/docs/a": html("A"), "/": html("Outside")}
    with SiteServer() as old:
        old.pages["/docs"] = status(301, Location=f"{site.address}/docs/")
        site.pages["/robots.txt"] = b"User-agent: *\nCrawl-delay: 100"
        source = Source(tenant, base, old, "/docs")
        tenant.work_after(105)
        move_workspace(tenant.workspace, tenant.slug)
        for _ in range(2):
            tenant.work_after(105)
        assert (source.get()["status"], source.titles()) == ("ready", ["A", "Home"])
        assert site.requests == ["/robots.txt", "/docs/", "/docs/a"]
        old.pages["/docs"] = status(302, Location="/")
        assert "change the source's URL" in source.sync()["error"]
        assert source.titles() == ["A", "Home"]


def test_an_imported_source_is_synced_on_its_schedule(tenant, base, site, tmp_path):
    site.pages["/"] = html("Before")
    Source(tenant, base, site, "/", refresh_hours=1)
    workspace_command("export", tenant.slug, tmp_path / "archive")
    workspace_command("delete", tenant.slug, "--yes")
    copy, site.pages["/"] = import_as_tenant(tmp_path / "archive", tenant.slug), html("After")
    copy.work_after(3605)
    assert [each["title"] for each in copy.documents(base)] == ["After"]


def test_a_fetched_file_without_a_title_is_named_by_its_file_name():
    for path, content_type, title in [
        ("/a/Price%20list.pdf?v=2", "application/pdf", "Price list.pdf"),
        ("/get.php?id=2", "application/pdf", None),
        ("/download/2", "application/pdf", None),
        ("/a/index.html", "text/html", None),
    ]:
        url = f"https://example.com{path}"
        document = Document(workspace_id=None, created_at=None, url=url, content_type=content_type)
        assert default_title(document) == (title or url)
