"""The doctor's checks of the database and of the secrets stored in it."""

import time
from collections.abc import Iterator
from typing import Any

from django.conf import settings
from django.db import connection

from config.ops import postgres_client
from config.ops.doctor.report import CHECK_TIMEOUT_SECONDS, Note
from config.ops.postgres_client import fetch_value
from config.runtime import startup
from config.runtime.errors import SetupError
from research.knowledge.vector_index import NO_PGVECTOR, has_pgvector
from tenants.constraints import OpenToLookups, RowSecurity, SearchPolicy
from tenants.db.connections import borrowed_connection
from tenants.encryption import encrypted_columns, find_decryption_key
from tenants.models import Workspace
from tenants.queries.tables import tenant_models
from tenants.unit_of_work import snapshot_of

SECRETS_TRIED = 100

_SECURITY = """
    SELECT relrowsecurity AND relforcerowsecurity,
           ARRAY(SELECT polname::text FROM pg_policy WHERE polrelid = pg_class.oid)
    FROM pg_class WHERE oid = %s::regclass
"""


def check_server() -> str:
    with postgres_client.connect(postgres_client.configured_address()) as database:
        major = postgres_client.check_version(database)
        if fetch_value(database, "SHOW transaction_read_only") == "on":
            raise SetupError("The database is read-only. Put the primary server in DATABASE_URL.")
        if (encoding := fetch_value(database, "SHOW server_encoding")) != "UTF8":
            raise SetupError(f"The encoding is {encoding}. Create a database with ENCODING 'UTF8'.")
    return f"PostgreSQL {major} answers."


def check_role() -> str:
    startup.check_database_role()
    with borrowed_connection(), connection.cursor() as cursor:
        cursor.execute("SELECT current_user, has_schema_privilege(current_schema, 'CREATE')")
        role, may_create = cursor.fetchone()
    if not may_create:
        raise SetupError(f"“{role}” may not create tables. Make it the owner of the database.")
    return f"“{role}” cannot bypass row-level security."


def check_migrations() -> str:
    with postgres_client.connect(postgres_client.configured_address()) as database:
        applied = postgres_client.applied_migrations(database)
    known = postgres_client.known_migrations()
    if unknown := applied - known:
        raise SetupError(
            f"The database is newer than this release, which lacks {min(unknown)}. Upgrade "
            "Manyroom, or restore a backup from before the upgrade."
        )
    if pending := known - applied:
        raise SetupError(f"Not applied: {len(pending)} of {len(known)}. Run `manyroom migrate`.")
    return f"All {len(known)} are applied."


def check_row_security() -> str:
    kinds = tenant_models()
    problems: list[str] = []
    with borrowed_connection(), connection.cursor() as cursor:
        for kind in kinds:
            cursor.execute(_SECURITY, [kind._meta.db_table])
            problems += _security_problems(kind, *cursor.fetchone())
    if problems:
        more = f" Further problems: {len(problems) - 1}." if problems[1:] else ""
        raise SetupError(problems[0] + more)
    return f"Forced on all {len(kinds)} tenant tables."


def _security_problems(kind: Any, is_forced: bool, policies: list[str]) -> Iterator[str]:
    table = kind._meta.db_table
    expected = {
        c.name: c
        for c in kind._meta.constraints
        if isinstance(c, RowSecurity | OpenToLookups | SearchPolicy)
    }
    if not is_forced:
        remedy = f"ALTER TABLE {table} ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY"
        yield f"Row-level security is not forced on {table}. Run: {remedy};"
    for name in sorted(expected.keys() - policies):
        statements = expected[name].statements(kind)
        yield f"{table} lacks the policy {name}. Run: {'; '.join(statements)};"
    for name in sorted(policies - expected.keys()):
        yield f'{table} has an unknown policy. Run: DROP POLICY "{name}" ON {table};'


def check_pgvector() -> str:
    with borrowed_connection():
        if has_pgvector():
            return "Installed."
    embedding = "SELECT FROM research_knowledgebase WHERE embedding_model <> '' LIMIT 1"
    for slug, rows in _query_each_workspace(embedding):
        if rows:
            raise SetupError(f"pgvector is missing, and “{slug}” uses embeddings. {NO_PGVECTOR}")
    return Note(f"pgvector is missing, so knowledge bases cannot use embeddings. {NO_PGVECTOR}")


def check_stored_secrets() -> str:
    keys = settings.ENCRYPTION_KEYS or settings.DATA_DIR.read_secrets().get("encryption_keys", [])
    query = " UNION ALL ".join(
        f"(SELECT {column} FROM {table} WHERE {column} <> '' LIMIT {SECRETS_TRIED})"
        for table, column in encrypted_columns()
    )
    tried = 0
    for slug, rows in _query_each_workspace(query):
        if not all(find_decryption_key(token, keys) for (token,) in rows):
            place = (
                "MANYROOM_ENCRYPTION_KEYS" if settings.ENCRYPTION_KEYS else settings.SECRETS_FILE
            )
            raise SetupError(
                f"No key in {place} decrypts a secret of the workspace “{slug}”. Restore the key "
                "that encrypted it, from an earlier secrets.json or an earlier setting."
            )
        tried += len(rows)
    return f"The keys decrypt all {tried:,} secrets that were tested."


def _query_each_workspace(query: str) -> Iterator[tuple[str, list[Any]]]:
    """Run a query in each workspace, and yield the workspace's slug and the rows.

    This stops at a time limit, so the workspaces are visited in random order.
    """
    deadline = time.monotonic() + CHECK_TIMEOUT_SECONDS / 2
    with borrowed_connection():
        workspaces = list(Workspace.objects.order_by("?").values_list("id", "slug"))
    for workspace_id, slug in workspaces:
        with snapshot_of(workspace_id), connection.cursor() as cursor:
            cursor.execute(query)
            rows = cursor.fetchall()
        yield slug, rows
        if time.monotonic() > deadline:
            return
