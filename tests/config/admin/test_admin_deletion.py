"""Delete every kind of row in the admin site while other rows depend on it."""

import re
from concurrent.futures import ThreadPoolExecutor
from html import unescape

from django.contrib import admin
from django.db import connection

from bots.models import Bot
from chat.models import (
    Contact,
    Delivery,
    Link,
    Message,
    OutboundMessage,
    Schedule,
    Session,
    TestCase,
    TestRun,
    TestSet,
    Webhook,
)
from pipelines.models import Pipeline
from providers.models import Provider, SharedProvider
from research.models import Document, KnowledgeBase, SearchEngine, SiteSource
from tenants.admin_base.current_workspace import admin_url
from tenants.configuration import save_configuration
from tenants.models import ApiKey, Invitation, Member, OperatorKey, Workspace
from tests.config.access_helpers import MARKUP
from tests.support.data.sample_data import populate_workspace
from tests.support.races import run_concurrently, wait_until_blocked
from tests.support.servers import status
from tests.support.tenant import Tenant
from toolbox.models import HttpTool, McpServer


def content_of(page):
    return page.text.partition('id="content"')[2].partition("</form>")[0]


def listed_on(page):
    """Return the ids that a delete page links to, by the sentence above them."""
    groups = re.findall(r"<p>([^<]*):</p>\s*<ul(.*?)</ul>", content_of(page), re.S)
    return {unescape(text): set(re.findall(r"/([^/]+)/change/", links)) for text, links in groups}


def confirm(browser, page, **choices):
    data = {}
    for name, value in re.findall(r'type="hidden" name="(\w+)" value="(.*?)"', content_of(page)):
        data.setdefault(name, []).append(unescape(value))
    return browser.post(page.request["PATH_INFO"], data | choices, follow=True)


def select(browser, kind, ids, action="delete_selected", **more):
    data = {"action": action, "index": 0, "_selected_action": list(ids), **more}
    return browser.post(admin_url(kind, "changelist"), data, follow=True)


