"""Parse pages, sitemaps and robots.txt. This runs in a subprocess, without Django."""

import gzip
import hashlib
import io
import mimetypes
import re
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any

from yarl import URL

from research.page_urls import clean_url
from research.parsers.extensions import BY_EXTENSION
from research.parsers.protocol import Unreadable
from tenants.lib.text import decode_text, sanitize_for_postgres

ROBOT_NAME = "manyroom"
MAX_LINKS = 50_000
MAX_SITEMAP_BYTES = 50 * 2**20
MAX_LOGIN_PAGE_CHARACTERS = 500

_SITEMAP_ROOT = re.compile(rb"<(\w+:)?(urlset|sitemapindex)[\s>/]")
_ASSET_TYPES = ("image/", "audio/", "video/", "font/", "text/css", "text/javascript")


@dataclass(slots=True)
class PageInfo:
    links: list[str] = field(default_factory=list)
    """The links to follow, or a sitemap's entries."""
    has_more_links: bool = False
    is_sitemap: bool = False
    lists_sitemaps: bool = False
    canonical: str = ""
    noindex: bool = False
    is_login: bool = False
    title: str = ""
    fingerprint: str = ""
    length: int = 0
    """The characters of an HTML page's text, or the bytes of another file."""


def check_robots(robots_text: str, url: str) -> tuple[bool, float]:
    """Return whether robots.txt allows a URL, and its `Crawl-delay` in seconds."""
    from protego import Protego

    rules = Protego.parse(robots_text)
    return rules.can_fetch(url, ROBOT_NAME), rules.crawl_delay(ROBOT_NAME) or 0


def inspect_page(
    url: str, content: bytes, content_type: str, robots_headers: list[str], may_be_sitemap: bool
) -> PageInfo:
    """Return what a crawl needs to know about a response, or raise `Unreadable`."""
    head = content[:4096].lstrip().lower()
    is_html = head.startswith((b"<!doctype html", b"<html"))
    if may_be_sitemap and not is_html:
        if content.startswith(b"\x1f\x8b"):
            return _read_sitemap(url, _unzip(content))
        if _SITEMAP_ROOT.search(head) and head.lstrip(b"\xef\xbb\xbf").startswith(b"<"):
            return _read_sitemap(url, content)
    info = PageInfo(fingerprint=hashlib.sha256(content).hexdigest(), length=len(content))
    directives = _directives(filter(_is_for_us, robots_headers))
    if "html" in content_type.lower() or (is_html and not content_type.startswith("text/")):
        directives |= _read_html(info, url, decode_text(content, content_type, url))
    info.noindex = bool(directives & {"noindex", "none"})
    if directives & {"nofollow", "none"}:
        info.links = []
    return info


def _is_for_us(header: str) -> bool:
    """An `X-Robots-Tag` header can begin with the name of the one robot that it addresses."""
    named = re.match(r"\s*(?!max-|unavailable_after)([\w-]+)\s*:", header.lower())
    return not named or named[1] == ROBOT_NAME


def _directives(values: Iterable[str]) -> set[str]:
    parts = (part for value in values for part in value.lower().split(","))
    # The `none` of `max-image-preview: none` is a value, not a directive.
    unnamed = (part.strip().removeprefix(f"{ROBOT_NAME}:") for part in parts)
    return {word for part in unnamed if ":" not in part for word in part.split()}


def _read_html(info: PageInfo, url: str, text: str) -> set[str]:
    """Fill in `info`, and return the page's directives for robots."""
    from lxml import etree

    parser = etree.HTMLParser(encoding="utf-8", huge_tree=True, remove_comments=True)
    root: Any = etree.fromstring(text.encode(errors="replace") or b" ", parser)
    if root is None:
        return set()
    base = clean_url(root.xpath("string(//base/@href)"), url) or url
    targets = []
    for element in root.iter("a", "area", "frame", "iframe", "link", "meta"):
        relations = element.get("rel", "").lower().split()
        if element.tag == "link":
            if "canonical" in relations and not info.canonical:
                info.canonical = clean_url(element.get("href", ""), base)
        elif element.tag == "meta":
            if element.get("http-equiv", "").lower() == "refresh":
                targets += re.findall(r"(?i)url\s*=\s*['\"]?([^'\"]+)", element.get("content", ""))
        elif "nofollow" not in relations and (target := element.get("href") or element.get("src")):
            targets.append(target)
    _set_links(info, targets, base)
    etree.strip_elements(root, "script", "style", "template", with_tail=False)
    visible = " ".join(" ".join(root.itertext()).split())
    info.length = len(visible)
    info.title = sanitize_for_postgres(root.xpath("normalize-space(//title)")[:200])
    if visible:  # A maintenance page may quote the path that was asked for.
        path = URL(url).path
        without_path = visible if path == "/" else visible.replace(path, "")
        info.fingerprint = hashlib.sha256(without_path.encode()).hexdigest()
    has_password = any(each.get("type", "").lower() == "password" for each in root.iter("input"))
    info.is_login = has_password and len(visible) < MAX_LOGIN_PAGE_CHARACTERS
    tags = (e for e in root.iter("meta") if e.get("name", "").lower() in ("robots", ROBOT_NAME))
    return _directives(each.get("content", "") for each in tags)


def _unzip(content: bytes) -> bytes:
    try:
        return gzip.GzipFile(fileobj=io.BytesIO(content)).read(MAX_SITEMAP_BYTES + 1)
    except (OSError, EOFError, zlib.error):
        raise Unreadable("The compressed sitemap is damaged.") from None


def _read_sitemap(url: str, content: bytes) -> PageInfo:
    from lxml import etree

    if len(content) > MAX_SITEMAP_BYTES:
        raise Unreadable(f"The sitemap is larger than {MAX_SITEMAP_BYTES >> 20} MiB.")
    parser = etree.XMLParser(resolve_entities=False, no_network=True)
    try:
        root = etree.fromstring(content.lstrip(), parser)
    except etree.XMLSyntaxError:
        raise Unreadable("The sitemap is not valid XML.") from None
    info = PageInfo(is_sitemap=True, lists_sitemaps=etree.QName(root).localname == "sitemapindex")
    _set_links(info, [each.text for each in root.iterfind("*/{*}loc") if each.text], url)
    if not info.links:
        raise Unreadable("The sitemap lists no pages.")
    return info


def _set_links(info: PageInfo, targets: list[str], base: str) -> None:
    distinct = list(dict.fromkeys(each.partition("#")[0] for each in targets))
    urls = (clean_url(each, base) for each in distinct[:MAX_LINKS] if each)
    info.links = list(dict.fromkeys(url for url in urls if url and not _is_asset(url)))
    info.has_more_links = len(distinct) > MAX_LINKS


def _is_asset(url: str) -> bool:
    extension = PurePosixPath(URL(url).path).suffix.lower()
    media_type = mimetypes.types_map.get(extension, "")
    return extension not in BY_EXTENSION and media_type.startswith(_ASSET_TYPES)
