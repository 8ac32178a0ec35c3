"""A whole site is added and synced in the admin site."""

from playwright.sync_api import expect

from tests.support.servers import status
from tests.support.services.site_server import SiteServer, html


def test_a_source_shows_its_progress_and_its_failed_pages(visit):
    base, page = visit.api.create("/knowledge-bases", name="Site")["id"], visit.new_page()
    with SiteServer() as site:
        site.pages = {"/": html("Home", "a"), "/a": status(403)}
        page.goto(f"/admin/research/knowledgebase/{base}/change/")
        page.get_by_role("link", name="Add a whole site").click()
        page.get_by_label("URL").fill(site.address)
        page.locator("[name=_save]").first.click()
        panel = page.locator("#source-progress")
        expect(panel).to_contain_text("Next sync", timeout=60_000)
        expect(panel).to_contain_text("/a (failed): The server answered 403.")
        site.pages["/a"] = html("Apples")
        page.get_by_role("button", name="Sync now").first.click()
        expect(panel).to_contain_text("2 stored", timeout=60_000)
    visit.api.expect(204, "DELETE", f"/knowledge-bases/{base}")
