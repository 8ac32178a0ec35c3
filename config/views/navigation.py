"""The admin site's sidebar and tabs, which list only the pages that the user may open."""

from functools import cache
from typing import Any

from django.apps import apps
from django.contrib import admin
from django.http import HttpRequest
from django.urls import reverse

from tenants.admin_base.current_workspace import request_scopes
from tenants.auth.access import is_operator
from tenants.permissions import Scope

Page = str | tuple[str, Scope | None]
"""A model's label, or a URL name with its required scope. A scope of None means operators only."""

# Each entry of the sidebar has a title, an icon, and the pages that are its tabs.
_SECTIONS: list[tuple[str, str, dict[str, Page]]] = [
    ("Home", "home", {"Home": ("admin:index", Scope.USAGE_READ)}),
    (
        "Inbox",
        "inbox",
        {
            "Inbox": "chat.session",
            "Approvals": ("approvals", Scope.SESSIONS_READ),
            "Contacts": "chat.contact",
            "Ratings": "chat.feedback",
        },
    ),
    ("Console", "forum", {"Console": ("console", Scope.SESSIONS_READ)}),
    ("Bots", "smart_toy", {"Bots": "bots.bot"}),
    ("Webhooks", "webhook", {"Webhooks": "chat.webhook", "Log": "chat.webhookdelivery"}),
    ("Pipelines", "conversion_path", {"Pipelines": "pipelines.pipeline"}),
    (
        "Tests",
        "fact_check",
        {"Sets": "chat.testset", "Cases": "chat.testcase", "Runs": "chat.testrun"},
    ),
    ("Providers", "neurology", {"Providers": "providers.provider"}),
    ("Tools", "handyman", {"HTTP tools": "toolbox.httptool", "MCP servers": "toolbox.mcpserver"}),
    (
        "Knowledge",
        "library_books",
        {
            "Knowledge bases": "research.knowledgebase",
            "Documents": "research.document",
            "Knowledge gaps": "research.knowledgegap",
            "Sources": "research.sitesource",
            "Search engines": "research.searchengine",
        },
    ),
    (
        "Activity",
        "bolt",
        {
            "Messages": "chat.message",
            "Attempts": "chat.attempt",
            "Deliveries": "chat.delivery",
            "Outbound": "chat.outboundmessage",
            "Schedules": "chat.schedule",
            "Attachments": "chat.attachment",
            "Usage": ("usage", Scope.USAGE_READ),
        },
    ),
    (
        "Workspace",
        "settings",
        {
            "Members": "tenants.member",
            "Invitations": "tenants.invitation",
            "API keys": "tenants.apikey",
            "Links": "chat.link",
            "Audit log": "tenants.auditentry",
            "Erase a person": ("erase", Scope.DATA_ERASE),
            "Configuration": ("configuration", Scope.CONFIG_READ),
            "Settings": ("settings", Scope.WORKSPACE_MANAGE),
            "API docs": ("docs", Scope.CONFIG_READ),
        },
    ),
    (
        "Deployment",
        "domain",
        {
            "Workspaces": "tenants.workspace",
            "Shared providers": "providers.sharedprovider",
            "Costs": ("operator-usage", None),
            "Cells": ("cells", None),
            "Users": "auth.user",
            "Operator keys": "tenants.operatorkey",
        },
    ),
]


def navigation(request: HttpRequest) -> list[dict[str, Any]]:
    """Return the sidebar. Each entry opens the first of its tabs that the user may open."""
    items = [
        {
            "title": title,
            "icon": icon,
            "link": tabs[0]["link"],
            "active": any(tab["active"] for tab in tabs),
        }
        for title, icon, pages in _SECTIONS
        if (tabs := _tabs(request, pages))
    ]
    return [{"items": items}]


def current_tabs(request: HttpRequest) -> list[dict[str, Any]]:
    """Return the tabs of the sidebar entry that the request's page belongs to."""
    for *_, pages in _SECTIONS:
        if any(_is_current(request, page) for page in pages.values()):
            return _tabs(request, pages)
    return []


def _tabs(request: HttpRequest, pages: dict[str, Page]) -> list[dict[str, Any]]:
    return [
        {"title": title, "link": _link(page), "active": _is_current(request, page)}
        for title, page in pages.items()
        if _may_open(request, page)
    ]


@admin.site.admin_view
def search_pages(request: Any) -> Any:
    """Run the theme's search without the page number.

    The theme fails on an invalid page number, and all results fit on one page.
    """
    request.GET = request.GET.copy()
    request.GET.pop("page", None)
    return admin.site.search(request)  # type: ignore[attr-defined]


def page_title(path: str) -> str:
    pages = (each for *_, section in _SECTIONS for each in section.items())
    return next((title for title, page in pages if _link(page) == path), "")


@cache
def _link(page: Page) -> str:
    is_named = isinstance(page, tuple)
    return reverse(page[0] if is_named else f"admin:{str(page).replace('.', '_')}_changelist")


def _is_current(request: HttpRequest, page: Page) -> bool:
    if request.path.startswith("/admin/trace/"):
        return page == "chat.message"
    link = _link(page)
    return request.path == link if link == "/admin/" else request.path.startswith(link)


def _may_open(request: HttpRequest, page: Page) -> bool:
    # The home page is open even without a workspace, because it explains what to do.
    if _link(page) == "/admin/":
        return True
    if isinstance(page, tuple):
        return page[1] in request_scopes(request) if page[1] else is_operator(request.user)
    return bool(admin.site.get_model_admin(apps.get_model(page)).has_view_permission(request))
