"""How attachments travel in an archive."""

from collections.abc import Iterator
from typing import IO, Any

from chat.attachments.storing import write_file
from chat.models import Attachment
from tenants.archive.rules import Row, Table


class Attachments(Table, of=Attachment):
    condition = "status <> 'discarded'"
    local_columns = ("content_type",)  # Read from the content again, since browsers act on it.

    def adjust(self, row: Row, withheld: list[str]) -> None:
        if row["status"] == Attachment.Status.READY:  # It is again once its file has come.
            row.update(status=Attachment.Status.FAILED, error="Its file was not in the archive.")
        elif row["status"] == Attachment.Status.PENDING and withheld:
            reason = "Its URL was not in the archive."
            row.update(status=Attachment.Status.FAILED, error=reason, due_at=None, lease_token=None)

    def to_do(self, row: Row, withheld: list[str]) -> Iterator[str]:
        return iter(())

    def file_of(self, row: Row) -> str | None:
        if row["status"] != Attachment.Status.READY:
            return None
        return Attachment(**row).path

    def store_file(self, row: Attachment, content: IO[bytes]) -> dict[str, Any]:
        return {**write_file(row, content), "error": ""}
