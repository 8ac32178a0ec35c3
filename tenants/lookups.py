"""Every query that crosses workspaces. Each returns ids only, or a figure for a whole cell."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any
from uuid import UUID

from django.db import connection

from tenants.connections import borrowed_connection
from tenants.context import ExecutionContext
from tenants.work.models import DueWork, LeasedWork


def find_key(digest: str, any_of: Sequence[str]) -> tuple[UUID, UUID, UUID | None] | None:
    """The workspace, id and bot of the unexpired API key, if it holds one of these scopes."""
    rows = _across_workspaces(
        """
        SELECT workspace_id, id, bot_id FROM tenants_apikey
        WHERE digest = %s AND scopes && %s::varchar[] AND coalesce(expires_at > now(), true)
        """,
        [digest, [str(scope) for scope in any_of]],
    )
    return rows[0] if rows else None


def find_workspaces_of(user_id: int) -> list[UUID]:
    """The workspaces of which a user is a member."""
    rows = _across_workspaces(
        "SELECT workspace_id FROM tenants_member WHERE user_id = %s", [user_id]
    )
    return [workspace_id for (workspace_id,) in rows]


def find_workspace_of_bot(bot_id: UUID) -> UUID | None:
    """For a public address, such as a webhook's, that names only the bot."""
    rows = _across_workspaces("SELECT workspace_id FROM bots_bot WHERE id = %s", [bot_id])
    return rows[0][0] if rows else None


def find_overdue(
    kind: type[DueWork], cell: str, by: timedelta, limit: int
) -> list[tuple[ExecutionContext, UUID]]:
    """A cell's longest overdue work, from each workspace in turn, with its current context."""
    rows = _across_workspaces(
        f"""
        SELECT workspace.id, workspace.generation, work.id
        FROM {kind._meta.db_table} work
        JOIN tenants_workspace workspace ON workspace.id = work.workspace_id
        WHERE work.due_at <= now() - %s AND workspace.cell = %s AND workspace.state = 'active'
        ORDER BY row_number() OVER (PARTITION BY workspace.id ORDER BY work.due_at), work.due_at
        LIMIT %s
        """,
        [by, cell, limit],
    )
    return [(ExecutionContext(space, cell, generation), work) for space, generation, work in rows]


def find_oldest_due(kinds: Sequence[type[DueWork]]) -> dict[str, dict[str, float]]:
    """For each cell and kind, how many seconds ago its longest overdue work fell due."""
    due = " UNION ALL ".join(
        f"SELECT '{kind._meta.model_name}' AS kind, workspace_id, due_at"
        f" FROM {kind._meta.db_table} WHERE due_at <= now()"
        for kind in kinds
    )
    rows = _across_workspaces(
        f"""
        SELECT cell, kind, date_part('epoch', now() - min(due_at)) FROM ({due}) work
        JOIN tenants_workspace workspace ON workspace.id = work.workspace_id
        WHERE state = 'active' GROUP BY cell, kind
        """,
        [],
    )
    oldest: dict[str, dict[str, float]] = {}
    for cell, kind, seconds in rows:
        oldest.setdefault(cell, {})[kind] = seconds
    return oldest


def find_unwanted_claims(
    kind: type[LeasedWork], claims: list[tuple[str, str]]
) -> list[tuple[str, str]]:
    """Of these pairs of work id and lease token, those whose holders should stop."""
    return _across_workspaces(
        f"""
        SELECT claim.id::text, token::text FROM unnest(%s::uuid[], %s::uuid[]) claim (id, token)
        WHERE NOT EXISTS (
            SELECT FROM {kind._meta.db_table} work WHERE work.id = claim.id
            AND lease_token = token AND due_at > now() AND {kind.still_wanted}
        )
        """,
        [f"{{{','.join(column)}}}" for column in zip(*claims, strict=True)],
    )


def find_workspaces_with(kind: type[DueWork]) -> list[UUID]:
    """The workspaces that have work of this kind on a timer, due or not."""
    rows = _across_workspaces(
        f"SELECT DISTINCT workspace_id FROM {kind._meta.db_table} WHERE due_at IS NOT NULL", []
    )
    return [workspace_id for (workspace_id,) in rows]


def find_new_retentions(kind: type[DueWork]) -> list[UUID]:
    """The active workspaces whose retention no row of this kind has as its `days` yet."""
    rows = _across_workspaces(
        f"""
        SELECT id FROM tenants_workspace workspace
        WHERE retention_days IS NOT NULL AND state = 'active' AND NOT EXISTS (
            SELECT FROM {kind._meta.db_table}
            WHERE workspace_id = workspace.id AND days = workspace.retention_days
        )
        """,
        [],
    )
    return [workspace_id for (workspace_id,) in rows]


def _across_workspaces(query: str, parameters: list[Any]) -> list[Any]:
    if connection.in_atomic_block:
        raise RuntimeError("A look-up would leave its access open to the rest of the transaction.")
    # Statements sent together are one transaction, and the setting ends with it.
    with borrowed_connection(), connection.cursor() as cursor:
        cursor.execute(f"SELECT set_config('manyroom.lookup', 'on', true); {query}", parameters)
        cursor.nextset()
        return list(cursor.fetchall())
