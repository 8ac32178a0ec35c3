"""The `evaluate` command, which runs a test set and fails if a case does."""

import json
import time
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management import BaseCommand, CommandError
from django.utils.text import Truncator

from chat.evaluation import comparison, runs
from chat.evaluation.checks import VerdictStatus, describe_check
from chat.models import TestResult, TestRun, TestSet
from pipelines.models import Pipeline
from tenants.context import COMMAND_LINE
from tenants.jobs.heartbeats import live_cells
from tenants.lib.money import format_dollars
from tenants.lib.text import escape_for_terminal
from tenants.management.errors import as_command_errors
from tenants.unit_of_work import current_unit, unit_of_work
from tenants.workspaces.actions import get_workspace_by_slug

POLL_SECONDS = 0.5
NO_WORKER = "No worker is running in the cell {}. Start `manyroom serve` or `manyroom worker`."


class Command(BaseCommand):
    help = "Run a test set. The exit status is 1 if a case fails or has an error."
    requires_system_checks = ()

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("slug", metavar="WORKSPACE")
        parser.add_argument("name", metavar="SET", help="the test set's name")
        parser.add_argument("--pipeline", help="a pipeline's name or id (default: the set's)")
        parser.add_argument(
            "--changes", type=Path, metavar="FILE", help="a JSON object of unsaved settings to test"
        )
        parser.add_argument(
            "--timeout",
            type=float,
            default=1800,
            metavar="SECONDS",
            help="cancel the run and fail after this long (default: 1800)",
        )

    @as_command_errors()
    def handle(self, *args: Any, slug: str, name: str, timeout: float, **options: Any) -> None:
        changes = _read_changes(options["changes"])
        unit = unit_of_work(get_workspace_by_slug(slug).id, actor=COMMAND_LINE)
        run = unit(_start)(name, options["pipeline"], changes)
        try:
            problem = _wait(unit, run, timeout)
        finally:
            run = unit(runs.cancel_run)(run.id)  # A run that has ended stays as it is.
        totals = unit(comparison.totals_of)(run)
        for result in unit(lambda: list(run.results.order_by("position")))():
            self._report(result)
        cost = "unknown" if totals.cost is None else format_dollars(totals.cost)
        self._write(f"{run} of “{name}” on {run.tested}: {totals.summary}.")
        self._write(
            f"Tokens: {totals.input_tokens:,} in, {totals.output_tokens:,} out. Cost: {cost}. "
            f"Time: {totals.seconds:.1f} s."
        )
        if run.status != TestRun.Status.COMPLETED:
            raise CommandError(problem or run.error or "The run was cancelled.")
        if totals.unchecked == totals.cases:
            raise CommandError("No case has a check, so the run tested nothing.")
        if not comparison.has_passed(run, totals):
            raise SystemExit(1)

    def _report(self, result: TestResult) -> None:
        if result.status not in (TestResult.Status.FAILED, TestResult.Status.ERROR):
            return
        self._write(f"{result.status.upper()} case {result.position}: {_short(result.question)}")
        for each in result.verdicts:
            if each["status"] != VerdictStatus.PASSED:
                self._write(f"  {describe_check(each)}: {each['reason']}")
        for line in filter(None, [result.error, *(each["message"] for each in result.warnings)]):
            self._write(f"  {line}")
        self._write(f"  Reply: {_short(result.reply) or '(none)'}")

    def _write(self, line: str) -> None:
        # A model's text must not send control characters to the terminal.
        self.stdout.write(escape_for_terminal(line))


def _short(text: str) -> str:
    return Truncator(" ".join(text.split())).chars(300)


def _read_changes(path: Path | None) -> dict[str, Any]:
    try:
        changes = json.loads(path.read_bytes()) if path else {}
    except (OSError, ValueError) as error:
        raise CommandError(f"{path} cannot be read as JSON: {error}") from None
    if not isinstance(changes, dict):
        raise CommandError(f"{path} must hold a JSON object.")
    return changes


def _start(name: str, pipeline_name: str | None, changes: dict[str, Any]) -> TestRun:
    if (test_set := TestSet.objects.filter(name__iexact=name).first()) is None:
        names = ", ".join(TestSet.objects.order_by("name").values_list("name", flat=True))
        raise CommandError(f"There is no test set “{name}”. The sets are: {names or 'none'}.")
    found = [each for each in Pipeline.objects.all() if pipeline_name in (each.name, str(each.id))]
    if pipeline_name and len(found) != 1:
        raise CommandError(f"{len(found)} pipelines are named “{pipeline_name}”. Give an id.")
    if problem := _worker_problem():
        raise CommandError(problem)
    return runs.start_run(test_set, found[0] if found else None, changes)


def _worker_problem() -> str:
    cell = current_unit().context.cell
    return "" if cell in live_cells() else NO_WORKER.format(cell)


def _wait(unit: Any, run: TestRun, timeout: float) -> str:
    """Wait until the run ends, or return why it did not. A worker may restart meanwhile."""
    deadline = time.monotonic() + timeout
    while unit(TestRun.objects.filter(id=run.id, finished_at=None).exists)():
        if time.monotonic() >= deadline:
            problem = f"The run did not end in {timeout:g} seconds, so it was cancelled."
            return f"{problem} {unit(_worker_problem)()}".strip()
        time.sleep(POLL_SECONDS)
    return ""
