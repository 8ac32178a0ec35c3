"""Research runs and document indexing, through the real processes."""

import json

from tests.support.servers import Gate, streams
from tests.support.services.search_servers import PageServer, SearxngServer
from tests.support.services.site_server import SiteServer, html
from tests.support.waiting import eventually


def test_a_deep_run_survives_a_kill_without_repeating_a_finished_search(deployment, model):
    api, gate = deployment.api, Gate()
    with SearxngServer() as searxng, PageServer() as pages:
        pages.pages = {f"/{name}": f"<p>On {name}.</p>" for name in ("a", "b", "c", "d")}
        searxng.results = lambda query: [{"url": f"{pages.address}/{query}", "title": query}]
        searxng.script.extend([searxng.found] * 3 + [gate])
        model.script.extend([streams("b"), streams("c\nd"), streams("NONE")])
        model.default = streams("Found [1].")
        engine = api.create("/search-engines", name="W", kind="searxng", base_url=searxng.address)
        session = api.new_session(
            model, runner="research", search_engines=[engine["id"]], research={"mode": "deep"}
        )
        with api.socket(session) as socket:
            api.send(session, "a")
            eventually(lambda: gate.arrivals and len(api.steps(session, "search")) == 3)
            deployment.kill_and_await("worker")
            report = socket.until("attempt.completed")["data"]["text"]

    assert sorted(searxng.queries) == sorted(["a", "b", "c", "d", gate.arrivals[0].query])
    assert sorted(pages.fetched) == ["/a", "/b", "/c", "/d"]
    assert api.replies(session) == [report] == [socket.text]
    assert report.count("\n## ") == 5 and len(model.exchanges) == 3 + 4
    assert json.dumps(socket.events).count('"kind": "source"') == 4


def test_the_command_shows_a_folders_progress_and_failures(deployment):
    (folder := deployment.root / "papers").mkdir()
    # This file is larger than the usual limit on request bodies.
    (folder / "long.txt").write_text("walrus " + "word\n" * 300_000)
    (folder / "broken.pdf").write_bytes(b"%PDF-1.7")
    result = deployment.run("knowledge", "add", "default", "Papers", str(folder))
    assert result.returncode == 1 and result.stdout.endswith("1 indexed, 1 failed.\n")
    assert "Indexing: 100%" in result.stderr and "broken.pdf: " in result.stderr
    base = deployment.api.all("/knowledge-bases")[-1]["id"]
    assert deployment.api.search(base, "walrus")[0]["title"] == "long.txt"
    assert deployment.api.upload(base, "big.png", b"x" * 2**21)["status"] == "pending"


def test_a_crawl_survives_a_kill_without_fetching_a_page_again(deployment):
    api, gate = deployment.api, Gate()
    base = api.create("/knowledge-bases", name="Crawled")["id"]
    with SiteServer() as site:
        site.pages = {"/": html("Home", "a", "b"), "/a": html("Apples"), "/b": gate}
        api.create(f"/knowledge-bases/{base}/sources", url=site.address)
        eventually(lambda: gate.arrivals)
        site.pages["/b"] = html("Bananas")
        deployment.kill_and_await("worker")
        eventually(lambda: api.get(f"/knowledge-bases/{base}")["documents"]["ready"] == 3)
    assert site.requests == ["/robots.txt", "/", "/a", "/b", "/b"]
    api.expect(204, "DELETE", f"/knowledge-bases/{base}")
