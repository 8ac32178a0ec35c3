"""How the chat app's rows are exported to and imported from a workspace archive."""

from collections.abc import Iterator
from functools import partial
from typing import IO, Any
from uuid import UUID

from django.apps import apps
from django.core.exceptions import ValidationError
from django.utils import timezone

from chat.attachments.storage import write_file
from chat.attempts.warnings import MAX_WARNINGS, clean_warning
from chat.contacts.attributes import attribute_problem
from chat.contacts.backfill import backfill_contacts
from chat.evaluation.cases import CaseData, clean_case
from chat.models import (
    Attachment,
    Attempt,
    Contact,
    Delivery,
    Handoff,
    Message,
    Note,
    Session,
    TestCase,
    TestResult,
    Webhook,
    WebhookEvent,
)
from chat.models.schedules import Schedule
from chat.schedules.timing import find_zone, parse_cron
from chat.search.indexing import request_indexing
from chat.webhooks.actions import update_subscribed_events
from providers.costs.charges import is_charge
from tenants.archive.format import DamagedArchive
from tenants.archive.rules import Row, Table
from tenants.errors import Invalid
from tenants.unit_of_work import unit_of_work


class Attempts(Table, of=Attempt):
    def adjust(self, row: Row, withheld: list[str]) -> None:
        given = row["warnings"] if isinstance(row["warnings"], list) else []
        row["warnings"] = [
            clean_warning(each) for each in given[:MAX_WARNINGS] if isinstance(each, dict)
        ]
        charges = row.get("charges", [])
        if not (isinstance(charges, list) and all(map(is_charge, charges))):
            raise DamagedArchive("an attempt's charges are not valid.")


class Contacts(Table, of=Contact):
    def adjust(self, row: Row, withheld: list[str]) -> None:
        attributes = row["attributes"]
        if not isinstance(attributes, dict) or any(
            value is None or attribute_problem(key, value) for key, value in attributes.items()
        ):
            raise DamagedArchive("a contact's attributes are not valid.")

    def backfill(self, workspace_id: UUID) -> None:
        unit = partial(unit_of_work, workspace_id, even_if_unfinished=True)
        backfill_contacts(apps, workspace_id, unit)


class Sessions(Table, of=Session):
    local_columns = ("assignee_id",)  # In another deployment, this id is another user's.


class Deliveries(Table, of=Delivery):
    def adjust(self, row: Row, withheld: list[str]) -> None:
        types = {"part": int, "error": str, "window_closed": bool}
        if (report := row.get("reported_failure")) is not None and not (
            isinstance(report, dict) and {key: type(report[key]) for key in report} == types
        ):
            raise DamagedArchive("a delivery's reported failure is not valid.")


class Messages(Table, of=Message):
    local_columns = ("is_indexed",)

    def after_import(self) -> None:
        request_indexing()


class Handoffs(Table, of=Handoff):
    def backfill(self, workspace_id: UUID) -> None:
        with unit_of_work(workspace_id, even_if_unfinished=True):
            Session.objects.exclude(taken_over_by="").update(handling=Session.Handling.HUMAN)


class Schedules(Table, of=Schedule):
    def adjust(self, row: Row, withheld: list[str]) -> None:
        try:
            find_zone(row["time_zone"])
            if row["cron"] or not row["run_at"]:
                parse_cron(str(row["cron"]), timezone.now())
        except Invalid as error:
            raise DamagedArchive(f"a schedule is not valid. {error}") from None


class Notes(Table, of=Note):
    local_columns = ("author_id",)


class Attachments(Table, of=Attachment):
    condition = "status <> 'discarded'"
    # The type is detected again on import, because browsers act on it.
    local_columns = ("content_type",)

    def adjust(self, row: Row, withheld: list[str]) -> None:
        # The attachment becomes ready again when its file is imported.
        if row["status"] == Attachment.Status.READY:
            row.update(
                status=Attachment.Status.FAILED,
                error="The attachment's file was not in the archive.",
            )
        elif row["status"] == Attachment.Status.PENDING and withheld:
            reason = "The attachment's URL was not in the archive."
            row.update(status=Attachment.Status.FAILED, error=reason, due_at=None, lease_token=None)

    def to_do(self, row: Row, withheld: list[str]) -> Iterator[str]:
        return iter(())

    def file_of(self, row: Row) -> str | None:
        if row["status"] != Attachment.Status.READY:
            return None
        return Attachment(**row).path

    def store_file(self, row: Attachment, content: IO[bytes]) -> dict[str, Any]:
        return {**write_file(row, content), "error": ""}


class Webhooks(Table, of=Webhook):
    def adjust(self, row: Row, withheld: list[str]) -> None:
        events = row["events"]
        if not isinstance(events, list) or any(each not in WebhookEvent.values for each in events):
            raise DamagedArchive("a webhook has an event that this release does not know.")
        if not row["url"]:
            row["enabled"] = False
        if not row["previous_secret"]:
            row["previous_secret_until"] = None

    def to_do(self, row: Row, withheld: list[str]) -> Iterator[str]:
        if withheld:
            yield (
                f"The webhook “{row['name']}” is disabled. Enter its URL again, rotate its signing "
                "secret to get one that its receiver can verify, and enable it."
            )

    def after_import(self) -> None:
        update_subscribed_events()


class Cases(Table, of=TestCase):
    def adjust(self, row: Row, withheld: list[str]) -> None:
        content = {name: row[name] for name in ("question", "history", "checks")}
        try:
            clean_case(CaseData(**content))
        except (ValidationError, ValueError, LookupError, TypeError, AttributeError):
            raise DamagedArchive("a test case is not valid.") from None


class Results(Cases, of=TestResult):
    pass
