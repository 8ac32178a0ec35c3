"""Rules for exporting and importing each table. An app adds its own in its `archiving` module."""

from collections.abc import Iterator
from typing import IO, Any, ClassVar
from uuid import UUID

from django.utils.module_loading import autodiscover_modules

from tenants.archive.format import DamagedArchive
from tenants.encryption import ENCRYPTED_FIELDS
from tenants.models import ApiKey, TenantModel
from tenants.queries.tables import tenant_models

Row = dict[str, Any]
"""A row's JSON values, by column name."""

_TABLE_CLASSES: dict[type[TenantModel], type["Table"]] = {}


class Table:
    """The export and import rules of one table. Subclass it with `of=Model` to change them.

    By default, every row and column is exported, and the encrypted fields are treated as secrets.
    """

    condition: ClassVar[str] = "true"
    """An SQL condition that selects the rows to export."""
    local_columns: ClassVar[tuple[str, ...]] = ()
    """The columns that are neither exported nor imported."""
    other_secrets: ClassVar[tuple[str, ...]] = ()
    only_with_secrets: ClassVar[bool] = False

    def __init_subclass__(cls, of: type[TenantModel]) -> None:
        _TABLE_CLASSES[of] = cls

    def __init__(self, kind: type[TenantModel]) -> None:
        self.kind = kind
        stored: list[Any] = [field for field in kind._meta.concrete_fields if not field.generated]
        self.fields = {field.column: field for field in stored}
        self.encrypted = [each.column for each in stored if isinstance(each, ENCRYPTED_FIELDS)]
        self.secrets = [*self.encrypted, *self.other_secrets]
        self.columns = [c for c in self.fields if c not in ("workspace_id", *self.local_columns)]

    def adjust(self, row: Row, withheld: list[str]) -> None:
        """Change a row that is being imported. `withheld` names the secrets that were left out."""

    def to_do(self, row: Row, withheld: list[str]) -> Iterator[str]:
        """Yield the manual steps that are needed before an imported row works again."""
        if withheld:
            name = f"{self.kind._meta.verbose_name} “{row.get('name', row['id'])}”"
            yield f"Enter {', '.join(withheld)} of the {name} again."

    def backfill(self, workspace_id: UUID) -> None:
        """Derive the table's rows from the others, after importing an archive that predates it.

        It is called outside any unit of work, while the workspace is unfinished.
        """

    def after_import(self) -> None:
        """Update what is derived from the imported rows. It is called in a unit of work."""

    def file_of(self, row: Row) -> str | None:
        """Return the storage path of the row's file, or None if it has no file."""
        return None

    def store_file(self, row: Any, content: IO[bytes]) -> dict[str, Any]:
        """Store the file of an imported row, and return the changes to make to that row."""
        raise DamagedArchive(
            f"it has a file for a {self.kind._meta.verbose_name}, which cannot have one."
        )


class ApiKeys(Table, of=ApiKey):
    """API keys are exported only with secrets, and their digests are encrypted.

    Someone who reads a digest could put it in another archive and receive that key's requests.
    """

    other_secrets = ("digest",)
    local_columns = ("made_by_id",)  # In another deployment, this id is another user's.
    only_with_secrets = True


def exported_tables(with_secrets: bool) -> dict[str, Table]:
    """Return the exported tables by archive name, each after those it has foreign keys to."""
    autodiscover_modules("archiving")
    tables = [_TABLE_CLASSES.get(kind, Table)(kind) for kind in tenant_models() if kind.exported]
    return {
        table.kind._meta.label_lower: table
        for table in tables
        if with_secrets or not table.only_with_secrets
    }
