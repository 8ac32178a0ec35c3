"""The admin site's sidebar, which shows only what the user may open."""

from typing import Any

from django.apps import apps
from django.contrib import admin
from django.http import HttpRequest
from django.urls import reverse

from tenants.admin_scope import scopes_in
from tenants.scopes import Scope
from tenants.workspaces import is_operator

# Each page is a model's label, or else a URL's name with the scope that it needs: None for
# an operator's page.
_SECTIONS: dict[str, list[tuple[str, str, str | tuple[str, Scope | None]]]] = {
    "": [
        ("Home", "home", ("admin:index", Scope.USAGE_READ)),
        ("Inbox", "inbox", "chat.session"),
        ("Approvals", "approval", ("approvals", Scope.SESSIONS_READ)),
        ("Console", "forum", ("console", Scope.SESSIONS_READ)),
    ],
    "Set up": [
        ("Providers", "neurology", "providers.provider"),
        ("MCP servers", "handyman", "toolbox.mcpserver"),
        ("Pipelines", "conversion_path", "pipelines.pipeline"),
        ("Bots", "smart_toy", "bots.bot"),
        ("API keys", "key", "tenants.apikey"),
        ("API docs", "api", ("docs", Scope.CONFIG_READ)),
    ],
    "Research": [
        ("Knowledge bases", "library_books", "research.knowledgebase"),
        ("Documents", "description", "research.document"),
        ("Search engines", "travel_explore", "research.searchengine"),
    ],
    "Activity": [
        ("Messages", "sms", "chat.message"),
        ("Attempts", "bolt", "chat.attempt"),
        ("Attachments", "attach_file", "chat.attachment"),
        ("Deliveries", "outbox", "chat.delivery"),
        ("Outbound", "schedule_send", "chat.outboundmessage"),
    ],
    "Workspace": [
        ("Members", "group", "tenants.member"),
        ("Invitations", "person_add", "tenants.invitation"),
        ("Links", "link", "chat.link"),
        ("Usage", "monitoring", ("usage", Scope.USAGE_READ)),
        ("Audit log", "history", "tenants.auditentry"),
        ("Erase a person", "person_remove", ("erase", Scope.DATA_ERASE)),
        ("Settings", "settings", ("settings", Scope.WORKSPACE_MANAGE)),
    ],
    "Deployment": [
        ("Workspaces", "domain", "tenants.workspace"),
        ("Cells", "dns", ("cells", None)),
        ("Users", "person", "auth.user"),
        ("Operator keys", "vpn_key", "tenants.operatorkey"),
    ],
}


def navigation(request: HttpRequest) -> list[dict[str, Any]]:
    sections = {
        heading: [
            {"title": title, "icon": icon, "link": link}
            for title, icon, page in pages
            if (link := _link(request, page))
        ]
        for heading, pages in _SECTIONS.items()
    }
    return [{"title": heading, "items": items} for heading, items in sections.items() if items]


def _link(request: HttpRequest, page: str | tuple[str, Scope | None]) -> str | None:
    if isinstance(page, tuple):
        may_open = page[1] in scopes_in(request) if page[1] else is_operator(request.user)
        return reverse(page[0]) if may_open else None
    if admin.site.get_model_admin(apps.get_model(page)).has_view_permission(request):
        return reverse(f"admin:{page.replace('.', '_')}_changelist")
    return None
