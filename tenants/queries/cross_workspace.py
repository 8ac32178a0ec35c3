"""Every query that crosses workspaces. Each returns only ids, or figures for a whole cell."""

import json
from collections.abc import Iterable, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, NamedTuple
from uuid import UUID

import psycopg
from django.db import connection
from django.db.models import Model

from tenants.constraints import CURRENT_WORKSPACE
from tenants.context import ExecutionContext
from tenants.db import prepared
from tenants.db.connections import borrowed_connection
from tenants.permissions import ROLE_SCOPES

if TYPE_CHECKING:
    from tenants.jobs.leases import Claim
    from tenants.jobs.models import DueWork, LeasedWork


def find_key(digest: str, any_of: Sequence[str]) -> tuple[UUID, UUID, UUID | None] | None:
    """Return an unexpired API key's workspace id, id and bot id, if it has one of these scopes."""
    rows = _across_workspaces(
        """
        SELECT workspace_id, id, bot_id FROM tenants_apikey
        WHERE digest = %s AND scopes && %s::varchar[] AND coalesce(expires_at > now(), true)
        """,
        [digest, [str(scope) for scope in any_of]],
        prepare=True,
    )
    return rows[0] if rows else None


def find_workspaces_of(user_id: int) -> list[UUID]:
    """Return the ids of the workspaces that a user is a member of."""
    rows = _across_workspaces(
        "SELECT workspace_id FROM tenants_member WHERE user_id = %s", [user_id]
    )
    return [workspace_id for (workspace_id,) in rows]


def find_key_counts_of(user_id: int) -> dict[UUID, int]:
    """Return how many API keys a user has made, by workspace id."""
    query = "SELECT workspace_id, count(*) FROM tenants_apikey WHERE made_by_id = %s GROUP BY 1"
    return dict(_across_workspaces(query, [user_id]))


def find_workspace_of_row(kind: type[Model], row_id: UUID, among: Iterable[UUID]) -> UUID | None:
    """Return which of these workspaces has a row. The statement enters each of them in turn."""
    rows = _across_workspaces(
        f"""
        DO $$ DECLARE candidate uuid; BEGIN
        FOREACH candidate IN ARRAY '{_array(among)}'::uuid[] LOOP
            PERFORM set_config('manyroom.workspace', candidate::text, true);
            PERFORM FROM {kind._meta.db_table}
                WHERE id = '{row_id.hex}' AND workspace_id = candidate;
            IF FOUND THEN RETURN; END IF;
        END LOOP;
        PERFORM set_config('manyroom.workspace', '', true);
        END $$;
        SELECT {CURRENT_WORKSPACE}
        """,
        [],
    )
    workspace_id: UUID | None = rows[0][0]
    return workspace_id


def find_workspace_of_bot(bot_id: UUID) -> UUID | None:
    """Return a bot's workspace id, for public URLs (such as webhooks) that name only the bot."""
    rows = _across_workspaces("SELECT workspace_id FROM bots_bot WHERE id = %s", [bot_id])
    return rows[0][0] if rows else None


def find_bot_versions(bot_ids: Iterable[UUID]) -> dict[UUID, str]:
    """Return, for each bot that exists, the id of the transaction that last changed it."""
    query = "SELECT id, xmin::text FROM bots_bot WHERE id = ANY(%s::uuid[])"
    return dict(_across_workspaces(query, [_array(bot_ids)]))


def find_overdue(
    kind: type["DueWork"], cell: str, by: timedelta, limit: int
) -> list[tuple[ExecutionContext, UUID]]:
    """Return the current context and the id of a cell's overdue work, oldest first.

    The rows are taken from the workspaces round-robin.
    """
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


def find_overdue_kinds(
    kinds: Sequence[type["DueWork"]], cell: str, by: timedelta
) -> list[type["DueWork"]]:
    """Return those of the kinds of work that are overdue in a cell. Usually there are none."""
    if not kinds:
        return []
    due = " UNION ALL ".join(
        f"SELECT {number} AS kind, workspace_id, due_at FROM {kind._meta.db_table}"
        for number, kind in enumerate(kinds)
    )
    rows = _across_workspaces(
        f"""
        SELECT DISTINCT kind FROM ({due}) work
        JOIN tenants_workspace workspace ON workspace.id = work.workspace_id
        WHERE due_at <= now() - %s AND cell = %s AND state = 'active' ORDER BY kind
        """,
        [by, cell],
    )
    return [kinds[number] for (number,) in rows]


