"""How each table travels. An app whose table needs more says so in its module `archiving`."""

from collections.abc import Iterator
from typing import IO, Any, ClassVar

from django.utils.module_loading import autodiscover_modules

from tenants.archive.format import Damaged
from tenants.encryption import ENCRYPTED_FIELDS
from tenants.models import ApiKey, TenantModel
from tenants.tables import tenant_tables

Row = dict[str, Any]
"""By column, with values as JSON has them."""

_SPECIAL: dict[type[TenantModel], type["Table"]] = {}


class Table:
    """By default every row and column travels, and the encrypted fields are its secrets."""

    condition: ClassVar[str] = "true"
    """In SQL, which rows travel."""
    local_columns: ClassVar[tuple[str, ...]] = ()
    """These are neither written to an archive nor taken from one."""
    other_secrets: ClassVar[tuple[str, ...]] = ()
    only_with_secrets: ClassVar[bool] = False

    def __init_subclass__(cls, of: type[TenantModel]) -> None:
        _SPECIAL[of] = cls

    def __init__(self, kind: type[TenantModel]) -> None:
        self.kind = kind
        stored: list[Any] = [field for field in kind._meta.concrete_fields if not field.generated]
        self.fields = {field.column: field for field in stored}
        self.encrypted = [each.column for each in stored if isinstance(each, ENCRYPTED_FIELDS)]
        self.secrets = [*self.encrypted, *self.other_secrets]
        self.columns = [c for c in self.fields if c not in ("workspace_id", *self.local_columns)]

    def adjust(self, row: Row, withheld: list[str]) -> None:
        """Change a row that is being imported. `withheld` names the secrets that it has lost."""

    def to_do(self, row: Row, withheld: list[str]) -> Iterator[str]:
        """What someone has to do before an imported row works again."""
        if withheld:
            name = f"{self.kind._meta.verbose_name} “{row.get('name', row['id'])}”"
            yield f"Enter {', '.join(withheld)} of the {name} again."

    def file_of(self, row: Row) -> str | None:
        """Where in storage the row's file is, if it has one."""
        return None

    def store_file(self, row: Any, content: IO[bytes]) -> dict[str, Any]:
        """Store the file of an imported row, and return the changes to make to that row."""
        raise Damaged(f"it has a file for a {self.kind._meta.verbose_name}, which takes none.")


class ApiKeys(Table, of=ApiKey):
    """Whoever reads a digest could plant it in another archive, and draw that key's requests."""

    other_secrets = ("digest",)
    only_with_secrets = True


def travelling_tables(with_secrets: bool) -> dict[str, Table]:
    """By their names in an archive. Each comes after those that it links to."""
    autodiscover_modules("archiving")
    tables = [_SPECIAL.get(kind, Table)(kind) for kind in tenant_tables() if kind.travels]
    return {
        table.kind._meta.label_lower: table
        for table in tables
        if with_secrets or not table.only_with_secrets
    }
