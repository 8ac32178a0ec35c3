import asyncio
from dataclasses import replace
from itertools import pairwise

import pytest

from research.engines import arxiv, wire
from research.engines.protocol import Found, Hit, SearchFailed
from research.engines.web import KINDS, Connection, base_url_of, search_web
from tenants.loop import run_on_loop
from tenants.outbound import close_clients
from tests.support.search_servers import (
    ArxivServer,
    BraveServer,
    PageServer,
    SearxngServer,
    TavilyServer,
    WikipediaServer,
)
from tests.support.servers import Gate, hang_up, status

SERVERS = {
    "searxng": SearxngServer,
    "wikipedia": WikipediaServer,
    "arxiv": ArxivServer,
    "brave": BraveServer,
    "tavily": TavilyServer,
}
PAGE = "https://example.org/tides"


def of(*kinds):
    return pytest.mark.parametrize("engine", kinds, indirect=True)


@pytest.fixture(scope="module", autouse=True)
def clients():
    yield
    run_on_loop(close_clients()).result()


@pytest.fixture
def engine(request, monkeypatch):
    monkeypatch.setattr(arxiv, "PAUSE_SECONDS", 0)
    with SERVERS[request.param]() as server:
        server.kind = request.param
        server.connection = Connection(server.address, getattr(server, "key", ""), "")
        yield server


def searching(engine, query="tides", limit=5, **changes):
    return search_web(engine.kind, replace(engine.connection, **changes), query, limit)


def search(engine, *arguments, **changes):
    return run_on_loop(searching(engine, *arguments, **changes)).result()


def failure(engine, *answers, **changes):
    engine.script.extend(answers)
    with pytest.raises(SearchFailed) as raised:
        search(engine, **changes)
    return str(raised.value)


@pytest.mark.parametrize(
    ("kind", "connection", "url"),
    [
        ("wikipedia", Connection(), "https://en.wikipedia.org"),
        ("wikipedia", Connection(language="de"), "https://de.wikipedia.org"),
        ("wikipedia", Connection(language="nb"), "https://no.wikipedia.org"),
        ("wikipedia", Connection("https://wiki.example", "", "de"), "https://wiki.example"),
        ("arxiv", Connection(language="de"), "https://export.arxiv.org"),
        ("searxng", Connection(), ""),
    ],
)
def test_an_empty_base_url_means_the_usual_one(kind, connection, url):
    assert base_url_of(kind, connection) == url


def test_a_connection_does_not_show_its_key():
    assert repr(Connection("", "secret", "en")) == "Connection(base_url='', language='en')"


@of("searxng")
def test_settings_that_cannot_work_are_refused_before_any_request(engine):
    assert failure(engine, base_url="").startswith("SearXNG needs a base URL.")
    assert "user name" in failure(engine, base_url=engine.address.replace("//", "//me:pw@"))
    assert "two-letter" in failure(engine, language="english")
    assert "printable ASCII" in failure(engine, api_key="two\nlines")
    assert engine.queries == []


@of("brave", "tavily")
def test_a_missing_or_wrong_key_is_named(engine):
    assert failure(engine, api_key="") == f"{KINDS[engine.kind].label} needs an API key."
    assert failure(engine, api_key="wrong").endswith(". Check the API key.")


@of(*KINDS)
def test_finding_nothing_is_no_failure_and_nothing_is_not_asked(engine):
    assert [search(engine), search(engine, " \n"), search(engine, "tides", 0)] == [Found([])] * 3
    assert len(engine.queries) == 1


@of("searxng", "wikipedia", "arxiv", "tavily")
def test_a_query_of_operators_alone_is_not_sent(engine):
    assert (search(engine, "!! : -"), engine.queries) == (Found([]), [])


@of(*KINDS)
def test_any_query_and_limit_are_made_to_fit(engine):
    for query in ("x" * 5000, "潮" * 5000, " ".join(map(str, range(999))), 'a\x00\ud800 "b\\'):
        assert search(engine, query, 500) == Found([])
    assert len(engine.queries) == 4