def find_oldest_due(kinds: Sequence[type["DueWork"]]) -> dict[str, dict[str, float]]:
    """Return how many seconds the oldest due work is overdue, by cell and kind of work."""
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


def find_waiting_sessions() -> dict[str, tuple[int, float]]:
    """Return how many sessions wait for a person, and the longest wait in seconds, by cell.

    The statement enters each active workspace in turn, so sessions need no policy for lookups.
    """
    rows = _across_workspaces(
        """
        DO $$ DECLARE space record; waiting record; counts jsonb := '[]'; BEGIN
        FOR space IN SELECT id, cell FROM tenants_workspace WHERE state = 'active' LOOP
            PERFORM set_config('manyroom.workspace', space.id::text, true);
            SELECT space.cell, count(*) AS total, min(waiting_since) AS since INTO waiting
                FROM chat_session
                WHERE workspace_id = space.id AND waiting_since IS NOT NULL AND status = 'active';
            IF waiting.total > 0 THEN counts := counts || to_jsonb(waiting); END IF;
        END LOOP;
        PERFORM set_config('manyroom.waiting', counts::text, true);
        END $$;
        SELECT cell, sum(total), date_part('epoch', now() - min(since))
        FROM jsonb_to_recordset(current_setting('manyroom.waiting')::jsonb)
            waiting (cell text, total int, since timestamptz)
        GROUP BY cell
        """,
        [],
    )
    return {cell: (total, seconds) for cell, total, seconds in rows}


def find_cancelled_claims(
    kind: type["LeasedWork"], claims: list[tuple[str, str]]
) -> list[tuple[str, str]]:
    """Return those of the (work id, lease token) pairs whose workers should stop."""
    return _across_workspaces(
        f"""
        SELECT claim.id::text, token::text FROM unnest(%s::uuid[], %s::uuid[]) claim (id, token)
        WHERE NOT EXISTS (
            SELECT FROM {kind._meta.db_table} work WHERE work.id = claim.id
            AND lease_token = token AND due_at > now() AND {kind.still_wanted}
        )
        """,
        [_array(column) for column in zip(*claims, strict=True)],
    )


def renew_leases(database: psycopg.Connection, claims: Sequence["Claim"], seconds: float) -> None:
    """Extend the leases whose token, expiry and placement still hold, in one statement.

    The statement enters each claim's workspace in turn, and waits for no lock: a locked row is
    skipped. It does not need the workspace's lock, because a move clears the token of every leased
    row, so the row's own lock puts the two in order.
    """
    rows = [
        {
            "kind": claim.kind._meta.db_table,
            "id": claim.work_id.hex,
            "token": claim.token.hex,
            "workspace": claim.context.workspace_id.hex,
            "cell": claim.context.cell,
            "generation": claim.context.generation,
        }
        for claim in claims
    ]
    branches = "".join(
        f"""
            WHEN '{table}' THEN
                PERFORM FROM {table} WHERE id = claim.id AND lease_token = claim.token
                    AND due_at > clock_timestamp() FOR NO KEY UPDATE SKIP LOCKED;
                IF FOUND THEN
                    UPDATE {table} SET due_at = clock_timestamp() + lease WHERE id = claim.id;
                END IF;"""
        for table in sorted({claim.kind._meta.db_table for claim in claims})
    )
    # A DO block plans each of its queries once. It takes no parameters, so a setting carries them.
    psycopg.ClientCursor(database).execute(
        f"""
        SELECT set_config('manyroom.claims', %s, true) IS NULL,
            set_config('plan_cache_mode', 'force_generic_plan', true),
            set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true);
        DO $$ DECLARE claim record; lease interval := make_interval(secs => {seconds:f}); BEGIN
        FOR claim IN
            SELECT held.* FROM json_to_recordset(current_setting('manyroom.claims')::json)
                held (kind text, id uuid, token uuid, workspace uuid, cell text, generation bigint)
            JOIN tenants_workspace workspace ON workspace.id = held.workspace
            WHERE (workspace.cell, workspace.generation) = (held.cell, held.generation)
            AND workspace.state = 'active'
        LOOP
            PERFORM set_config('manyroom.workspace', claim.workspace::text, true);
            CASE claim.kind {branches}
            END CASE;
        END LOOP;
        END $$
        """,
        [json.dumps(rows)],
    )


