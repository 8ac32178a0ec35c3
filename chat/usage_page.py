"""The admin site's page of quotas and usage."""

from typing import Any

from django.contrib import admin
from django.http import HttpResponse
from django.template.response import TemplateResponse

from chat.api.usage import describe_quotas
from chat.usage import read_usage
from tenants.admin_scope import in_workspace
from tenants.scopes import Scope
from tenants.unit_of_work import database_now


@admin.site.admin_view
@in_workspace(Scope.USAGE_READ)
def usage_page(request: Any) -> HttpResponse:
    today = database_now().date()
    quotas = [
        [each["name"].replace("_", " ").capitalize(), _number(each["used"]), _number(each["limit"])]
        for each in describe_quotas()
    ]
    days = [
        [row["day"].isoformat(), row["bot_name"] or "-", row["model"] or "-"]
        + [_number(row[name]) for name in ("attempts", "input_tokens", "output_tokens")]
        for row in reversed(read_usage(today.replace(day=1), today))
    ]
    headers = ["Day", "Bot", "Model", "Attempts", "Input tokens", "Output tokens"]
    context = {
        **admin.site.each_context(request),
        "title": "Usage",
        "quotas": {"headers": ["Quota", "In use", "Limit"], "rows": quotas},
        "days": {"headers": headers, "rows": days},
    }
    return TemplateResponse(request, "chat/usage.html", context)


def _number(count: int | None) -> str:
    return "-" if count is None else f"{count:,}"