def test_every_kind_of_row_lists_its_dependants_and_keeps_what_it_says(
    tenant, operator, model, callback
):
    bot = populate_workspace(tenant, model, callback, MARKUP)
    (base,), (engine,) = tenant.rows(KnowledgeBase), tenant.rows(SearchEngine)
    lists = {"knowledge_bases": [str(base.id)], "search_engines": [str(engine.id)]}
    lists["tools"] = ["furnished", "furnished/*"]
    routed = tenant.new_pipeline(**lists)["id"]
    tenant.change(f"/pipelines/{bot['pipeline']}", **lists)
    tenant.change(f"/bots/{bot['id']}", rules=[{"sender_id": "vip", "pipeline": routed}])
    key = tenant.create("/keys", name="For the bot", bot=bot["id"])["id"]
    callback.script.append(status(500))
    tenant.say(bot, "undelivered", chat=MARKUP)
    tenant.work()
    operator_key = OperatorKey.objects.create(name=MARKUP)

    def ids(kind, **lookup):
        return {str(row.id) for row in tenant.rows(kind, **lookup)}

    def pages(kind, row_id):
        single = operator.get(admin_url(kind, "delete", row_id))
        bulk = select(operator, kind, [row_id])
        assert listed_on(single) == listed_on(bulk)
        assert "<script>alert" not in single.text + bulk.text
        return single, bulk

    users, (provider,) = {bot["pipeline"], routed}, ids(Provider)
    blocked = {
        **{
            (kind, *ids(kind)): {"2 pipelines must first stop using it": users}
            for kind in (KnowledgeBase, SearchEngine, HttpTool, McpServer)
        },
        (Provider, provider): {
            "1 pipeline must first stop using it as the provider": {bot["pipeline"]},
            "1 pipeline must first stop using it in a fallback": {bot["pipeline"]},
            "1 knowledge base must first stop using it as the embedding provider": {str(base.id)},
        },
        (Pipeline, bot["pipeline"]): {
            "1 bot must first stop using it as the pipeline": {bot["id"]}
        },
        (Pipeline, routed): {"1 bot must first stop using it in a rule": {bot["id"]}},
    }
    for (kind, row_id), expected in blocked.items():
        for page in pages(kind, row_id):
            assert (listed_on(page), 'name="post"' in page.text) == (expected, False)
        assert "is in use" in operator.post(admin_url(kind, "delete", row_id), {"post": "y"}).text
        resource = str(kind._meta.verbose_name_plural).lower().replace(" ", "-")
        error = tenant.refusal(409, "DELETE", f"/{resource}/{row_id}")
        assert {each["id"] for each in error["dependants"]} == set().union(*expected.values())
        assert all(each["name"] in error["message"] for each in error["dependants"])

    assert listed_on(pages(Bot, bot["id"])[0]) == {
        "1 API key will be deleted, and will stop working": {key},
        "1 contact will be deleted, with all attributes and memories": ids(
            Contact, bot_id=bot["id"]
        ),
        "1 session will be kept, but no further reply will reach the person's chat": ids(
            Session, bot_id=bot["id"]
        ),
        "1 delivery will fail, and will never be sent": ids(Delivery, status="pending"),
        "1 outbound message will fail, and will never be sent": ids(OutboundMessage),
        "1 schedule will be deleted, and will never run again": ids(Schedule),
    }
    invited = {"1 invitation will be withdrawn": ids(Invitation)}
    assert listed_on(pages(ApiKey, tenant.rows(ApiKey)[0].id)[0]) == invited
    messages, sessions = ids(Message), ids(Session)

    order = [Bot, Pipeline, HttpTool, McpServer, SearchEngine, SiteSource, KnowledgeBase, Provider]
    order += [Document, Link, Invitation, ApiKey]
    order = [TestRun, TestCase, TestSet, Webhook, *order]
    request = operator.get("/admin/").wsgi_request
    pages_by_kind = admin.site._registry.items()
    deletable = {kind for kind, page in pages_by_kind if page.has_delete_permission(request)}
    # Workspaces and shared providers have their own tests, and the schedule goes with its bot.
    assert deletable == {*order, Member, OperatorKey, Schedule, SharedProvider, Workspace}
    for kind in order:
        if kind is KnowledgeBase:
            expected = {"1 document will be deleted": ids(Document)}
            assert listed_on(pages(kind, base.id)[0]) == expected
        if kind is Document:
            tenant.add_document(tenant.create("/knowledge-bases", name="New")["id"], "Unread")
        first, *others = ids(kind)
        assert "was deleted" in confirm(operator, pages(kind, first)[0]).text, kind
        if others:
            assert (
                f"Deleted {len(others)} " in confirm(operator, select(operator, kind, others)).text
            )
        assert ids(kind) == set(), kind
    confirm(operator, pages(Member, *ids(Member))[0])
    assert ids(Member) == set()
    confirm(operator, pages(OperatorKey, operator_key.id)[1])
    assert not OperatorKey.objects.filter(id=operator_key.id)

    assert ids(OutboundMessage, status="scheduled") == set()
    tenant.work_after(3600)
    assert ids(Message) >= messages and ids(Session) == sessions
    assert ids(Delivery, status="pending") == set()
    for kind in (Session, Message, Delivery, OutboundMessage):
        for row_id in ids(kind):
            assert operator.get(admin_url(kind, "change", row_id)).status_code == 200


def test_a_row_that_gains_a_dependant_before_the_click_is_not_deleted(tenant, operator):
    pipeline = tenant.new_pipeline()["id"]
    page = operator.get(admin_url(Pipeline, "delete", pipeline))
    session = tenant.create("/sessions", pipeline=pipeline)["id"]
    again = confirm(operator, page)
    assert "Nothing was deleted" in again.text and [*listed_on(again).values()] == [{session}]

    bot = tenant.create("/bots", name="New", pipeline=pipeline)["id"]
    refused = confirm(operator, again)
    assert "is in use" in refused.text and [*listed_on(refused).values()] == [{bot}]
    assert len(tenant.rows(Pipeline)) == 1


