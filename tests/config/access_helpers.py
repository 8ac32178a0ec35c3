"""Helpers for the tests that visit every route and every admin page."""

import re
from functools import cache

from django.contrib.auth.models import User
from django.test import Client
from django.urls import URLResolver, get_resolver, resolve
from drf_spectacular.generators import SchemaGenerator

from bots.models import Bot
from chat.models import Memory, Session, TestSet
from pipelines.models import Pipeline
from providers.models import SharedProvider
from research.models import KnowledgeBase
from tests.support.data.sample_data import TENANT_MODELS

MARKUP = "<script>alert(1)</script>"
THEIRS = "text-of-the-other-workspace"
RANKS = ["nobody", "viewer", "operator", "admin", "owner", "deployment"]


def may(rank, rules, subject):
    lowest = [lowest for pattern, lowest in rules if re.fullmatch(pattern, subject)]
    assert lowest, f"Write down who may use {subject}"
    return lowest[0] is not None and RANKS.index(rank) >= RANKS.index(lowest[0])


def browser_of(tenant, rank):
    if rank in RANKS[1:5]:
        return tenant.browser(rank)
    name, browser = f"{rank}-{User.objects.count()}", Client(headers={"X-Workspace": tenant.slug})
    browser.force_login(
        User.objects.create(username=name, is_staff=True, is_superuser=rank != "nobody")
    )
    browser.get(f"/admin/tenants/workspace/{tenant.workspace.id}/enter/")
    return browser


def snapshot(tenant):
    with tenant.unit():
        return {kind: list(kind.objects.order_by("id").values()) for kind in TENANT_MODELS}


def all_routes(patterns=None, prefix="/"):
    for each in get_resolver().url_patterns if patterns is None else patterns:
        route = prefix + str(each.pattern).lstrip("^")
        if isinstance(each, URLResolver):
            yield from all_routes(each.url_patterns, route)
        else:
            yield route


@cache
def schema():
    return SchemaGenerator().get_schema(public=True)


def shared_provider():
    """Return a shared provider that is granted to nobody, and has no server."""
    return SharedProvider.objects.get_or_create(name=MARKUP, allowed_models=[MARKUP])[0]


def filled(path, tenant, **others):
    """Fill in a path with the ids of `tenant`. `others` overrides the tenant for a parameter."""

    def value(match):
        owner = others.get(match[1], tenant)
        if match[1] in ("slug", "name"):
            return owner.slug
        if match[1] == "number":
            return "1"
        sample = re.sub("{.*?}", str(owner.workspace.id), path.replace("{number}", "1"))
        view = resolve("/api/v1" + sample).func.cls
        owners = {"bot_id": Bot, "session_id": Session, "base_id": KnowledgeBase}
        owners["pipeline_id"] = Pipeline
        owners["set_id"] = TestSet
        if match[1] == "contact_id":
            return str(owner.first[Memory].contact_id)
        kind = owners.get(match[1]) or view.queryset.model
        if kind is SharedProvider:
            return str(shared_provider().id)
        return str(owner.first[kind].id)

    return re.sub("{(.*?)}", value, path)
