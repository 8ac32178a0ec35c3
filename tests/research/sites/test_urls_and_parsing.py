"""Tests of how a crawl compares URLs, and reads pages, sitemaps and robots.txt."""

import gzip

import pytest

from research.page_urls import CrawlScope, clean_url, url_key
from research.parsers.protocol import Unreadable
from research.sites import parsing
from tests.support.services.site_server import html, sitemap

SITE = "https://site.example"


def inspect(page, *headers):
    content = page.encode() if isinstance(page, str) else page
    return parsing.inspect_page(f"{SITE}/docs/", content, "text/html", list(headers), True)


def test_the_spellings_of_a_url_share_a_key():
    same = ["/é/?a=1&b=2", "/%c3%a9?b=2&a=1#top", "/x/../é/index.html?utm_source=z&a=1&b=2"]
    urls = [*(SITE + path for path in same), "http://WWW.site.example:80/é?a=1&b=2"]
    assert len(set(map(url_key, urls))) == 1
    different = ["/a", "/A", "/a?page=2", "/a?page=3", ":8443/a", "/a/b"]
    assert len({url_key(SITE + path) for path in different}) == len(different)
    for unusable in (
        "mailto:a@site.example",
        "javascript:go()",
        "http://[",
        "http://u:p@a.example",
    ):
        assert clean_url(unusable, SITE) == ""


def test_a_scope_is_a_folder_of_one_site():
    for start in ("/docs", "/docs/", "/docs/index.html", "/docs/sitemap.xml.gz", "/docs?x=1"):
        scope = CrawlScope.of(SITE + start)
        inside = ["/docs", "/docs/a/b.pdf", "http://www.site.example/docs/a"]
        outside = ["/", "/docs-old", "/docs/../a", "/docs/%2e%2e/a", "//a.site.example/docs/"]
        assert [e for e in inside + outside if scope.covers(clean_url(e, SITE))] == inside


def test_links_and_directives_are_read():
    page = html("A", "a#x", "a", "logo.png", "b c.pdf", head='<base href="/v2/">')
    assert inspect(page).links == [f"{SITE}/v2/a", f"{SITE}/v2/b%20c.pdf"]
    hidden = inspect(html("A", "a", head='<meta name="ROBOTS" content="NoIndex, nofollow">'))
    assert (hidden.noindex, hidden.links) == (True, [])
    headers = ["noindex", "manyroom: none", "otherbot: noindex", "max-image-preview: none"]
    assert [inspect(page, each).noindex for each in headers] == [True, True, False, False]
    rules = "User-agent: *\nDisallow: /\n\nUser-agent: Manyroom\nDisallow: /*.pdf$\nCrawl-delay: 7"
    assert parsing.check_robots(rules, f"{SITE}/a") == (True, 7)
    assert parsing.check_robots(rules, f"{SITE}/a.pdf") == (False, 7)


def test_a_bad_sitemap_is_refused_with_the_cause(monkeypatch):
    monkeypatch.setattr(parsing, "MAX_SITEMAP_BYTES", 1000)
    whole = sitemap(f"{SITE}/a")
    causes = {
        whole[:-5]: "not valid XML",
        sitemap(): "no pages",
        gzip.compress(whole)[:20]: "damaged",
    }
    for content, cause in (causes | {gzip.compress(b" " * 2000): "larger"}).items():
        with pytest.raises(Unreadable, match=cause):
            inspect(content)
