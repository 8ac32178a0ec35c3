"""A strict web site on loopback, for crawls."""

import hashlib

from tests.support.servers import Server


def html(text, *links, head=""):
    anchors = "".join(f'<a href="{link}"></a>' for link in links)
    return (
        f"<html><head><title>{text}</title>{head}</head><body><p>{text}</p>{anchors}</body></html>"
    )


def sitemap(*urls, root="urlset", entry="url"):
    entries = "".join(f"<{entry}><loc>{url}</loc></{entry}>" for url in urls)
    namespace = "http://www.sitemaps.org/schemas/sitemap/0.9"
    return f'<?xml version="1.0"?><{root} xmlns="{namespace}">{entries}</{root}>'.encode()


class SiteServer(Server):
    """Serves `pages`: HTML as text, any other file as bytes, or a behaviour. It supports ETags."""

    def __init__(self):
        super().__init__()
        self.pages, self.requests, self.unchanged = {}, [], []
        self.everything = None
        """If set, this answers every request but the one for robots.txt."""

    def answer(self, exchange):
        self.requests.append(exchange.path)
        page = self.pages.get(exchange.path)
        if self.everything and exchange.path != "/robots.txt":
            page = self.everything
        if exchange.command != "GET" or exchange.headers["User-Agent"] != "Manyroom":
            exchange.reply(400)
        elif page is None:
            exchange.reply(404)
        elif callable(page):
            page(exchange)
        else:
            kind = "text/html" if isinstance(page, str) else "application/octet-stream"
            body = page.encode() if isinstance(page, str) else page
            etag = f'"{hashlib.sha256(body).hexdigest()}"'
            if exchange.headers["If-None-Match"] == etag:
                self.unchanged.append(exchange.path)
                exchange.begin(304)
            else:
                exchange.reply(200, body, Content_Type=kind, ETag=etag)