@of(*KINDS)
def test_a_malformed_reply_of_any_shape_is_a_failure(engine):
    def everywhere(value):
        nested = {"web": {"results": value}, "query": {"pages": value}}
        return {"type": "search", "results": value, **nested}

    bodies = [b"", b"\xff\xfe\xfd", b"<html></html>", b"[" * 100_000, None, 7, "text", [], {}]
    for body in [*bodies, *map(everywhere, (None, "", {}, 7, [None], ["text"], [[]]))]:
        assert failure(engine, status(200, body)) == (
            f"{KINDS[engine.kind].label} sent a reply that cannot be read. Check the base URL."
        )
        assert failure(engine, status(502, body)).endswith(" answered 502. Try again later.")


@of(*KINDS)
def test_a_base_url_may_end_in_the_route_but_not_in_another(engine):
    assert search(engine, base_url=f"{engine.address}{engine.route[1]}/") == Found([])
    assert failure(engine, base_url=f"{engine.address}/other").endswith("404. Check the base URL.")


@of("tavily")
def test_a_failure_repeats_neither_the_key_nor_the_url(engine):
    engine.route = ("POST", "/private/search")
    echo = engine.error(400, f"{engine.key} at {engine.address}/x, /private/search <b>is</b>\nbad.")
    assert failure(engine, echo, base_url=f"{engine.address}/private") == (
        "Tavily answered 400: [key] at [URL] [URL]/search is bad."
    )


@of("searxng")
def test_a_reply_that_is_broken_huge_or_late_is_a_failure(engine, monkeypatch):
    engine.default = hang_up
    assert failure(engine).startswith("SearXNG gave no whole answer. The connection broke")
    assert failure(engine, status(200, b" " * (2 * 2**20 + 1))) == "SearXNG sent over 2 MiB."
    monkeypatch.setattr(wire, "TIMEOUT_SECONDS", 0.05)
    assert failure(engine, Gate()) == "SearXNG did not answer in 0.05 s."


@of("searxng")
def test_a_private_address_is_refused_unless_listed(engine, settings):
    settings.ALLOWED_PRIVATE_NETWORKS = []
    assert "MANYROOM_ALLOWED_PRIVATE_NETWORKS" in failure(engine)
    assert engine.queries == []


@of("searxng", "brave", "tavily")
def test_a_key_follows_no_redirect(engine):
    key = engine.connection.api_key or "for-a-proxy"
    with PageServer() as elsewhere:
        problem = failure(engine, status(307, Location=elsewhere.address), api_key=key)
    assert problem.endswith("Give the final address as the base URL.")
    assert elsewhere.fetched == []


@of("searxng")
def test_a_request_without_a_key_follows_a_redirect(engine):
    engine.script.append(status(301, Location="/search?q=moved&format=json"))
    assert (search(engine), engine.queries) == (Found([]), ["tides", "moved"])


@of("searxng")
def test_hits_are_cleaned_and_those_without_a_web_address_take_no_place(engine):
    bad = [None, 7, "", "/tides", "javascript:alert(1)", "ftp://example.org", "http://[", "http://"]
    bad += [f"{PAGE}\x00", f"{PAGE}\ud800", PAGE + "s" * 2000, "https://me:pw@example.org"]
    engine.results = lambda query: [
        *({"url": url, "title": "Dropped"} for url in bad),
        {"url": PAGE, "title": "<b>Ebb</b> &amp;\n flow\x00 if 1 < 2", "publishedDate": "Monday"},
        {"url": PAGE, "title": "x" * 9000, "publishedDate": {}},
        {"url": PAGE, "title": ["no text"]},
        {"url": PAGE, "title": "One too many"},
    ]
    assert search(engine, "tides", 3).hits == [
        Hit("Ebb & flow\ufffd if 1 < 2", PAGE),
        Hit("x" * 299 + "…", PAGE),
        Hit(PAGE, PAGE),
    ]


