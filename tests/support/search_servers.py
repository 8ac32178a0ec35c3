"""Strict stand-ins, on loopback, for search engines and for the pages that they find."""

from urllib.parse import parse_qsl, unquote, urlsplit

from tests.support.servers import Server

HTML = "text/html; charset=utf-8"


class PageServer(Server):
    def __init__(self):
        super().__init__()
        self.pages = {}
        """By path: HTML, bytes of no stated type, or a function of the exchange."""
        self.fetched = []

    def answer(self, exchange):
        self.fetched.append(exchange.path)
        page = self.pages.get(exchange.path, self.pages.get(unquote(exchange.path)))
        if page is None:
            exchange.reply(404, b"<h1>Not Found</h1>", Content_Type=HTML)
        elif callable(page):
            page(exchange)
        elif isinstance(page, str):
            exchange.reply(200, page.encode(), Content_Type=HTML)
        else:
            exchange.reply(200, page)


class SearchServer(Server):
    """Unless scripted, it answers with what `results` gives for the query."""

    def __init__(self):
        super().__init__()
        self.results = lambda query: []
        self.default = self.found
        self.queries = []
        self.exchanges = []

    def answer(self, exchange):
        exchange.params = self.params_in(exchange)
        exchange.query = exchange.params.get(self.query_name, "")
        self.exchanges.append(exchange)
        self.queries.append(exchange.query)
        if (exchange.command, urlsplit(exchange.path).path) != self.route:
            exchange.reply(404, b"<h1>Not Found</h1>", Content_Type=HTML)
        else:
            (self.refusal(exchange) or self.play)(exchange)

    def params_in(self, exchange):
        return dict(parse_qsl(urlsplit(exchange.path).query))


class SearxngServer(SearchServer):
    route, query_name = ("GET", "/search"), "q"

    def __init__(self):
        super().__init__()
        self.formats = ["html", "json"]
        self.unresponsive = []
        """Pairs of an engine and what went wrong with it."""

    def refusal(self, exchange):
        wanted = exchange.params.get("format", "html")
        if wanted not in self.formats:
            return lambda exchange: exchange.reply(403, b"<h1>Forbidden</h1>", Content_Type=HTML)
        if wanted != "json":
            return lambda exchange: exchange.reply(200, b"<h1>SearXNG</h1>", Content_Type=HTML)
        if not exchange.query:
            return lambda exchange: exchange.reply(400, {"error": "No query"})
        if any(word.startswith("!!") for word in exchange.query.split()):
            return lambda exchange: exchange.reply(302, Location="/elsewhere")
        return None

    def found(self, exchange):
        results = [
            {"engine": "one", "score": 1.0, "publishedDate": None, **result}
            for result in self.results(exchange.query)
        ]
        exchange.reply(
            200,
            {
                "query": exchange.query,
                "results": results,
                "answers": [],
                "infoboxes": [],
                "unresponsive_engines": self.unresponsive,
            },
        )
