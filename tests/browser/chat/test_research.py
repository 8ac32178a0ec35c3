"""A research turn's citations and downloads in the console, and the upload of documents."""

from playwright.sync_api import expect

from tests.support.servers import Gate, streams
from tests.support.waiting import eventually

PASSAGE = "The <b>Moon</b> causes the tides."
# The runner removes links to anything but a source, so this calls the console's renderer directly.
LINKS_IN = """async (text) => {
    const { renderMarkdown } = await import("/static/manyroom/console/markdown.js");
    const source = { number: 3, title: "Tides", url: "https://sea.example/a_(b)?x=1" };
    const reply = document.createElement("div");
    renderMarkdown(reply, text, new Map([[3, source]]));
    return [...reply.querySelectorAll("a, img, button")].map((e) => [e.textContent, e.href]);
}"""


def test_citations_open_their_passages_and_the_report_downloads(visit, model):
    api, gate = visit.api, Gate()
    base = api.create("/knowledge-bases", name="Sea")["id"]
    documents = f"/knowledge-bases/{base}/documents"
    document = api.expect(202, "POST", documents, {"title": "Tides", "text": PASSAGE})["id"]
    pipeline = api.new_pipeline(model, runner="research", knowledge_bases=[base])["id"]
    model.script.append(streams("The Moon [1] does. ", gate, "Not `[1]` or other.example.com."))
    page = visit.console(api.create("/sessions", pipeline=pipeline)["id"])
    eventually(lambda: api.get(f"{documents}/{document}")["status"] == "ready")

    box = page.locator("#text")
    box.fill("What causes the tides?")
    box.press("Enter")
    citation = page.locator(".reply").get_by_role("button", name="Source 1: Tides")
    expect(citation).to_have_count(1)
    expect(page.locator(".steps b")).to_have_text(["Planned round 1", "Searched"])
    expect(page.locator(".sources")).to_have_text("Sources (1)[1] Tides")
    expect(page.locator(".downloads")).to_have_count(0)
    box.fill("And waves?")
    box.press("Enter")
    expect(page.locator("#alert")).to_contain_text("not sent. The session is busy")
    expect(box).to_have_value("And waves?")

    citation.press("Enter")
    dialog = page.get_by_role("dialog", name="[1] Tides")
    expect(dialog.locator("blockquote")).to_have_text(PASSAGE)
    page.keyboard.press("Escape")  # This must close the dialog, and not stop the reply.
    expect(citation).to_be_focused()
    gate.open()
    with page.expect_download() as download:
        page.get_by_role("link", name="Download as Markdown").click()
    assert download.value.suggested_filename == "what-causes-the-tides.md"
    assert "The Moon [1] does. Not `[1]`" in download.value.path().read_text()
    expect(citation).to_have_count(2)  # The second is in the reply's list of sources.

    links = (
        "[3][4] [a](https://other.example) https://other.example me@other.example "
        "![b](https://other.example/b.png) [c [3]](http://www.sea.example/a_%28b%29?x=1&utm_y=z)"
        "\n\n[4]: https://other.example"
    )
    found = page.evaluate(LINKS_IN, links)
    assert found == [["[3]", None], ["c [3]", "https://sea.example/a_(b)?x=1"]]

    model.script.append(streams("The Moon [1]. Use [this form](https://sea.example/form)."))
    session = api.new_session(model, knowledge_bases=[base])
    api.send(session, "What causes the tides?")
    reply = visit.console(session).locator(".reply")
    expect(reply.get_by_role("button", name="Source 1: Tides")).to_have_count(2)
    expect(reply.get_by_role("link")).to_have_attribute("href", "https://sea.example/form")


def test_files_are_uploaded_indexed_and_found_on_the_knowledge_base_page(visit):
    base, page = visit.api.create("/knowledge-bases", name="Uploads")["id"], visit.new_page()
    page.goto(f"/admin/research/document/add/?base={base}")
    files = {"tides.txt": PASSAGE, "waves.txt": "Wind makes waves."}
    page.get_by_label("Files").set_input_files(
        [{"name": n, "mimeType": "text/plain", "buffer": t.encode()} for n, t in files.items()]
    )
    expect(page.get_by_label("Or a URL")).to_have_value("")
    page.get_by_role("button", name="Add", exact=True).click()
    expect(page.locator("[data-count=ready]")).to_have_text("2")
    page.get_by_placeholder("Ask what a user would ask").fill("tides")
    page.keyboard.press("Enter")
    expect(page.locator("#knowledge")).to_contain_text(PASSAGE)
    expect(page.get_by_label("Embedding model")).to_be_hidden()
    page.get_by_label("Search by").select_option("provider")
    expect(page.get_by_label("Embedding model")).to_be_visible()
    assert visit.logged_errors == []
