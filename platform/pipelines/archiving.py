"""How pipelines travel in an archive."""

from collections.abc import Iterator

from pipelines.models import Pipeline
from tenants.archive.rules import Row, Table


class Pipelines(Table, of=Pipeline):
    def to_do(self, row: Row, withheld: list[str]) -> Iterator[str]:
        """A new signing secret is made, and shown, when the URL is entered."""
        return super().to_do(row, [name for name in withheld if name != "signing_secret"])
