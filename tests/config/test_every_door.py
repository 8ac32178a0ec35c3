"""Every route, socket and admin page, with each role and with another workspace's ids.

They are read from the OpenAPI schema and the URL tables, so a new one is walked by itself. Who
may use it is written out here, apart from the code, and a route that no rule covers fails.
"""

import json
import re
from functools import cache

import pytest
from django.contrib import admin
from django.contrib.auth.models import User
from django.test import Client
from django.urls import URLResolver, get_resolver, resolve
from drf_spectacular.generators import SchemaGenerator

from bots.models import Bot
from chat.models import Session
from research.models import KnowledgeBase
from tenants.models import TenantModel
from tests.support.furnishing import TENANT_MODELS, furnish
from tests.support.servers import CallbackServer, ModelServer
from tests.support.tenant import Tenant

MARKUP = "<script>alert(1)</script>"
THEIRS = "text-of-the-other-workspace"
RANKS = ["nobody", "viewer", "operator", "admin", "owner", "deployment"]

# The first pattern that matches "METHOD path" gives the lowest rank that may.
API_RULES = [
    (r"\w+ /operator/.*", "deployment"),
    (r"PATCH /workspace", "owner"),
    (r"\w+ /(keys|members|invitations|audit-log|erasures)\b.*", "admin"),
    (r"GET /(sessions|messages|attachments|deliveries|approvals|usage|quotas)\b.*", "viewer"),
    (r"GET /(workspace|providers|pipelines|bots|mcp-servers|links)\b.*", "viewer"),
    (r"GET /(knowledge-bases|search-engines)\b.*", "viewer"),
    (r"\w+ /(knowledge-bases|search-engines)\b.*", "admin"),
    (r"POST /sessions/{id}/tickets", "viewer"),
    (
        r"\w+ /(sessions|attachments|deliveries|approvals)\b.*|POST /bots/{bot_id}/messages",
        "operator",
    ),
    (r"\w+ /(providers|links|mcp-servers|pipelines|bots)\b.*", "admin"),
]
# A key for one bot may use these, on that bot's rows.
BOT_KEY_ROUTES = (
    r"(GET|POST) /bots/{bot_id}/messages|POST /attachments|POST /sessions/{id}/tickets"
    r"|GET /(sessions|messages|attachments|deliveries)\b.*"
)
PAGE_RULES = [
    (r"/admin/(login/|logout/|password_change/.*|jsi18n/|search/|)", "nobody"),
    (r"/admin/tenants/workspace/.*/enter/", "viewer"),
    (r"/admin/(auth|tenants/workspace|tenants/operatorkey)/.*", "deployment"),
    (r"/admin/chat/link/.*(add|delete)/", "admin"),
    (r"/admin/(chat|tenants/auditentry)/.*(add|delete)/|/admin/tenants/member/add/", None),
    (r"/admin/settings/", "owner"),
    (
        r"/admin/(tenants|erase)/.*"
        r"|/admin/(bots|pipelines|providers|research|toolbox)/.*/(add|delete)/",
        "admin",
    ),
    (r"/admin/(console|usage|chat|bots|pipelines|providers|research|toolbox)/.*", "viewer"),
]


def may(rank, rules, subject):
    lowest = [lowest for pattern, lowest in rules if re.fullmatch(pattern, subject)]
    assert lowest, f"Write down who may use {subject}"
    return lowest[0] is not None and RANKS.index(rank) >= RANKS.index(lowest[0])


@pytest.fixture(scope="module")
def pair(servers):
    both = Tenant(), Tenant()
    with ModelServer() as model, CallbackServer() as callback:
        for tenant, text in zip(both, (MARKUP, THEIRS), strict=True):
            tenant.bot = furnish(tenant, model, callback, text)
            tenant.first = {kind: tenant.rows(kind)[0] for kind in TENANT_MODELS}
        yield both


@cache
def schema():
    return SchemaGenerator().get_schema(public=True)


def operations():
    for path, methods in schema()["paths"].items():
        for method, operation in methods.items():
            yield method.upper(), path.removeprefix("/api/v1"), operation


