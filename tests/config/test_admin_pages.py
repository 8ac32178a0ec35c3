"""Every admin page, with each role and with another workspace's ids."""

import re

import pytest
from django.contrib import admin

from bots.models import Bot
from chat.models import Message
from tenants.models import TenantModel
from tests.config.walking import RANKS, THEIRS, all_routes, browser_of, may, snapshot

# The first pattern that matches a path gives the lowest rank that may.
PAGE_RULES = [
    (r"/admin/(login/|logout/|password_change/.*|jsi18n/|search/|)", "nobody"),
    (r"/admin/tenants/workspace/.*/enter/", "viewer"),
    (r"/admin/cells/.*", "deployment"),
    (r"/admin/try/.*", None),  # It takes only a POST.
    (r"/admin/(auth|tenants/workspace|tenants/operatorkey)/.*", "deployment"),
    (r"/admin/chat/link/.*(add|delete)/", "admin"),
    (r"/admin/(chat|tenants/auditentry)/.*(add|delete)/|/admin/tenants/member/add/", None),
    (r"/admin/settings/", "owner"),
    (
        r"/admin/(tenants|erase)/.*"
        r"|/admin/(bots|pipelines|providers|research|toolbox)/.*/(add|delete)/",
        "admin",
    ),
    (
        r"/admin/(approvals|trace|console|usage|chat|bots|pipelines|providers|research|toolbox)/.*",
        "viewer",
    ),
]


OPERATORS_ACTIONS = {
    *("send_selected_again", "send_now", "call_selected_off"),
    *("take_over", "hand_back", "archive", "restore"),
}


def admin_routes():
    pages = (route for route in all_routes() if route.startswith("/admin/"))
    return [route for route in pages if not re.search(r"\(|/r/|autocomplete|id>/$", route)]


def page_url(route, tenant):
    """With the id of one of the tenant's rows, or None for a page of the deployment's."""
    for kind in admin.site._registry:
        if route.startswith(f"/admin/{kind._meta.app_label}/{kind._meta.model_name}/"):
            if issubclass(kind, TenantModel):
                return re.sub("<.*>", str(tenant.first[kind].id), route)
            row = tenant.workspace if "workspace" in route else kind.objects.first()
            return re.sub("<.*>", str(row.pk) if row else "0", route)
    owners = {"<uuid:message_id>": Message, "<uuid:bot_id>": Bot}
    for blank, kind in owners.items():
        route = route.replace(blank, str(tenant.first[kind].id))
    return route.replace("<name>", "default")


@pytest.mark.parametrize("rank", RANKS)
def test_each_role_opens_its_admin_pages_and_sees_no_other_workspace(pair, rank):
    ours, theirs = pair
    browser, before = browser_of(ours, rank), snapshot(theirs)
    for route in admin_routes():
        if route.endswith(("/history/", "/login/", "/logout/")):
            continue
        url = page_url(route, ours)
        page = browser.get(url)
        is_open = page.status_code == 200 or (route.endswith("/enter/") and page.status_code == 302)
        if rank != "deployment" or not re.search("/(auth|workspace|operatorkey)/.*<", route):
            assert is_open == may(rank, PAGE_RULES, url), (route, page.status_code)
        assert page.status_code < 500
        assert "<script>alert" not in page.text, route
        assert THEIRS not in page.text, route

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


@pytest.mark.parametrize("rank", ["viewer", "operator"])
def test_a_role_that_may_not_configure_can_run_no_admin_action_or_form(pair, rank):
    ours = pair[0]
    browser = ours.browser(rank)
    before = snapshot(ours)
    for kind, page in admin.site._registry.items():
        if issubclass(kind, TenantModel):
            listing = f"/admin/{kind._meta.app_label}/{kind._meta.model_name}/"
            row_id = ours.first[kind].id
            allowed = OPERATORS_ACTIONS if rank == "operator" else set()
            for action in {"delete_selected", *page.actions} - allowed:
                browser.post(listing, {"action": action, "_selected_action": row_id, "post": "yes"})
            assert browser.post(f"{listing}{row_id}/change/", {"name": "x"}).status_code == 403
    assert snapshot(ours) == before
