"""Open every admin page with each role, and with another workspace's ids.

`page_queries.txt` pins the number of queries of each page.
"""

import re
from pathlib import Path

import pytest
from django.contrib import admin
from django.contrib.contenttypes.models import ContentType
from django.db import connection
from django.utils.html import escape

from bots.models import Bot
from chat.models import Contact, Message, Schedule
from research.models import KnowledgeBase
from tenants.models import OperatorKey, TenantModel
from tests.config.access_helpers import (
    MARKUP,
    RANKS,
    THEIRS,
    all_routes,
    browser_of,
    may,
    shared_provider,
    snapshot,
)
from tests.support.data.sample_data import populate_workspace

# The first pattern that matches a path gives the lowest rank that may open it.
PAGE_RULES = [
    (r"/admin/(login/|logout/|password_change/.*|time-zone/|jsi18n/|search/|)", "nobody"),
    (r"/admin/tenants/workspace/.*/enter/", "viewer"),
    (r"/admin/providers/sharedprovider/.*", "deployment"),
    (r"/admin/(cells|costs)/.*", "deployment"),
    (r"/admin/try/.*", None),  # This view accepts only POST.
    (r"/admin/(auth|tenants/workspace|tenants/operatorkey)/.*", "deployment"),
    (r"/admin/chat/contact/add/", "operator"),
    (r"/admin/chat/schedule/.*(add|delete)/", "operator"),
    (r"/admin/chat/testrun/add/", None),
    (r"/admin/chat/test.*/(add|delete|import)/|/admin/trace/.*/test-case/", "admin"),
    (r"/admin/chat/(link|webhook)/.*(add|delete)/", "admin"),
    (r"/admin/(chat|tenants/auditentry)/.*(add|delete)/|/admin/tenants/member/add/", None),
    (r"/admin/research/knowledgegap/.*(add|delete)/", None),
    (r"/admin/research/knowledgegap/.*/answer/", "admin"),
    (r"/admin/configuration/", "viewer"),
    (r"/admin/configuration/templates/.*", "admin"),
    (r"/admin/settings/", "owner"),
    (
        r"/admin/(tenants|erase)/.*"
        r"|/admin/(bots|pipelines|providers|research|toolbox)/.*/(add|delete|replace)/",
        "admin",
    ),
    (
        r"/admin/(approvals|trace|console|usage|chat|bots|pipelines|providers|research|toolbox)/.*",
        "viewer",
    ),
]


OPERATORS_ACTIONS = {
    *("send_selected_again", "send_now", "call_selected_off"),
    *("take_over", "hand_back", "archive", "restore", "change_pipeline", "dismiss"),
}


def admin_routes():
    pages = (route for route in all_routes() if route.startswith("/admin/"))
    return [route for route in pages if not re.search(r"\(|/r/|autocomplete|id>/$", route)]


def page_url(route, tenant):
    """Fill in a route with the ids of the tenant's rows, or of a deployment-wide row."""
    for kind in admin.site._registry:
        if route.startswith(f"/admin/{kind._meta.app_label}/{kind._meta.model_name}/"):
            if issubclass(kind, TenantModel):
                return re.sub("<.*>", str(tenant.first[kind].id), route)
            row = tenant.workspace if "workspace" in route else kind.objects.first()
            return re.sub("<.*>", str(row.pk) if row else "0", route)
    owners = {"<uuid:message_id>": Message, "<uuid:bot_id>": Bot}
    for placeholder, kind in owners.items():
        route = route.replace(placeholder, str(tenant.first[kind].id))
    return route.replace("<name>", "default").replace("<slug:starter>", "support")


def pinned_queries(rank):
    lines = Path(__file__).with_name("page_queries.txt").read_text().splitlines()
    head, *rows = map(str.split, lines)
    column = head.index(rank)
    return {row[0]: int(row[column]) for row in rows if row[column] != "-"}


def warm_up(browser):
    """Run the queries that happen only once per process, or once per operator visit."""
    ContentType.objects.get_for_models(*admin.site._registry)
    browser.get("/admin/")


def get_counting_queries(browser, url):
    queries = []

    def count(execute, *query):
        queries.append(query)
        return execute(*query)

    with connection.execute_wrapper(count):
        return browser.get(url), len(queries)