def filled(path, tenant, **others):
    """The path with the ids of `tenant`, except where `others` names another for a parameter."""

    def value(match):
        owner = others.get(match[1], tenant)
        if match[1] in ("slug", "name"):
            return owner.slug
        view = resolve("/api/v1" + re.sub("{.*?}", str(owner.workspace.id), path)).func.cls
        owners = {"bot_id": Bot, "session_id": Session, "base_id": KnowledgeBase}
        kind = owners.get(match[1]) or view.queryset.model
        return str(owner.first[kind].id)

    return re.sub("{(.*?)}", value, path)


def ask(client, method, path, body=None):
    response = client.generic(method, f"/api/v1{path}", json.dumps(body or {}), "application/json")
    assert response.status_code < 500, (method, path)
    return response


def browser_of(tenant, rank):
    if rank in RANKS[1:5]:
        return tenant.browser(rank)
    name, browser = f"{rank}-{User.objects.count()}", Client(headers={"X-Workspace": tenant.slug})
    browser.force_login(
        User.objects.create(username=name, is_staff=True, is_superuser=rank != "nobody")
    )
    browser.get(f"/admin/tenants/workspace/{tenant.workspace.id}/enter/")
    return browser


def with_key(key):
    return Client(headers={"Authorization": f"Bearer {key}"})


def snapshot(tenant):
    with tenant.unit():
        return {kind: list(kind.objects.order_by("id").values()) for kind in TENANT_MODELS}


def admitted(client, method, path, ours, theirs):
    """Whether it gets past the door. A change is aimed at unknown ids, and so changes nothing."""
    is_harmless = method == "GET" or path.endswith("/tickets")
    url = filled(path, ours if is_harmless else theirs).replace(theirs.slug, "unknown")
    url += "?q=text+script" if path.endswith("/search") else ""
    response = ask(client, method, url)
    if is_harmless and response.status_code not in (401, 403):
        assert response.status_code < 300 or b"no such workspace" in response.content, url
        assert THEIRS.encode() not in response.getvalue()
    return (
        response.status_code not in (401, 403) and b"no such workspace" not in response.getvalue()
    )


@pytest.mark.parametrize("rank", RANKS)
def test_each_role_gets_through_its_routes_and_no_other(pair, rank):
    browser = browser_of(pair[0], rank)
    for method, path, _ in operations():
        expected = may(rank, API_RULES, f"{method} {path}")
        assert admitted(browser, method, path, *pair) == expected, (method, path)


def test_no_route_is_open_without_credentials(pair):
    for method, path, _ in operations():
        assert ask(Client(), method, filled(path, pair[0])).status_code == 401, (method, path)


def test_a_key_needs_the_scope_that_the_schema_names(pair):
    ours = pair[0]
    every = {scope for *_, operation in operations() for scope in operation.get("x-scopes", ())}
    for method, path, operation in operations():
        needed = frozenset(operation.get("x-scopes", ()))
        assert not admitted(key_with(ours, frozenset(every - needed)), method, path, *pair), path
        for scope in needed:
            assert admitted(key_with(ours, frozenset([scope])), method, path, *pair), path


@cache
def key_with(tenant, scopes):
    return with_key(tenant.with_key(scopes=list(scopes)).key)


def test_a_key_for_one_bot_reaches_nothing_else(pair):
    ours = pair[0]
    own, other = (with_key(ours.with_key(bot=bot["id"]).key) for bot in (ours.bot, ours.new_bot()))
    for method, path, _ in operations():
        is_open = bool(re.fullmatch(BOT_KEY_ROUTES, f"{method} {path}"))
        assert admitted(own, method, path, *pair) == is_open, (method, path)
        response = ask(other, method, filled(path, ours))
        if is_open and "{" in path:
            assert response.status_code == 404, (method, path)
        elif is_open and method == "GET":
            assert response.json()["results"] == [], path