@of("searxng")
def test_searxng_gives_pages_to_read(engine):
    engine.results = lambda query: [
        {"url": PAGE, "title": "Tides", "content": "A snip…", "publishedDate": "2024-03-01T09:00"}
    ]
    assert search(engine, language="de") == Found([Hit("Tides", PAGE, published="2024-03-01")])
    assert engine.exchanges[0].params == {"q": "tides", "format": "json", "language": "de"}


@of("searxng")
def test_searxng_says_which_setting_is_in_the_way(engine):
    assert "server.limiter" in failure(engine, status(429))
    engine.formats = ["html"]
    assert failure(engine) == (
        "SearXNG answered 403. Add json to search.formats in its settings.yml."
    )


@of("searxng")
def test_searxngs_failed_engines_are_a_warning_or_with_no_hits_a_failure(engine):
    engine.unresponsive = [["one", "timeout"], ["two", "CAPTCHA"]]
    assert failure(engine) == (
        "SearXNG found nothing, and these of its engines failed: one (timeout), two (CAPTCHA)."
    )
    engine.results = lambda query: [{"url": PAGE, "title": "Tides"}]
    assert search(engine) == Found(
        [Hit("Tides", PAGE)], "Some of SearXNG's engines failed: one (timeout), two (CAPTCHA)."
    )


@of("searxng", "tavily")
def test_operators_become_words_and_sentences_stay_whole(engine):
    sentence = f"Why is std::map slow at -40 °C at 10:30? See {PAGE}"
    search(engine, "!!g !images\n:fr <3 -:!x tides OR site:example.org -moon a:!!w")
    search(engine, sentence)
    assert engine.queries == ["g images fr 3 x tides or site example.org moon a w", sentence]


@of("brave")
def test_brave_gives_pages_to_read_and_applies_no_operators(engine):
    engine.results = lambda query: [
        {"url": PAGE, "title": "Tides", "description": "A snip…", "page_age": "2023-05-06T00:00:00"}
    ]
    found = search(engine, "site:example.org tides", language="ja")
    assert found == Found([Hit("Tides", PAGE, published="2023-05-06")])
    assert engine.exchanges[0].params == {
        "q": "site:example.org tides",
        "count": "5",
        "search_lang": "jp",
        "operators": "false",
        "result_filter": "web",
        "text_decorations": "false",
    }


@of("brave")
def test_brave_searches_on_in_a_language_that_it_lacks(engine):
    warning = "Brave Search has no language cy, so it used its default."
    assert search(engine, language="cy") == Found([], warning)


@of("tavily")
def test_tavily_gives_the_pages_own_text_and_never_its_digest(engine):
    engine.results = lambda query: [
        {"url": PAGE, "title": "Tides", "content": "A digest", "raw_content": text}
        for text in ("Ebb.\n\nFlow\x00.\n", None, "x" * 300_000)
    ]
    texts = [hit.text for hit in search(engine).hits]
    assert texts == ["Ebb.\n\nFlow\ufffd.", "", "x" * 200_000]


@of("tavily")
def test_tavily_says_when_the_plan_is_used_up(engine):
    assert failure(engine, engine.error(432, "Over the limit.")) == (
        "Tavily answered 432: Over the limit. The plan's allowance is used up."
    )


@of("wikipedia")
def test_wikipedia_gives_articles_by_rank_in_one_request(engine):
    engine.results = lambda query: ["Tide", "Tidal force", "Moon"]
    assert search(engine, "Why are there two tides in a day?", 2, api_key="unused").hits == [
        Hit("Tide", f"{engine.address}/wiki/Tide"),
        Hit("Tidal force", f"{engine.address}/wiki/Tidal_force"),
    ]
    [exchange] = engine.exchanges
    assert exchange.query == "two tides day"
    assert exchange.params["gsrqdprofile"] == "perfield_builder_relaxed"
    assert "unused" not in f"{exchange.headers}{exchange.path}"


