"""The admin site's home page: the set-up steps for a first bot, and the dashboard."""

from dataclasses import dataclass
from typing import Any

from django.contrib import admin
from django.http import HttpResponse
from django.template.response import TemplateResponse
from django.urls import reverse
from django.utils.timezone import get_current_timezone_name

from bots.models import Bot
from chat.admin.usage import format_quotas, quota_alerts
from chat.api.usage import ActivityIntervalSerializer, describe_quotas
from chat.attempts.approvals import pending_approvals
from chat.inspection.bot_health import Health, health_of_bots
from chat.inspection.waiting import count_messages_awaiting_a_person
from chat.models import Delivery
from chat.schedules.actions import failed_schedules
from chat.usage.activity import PERIODS, ActivityInterval, has_ever_replied, read_activity
from chat.usage.desk import DeskFigures, read_desk_figures
from chat.webhooks.actions import failing_webhooks
from config.declarative.admin import STARTERS
from pipelines.models import Pipeline
from providers.models import Provider
from tenants.admin_base.current_workspace import in_workspace, request_workspace
from tenants.auth.access import is_operator
from tenants.jobs.heartbeats import live_cells
from tenants.lib.money import format_cost
from tenants.lib.text import format_duration
from tenants.models import Workspace
from tenants.permissions import Scope

BOTS_SHOWN = 20
NO_DATA = "No data"


@dataclass(slots=True)
class SetUpStep:
    title: str
    about: str
    is_done: bool
    button: str
    url: str
    posts: bool = False
    is_next: bool = False


@admin.site.admin_view
def home_page(request: Any) -> HttpResponse:
    workspace = request_workspace(request)
    if workspace and (workspace.state == Workspace.State.ACTIVE or is_operator(request.user)):
        return _dashboard(request)
    context = {**admin.site.each_context(request), "title": "Home", "workspace": workspace}
    return TemplateResponse(request, "config/no_workspace.html", context)


@in_workspace(Scope.USAGE_READ)
def _dashboard(request: Any) -> HttpResponse:
    period = request.GET["period"] if request.GET.get("period") in PERIODS else "day"
    total, spans = read_activity(period)
    desk = read_desk_figures(total.start)
    quotas, bots = describe_quotas(), health_of_bots()
    used = {each["name"]: each["used"] for each in quotas}
    steps = _setup_steps(bots)
    next((step for step in steps if not step.is_done), steps[-1]).is_next = True
    context = {
        **admin.site.each_context(request),
        "title": "Home",
        "steps": [] if all(step.is_done for step in steps) else steps,
        "starters": [] if bots else STARTERS,
        "has_failed_attempts": bool(total.failed_attempts),
        "may_configure": Scope.CONFIG_WRITE in request.scopes,
        "has_activity": bool(bots or total.messages or total.refused_messages),
        "has_no_worker": request.workspace.cell not in live_cells(),
        "period": period,
        "periods": {"day": "24 hours", "week": "7 days", "month": "30 days"},
        "desk": _desk_summaries(desk),
        "desk_since": desk.since if desk.since > total.start else None,
        "figures": _chart_summaries(total),
        "series": {
            "period": period,
            # The month's intervals are UTC days, and another zone would give some the wrong date.
            "timeZone": "UTC" if period == "month" else get_current_timezone_name(),
            "spans": ActivityIntervalSerializer(spans, many=True).data,
        },
        "backlog": used["backlog"],
        "running": used["concurrent_attempts"],
        "undelivered": Delivery.objects.filter(due_at__isnull=False).count(),
        "approvals": pending_approvals().count(),
        "awaiting_a_person": count_messages_awaiting_a_person(),
        "failing_webhooks": list(failing_webhooks()),
        "failed_schedules": failed_schedules().count(),
        "quota_alerts": quota_alerts(quotas),
        "quotas": format_quotas(quotas),
        "bots": bots[:BOTS_SHOWN],
        "more_bots": max(0, len(bots) - BOTS_SHOWN),
    }
    return TemplateResponse(request, "config/home.html", context)