def example(shape, ids):
    """A body that the schema allows, with the next of `ids` wherever it takes an id."""
    if "$ref" in shape:
        return example(schema()["components"]["schemas"][shape["$ref"].rpartition("/")[2]], ids)
    if alternatives := shape.get("allOf") or shape.get("oneOf"):
        return example(alternatives[0], ids)
    if shape.get("format") == "uuid":
        return ids()
    if "enum" in shape:
        return "file" if "file" in shape["enum"] else shape["enum"][0]
    if shape.get("type") == "array":
        return [example(shape["items"], ids)]
    if shape.get("type") == "object":
        return {
            name: example(part, ids)
            for name, part in shape.get("properties", {}).items()
            if name in shape.get("required", ()) or takes_an_id(part)
        }
    return "x"


def takes_an_id(shape):
    found = []
    example(shape, lambda: found.append(True))
    return bool(found)


def body_shape(operation):
    content = operation.get("requestBody", {}).get("content", {})
    return content.get("application/json", {}).get("schema", {"type": "object"})


def test_another_workspaces_ids_are_unknown_in_paths_bodies_and_filters(pair):
    ours, theirs = pair
    key, before, bodies = with_key(ours.key), snapshot(theirs), 0
    foreign_ids = [str(row.id) for row in theirs.first.values()]
    for method, path, operation in operations():
        if path.startswith("/operator/"):
            continue
        shape, parameters = body_shape(operation), re.findall("{(.*?)}", path)
        body = example(shape, lambda: foreign_ids[0]) | {"role": "viewer"}
        if takes_an_id(shape):
            body = {name: value for name, value in body.items() if name != "segments"} | {
                "text": "x"
            }
        for foreign in {*((name,) for name in parameters), tuple(parameters)} - {()}:
            url = filled(path, ours, **dict.fromkeys(foreign, theirs))
            assert ask(key, method, url, body).status_code == 404, (method, path, foreign)

        for foreign in foreign_ids if takes_an_id(shape) else ():
            refusal = ask(key, method, filled(path, ours), example(shape, lambda: foreign))  # noqa: B023
            assert (refusal.status_code, "no such" in refusal.text) == (400, True), refusal.text
            bodies += 1
        for query in operation.get("parameters", ()):
            if query["in"] == "query" and query["schema"].get("format") == "uuid":
                for kind in (Bot, Session):
                    url = f"{filled(path, ours)}?{query['name']}={theirs.first[kind].id}"
                    assert THEIRS not in ask(key, method, url).text
    assert bodies
    assert snapshot(theirs) == before


def all_routes(patterns=None, prefix="/"):
    for each in get_resolver().url_patterns if patterns is None else patterns:
        route = prefix + str(each.pattern).lstrip("^")
        if isinstance(each, URLResolver):
            yield from all_routes(each.url_patterns, route)
        else:
            yield route


def admin_routes():
    pages = (route for route in all_routes() if route.startswith("/admin/"))
    return [route for route in pages if not re.search(r"\(|/r/|autocomplete|id>/$", route)]


def test_every_other_route_is_meant_to_be_public():
    walked = {re.sub("{.*?}", "*", path) for path in schema()["paths"]}
    others = {re.sub("<.*?>", "*", route) for route in all_routes() if "/admin/" not in route}
    public = {"/", "/admin", "/favicon.ico", "/readyz", "/invitations/*"}
    assert others - walked == {*public, "/api/v1/schema", "/api/v1/docs"}


def page_url(route, tenant):
    """With the id of one of the tenant's rows, or None for a page of the deployment's."""
    for kind in admin.site._registry:
        if route.startswith(f"/admin/{kind._meta.app_label}/{kind._meta.model_name}/"):
            if issubclass(kind, TenantModel):
                return re.sub("<.*>", str(tenant.first[kind].id), route)
            row = tenant.workspace if "workspace" in route else kind.objects.first()
            return re.sub("<.*>", str(row.pk) if row else "0", route)
    return route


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
            allowed = {"send_selected_again"} if rank == "operator" else set()
            for action in {"delete_selected", *page.actions} - allowed:
                browser.post(listing, {"action": action, "_selected_action": row_id, "post": "yes"})
            assert browser.post(f"{listing}{row_id}/change/", {"name": "x"}).status_code == 403
    assert snapshot(ours) == before
