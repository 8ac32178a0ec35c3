"""`GET /metrics`: Prometheus metrics for the whole deployment, read from the database."""

import hmac
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import TYPE_CHECKING, get_args

from django.conf import settings
from django.db import OperationalError
from django.db.models import Count
from django.http import Http404, HttpRequest, HttpResponse, JsonResponse
from django.views.decorators.http import require_safe

from chat.usage.metrics import ATTEMPT_OUTCOMES, LATENCY_BOUNDS, DeliveryOutcome
from tenants.auth.access import bearer_secret
from tenants.auth.keys import hash_secret
from tenants.db.connections import borrowed_connection
from tenants.errors import Overloaded, Unauthenticated, Unavailable
from tenants.jobs.counters import read_counters
from tenants.jobs.heartbeats import live_heartbeats
from tenants.jobs.models import work_models
from tenants.models import Heartbeat, OperatorKey, Workspace
from tenants.queries.cross_workspace import find_oldest_due, find_waiting_sessions

if TYPE_CHECKING:
    from prometheus_client import Metric


@require_safe
def metrics(request: HttpRequest) -> HttpResponse:
    if not settings.METRICS_TOKEN:
        raise Http404
    try:
        with borrowed_connection():
            _authenticate(bearer_secret(request.headers.get("Authorization", "")))
            from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

            return HttpResponse(generate_latest(_Collector()), CONTENT_TYPE_PLAIN_0_0_4)
    except Unauthenticated as refusal:
        challenge = {"WWW-Authenticate": "Bearer"}
        return JsonResponse({"error": refusal.describe()}, status=401, headers=challenge)
    except OperationalError:
        failure = Unavailable("The database is not available.")
        return JsonResponse({"error": failure.describe()}, status=failure.status)


def _authenticate(secret: str) -> None:
    digest = hash_secret(secret)
    is_token = hmac.compare_digest(digest, hash_secret(settings.METRICS_TOKEN))
    if not (is_token or OperatorKey.objects.filter(digest=digest).exists()):
        raise Unauthenticated("Send MANYROOM_METRICS_TOKEN or an operator key as a bearer token.")


class _Collector:
    """Collects the metrics. Every series starts at zero, so rates and alerts miss nothing."""

    def collect(self) -> Iterator["Metric"]:
        yield from _gauges()
        totals = read_counters()
        yield _counter(totals, "attempts", "Attempts that ended.", "outcome", ATTEMPT_OUTCOMES)
        warned = "Ended attempts that did less than was asked."
        yield _counter(totals, "attempts_with_warnings", warned, "outcome", ATTEMPT_OUTCOMES)
        outcomes = get_args(DeliveryOutcome)
        yield _counter(totals, "deliveries", "Tries at sending a reply.", "outcome", outcomes)
        yield _counter(
            totals, "tokens", "Tokens used by ended attempts.", "direction", ["input", "output"]
        )
        refused = "Requests that were refused because of overload."
        yield _counter(totals, "refusals", refused, "limit", Overloaded.LIMITS)
        yield _latency(totals)


def _gauges() -> Iterator["Metric"]:
    from prometheus_client.core import GaugeMetricFamily as Gauge

    placed = Counter(dict(Workspace.objects.values_list("cell").annotate(Count("id"))))
    running = Counter(live_heartbeats(*Heartbeat.Role).values_list("role", "cell"))
    overdue = find_oldest_due(kinds := work_models())
    workspaces = Gauge("manyroom_workspaces", "Workspaces placed in a cell.", labels=["cell"])
    processes = Gauge("manyroom_processes", "Live processes.", labels=["role", "cell"])
    oldest = Gauge(
        "manyroom_oldest_due_seconds",
        "How long the longest overdue work has waited for a worker.",
        labels=["cell", "kind"],
    )
    for role in (Heartbeat.Role.WEB, Heartbeat.Role.SCHEDULER):
        processes.add_metric([role.value, ""], running[role, ""])
    for cell in sorted({*placed, *(cell for _, cell in running if cell)}):
        workspaces.add_metric([cell], placed[cell])
        for role in (Heartbeat.Role.WORKER, Heartbeat.Role.GATEWAY):
            processes.add_metric([role.value, cell], running[role, cell])
        for kind in (kind._meta.model_name for kind in kinds):
            oldest.add_metric([cell, kind], overdue.get(cell, {}).get(kind, 0))
    yield from (workspaces, processes, oldest)
    yield from _waiting_gauges(sorted(placed))


def _waiting_gauges(cells: list[str]) -> Iterator["Metric"]:
    from prometheus_client.core import GaugeMetricFamily as Gauge

    waiting = find_waiting_sessions()
    sessions = Gauge("manyroom_waiting_sessions", "Sessions that await a person.", labels=["cell"])
    longest = Gauge(
        "manyroom_longest_wait_seconds", "The longest current wait for a person.", labels=["cell"]
    )
    for cell in cells:
        count, seconds = waiting.get(cell, (0, 0))
        sessions.add_metric([cell], count)
        longest.add_metric([cell], seconds)
    yield from (sessions, longest)


def _counter(
    totals: Counter[str], name: str, description: str, label: str, values: Iterable[str]
) -> "Metric":
    from prometheus_client.core import CounterMetricFamily

    counter = CounterMetricFamily(f"manyroom_{name}", description, labels=[label])
    for value in values:
        counter.add_metric([str(value)], totals[f"{name}.{value}"])
    return counter


def _latency(totals: Counter[str]) -> "Metric":
    from prometheus_client.core import HistogramMetricFamily
    from prometheus_client.utils import floatToGoString

    cumulative = accumulate(totals[f"latency.{bound}"] for bound in LATENCY_BOUNDS)
    return HistogramMetricFamily(
        "manyroom_reply_seconds",
        "The time from when a message is ready for an answer until its reply is committed.",
        buckets=list(zip(map(floatToGoString, LATENCY_BOUNDS), cumulative, strict=True)),
        sum_value=totals["latency.microseconds"] / 1e6,
    )