def test_a_bulk_deletion_keeps_to_the_workspace_and_the_rows_that_it_showed(tenant, operator):
    ids = [tenant.new_pipeline()["id"] for _ in range(2)]
    page = select(operator, Pipeline, ids[:1], select_across=1)
    assert "Delete 2 pipelines?" in page.text
    tenant.new_pipeline()
    other = Tenant()
    other.new_pipeline()
    operator.get(f"/admin/tenants/workspace/{other.workspace.id}/enter/")

    page = confirm(operator, page)
    assert "Nothing was deleted" in page.text and "Delete 3 pipelines?" in page.text
    assert "Deleted 3 pipelines." in confirm(operator, page).text
    assert (len(tenant.rows(Pipeline)), len(other.rows(Pipeline))) == (0, 1)


def test_a_deletion_waits_for_a_save_that_starts_to_list_the_row(tenant):
    base = tenant.create("/knowledge-bases", name="Manual")["id"]
    with ThreadPoolExecutor(1) as threads:
        with tenant.unit():
            save_configuration(Pipeline(name="New", runner="echo", knowledge_bases=[base]))
            deletion = threads.submit(tenant.request, "DELETE", f"/knowledge-bases/{base}")
            wait_until_blocked()
        assert deletion.result(30).status_code == 409


def test_a_chat_that_starts_during_a_bots_deletion_is_not_a_server_error(tenant, operator):
    bot = tenant.new_bot()

    def start_chat(execute, sql, *rest):
        if sql.startswith('DELETE FROM "bots_bot"'):
            run_concurrently(lambda: tenant.say(bot, "hi"))
        return execute(sql, *rest)

    page = operator.get(admin_url(Bot, "delete", bot["id"]))
    with connection.execute_wrapper(start_chat):
        assert "just started to use this bot. Try again." in confirm(operator, page).text
    assert [len(tenant.rows(kind)) for kind in (Bot, Message)] == [1, 1]


def test_long_lists_of_dependants_are_cut_and_counted(tenant, operator):
    base = tenant.create("/knowledge-bases", name="Manual")["id"]
    with tenant.unit():
        Pipeline.objects.bulk_create(Pipeline(name="P", knowledge_bases=[base]) for _ in range(103))
    error = tenant.refusal(409, "DELETE", f"/knowledge-bases/{base}")
    assert (len(error["dependants"]), error["dependant_count"]) == (100, 103)
    assert error["message"].endswith("the pipeline “P” and 93 more.")
    page = content_of(operator.get(admin_url(KnowledgeBase, "delete", base)))
    assert "103 pipelines must" in page and "3 more" in page


def test_the_delete_page_gives_sessions_and_waiting_messages_another_pipeline(
    tenant, operator, monkeypatch
):
    monkeypatch.setattr("chat.sessions.pipelines.MAX_NOTIFIED", 0)
    old, new = tenant.new_pipeline()["id"], tenant.new_pipeline(name="New")["id"]
    busy, archived = (tenant.create("/sessions", pipeline=old)["id"] for _ in range(2))
    tenant.change(f"/sessions/{archived}", status="archived")
    tenant.send(busy, "a")
    tenant.send(busy, "b")
    page = operator.get(admin_url(Pipeline, "delete", old))
    assert [*listed_on(page).values()] == [{busy, archived}, {busy}]
    assert "Select a valid choice" in confirm(operator, page, replacement=old).text

    assert "“New” now answers 2 sessions." in confirm(operator, page, replacement=new).text
    tenant.work()
    assert tenant.replies(busy) == ["a", "b"]
    assert {each["pipeline"] for each in tenant.all("/sessions")} == {new}


def test_the_inbox_changes_the_pipeline_of_the_sessions_that_have_their_own(tenant):
    own, bot, browser = tenant.new_session(), tenant.new_bot(), tenant.browser("operator")
    of_bot = tenant.say(bot, "hi")["session_id"]
    tenant.expect(204, "DELETE", f"/pipelines/{tenant.get(f'/sessions/{own}')['pipeline']}")
    assert "pipeline was deleted" in browser.get(admin_url(Session, "change", own)).text
    assert "No pipeline was changed" in select(browser, Session, [of_bot], "change_pipeline").text

    choice = {"_confirmed": "yes", "pipeline": bot["pipeline"]}
    done = select(browser, Session, [own, of_bot], "change_pipeline", **choice)
    assert "now answers 1 session. 1 session cannot be changed." in done.text
    assert tenant.ask(own) == "hi"
