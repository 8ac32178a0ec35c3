"""Check isolation in PostgreSQL's catalog, so that new tables are covered automatically."""

import pytest
from django.apps import apps
from django.db import connection

from tenants.models import TenantModel

SHARED_TABLES = {
    f"tenants_{name}"
    for name in (
        "workspace",
        "heartbeat",
        "operatorkey",
        "total",
        "formsubmission",
        "endedmembership",
        "identity",
        "mailcounter",
        "verifiedemail",
        "preferences",
    )
} | {"providers_sharedprovider"}

TENANT_TABLES = """
    SELECT oid FROM pg_class WHERE relkind = 'r' AND relnamespace = 'public'::regnamespace
    AND relname !~ '^(auth|axes|django)_' AND relname <> ALL(%(shared)s)
"""
FLAWS = {
    "row security is not forced": f"""
        SELECT relname FROM pg_class WHERE oid IN ({TENANT_TABLES})
        AND NOT (relrowsecurity AND relforcerowsecurity)""",
    "no policy on the workspace": f"""
        SELECT relname FROM pg_class WHERE oid IN ({TENANT_TABLES}) AND NOT EXISTS (
            SELECT FROM pg_policy WHERE polrelid = pg_class.oid AND polcmd = '*'
            AND pg_get_expr(polqual, polrelid) ~ '^\\(workspace_id = .*manyroom.workspace')""",
    "a policy that is neither for the workspace nor for lookups": """
        SELECT polname FROM pg_policy
        WHERE polpermissive -- A restrictive policy can only hide more rows.
        AND pg_get_expr(polqual, polrelid) !~ '^\\(workspace_id = .*manyroom.workspace'
        AND NOT (polcmd = 'r' AND pg_get_expr(polqual, polrelid) ~ 'manyroom.lookup')""",
    "a unique key without the workspace": f"""
        SELECT indexrelid::regclass::text FROM pg_index WHERE indrelid IN ({TENANT_TABLES})
        AND indisunique AND NOT indisprimary AND pg_get_indexdef(indexrelid) !~ 'workspace_id'""",
    "a foreign key without the workspace": f"""
        SELECT conname FROM pg_constraint WHERE contype = 'f' AND confrelid IN ({TENANT_TABLES})
        AND pg_get_constraintdef(oid) !~ 'KEY \\(workspace_id, .*\\(workspace_id, id\\)'""",
}


def flaws():
    with connection.cursor() as cursor:
        for flaw, query in FLAWS.items():
            cursor.execute(query, {"shared": list(SHARED_TABLES)})
            yield from ((flaw, name) for (name,) in cursor.fetchall())


def test_every_tenant_table_is_isolated(servers):
    assert list(flaws()) == []


def test_a_table_without_isolation_is_detected(servers):
    with connection.cursor() as cursor:
        cursor.execute(
            "CREATE TABLE careless (name text UNIQUE, bot uuid REFERENCES bots_bot (id));"
            "CREATE POLICY anyone ON careless USING (true)"
        )
        try:
            assert {flaw for flaw, _ in flaws()} == set(FLAWS)
        finally:
            cursor.execute("DROP TABLE careless")


@pytest.mark.parametrize("kind", [m for m in apps.get_models() if issubclass(m, TenantModel)])
def test_every_link_between_tenant_rows_has_a_foreign_key(servers, kind):
    with connection.cursor() as cursor:
        found = connection.introspection.get_constraints(cursor, kind._meta.db_table).values()
    keys = {tuple(constraint["columns"]) for constraint in found if constraint["foreign_key"]}
    links = [field for field in kind._meta.fields if field.is_relation]
    assert keys
    assert keys >= {
        ("workspace_id", link.column)
        for link in links
        if issubclass(link.related_model, TenantModel)
    }


def test_the_runtime_role_cannot_bypass_row_security(servers):
    with connection.cursor() as cursor:
        cursor.execute("SELECT rolsuper, rolbypassrls FROM pg_roles WHERE rolname = current_user")
        assert cursor.fetchone() == (False, False)
