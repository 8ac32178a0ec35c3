"""How providers are exported to and imported from a workspace archive."""

from collections.abc import Iterator

from django.core.exceptions import ValidationError

from providers.models import Provider, SharedProvider
from providers.sharing import add_granted_providers
from tenants.archive.rules import Row, Table
from tenants.outbound import validate_public_url


class Providers(Table, of=Provider):
    local_columns = ("operator_url",)  # This column exempts a URL from the outbound guard.

    def adjust(self, row: Row, withheld: list[str]) -> None:
        if row.get("shared_name"):  # Only the operator says where a shared provider leads.
            row.update(base_url="", api_key="", profile="", prices={})

    def after_import(self) -> None:
        add_granted_providers()

    def to_do(self, row: Row, withheld: list[str]) -> Iterator[str]:
        if name := row.get("shared_name"):
            if not SharedProvider.objects.filter(name=name, all_workspaces=True).exists():
                yield f"Grant the shared provider “{name}” with `manyroom provider grant`."
            return
        yield from super().to_do(row, withheld)
        try:
            validate_public_url(row["base_url"])
        except ValidationError as error:
            yield f"Check the URL of the provider “{row['name']}”. {error.messages[0]}"