def _setup_steps(bots: list[Health]) -> list[SetUpStep]:
    def add(page: str, **choices: Any) -> str:
        query = {name: row.id for name, row in choices.items() if row}
        return reverse(f"admin:{page}_add", query=query)

    provider, pipeline = (k.objects.order_by("created_at").last() for k in (Provider, Pipeline))
    newest: Bot | None = max((each.bot for each in bots), key=lambda b: b.created_at, default=None)
    return [
        SetUpStep(
            "Add a model",
            "Add and test the server that runs the model. Skip this to answer from documents only.",
            bool(provider or pipeline),
            "Add a provider",
            add("providers_provider"),
        ),
        SetUpStep(
            "Make a pipeline",
            "A pipeline defines how messages are answered: with which model, tools and documents.",
            bool(pipeline),
            "Add a pipeline",
            add("pipelines_pipeline", provider=provider),
        ),
        SetUpStep(
            "Connect a bot",
            "Put the pipeline on a chat network, on your website, or behind your own code.",
            bool(newest),
            "Add a bot",
            add("bots_bot", pipeline=pipeline),
        ),
        SetUpStep(
            "Try it",
            "Write to the bot in the console, and watch it answer.",
            bool(newest) and has_ever_replied(),
            "Try it in the console",
            reverse("try-bot", args=[newest.id]) if newest else "",
            posts=True,
        ),
    ]


def _desk_summaries(desk: DeskFigures) -> list[dict[str, str]]:
    median, bad = desk.median_first_reply_seconds, desk.ratings - desk.good_ratings
    return [
        {
            "title": "Settled by the bot",
            "value": _percentage(desk.settled_share),
            "note": f"{desk.settled_by_bot:,} of {desk.conversations:,} conversations",
        },
        {
            "title": "First human reply, median",
            "value": NO_DATA if median is None else format_duration(median),
            "note": f"{desk.answered_handoffs:,} of {desk.handoffs:,} handoffs answered",
        },
        {
            "title": "Good ratings",
            "value": _percentage(desk.good_share),
            "note": f"See the {bad:,} bad of {desk.ratings:,}" if bad else "No bad ratings",
            "url": reverse("admin:chat_feedback_changelist") if bad else "",
        },
        {
            "title": "Sessions in the queue",
            "value": f"{desk.waiting_sessions:,}",
            "note": "Open the console",
            "url": reverse("console"),
        },
    ]


def _percentage(share: float | None) -> str:
    """Format a share, and never round it to 0% or 100%."""
    if share is None:
        return NO_DATA
    return f"{share if share in (0, 1) else min(max(share, 0.01), 0.99):.0%}"


def _chart_summaries(total: ActivityInterval) -> list[dict[str, str]]:
    median, p95 = (
        format_duration(ms / 1000) if ms else "-" for ms in (total.median_ms, total.p95_ms)
    )
    slowest = f"95% within {p95}" if total.replies else "No replies"
    messages = reverse("admin:chat_message_changelist")
    return [
        {
            "chart": "messages",
            "title": "Messages",
            "value": f"{total.messages:,}",
            "note": f"{total.unanswered_messages:,} unanswered",
            "url": f"{messages}?unanswered=yes",
        },
        {
            "chart": "refusals",
            "title": "Refused messages",
            "value": f"{total.refused_messages:,}",
            "note": "See the quotas",
            "url": reverse("usage"),
        },
        {"chart": "latency", "title": "Median reply time", "value": median, "note": slowest},
        {
            "chart": "failures",
            "title": "Failures",
            "value": f"{total.failed_attempts + total.failed_deliveries:,}",
            "note": f"{total.failed_attempts:,} while answering",
            "url": reverse("admin:chat_attempt_changelist", query={"status__exact": "failed"}),
        },
        {
            "chart": "warnings",
            "title": "Attempts with warnings",
            "value": f"{total.attempts_with_warnings:,}",
            "note": "See the attempts",
            "url": reverse("admin:chat_attempt_changelist", query={"warned": "yes"}),
        },
        {
            "chart": "tokens",
            "title": "Tokens, partly estimated" if total.estimated_attempts else "Tokens",
            "value": f"{total.input_tokens + total.output_tokens:,}",
            "note": "By bot and model",
            "url": reverse("usage"),
        },
        {
            "chart": "cost",
            "title": "Cost",
            "value": format_cost(total.cost, total.known_cost),
            "note": "By bot and model",
            "url": reverse("usage"),
        },
    ]
