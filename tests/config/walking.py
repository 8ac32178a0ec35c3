"""What the walks over every route and every admin page share."""

import re

from django.contrib.auth.models import User
from django.test import Client
from django.urls import URLResolver, get_resolver

from tests.support.furnishing import TENANT_MODELS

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
