"""Tests of the configuration page, and of the bots that the starter templates make."""

from django.core.files.uploadedfile import SimpleUploadedFile

from bots.models import Bot
from pipelines.models import Pipeline
from research import subprocesses
from research.sites import crawl
from tests.support.services.search_servers import SearxngServer
from tests.support.services.site_server import SiteServer, html

PAGE = "/admin/configuration/"


def use_starter(tenant, browser, name, **form):
    url, form = f"{PAGE}templates/{name}/", {"model": "m", **form}
    preview = browser.post(url, form)
    assert "problems" not in preview.context, preview.context["problems"]
    assert tenant.rows(Bot, name=name) == []
    assert form.get("api_key", "\0") not in preview.text
    browser.post(url, form | {"_seen": preview.context["digest"]})
    (bot,) = tenant.rows(Bot, name=name)
    return bot


def test_each_starter_gives_a_bot_that_answers(tenant, model, monkeypatch):
    async def in_this_process(work, *arguments):
        return work(*arguments)

    for pool in (subprocesses.indexing_pool, subprocesses.answering_pool):
        monkeypatch.setattr(pool, "call", in_this_process)
    monkeypatch.setattr(crawl, "DELAY_SECONDS", 0)
    browser = tenant.browser("admin")
    assert f"{PAGE}templates/research/" in browser.get("/admin/").text

    def answer(bot):
        session = browser.post(f"/admin/try/{bot.id}/").url.rpartition("=")[2]
        return tenant.ask(session, "When do otters sleep?")

    with SiteServer() as site, SearxngServer() as engine:
        site.pages = {"/": html("Otters sleep at noon.")}
        form = {"company": "Acme", "website": "https://example.com", "help_url": site.address}
        support = use_starter(
            tenant, browser, "support", base_url=model.url, api_key=model.key, **form
        )
        tenant.work()
        assert "When do otters sleep?" in answer(support)
        assert "customers of Acme" in str(model.prompts[-1])
        assert "Otters sleep at noon." in str(model.prompts[-1])
        assert "/templates/research/" not in browser.get("/admin/").text

        # The other two would call public services, so they are redirected before any work runs.
        form = {"provider": "Model server", "community": "Otters", "network": "telegram"}
        community = use_starter(tenant, browser, "community", BOT_TOKEN="1:token", **form)
        tenant.change(f"/bots/{community.id}", adapter="http")
        assert "When do otters sleep?" in answer(community)

        research = use_starter(tenant, browser, "research", provider="Model server", mode="quick")
        for each in tenant.all("/search-engines"):
            tenant.change(f"/search-engines/{each['id']}", kind="searxng", base_url=engine.address)
        found = {
            "url": f"{site.address}/otters",
            "title": "Otters",
            "content": "Otters sleep afloat.",
        }
        site.pages["/otters"] = html("Otters sleep afloat.")
        engine.results = lambda query: [found]
        assert "Otters sleep afloat." in answer(research)


def test_an_uploaded_file_is_applied_only_as_it_was_previewed(tenant):
    browser, viewer = tenant.browser("admin"), tenant.browser("viewer")
    text = "pipelines:\n  <b>:\n    runner: echo\n"
    upload = SimpleUploadedFile("a.yaml", text.encode("utf-16"))
    preview = browser.post(PAGE, {"upload": upload})
    assert "pipelines: &lt;b&gt;" in preview.text
    form = {"text": text, "_seen": preview.context["digest"]}
    viewer.post(PAGE, form)
    assert (
        "changed since your preview"
        in browser.post(PAGE, form | {"text": text + "    model: m"}).text
    )
    assert "Line 4" in browser.post(PAGE, form | {"text": text + "    modle: m"}).text
    assert tenant.rows(Pipeline) == []
    assert "1 created." in browser.post(PAGE, form).text
    assert viewer.get(f"{PAGE}?download").text == text
