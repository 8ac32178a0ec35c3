"""How pipelines are exported to and imported from a workspace archive."""

from collections.abc import Iterator

from django.core.exceptions import ValidationError

from pipelines.models import Pipeline, time_zone_names
from pipelines.office_hours import validate_office_hours
from pipelines.revisions.models import PipelineRevision
from pipelines.revisions.recording import record_revision
from pipelines.revisions.settings import upgrade_settings
from tenants.archive.format import DamagedArchive
from tenants.archive.rules import Row, Table
from tenants.errors import Invalid


class Pipelines(Table, of=Pipeline):
    def adjust(self, row: Row, withheld: list[str]) -> None:
        for zone in (row["time_zone"], row.get("office_time_zone") or "UTC"):
            if zone not in time_zone_names():
                raise Invalid(
                    f"The archive uses the time zone {zone!r:.80}, which this server's "
                    "time zone database lacks."
                )
        try:
            validate_office_hours(str(row.get("office_hours", "")))
        except ValidationError:
            raise DamagedArchive("a pipeline's office hours are not valid.") from None

    def to_do(self, row: Row, withheld: list[str]) -> Iterator[str]:
        """List the tasks that are left after an import, except for the signing secret.

        A new signing secret is generated and shown when the webhook URL is entered.
        """
        names = [_name_in_api(name, row["runner"]) for name in withheld if name != "signing_secret"]
        return super().to_do(row, names)


class PipelineRevisions(Table, of=PipelineRevision):
    def adjust(self, row: Row, withheld: list[str]) -> None:
        try:
            upgrade_settings(row["settings"])
        except ValidationError:
            raise DamagedArchive("a revision's settings are not valid.") from None
        if not isinstance(row["names"], dict):
            raise DamagedArchive("a revision's names are not valid.")

    def after_import(self) -> None:
        """Give a first revision to each pipeline of an archive that predates revisions."""
        for pipeline in Pipeline.objects.filter(revisions__isnull=True):
            record_revision(pipeline)


def _name_in_api(secret: str, current_runner: str) -> str:
    """Return the name under which a user enters a withheld secret again."""
    if not secret.startswith("runner_secrets."):
        return secret
    runner, _, name = secret.removeprefix("runner_secrets.").rpartition(".")
    note = "" if runner == current_runner else f" (if you return to the {runner} runner)"
    return f"runner_settings.{name}{note}"
