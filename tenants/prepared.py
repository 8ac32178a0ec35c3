"""Running a statement that PostgreSQL has parsed and planned before, with one call to libpq.

Planning under row-level security costs more than a plain reply's reads and writes do.
"""

import time
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from django.db import DEFAULT_DB_ALIAS, connections
from psycopg import Connection, OperationalError, adapt, errors, pq

MOST_PREPARED = 200
# A plan that was made for a small table must not outlast its growth for long.
PLANS_LAST_SECONDS = 10


class Result(NamedTuple):
    rows: list[tuple[Any, ...]]
    changed: int


def run(sql: str, parameters: Sequence[Any]) -> Result:
    """Needs a transaction. Each `%s` stands for a parameter, whose type PostgreSQL infers."""
    return _through_django(_Statements.run, sql, parameters)


def run_script(sql: str) -> Result:
    """Several statements in one round trip, with the last one's result."""
    return _through_django(_Statements.run_script, sql, ())


def _through_django(method: Any, sql: str, parameters: Sequence[Any]) -> Result:
    """With Django's errors, and in sight of whatever watches its queries."""
    database: Any = connections[DEFAULT_DB_ALIAS]
    database.validate_no_broken_transaction()
    database.ensure_connection()
    with database.wrap_database_errors:
        line = database.connection
        if not hasattr(line, "statements"):
            line.statements = _Statements(line)
        execute = partial(method, line.statements)
        for wrapper in reversed(database.execute_wrappers):
            execute = partial(wrapper, execute)
        return execute(sql, parameters, False, {"connection": database})  # type: ignore[no-any-return]


class _Statements:
    """One connection's."""

    def __init__(self, line: Connection) -> None:
        self._line, self._values = line.pgconn, adapt.Transformer(line)
        self._names: dict[str, bytes] = {}
        self._planned_at = time.monotonic()
        # A pooler greets us with a made-up process id, and may hand us another server each time.
        is_direct = self.run_script("SELECT pg_backend_pid()").rows == [(self._line.backend_pid,)]
        self._room = MOST_PREPARED if is_direct else 0

    def run_script(self, sql: str, *_: Any) -> Result:
        return self._read(self._line.exec_(sql.encode()))

    def run(self, sql: str, parameters: Sequence[Any], *_: Any) -> Result:
        as_text = [adapt.PyFormat.TEXT] * len(parameters)
        values: Any = self._values.dump_sequence(parameters, as_text)
        if sql not in self._names:
            numbered = (sql % tuple(f"${n + 1}" for n in range(len(parameters)))).encode()
            if len(self._names) >= self._room:
                return self._read(self._line.exec_params(numbered, values))
            name = b"manyroom_%d" % len(self._names)
            self._read(self._line.prepare(name, numbered))
            self._names[sql] = name
        if time.monotonic() - self._planned_at > PLANS_LAST_SECONDS:
            self.run_script("DISCARD PLANS")
            self._planned_at = time.monotonic()
        return self._read(self._line.exec_prepared(self._names[sql], values))

    def _read(self, result: pq.abc.PGresult) -> Result:
        if result.status == pq.ExecStatus.FATAL_ERROR:
            # An error without a code is libpq's own, which may not have given up the line yet.
            is_libpqs = not result.error_field(pq.DiagnosticField.SQLSTATE)
            if is_libpqs or self._line.status == pq.ConnStatus.BAD:
                raise OperationalError(result.get_error_message())
            raise errors.error_from_result(result)
        self._values.set_pgresult(result)
        rows = self._values.load_rows(0, result.ntuples, tuple)
        self._values.set_pgresult(None)
        return Result(rows, result.command_tuples or 0)
