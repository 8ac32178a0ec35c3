"""What PostgreSQL itself enforces on a tenant table, declared so that migrations carry it."""

from collections.abc import Sequence
from typing import Any

from django.db import models
from django.db.backends.base.schema import BaseDatabaseSchemaEditor

# Once a transaction-local setting has ended it reads '', not NULL.
CURRENT_WORKSPACE = "NULLIF(current_setting('manyroom.workspace', true), '')::uuid"
_OWN_ROWS = f"workspace_id = {CURRENT_WORKSPACE}"
_IN_LOOKUP = "current_setting('manyroom.lookup', true) = 'on'"


class _DeferredConstraint(models.BaseConstraint):
    """Runs last in its migration, when every table and unique key that it needs exists."""

    def __init__(self, *, name: str, **options: Any) -> None:
        super().__init__(name=name)
        self.options = options

    def statements(self, model: Any) -> list[str]:
        raise NotImplementedError

    def create_sql(self, model: Any, schema_editor: Any) -> Any:
        schema_editor.deferred_sql += self.statements(model)

    constraint_sql = create_sql

    def validate(self, *args: Any, **kwargs: Any) -> None:
        """Forms have nothing to check: they see only their own workspace's rows."""

    def deconstruct(self) -> Any:
        path, args, kwargs = super().deconstruct()
        return path, args, {**kwargs, **self.options}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _DeferredConstraint) and self.deconstruct() == other.deconstruct()


class _Policy(_DeferredConstraint):
    def remove_sql(self, model: Any, schema_editor: BaseDatabaseSchemaEditor | None) -> Any:
        return f"DROP POLICY {self.name} ON {model._meta.db_table}"


class RowSecurity(_Policy):
    """Only the rows of the transaction's workspace exist, for the table's owner too."""

    def statements(self, model: Any) -> list[str]:
        table = model._meta.db_table
        return [
            f"ALTER TABLE {table} ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY",
            f"CREATE POLICY {self.name} ON {table} USING ({_OWN_ROWS})",
            # To statistics, a new workspace has one row: the planner would read it all for an id.
            f"ALTER TABLE {table} ALTER COLUMN workspace_id SET STATISTICS 0",
        ]


class OpenToLookups(_Policy):
    """`tenants.lookups` may read the rows that meet the SQL condition `where`."""

    def statements(self, model: Any) -> list[str]:
        return [
            f"CREATE POLICY {self.name} ON {model._meta.db_table} FOR SELECT"
            f" USING ({_IN_LOOKUP} AND {self.options['where']})"
        ]


class Reference(_DeferredConstraint):
    """A foreign key that includes the workspace, since key checks bypass row security."""

    def statements(self, model: Any) -> list[str]:
        field = model._meta.get_field(self.options["field"])
        ours, theirs = f"workspace_id, {field.column}", "workspace_id, id"
        if field.name == "workspace":
            ours, theirs = "workspace_id", "id"
        action = "ON DELETE CASCADE" if self.options["cascade"] else "DEFERRABLE INITIALLY DEFERRED"
        return [
            f"ALTER TABLE {model._meta.db_table} ADD CONSTRAINT {self.name} FOREIGN KEY ({ours})"
            f" REFERENCES {field.related_model._meta.db_table} ({theirs}) {action}"
        ]

    def remove_sql(self, model: Any, schema_editor: BaseDatabaseSchemaEditor | None) -> Any:
        return f"ALTER TABLE {model._meta.db_table} DROP CONSTRAINT {self.name}"


def tenant_constraints(
    *, owned_by: Sequence[str] = ("workspace",), refers_to: Sequence[str] = (), target: bool = False
) -> list[models.BaseConstraint]:
    """The constraints of every tenant table.

    PostgreSQL deletes a row with any row that it is `owned_by`. For the fields in `refers_to`,
    Django's `on_delete` decides. A `target` is a table that others point at.
    """
    constraints: list[models.BaseConstraint] = [RowSecurity(name="%(class)s_own_rows")]
    if target:
        constraints.append(
            models.UniqueConstraint(fields=["workspace", "id"], name="%(class)s_in_workspace")
        )
    return constraints + [
        Reference(name=f"%(class)s_to_{field}", field=field, cascade=field in owned_by)
        for field in (*owned_by, *refers_to)
    ]
