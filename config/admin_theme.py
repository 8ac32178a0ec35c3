"""How django-unfold dresses the admin site."""

from typing import Any

from django.urls import reverse_lazy


def _page(title: str, icon: str, model: str) -> dict[str, Any]:
    return {"title": title, "icon": icon, "link": reverse_lazy(f"admin:{model}_changelist")}


UNFOLD = {
    "SITE_TITLE": "Manyroom",
    "SITE_HEADER": "Manyroom",
    "SITE_SUBHEADER": "tenants.admin_scope.workspace_label",
    "SITE_SYMBOL": "forum",
    "SITE_URL": None,
    "SITE_DROPDOWN": "tenants.admin_scope.workspace_switcher",
    "SIDEBAR": {
        "navigation": [
            {"items": [{"title": "Console", "icon": "forum", "link": reverse_lazy("console")}]},
            {
                "title": "Set up",
                "items": [
                    _page("Providers", "neurology", "providers_provider"),
                    _page("Pipelines", "conversion_path", "pipelines_pipeline"),
                    _page("Bots", "smart_toy", "bots_bot"),
                    _page("API keys", "key", "tenants_apikey"),
                    {"title": "API docs", "icon": "api", "link": reverse_lazy("docs")},
                ],
            },
            {
                "title": "Activity",
                "items": [
                    _page("Sessions", "chat", "chat_session"),
                    _page("Attempts", "bolt", "chat_attempt"),
                    _page("Attachments", "attach_file", "chat_attachment"),
                    _page("Deliveries", "outbox", "chat_delivery"),
                ],
            },
            {
                "title": "Deployment",
                "items": [
                    _page("Workspaces", "domain", "tenants_workspace"),
                    _page("Users", "person", "auth_user"),
                ],
            },
        ]
    },
}
