"""The admin pages for a workspace's quotas and usage, and for the costs of all workspaces."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from decimal import Decimal
from typing import Any

from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.http import HttpResponse
from django.template.defaultfilters import filesizeformat, pluralize
from django.template.response import TemplateResponse
from django.utils import timezone

from chat.api.operator_usage import OperatorPeriodSerializer
from chat.api.usage import describe_quotas
from chat.usage.activity import Outcome, refusals_by_cause
from chat.usage.quotas import Amount, is_nearly_used, quota_title, used_up_quotas
from chat.usage.reports import Totals, read_all_workspaces, sum_by_model
from chat.usage.tokens import read_days
from tenants.admin_base.current_workspace import in_workspace
from tenants.auth.access import is_operator
from tenants.lib.money import format_cost, format_dollars
from tenants.permissions import Scope
from tenants.unit_of_work import database_now
from tenants.workspaces.quotas import MONTHLY_QUOTAS

MONTHS_OFFERED = 4

_REMEDIES = {
    **dict.fromkeys(
        MONTHLY_QUOTAS, "Wait for the next month, or ask the deployment's operator to raise it."
    ),
    "stored_bytes": "Delete sessions or documents, or ask the deployment's operator to raise it.",
}


@admin.site.admin_view
@in_workspace(Scope.USAGE_READ)
def usage_page(request: Any) -> HttpResponse:
    today = database_now().date()
    days, quotas = read_days(today.replace(day=1), today)[::-1], describe_quotas()
    total = Totals.sum_of(totals for _, totals in days)
    context = {
        **admin.site.each_context(request),
        "title": "Usage",
        "quotas": format_quotas(quotas),
        "quota_alerts": quota_alerts(quotas),
        "days": days,
        "total": total,
    }
    return TemplateResponse(request, "chat/usage.html", context)


@admin.site.admin_view
def operator_usage_page(request: Any) -> HttpResponse:
    if not is_operator(request.user):
        raise PermissionDenied
    months = [timezone.now().date().replace(day=1)]
    while len(months) < MONTHS_OFFERED:
        months.append((months[-1] - timedelta(days=1)).replace(day=1))
    context = {**admin.site.each_context(request), "title": "Costs", "months": months}
    query = OperatorPeriodSerializer(data=request.GET)
    if not query.is_valid():
        context["problems"] = [each for problems in query.errors.values() for each in problems]
        return TemplateResponse(request, "chat/operator_usage.html", context, status=400)
    report = read_all_workspaces(**query.validated_data)
    overall = sum_by_model(report.values())
    workspaces = [(workspace.slug, usage.total) for workspace, usage in report.items()]
    context |= query.validated_data
    context["tables"] = [
        {"by": by, "rows": [*rows, ("Total", overall.total)]}
        for by, rows in (("workspace", workspaces), ("model", list(overall.models.items())))
    ]
    return TemplateResponse(request, "chat/operator_usage.html", context)


def quota_alerts(quotas: Sequence[dict[str, Any]] = ()) -> list[dict[str, Any]]:
    """Return the banners of `chat/quota_banner.html`: used-up quotas, refusals, and warnings.

    `quotas` is the result of `describe_quotas()`.
    """
    used_up, refusals = used_up_quotas(), refusals_by_cause(database_now() - timedelta(days=1))
    alerts = []
    for cause in dict.fromkeys([*used_up, *refusals]):
        count, quota = refusals.get(cause, 0), f"The quota “{quota_title(cause)}”"
        refused = f"refused {count:,} message{pluralize(count)} in the last 24 hours."
        if cause in used_up:
            sentences = [f"{quota} is used up, so new messages get no answer.", _REMEDIES[cause]]
            text = " ".join([*sentences, f"It {refused}"] if count else sentences)
        elif cause == Outcome.OVERLOADED:
            text = f"The server was overloaded, and {refused}"
        else:
            text = f"{quota} {refused}"
        alerts.append({"text": text, "is_used_up": cause in used_up})
    return alerts + [{"text": text, "is_used_up": False} for text in _monthly_warnings(quotas)]


def _monthly_warnings(quotas: Sequence[dict[str, Any]]) -> Iterator[str]:
    for quota in quotas:
        name, used, limit = quota["name"], quota["used"], quota["limit"]
        if name not in MONTHLY_QUOTAS or limit is None:
            continue
        title = f"The quota “{quota_title(name)}”"
        if used < limit and is_nearly_used(used, limit):
            amounts = f"{_format_amount(name, used)} of {_format_amount(name, limit)}"
            yield (
                f"{title} is {used * 100 // limit}% used: {amounts}. "
                "When it is used up, new messages get no answer."
            )
        if calls := quota.get("unpriced_calls"):
            yield (
                f"{title} leaves out {calls:,} model call{pluralize(calls)} with an unknown price. "
                "Add the model's price to its provider."
            )


def format_quotas(quotas: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Format quotas for the template `chat/quotas.html`."""
    return [_quota(**each) for each in quotas if each["used"] is not None or each["limit"]]


def _format_amount(name: str, amount: Amount) -> str:
    if isinstance(amount, Decimal):
        return format_dollars(amount)
    return filesizeformat(amount) if name == "stored_bytes" else f"{amount:,}"


def _quota(
    name: str, limit: Amount | None, used: Amount | None, unpriced_calls: int = 0
) -> dict[str, Any]:
    amounts = [_format_amount(name, amount) for amount in (used, limit) if amount is not None]
    if unpriced_calls:
        amounts[0] = format_cost(None, Decimal(used or 0))
    return {
        "title": quota_title(name),
        "amount": " of ".join(amounts) if used is not None else f"up to {amounts[0]}",
        "used": used,
        "limit": limit,
    }