@pytest.mark.parametrize("rank", RANKS)
def test_each_role_opens_its_admin_pages_and_sees_no_other_workspace(pair, rank):
    ours, theirs = pair
    browser, before = browser_of(ours, rank), snapshot(theirs)
    OperatorKey.objects.get_or_create(name=MARKUP)
    shared_provider()
    warm_up(browser)
    queries = {}
    for route in admin_routes():
        if route.endswith(("/history/", "/login/", "/logout/")):
            continue
        url = page_url(route, ours)
        page, count = get_counting_queries(browser, url)
        shows_every_workspace = url == "/admin/costs/"  # It reads them one by one.
        if page.status_code == 200 and not shows_every_workspace:
            queries[re.sub("<.*>", "*", route)] = count
        is_open = page.status_code == 200 or (route.endswith("/enter/") and page.status_code == 302)
        if rank != "deployment" or not re.search("/(auth|workspace|operatorkey)/.*<", route):
            assert is_open == may(rank, PAGE_RULES, url), (route, page.status_code)
        assert page.status_code < 500
        assert THEIRS not in page.text or (shows_every_workspace and rank == "deployment"), route
        assert "<script>alert" not in page.text or "text/csv" in page["Content-Type"], route

        if (foreign := page_url(route, theirs)) != url and rank != "deployment":
            body = {"post": "yes", "name": "Taken", "role": "owner", "_workspace": theirs.slug}
            for response in (browser.get(foreign), browser.post(foreign, body)):
                assert response.status_code in (302, 403, 404), route
    for url in (
        "/admin/autocomplete/?app_label=bots&model_name=bot&field_name=pipeline",
        "/admin/r/1/1/",
    ):
        assert browser.get(url).status_code == 404
    assert snapshot(theirs) == before
    assert queries == pinned_queries(rank)


def test_more_rows_take_no_more_queries(tenant, model, callback):
    populate_workspace(tenant, model, callback)
    base = tenant.create("/knowledge-bases", name="Another")["id"]
    file = {"type": "file", "name": "a.txt", "base64": "aGk="}
    for chat in ("a", "b"):
        bot = tenant.new_bot(model, callback)
        session = tenant.say(bot, segments=[file], chat=chat)["session_id"]
        unasked = {"chat": {"type": "person", "id": chat}, "text": "Unasked"}
        tenant.expect(202, "POST", f"/bots/{bot['id']}/outbound-messages", unasked)
        tenant.create("/keys", name=chat, bot=bot["id"])
        tenant.create("/invitations", role="viewer")
        tenant.add_document(base, chat)
    tenant.work()

    browser, pinned = tenant.browser("owner"), pinned_queries("owner")
    warm_up(browser)
    pages = [page for page in pinned if not re.search(r"\*|/add/", page)]
    for page in [*pages, "/admin/chat/session/*/change/"]:
        assert get_counting_queries(browser, page.replace("*", session))[1] == pinned[page], page


def test_history_filters_and_searches_show_nothing_of_another_workspace(pair):
    ours, theirs = pair
    browser = browser_of(ours, "deployment")  # This user may enter both workspaces.
    their_base = theirs.first[KnowledgeBase]
    for kind in admin.site._registry.keys() & theirs.first.keys():
        listing = f"/admin/{kind._meta.app_label}/{kind._meta.model_name}/"
        history = browser.get(f"{listing}{theirs.first[kind].id}/history/")
        assert history.url == "/admin/tenants/auditentry/"
    for query in (
        f"chat/session/?q={THEIRS}",
        f"chat/session/?bot__id__exact={theirs.bot['id']}",
        f"chat/attachment/?q={THEIRS}",
        f"tenants/auditentry/?q={THEIRS}",
    ):
        assert list(browser.get(f"/admin/{query}").context["cl"].result_list) == [], query
    # Django ignores a filter with only one choice, so this lists our own documents.
    documents = browser.get(f"/admin/research/document/?base__id__exact={their_base.id}")
    assert {row.workspace_id for row in documents.context["cl"].result_list} == {ours.workspace.id}
    assert browser.get(f"/admin/search/?s={THEIRS}&extended=1").context["page_obj"].count == 0
    inbox = browser.get("/admin/chat/session/").text
    assert ours.bot["id"] in inbox and theirs.bot["id"] not in inbox
    assert escape(MARKUP) in inbox


def test_a_malformed_url_causes_no_server_error(pair):
    browser = browser_of(pair[0], "deployment")
    answers = {
        "chat/attempt/?status__exact=%00": 302,
        "chat/message/?text__regex=(": 302,
        "bots/bot/?config__icontains=a": 302,
        "tenants/operatorkey/?name=%00": 302,
        "tenants/apikey/add/?expires_at=x": 200,
        "chat/attempt/nonsense/change/": 302,
        f"trace/{pair[1].first[Message].id}/": 404,  # This page offers to switch.
        "cells/%00/drain/": 302,
        "search/?s=a&page=x": 200,
        "nonsense/": 404,
    }
    assert {path: browser.get(f"/admin/{path}").status_code for path in answers} == answers


@pytest.mark.parametrize("rank", ["viewer", "operator"])
def test_a_role_that_may_not_configure_can_run_no_admin_action_or_form(pair, rank):
    ours = pair[0]
    browser = ours.browser(rank)
    before = snapshot(ours)
    for kind, page in admin.site._registry.items():
        if issubclass(kind, TenantModel) and (rank, kind) != ("operator", Schedule):
            listing = f"/admin/{kind._meta.app_label}/{kind._meta.model_name}/"
            row_id = ours.first[kind].id
            allowed = OPERATORS_ACTIONS if rank == "operator" else set()
            for action in {"delete_selected", *page.actions} - allowed:
                browser.post(listing, {"action": action, "_selected_action": row_id, "post": "yes"})
            if (rank, kind) != ("operator", Contact):
                assert browser.post(f"{listing}{row_id}/change/", {"name": "x"}).status_code == 403
    assert snapshot(ours) == before
