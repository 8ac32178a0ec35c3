"""The unit of work: a transaction bound to one workspace, and the only way to access its rows."""

import threading
from collections.abc import Callable, Collection, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple
from uuid import UUID

from django.db import connection, transaction

from tenants.context import COMMAND_LINE, Actor, ExecutionContext
from tenants.db.connections import borrowed_connection
from tenants.db.locks import lock_workspace_exclusively
from tenants.db.prepared import run_script
from tenants.errors import Fenced


class NoUnitOfWork(RuntimeError):
    pass


class WrongWorkspace(RuntimeError):
    pass


class StalePlacement(Fenced):
    code = "stale_placement"


class WorkspaceGone(Fenced):
    status = 404
    code = "not_found"


class WorkspaceSuspended(Fenced):
    status = 403
    code = "workspace_suspended"


class WorkspaceUnfinished(Fenced):
    code = "workspace_unfinished"

    def __init__(self, state: str) -> None:
        super().__init__(
            f"The workspace is in the state “{state}”. Wait for that to end. If it was "
            "interrupted, remove what is left with `manyroom workspace delete`."
        )


class Quotas(NamedTuple):
    """A workspace's limits. None means unlimited."""

    messages_per_minute: int | None
    backlog: int | None
    concurrent_attempts: int | None
    monthly_tokens: int | None
    stored_bytes: int | None
    monthly_cost: Decimal | None = None

    @property
    def is_unlimited(self) -> bool:
        return all(limit is None for limit in self)


@dataclass(slots=True)
class UnitOfWork:
    context: ExecutionContext
    state: str
    now: datetime
    """The database's time when the unit of work began."""
    quotas: Quotas
    actor: Actor = COMMAND_LINE
    after_commit: list[Callable[[], object]] = field(default_factory=list)
    """Hooks that run after the connection has returned to the pool, so they may use the network."""
    webhook_events: Collection[str] = ()
    """The types of event that the workspace's enabled webhooks subscribe to."""
    before_commit: dict[Hashable, Callable[[], object]] = field(default_factory=dict)
    """Hooks that run last in the outermost transaction, even if their savepoint was rolled back."""

    @property
    def suspended(self) -> bool:
        return self.state != "active"

    def narrow(self, *, bot_id: UUID | None, pipeline_id: UUID | None) -> None:
        """Set the bot and pipeline of the execution context."""
        self.context = replace(self.context, bot_id=bot_id, pipeline_id=pipeline_id)


# This is thread-local, because tasks and coroutines would inherit a context variable.
class _ThisThread(threading.local):
    unit: UnitOfWork | None = None


_this_thread = _ThisThread()


def current_unit() -> UnitOfWork:
    if _this_thread.unit is None:
        raise NoUnitOfWork("A workspace's rows can be accessed only inside its unit_of_work().")
    return _this_thread.unit


def current_workspace_id() -> UUID:
    return current_unit().context.workspace_id


def database_now() -> datetime:
    return current_unit().now


def in_unit_of_work() -> bool:
    return _this_thread.unit is not None


@contextmanager
def unit_of_work(
    scope: ExecutionContext | UUID,
    *,
    exclusive: bool = False,
    even_if_suspended: bool = False,
    even_if_unfinished: bool = False,
    actor: Actor | None = None,
    first: Callable[[], object] | None = None,
) -> Iterator[UnitOfWork]:
    """Open a transaction that sees one workspace, whose placement cannot change until it ends.

    Given a workspace id, it runs under the current placement. Given a context that was captured
    earlier, it raises `StalePlacement` if the placement has changed. With `exclusive`, it waits for
    the workspace's other units of work and blocks new ones, or raises `WorkspaceBusy`.

    A workspace that is being imported or deleted counts as suspended. It also rejects exclusive
    units of work, so that it cannot be resumed.

    `first` runs in the transaction before it enters the workspace, so it can insert the workspace.
    """
    workspace_id = scope if isinstance(scope, UUID) else scope.workspace_id
    outer = _this_thread.unit
    if outer and outer.context.workspace_id != workspace_id:
        raise WrongWorkspace("A unit of work cannot be nested in another workspace's.")

    with borrowed_connection(), transaction.atomic(durable=outer is None):
        if first:
            first()
        unit = _enter(workspace_id, exclusive, begins=outer is None and not first)
        if isinstance(scope, ExecutionContext):
            if (scope.cell, scope.generation) != (unit.context.cell, unit.context.generation):
                raise StalePlacement("The workspace has moved since this work began.")
            unit.context = scope
        if unit.suspended and not (even_if_suspended or even_if_unfinished):
            raise WorkspaceSuspended("This workspace is suspended.")
        if exclusive and not even_if_unfinished:
            require_complete(unit.state)
        unit.actor = actor or (outer or unit).actor
        unit.before_commit = (outer or unit).before_commit
        _this_thread.unit = unit
        try:
            yield unit
            if outer is None and not connection.needs_rollback:
                for last_step in list(unit.before_commit.values()):
                    last_step()
        finally:
            _this_thread.unit = outer

    if outer:
        outer.after_commit += unit.after_commit
    else:
        for hook in unit.after_commit:
            hook()


@contextmanager
def snapshot_of(workspace_id: UUID) -> Iterator[None]:
    """Open a read-only snapshot of one workspace for raw SQL.

    It does not take the workspace's lock, so it may stay open for a long time.
    """
    with borrowed_connection(), transaction.atomic(durable=True):
        with connection.cursor() as cursor:
            cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
            cursor.execute("SELECT set_config('manyroom.workspace', %s, true)", [str(workspace_id)])
        yield


def require_complete(state: str) -> None:
    """Raise `WorkspaceUnfinished` if the workspace is being imported or deleted."""
    if state in ("importing", "deleting"):
        raise WorkspaceUnfinished(state)


def _enter(workspace_id: UUID, exclusive: bool, begins: bool) -> UnitOfWork:
    if exclusive:
        if begins:
            run_script("BEGIN")
        lock_workspace_exclusively(workspace_id)
        begins = False
    target = f"'{workspace_id.hex}'"
    columns = f"*, monthly_cost_of({target}), webhook_events_of({target})"
    query = f"SELECT {columns} FROM enter_workspace({target}, {exclusive})"
    # BEGIN is sent with the query, because psycopg would use a separate round trip for it.
    if not (placement := run_script(f"BEGIN; {query}" if begins else query).rows):
        raise WorkspaceGone("There is no such workspace.")
    cell, state, generation, now, quotas, monthly_cost, webhook_events = placement[0]
    context = ExecutionContext(workspace_id, cell, generation)
    limits = Quotas._make([*quotas, monthly_cost])
    return UnitOfWork(context, state, now, limits, webhook_events=webhook_events)