class ListenerIds(NamedTuple):
    workspace_id: UUID
    session_id: UUID
    cursor: int
    key_id: UUID | None
    """The API key that must still have the scope, if any."""
    user_id: int | None
    """The user who must still have the scope as a member, if any."""


class StaleListeners(NamedTuple):
    """The positions of listeners in a list, by what has changed."""

    gone: list[int]
    suspended: list[int]
    revoked: list[int]
    behind: dict[int, int | None]
    """The number of the session's last event, or None if the session was deleted."""


def find_stale_listeners(listeners: Sequence[ListenerIds], scope: str) -> StaleListeners:
    """Find the listeners that have lost `scope` or their workspace, or have missed events."""
    workspaces, sessions, cursors, keys, users = map(_array, zip(*listeners, strict=True))
    roles = [str(role) for role, scopes in ROLE_SCOPES.items() if scope in scopes]
    rows = _across_workspaces(
        """
        WITH given AS (SELECT %s::uuid[] AS workspaces), access AS (
            SELECT workspace_id, key_id, user_id, array_agg(n) AS numbers
            FROM given, unnest(workspaces, %s::uuid[], %s::bigint[])
                WITH ORDINALITY each (workspace_id, key_id, user_id, n)
            GROUP BY workspace_id, key_id, user_id
        )
        SELECT unnest(numbers), NULL::bigint, CASE
            WHEN state IS NULL THEN 'gone' WHEN state <> 'active' THEN 'suspended' ELSE 'revoked'
        END
        FROM access
        LEFT JOIN tenants_workspace workspace ON workspace.id = access.workspace_id
        LEFT JOIN tenants_apikey key ON (key.workspace_id, key.id) = (workspace.id, access.key_id)
            AND %s = ANY(key.scopes) AND coalesce(key.expires_at > now(), true)
        LEFT JOIN tenants_member member ON member.role = ANY(%s)
            AND (member.workspace_id, member.user_id) = (workspace.id, access.user_id)
        WHERE state IS DISTINCT FROM 'active'
            OR (access.key_id IS NOT NULL AND key.id IS NULL)
            OR (access.user_id IS NOT NULL AND member.id IS NULL)
        UNION ALL
        SELECT listener, last_seq, 'behind'
        FROM given, sessions_ahead(workspaces, %s::uuid[], %s::bigint[])
        """,
        [workspaces, keys, users, str(scope), roles, sessions, cursors],
    )
    stale = StaleListeners([], [], [], {})
    for number, last_seq, change in rows:
        if change == "behind":
            stale.behind[number - 1] = last_seq
        else:
            getattr(stale, change).append(number - 1)
    return stale


def find_workspaces_with(kind: type["DueWork"]) -> list[UUID]:
    """Return the ids of the workspaces that have pending work of this kind, due or not."""
    rows = _across_workspaces(
        f"SELECT DISTINCT workspace_id FROM {kind._meta.db_table} WHERE due_at IS NOT NULL", []
    )
    return [workspace_id for (workspace_id,) in rows]


def find_new_retentions(kind: type["DueWork"]) -> list[UUID]:
    """Return the ids of the active workspaces whose retention period is new or has changed.

    These are the workspaces where no row of this kind has `days` equal to `retention_days`.
    """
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


def _array(ids: Iterable[UUID | str | int | None]) -> str:
    """Return ids as an array literal, which is much cheaper than having psycopg adapt a list."""
    return f"{{{','.join('NULL' if each is None else str(each) for each in ids)}}}"


def _across_workspaces(query: str, parameters: list[Any], prepare: bool = False) -> list[Any]:
    if connection.in_atomic_block:
        # The rest of the transaction would keep the access to other workspaces.
        raise RuntimeError("A cross-workspace lookup cannot run inside a transaction.")
    # Statements that are sent together form one transaction, and the setting ends with it.
    allow = "SELECT set_config('manyroom.lookup', 'on', true)"
    if prepare:
        with borrowed_connection():
            prepared.defer(allow, ())
            return prepared.run(query, parameters).rows
    with borrowed_connection(), connection.cursor() as cursor:
        cursor.execute(f"{allow}; {query}", parameters)
        while cursor.nextset():
            pass
        return list(cursor.fetchall())
