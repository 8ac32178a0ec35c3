"""Normalize and compare the URLs of pages. Subprocesses import this, so it needs no Django."""

import hashlib
import re
from dataclasses import dataclass

from yarl import URL

from research.sources import TRACKING_PARAMETERS

MAX_LENGTH = 2000

_INDEX_FILE = re.compile(r"/index\.(html?|php)\Z")
_FILE_NAME = re.compile(r"/[^/]*\.(s?html?|xhtml|php|aspx?|jsp|xml|gz|txt|md|pdf|docx)\Z", re.I)


def clean_url(url: str, base: str = "") -> str:
    """Return an absolute URL without its fragment and tracking parameters, or "" if unusable."""
    from w3lib.url import safe_url_string

    try:
        parsed = URL(safe_url_string(str(URL(base).join(URL(url.strip())))))
        if parsed.scheme not in ("http", "https") or not parsed.host or parsed.user:
            return ""
        pairs = parsed.raw_query_string.split("&")
        query = "&".join(e for e in pairs if e and not e.lower().startswith(TRACKING_PARAMETERS))
        cleaned = f"{parsed.origin()}{parsed.raw_path}{'?' if query else ''}{query}"
    except ValueError:
        return ""
    return cleaned if len(cleaned) <= MAX_LENGTH else ""


def url_key(url: str) -> str:
    """Return a digest that all spellings of a page's URL share."""
    from w3lib.url import canonicalize_url

    if cleaned := clean_url(url):
        parsed = URL(canonicalize_url(cleaned), encoded=True)
        path = _INDEX_FILE.sub("", parsed.raw_path).rstrip("/")
        url = f"{_site_of(parsed)}{path}?{parsed.raw_query_string}"
    return hashlib.sha256(url.encode(errors="replace")).hexdigest()


def origin_of(url: str) -> str:
    return str(URL(url).origin())


def _site_of(url: URL) -> str:
    """Return the host and port, which stay the same when a site moves to HTTPS or to `www`."""
    port = "" if url.is_default_port() else url.port
    return f"{(url.raw_host or '').removeprefix('www.')}:{port}"


@dataclass(frozen=True, slots=True)
class CrawlScope:
    """A folder of one site. `path` ends with a slash, so `/docs/` does not cover `/docs-old`."""

    origin: str
    path: str

    @classmethod
    def of(cls, url: str) -> "CrawlScope":
        return cls(origin_of(url), _FILE_NAME.sub("", URL(url).raw_path).rstrip("/") + "/")

    def __str__(self) -> str:
        return self.origin + self.path

    def is_same_site(self, url: str) -> bool:
        return _site_of(URL(url)) == _site_of(URL(self.origin))

    def covers(self, url: str) -> bool:
        return self.is_same_site(url) and f"{URL(url).raw_path}/".startswith(self.path)

    def on_origin(self, url: str) -> str:
        """Respell a URL of this site with the scheme and host that the site uses."""
        return self.origin + URL(url, encoded=True).raw_path_qs
