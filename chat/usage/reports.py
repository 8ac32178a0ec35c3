"""Add up attempts, tokens and costs: for one workspace, and for the operator over all of them."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, fields
from datetime import date
from decimal import Decimal
from typing import Any, Self

from django.db.models import F, Max, Q, Sum

from chat.models import DailyCost, DailyUsage
from tenants.lib.money import dollars_to_json, format_cost
from tenants.models import Workspace
from tenants.unit_of_work import WorkspaceGone, unit_of_work

TOKEN_COLUMNS = ["attempts", "input_tokens", "output_tokens", "estimated_attempts"]
COST_COLUMNS = [
    *("cost", "known_cost", "shared_cost", "known_shared_cost", "own_cost", "known_own_cost"),
    *("calls", "unpriced_calls", "unpriced_attempts"),
    *("billed_input_tokens", "billed_output_tokens", "cached_tokens"),
]


@dataclass(slots=True)
class Totals:
    """Sums of usage. A cost is None if any of its parts has an unknown price."""

    attempts: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    estimated_attempts: int = 0
    unpriced_attempts: int = 0
    """The attempts of a release that recorded no costs."""
    calls: int = 0
    unpriced_calls: int = 0
    unpriced_shared_calls: int = 0
    billed_input_tokens: int = 0
    billed_output_tokens: int = 0
    cached_tokens: int = 0
    known_cost: Decimal = Decimal(0)
    known_shared_cost: Decimal = Decimal(0)

    @classmethod
    def sum_of(cls, parts: Iterable["Totals"]) -> Self:
        total = cls()
        for part in parts:
            total.add({each.name: getattr(part, each.name) for each in fields(cls)})
        return total

    def add(self, amounts: dict[str, Any]) -> None:
        for name, amount in amounts.items():
            setattr(self, name, getattr(self, name) + (amount or 0))

    @property
    def cost(self) -> Decimal | None:
        return None if self.unpriced_calls or self.unpriced_attempts else self.known_cost

    @property
    def shared_cost(self) -> Decimal | None:
        return None if self.unpriced_shared_calls else self.known_shared_cost

    @property
    def known_own_cost(self) -> Decimal:
        return self.known_cost - self.known_shared_cost

    @property
    def own_cost(self) -> Decimal | None:
        is_unknown = self.unpriced_attempts or self.unpriced_calls > self.unpriced_shared_calls
        return None if is_unknown else self.known_own_cost

    @property
    def shown(self) -> dict[str, str]:
        return {
            "cost": format_cost(self.cost, self.known_cost),
            "shared_cost": format_cost(self.shared_cost, self.known_shared_cost),
            "own_cost": format_cost(self.own_cost, self.known_own_cost),
        }

    def to_json(self) -> dict[str, Any]:
        values = ((name, getattr(self, name)) for name in (*TOKEN_COLUMNS, *COST_COLUMNS))
        return {n: dollars_to_json(v) if isinstance(v, Decimal) else v for n, v in values}


def read_totals(
    keys: list[str], since: date, until: date, **filters: Any
) -> dict[tuple[Any, ...], tuple[str, Totals]]:
    """Return a bot's name and the totals for each value of `keys`, from `since` to `until`."""
    shared = Q(is_shared=True)
    usage_sums = {name: Sum(name) for name in TOKEN_COLUMNS}
    usage_sums["unpriced_attempts"] = Sum(F("attempts") - F("attempts_with_costs"))
    cost_sums = {n: Sum(n) for n in ("calls", "unpriced_calls", "cached_tokens", "known_cost")} | {
        "billed_input_tokens": Sum("input_tokens"),
        "billed_output_tokens": Sum("output_tokens"),
        "unpriced_shared_calls": Sum("unpriced_calls", filter=shared),
        "known_shared_cost": Sum("known_cost", filter=shared),
    }
    tables: list[tuple[Any, dict[str, Sum]]] = [(DailyUsage, usage_sums), (DailyCost, cost_sums)]
    found: dict[tuple[Any, ...], tuple[str, Totals]] = {}
    for table, sums in tables:
        rows = table.objects.filter(day__range=(since, until), **filters).values(*keys)
        for row in rows.annotate(name=Max("bot_name"), **{f"sum_{n}": s for n, s in sums.items()}):
            _, totals = found.setdefault(tuple(row[key] for key in keys), (row["name"], Totals()))
            totals.add({name: row[f"sum_{name}"] for name in sums})
    return found


@dataclass(frozen=True, slots=True)
class UsageByModel:
    models: dict[str, Totals]

    @property
    def total(self) -> Totals:
        return Totals.sum_of(self.models.values())

    def to_json(self) -> dict[str, Any]:
        models = [{"model": name, **totals.to_json()} for name, totals in self.models.items()]
        return {**self.total.to_json(), "models": models}


def read_all_workspaces(since: date, until: date) -> dict[Workspace, UsageByModel]:
    """Return each workspace's usage. Each is read in its own unit of work, under its policies."""
    report = {}
    for workspace in Workspace.objects.exclude(state=Workspace.State.IMPORTING):
        with suppress(WorkspaceGone), unit_of_work(workspace.id, even_if_unfinished=True):
            rows = read_totals(["model"], since, until)
            report[workspace] = UsageByModel({key[0]: rows[key][1] for key in sorted(rows)})
    return report


def sum_by_model(parts: Iterable[UsageByModel]) -> UsageByModel:
    by_model = defaultdict(list)
    for part in parts:
        for model, totals in part.models.items():
            by_model[model].append(totals)
    return UsageByModel({model: Totals.sum_of(by_model[model]) for model in sorted(by_model)})
