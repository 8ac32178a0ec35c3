"""Call every API route with each role, and with another workspace's ids.

The routes come from the OpenAPI schema and the URL configuration, so new ones are tested
automatically. The access rules are written here independently of the code, and a route without a
rule fails.
"""

import json
import re
from functools import cache

import pytest
import requests
from django.test import Client

from bots.models import Bot
from chat.models import Session
from tests.config.access_helpers import (
    RANKS,
    THEIRS,
    all_routes,
    browser_of,
    filled,
    may,
    schema,
    snapshot,
)

# The first pattern that matches "METHOD path" gives the lowest rank that may call it.
API_RULES = [
    (r"\w+ /operator/.*", "deployment"),
    (r"PATCH /workspace", "owner"),
    (r"GET /configuration", "viewer"),
    (r"POST /configuration/apply", "admin"),
    (r"GET /assignees", "operator"),
    (r"GET /contacts\b.*", "viewer"),
    (r"(POST|PATCH) /contacts\b.*", "operator"),
    (r"DELETE /contacts/{contact_id}/memories/{id}", "operator"),
    (r"DELETE /contacts/{id}", "admin"),
    (r"\w+ /(keys|members|invitations|audit-log|erasures)\b.*", "admin"),
    (
        r"GET /(sessions|messages|attachments|deliveries|approvals|usage|quotas|activity)\b.*",
        "viewer",
    ),
    (r"GET /(workspace|providers|pipelines|bots|mcp-servers|http-tools|links)\b.*", "viewer"),
    (r"GET /(webhooks|webhook-deliveries)\b.*", "viewer"),
    (r"POST /webhook-deliveries/{id}/retry", "operator"),
    (r"\w+ /webhooks\b.*", "admin"),
    (r"GET /schedules\b.*", "viewer"),
    (r"\w+ /schedules\b.*", "operator"),
    (r"GET /test-(sets|runs)\b.*", "viewer"),
    (r"\w+ /test-(sets|runs)\b.*", "admin"),
    (r"GET /feedback", "viewer"),
    (r"\w+ /desk\b.*", "viewer"),
    (r"GET /knowledge-gaps\b.*", "viewer"),
    (r"DELETE /knowledge-gaps/{id}", "operator"),
    (r"POST /knowledge-gaps/{id}/answer", "admin"),
    (r"GET /(knowledge-bases|search-engines)\b.*", "viewer"),
    (r"\w+ /(knowledge-bases|search-engines)\b.*", "admin"),
    (r"POST /sessions/{id}/tickets", "viewer"),
    (
        r"\w+ /(sessions|attachments|deliveries|approvals)\b.*|"
        r"\w+ /bots/{bot_id}/(outbound-)?messages.*",
        "operator",
    ),
    (r"\w+ /(providers|links|mcp-servers|http-tools|pipelines|bots)\b.*", "admin"),
]
# A key that is limited to one bot may use these routes, on that bot's rows.
BOT_KEY_ROUTES = (
    r"(?!.*/notes|(POST|PATCH) .*/memories)(?:"
    r"\w+ /bots/{bot_id}/(outbound-)?messages.*|POST /attachments|POST /sessions/{id}/tickets"
    r"|GET /(sessions|messages|attachments|deliveries)\b.*|(GET|POST|PATCH) /contacts\b.*"
    r"|GET /schedules\b.*"
    r"|\w+ .*/feedback"
    r")"
)


def operations():
    for path, methods in schema()["paths"].items():
        for method, operation in methods.items():
            yield method.upper(), path.removeprefix("/api/v1"), operation


def ask(client, method, path, body=None):
    response = client.generic(method, f"/api/v1{path}", json.dumps(body or {}), "application/json")
    assert response.status_code < 500, (method, path)
    return response


def with_key(key):
    return Client(headers={"Authorization": f"Bearer {key}"})


def is_authorized(client, method, path, ours, theirs):
    """Return whether the request is authorized. Writes use unknown ids, so they change nothing."""
    is_harmless = method == "GET" or path.endswith("/tickets")
    url = filled(path, ours if is_harmless else theirs).replace(theirs.slug, "unknown")
    url += "?q=text+script" if path.endswith("/search") else ""
    response = ask(client, method, url)
    if is_harmless and response.status_code not in (401, 403):
        # The sample data has two pipelines of one name, so its configuration cannot be dumped.
        refusals = ["no such workspace", *(["are named"] if path == "/configuration" else [])]
        assert response.status_code < 300 or any(each in response.text for each in refusals), url
        assert THEIRS.encode() not in response.getvalue() or path == "/operator/usage"
    return (
        response.status_code not in (401, 403) and b"no such workspace" not in response.getvalue()
    )


@pytest.mark.parametrize("rank", RANKS)
def test_each_role_can_use_only_its_own_routes(pair, rank):
    browser = browser_of(pair[0], rank)
    for method, path, _ in operations():
        expected = may(rank, API_RULES, f"{method} {path}")
        assert is_authorized(browser, method, path, *pair) == expected, (method, path)


def test_no_route_is_open_without_credentials(pair):
    for method, path, _ in operations():
        assert ask(Client(), method, filled(path, pair[0])).status_code == 401, (method, path)