@of("wikipedia")
def test_wikipedia_is_sent_words_only(engine):
    for query, language, sent in [
        (
            'insource:/a.*/ -moon !sun NOT "tide"~2 Talk:x*',
            "",
            "insource moon sun not tide 2 Talk x",
        ),
        ("What does the WHO say of COVID-19 in C++?", "en", "WHO say COVID-19 C++"),
        ("The Who", "", "The Who"),
        ("Quel est le prix de l'or, or ?", "fr", "Quel est le prix de l'or or"),
        ("ज्वार क्या है?", "hi", "ज्वार क्या है"),
    ]:
        search(engine, query, language=language)
        assert engine.queries[-1] == sent


@of("wikipedia")
def test_wikipedias_errors_come_with_status_200(engine):
    busy = engine.error("cirrussearch-too-busy-error", "Search is too busy.")
    assert failure(engine, busy) == "Wikipedia refused the search: Search is too busy."


@of("arxiv")
def test_arxiv_gives_abstracts(engine):
    engine.results = lambda query: [
        {
            "id": "http://arxiv.org/abs/2401.00001v12",
            "title": "Tides if $a<b$\n  or $c>d$",
            "summary": "  We show that\n$a < b$.\n",
            "authors": ["Author One", "Author Two"],
            "published": "2024-01-02T03:04:05Z",
        },
        {"id": "urn:no-paper", "title": "Dropped", "summary": ""},
        {"id": "https://arxiv.org/abs/solv-int/9901001v1", "title": "Old", "summary": "Waves."},
    ]
    assert search(engine).hits == [
        Hit(
            "Tides if $a<b$ or $c>d$",
            "https://arxiv.org/abs/2401.00001",
            "We show that $a < b$.",
            ["Author One", "Author Two"],
            "2024-01-02",
        ),
        Hit("Old", "https://arxiv.org/abs/solv-int/9901001", "Waves."),
    ]


@of("arxiv")
def test_arxiv_is_sent_quoted_words_only(engine):
    search(engine, 'What is "GPT-4") ANDNOT au:tides?')
    assert engine.queries == ['all:"GPT-4" OR all:"andnot" OR all:"au" OR all:"tides"']


@of("arxiv")
def test_arxivs_errors_are_not_taken_for_papers(engine):
    assert failure(engine, engine.error(200, "bad id")) == "arXiv refused the search: bad id"
    assert failure(engine, engine.error(400, "bad id")) == "arXiv answered 400: bad id."
    assert "too often" in failure(engine, status(200, b"Rate exceeded."))


@of("arxiv")
def test_a_feed_with_entities_is_refused_and_they_are_not_fetched(engine):
    with PageServer() as elsewhere:
        feed = (
            f'<!DOCTYPE feed SYSTEM "{elsewhere.address}/dtd" '
            f'[<!ENTITY e SYSTEM "{elsewhere.address}/entity">]>'
            '<feed xmlns="http://www.w3.org/2005/Atom"><title>&e;</title></feed>'
        )
        assert "cannot be read" in failure(engine, status(200, feed.encode()))
    assert elsewhere.fetched == []


@of("arxiv")
def test_arxiv_gets_a_pause_after_every_request_even_a_failed_one(engine, monkeypatch):
    async def three_at_once():
        return await asyncio.gather(*(searching(engine) for _ in range(3)), return_exceptions=True)

    monkeypatch.setattr(arxiv, "PAUSE_SECONDS", 0.05)
    engine.script.append(status(503))
    assert list(map(type, run_on_loop(three_at_once()).result())) == [SearchFailed, Found, Found]
    assert min(b.arrived - a.arrived for a, b in pairwise(engine.exchanges)) > 0.045


@of("arxiv")
def test_the_wait_for_arxiv_is_bounded_and_holds_up_no_other_server(engine, monkeypatch):
    monkeypatch.setattr(arxiv, "MAX_WAIT_SECONDS", 0.02)
    engine.script.append(Gate())
    held = run_on_loop(searching(engine))
    assert failure(engine).startswith("Too many searches are waiting for arXiv")
    with ArxivServer() as mirror:
        assert search(engine, base_url=mirror.address) == Found([])
    monkeypatch.setattr(arxiv, "MAX_WAIT_SECONDS", 20)
    engine.script.clear()
    held.cancel()
    assert search(engine) == Found([])
