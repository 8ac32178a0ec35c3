"""Row-level security and foreign keys for tenant tables, as constraints that migrations apply."""

from collections.abc import Sequence
from typing import Any

from django.db import models
from django.db.backends.base.schema import BaseDatabaseSchemaEditor

# After its transaction has ended, a transaction-local setting reads as '', not NULL.
CURRENT_WORKSPACE = "NULLIF(current_setting('manyroom.workspace', true), '')::uuid"
_IN_CURRENT_WORKSPACE = f"workspace_id = {CURRENT_WORKSPACE}"
_IN_LOOKUP = "current_setting('manyroom.lookup', true) = 'on'"


class _DeferredConstraint(models.BaseConstraint):
    """A constraint that is created last in its migration, after the tables and keys it needs."""

    def __init__(self, *, name: str, **options: Any) -> None:
        super().__init__(name=name)
        self.options = options

    def statements(self, model: Any) -> list[str]:
        raise NotImplementedError

    def create_sql(self, model: Any, schema_editor: Any) -> Any:
        schema_editor.deferred_sql += self.statements(model)

    constraint_sql = create_sql

    def validate(self, *args: Any, **kwargs: Any) -> None:
        """Check nothing, because a form sees only the rows of its own workspace."""

    def deconstruct(self) -> Any:
        path, args, kwargs = super().deconstruct()
        return path, args, {**kwargs, **self.options}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _DeferredConstraint) and self.deconstruct() == other.deconstruct()


class _Policy(_DeferredConstraint):
    def remove_sql(self, model: Any, schema_editor: BaseDatabaseSchemaEditor | None) -> Any:
        return f"DROP POLICY {self.name} ON {model._meta.db_table}"


class RowSecurity(_Policy):
    """A policy that exposes only the current workspace's rows, even to the table's owner."""

    def statements(self, model: Any) -> list[str]:
        table = model._meta.db_table
        return [
            f"ALTER TABLE {table} ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY",
            f"CREATE POLICY {self.name} ON {table} USING ({_IN_CURRENT_WORKSPACE})",
            # Statistics would estimate one row for a new workspace, so the planner would scan all
            # of the workspace's rows to find one id.
            f"ALTER TABLE {table} ALTER COLUMN workspace_id SET STATISTICS 0",
        ]


class OpenToLookups(_Policy):
    """A policy that lets cross-workspace lookups read rows that meet the SQL condition `where`."""

    def statements(self, model: Any) -> list[str]:
        return [
            f"CREATE POLICY {self.name} ON {model._meta.db_table} FOR SELECT"
            f" USING ({_IN_LOOKUP} AND {self.options['where']})"
        ]


class SearchPolicy(_Policy):
    """A restrictive policy that also hides the rows that fail the SQL condition `where`.

    PostgreSQL uses no index for a query's operator that is not leakproof, but does for a policy's.
    """

    def statements(self, model: Any) -> list[str]:
        return [
            f"CREATE POLICY {self.name} ON {model._meta.db_table} AS RESTRICTIVE FOR SELECT"
            f" USING ({self.options['where']})"
        ]


class Reference(_DeferredConstraint):
    """A foreign key that includes the workspace, because key checks bypass row-level security."""

    def statements(self, model: Any) -> list[str]:
        field = model._meta.get_field(self.options["field"])
        columns, target_columns = f"workspace_id, {field.column}", "workspace_id, id"
        if field.name == "workspace":
            columns, target_columns = "workspace_id", "id"
        action = "ON DELETE CASCADE" if self.options["cascade"] else "DEFERRABLE INITIALLY DEFERRED"
        return [
            f"ALTER TABLE {model._meta.db_table} ADD CONSTRAINT {self.name} FOREIGN KEY ({columns})"
            f" REFERENCES {field.related_model._meta.db_table} ({target_columns}) {action}"
        ]

    def remove_sql(self, model: Any, schema_editor: BaseDatabaseSchemaEditor | None) -> Any:
        return f"ALTER TABLE {model._meta.db_table} DROP CONSTRAINT {self.name}"


def tenant_constraints(
    *, owned_by: Sequence[str] = ("workspace",), refers_to: Sequence[str] = (), target: bool = False
) -> list[models.BaseConstraint]:
    """Return the constraints that every tenant table needs.

    PostgreSQL deletes a row when a row that it is `owned_by` is deleted. For the fields in
    `refers_to`, Django's `on_delete` applies. Set `target` if other tables have foreign keys to
    this one.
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