def test_a_key_needs_the_scope_that_the_schema_names(pair):
    ours = pair[0]
    every = {scope for *_, operation in operations() for scope in operation.get("x-scopes", ())}
    for method, path, operation in operations():
        needed = frozenset(operation.get("x-scopes", ()))
        assert not is_authorized(key_with(ours, frozenset(every - needed)), method, path, *pair), (
            path
        )
        for scope in needed:
            assert is_authorized(key_with(ours, frozenset([scope])), method, path, *pair), path


@cache
def key_with(tenant, scopes):
    return with_key(tenant.with_key(scopes=list(scopes)).key)


def test_a_key_for_one_bot_reaches_nothing_else(pair):
    ours = pair[0]
    own, other = (with_key(ours.with_key(bot=bot["id"]).key) for bot in (ours.bot, ours.new_bot()))
    for method, path, _ in operations():
        is_open = bool(re.fullmatch(BOT_KEY_ROUTES, f"{method} {path}"))
        assert is_authorized(own, method, path, *pair) == is_open, (method, path)
        response = ask(other, method, filled(path, ours))
        if is_open and "{" in path:
            assert response.status_code == 404, (method, path)
        elif is_open and method == "GET":
            assert response.json()["results"] == [], path


def example(spec, ids):
    """Build a body that the schema allows, calling `ids()` for each id that it takes."""
    if "$ref" in spec:
        return example(schema()["components"]["schemas"][spec["$ref"].rpartition("/")[2]], ids)
    if alternatives := spec.get("allOf") or spec.get("oneOf"):
        return example(alternatives[0], ids)
    if spec.get("format") == "uuid":
        return ids()
    if "enum" in spec:
        return "file" if "file" in spec["enum"] else spec["enum"][0]
    if spec.get("type") == "array":
        return [example(spec["items"], ids)]
    if spec.get("type") == "object":
        return {
            name: example(part, ids)
            for name, part in spec.get("properties", {}).items()
            if name in spec.get("required", ()) or takes_an_id(part)
        }
    return "x"


def takes_an_id(spec):
    found = []
    example(spec, lambda: found.append(True))
    return bool(found)


def body_schema(operation):
    content = operation.get("requestBody", {}).get("content", {})
    return content.get("application/json", {}).get("schema", {"type": "object"})


def test_another_workspaces_ids_are_unknown_in_paths_bodies_and_filters(pair):
    ours, theirs = pair
    key, before, bodies = with_key(ours.key), snapshot(theirs), 0
    foreign_ids = [str(row.id) for row in theirs.first.values()]
    for method, path, operation in operations():
        if path.startswith("/operator/"):
            continue
        # A revision's number is the same in every workspace.
        spec, parameters = body_schema(operation), re.findall("{(?!number)(.*?)}", path)
        body = example(spec, lambda: foreign_ids[0]) | {"role": "viewer"}
        if takes_an_id(spec):
            body = {name: value for name, value in body.items() if name != "segments"} | {
                "text": "x"
            }
        for foreign in {*((name,) for name in parameters), tuple(parameters)} - {()}:
            url = filled(path, ours, **dict.fromkeys(foreign, theirs))
            assert ask(key, method, url, body).status_code == 404, (method, path, foreign)

        if path.endswith("/replies"):
            ours.expect(200, "POST", filled("/sessions/{id}/takeover", ours), {})
        for foreign in foreign_ids if takes_an_id(spec) else ():
            refusal = ask(key, method, filled(path, ours), example(spec, lambda: foreign))  # noqa: B023
            assert (refusal.status_code, "no such" in refusal.text) == (400, True), refusal.text
            bodies += 1
        for query in operation.get("parameters", ()):
            if query["in"] == "query" and query["schema"].get("format") == "uuid":
                for kind in (Bot, Session):
                    url = f"{filled(path, ours)}?{query['name']}={theirs.first[kind].id}"
                    assert THEIRS not in ask(key, method, url).text
    ours.expect(204, "DELETE", filled("/sessions/{id}/takeover", ours))
    assert bodies
    assert snapshot(theirs) == before


def test_routes_outside_the_schema_are_the_known_public_ones():
    documented = {re.sub("{.*?}", "*", path) for path in schema()["paths"]}
    others = {re.sub("<.*?>", "*", route) for route in all_routes() if "/admin/" not in route}
    public = {"/", "/admin", "/favicon.ico", "/readyz", "/invitations/*"}
    accounts = (
        "email",
        "email/*",
        "reset",
        "reset/*/*",
        "openid",
        "openid/login",
        "openid/callback",
    )
    public |= {f"/accounts/{page}/" for page in accounts}
    assert others - documented == {*public, "/api/v1/schema", "/api/v1/docs", "/metrics"}


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/responses"])
def test_openais_routes_need_a_key_that_may_send_to_the_bot(live, pair, path):
    bot, other = live.new_bot(), live.new_bot()
    conversation = [{"role": "user", "content": "hi"}]
    body = {"model": bot["name"], "messages": conversation, "input": conversation}
    every = {scope for *_, operation in operations() for scope in operation.get("x-scopes", ())}
    for key, expected in [
        ("", 401),
        (live.with_key(scopes=list(every - {"messages:send"})).key, 403),
        (live.with_key(bot=other["id"]).key, 404),
        (pair[1].key, 404),
        (live.with_key(bot=bot["id"], scopes=["messages:send"]).key, 200),
    ]:
        assert live.rows(Session) == []
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        response = requests.post(live.address + path, json=body, headers=headers, timeout=30)
        assert response.status_code == expected
