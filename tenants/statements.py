"""For the statements that every reply needs. The ORM takes longer to write SQL than to run it."""

from collections.abc import Callable
from functools import cache
from typing import Any, Generic, TypeVar

from django.db import DEFAULT_DB_ALIAS, connections, models
from django.db.models.base import ModelState
from psycopg.sql import quote

from tenants import prepared
from tenants.unit_of_work import current_unit

M = TypeVar("M", bound=models.Model)

ROWS_AT_ONCE = 8  # Each count of rows is another statement to keep prepared.


class _Blank(models.Expression):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name

    def as_sql(self, compiler: Any, connection: Any) -> Any:
        return "%s", [self]


class Compiled(Generic[M]):
    """A queryset whose SQL is written once for each way of filtering it. None matches no row."""

    def __init__(self, rows: models.QuerySet[M]) -> None:
        self._rows = rows
        self._readers: dict[Any, Callable[[dict[str, Any]], list[M]]] = {}

    def filter(self, limit: int | None = None, **lookup: Any) -> list[M]:
        current_unit()
        shape = (limit, *lookup)
        if shape not in self._readers:
            rows = self._rows.filter(**{name: _Blank(name) for name in lookup})
            self._readers[shape] = _reader(rows[:limit])
        return self._readers[shape](lookup)

    def find(self, **lookup: Any) -> M | None:
        return next(iter(self.filter(1, **lookup)), None)


def _reader(rows: models.QuerySet[M]) -> Callable[[dict[str, Any]], list[M]]:
    compiler: Any = rows.query.get_compiler(DEFAULT_DB_ALIAS)
    sql, parameters = compiler.as_sql()
    # Constants are written out, or a plan could not use a partial index.
    sql %= tuple("%s" if type(each) is _Blank else quote(each) for each in parameters)
    blanks = [each.name for each in parameters if type(each) is _Blank]
    columns = [column for column, *_ in compiler.select]
    converters, build = compiler.get_converters(columns), _builder(compiler.klass_info, columns)

    def read(lookup: dict[str, Any]) -> list[M]:
        records = prepared.run(sql, [lookup[name] for name in blanks]).rows
        return [build(record) for record in compiler.apply_converters(records, converters)]

    return read


def _builder(selection: dict[str, Any], columns: list[Any]) -> Callable[[list[Any]], Any]:
    """Makes a row with its `select_related` rows, as unpickling would: without `__init__`."""
    kind = selection["model"]
    places = [(columns[index].target.attname, index) for index in selection["select_fields"]]
    related = [(e["field"], _builder(e, columns)) for e in selection.get("related_klass_infos", ())]

    def build(record: list[Any]) -> Any:
        row = kind.__new__(kind)
        row.__dict__ = {name: record[index] for name, index in places}
        row._state = ModelState()
        row._state.adding, row._state.db = False, DEFAULT_DB_ALIAS
        for link, build_other in related:
            link.set_cached_value(row, build_other(record))
        return row if row.id else None

    return build


def insert(row: M, *more: M, unless_taken: bool = False) -> M:
    """Store new rows of one model, and return the first."""
    rows, fields = (row, *more), row._meta.concrete_fields
    for start in range(0, len(rows), ROWS_AT_ONCE):
        some = rows[start : start + ROWS_AT_ONCE]
        _execute(
            _insertion(type(row), len(some), unless_taken),
            [(field, getattr(each, field.attname)) for each in some for field in fields],
        )
    for each in rows:
        each._state.adding = False
    return row


@cache
def _insertion(kind: type[models.Model], count: int, unless_taken: bool) -> str:
    columns = [f'"{field.column}"' for field in kind._meta.concrete_fields]
    blanks = ", ".join([f"({', '.join(['%s'] * len(columns))})"] * count)
    sql = f"INSERT INTO {kind._meta.db_table} ({', '.join(columns)}) VALUES {blanks}"
    return f"{sql} ON CONFLICT DO NOTHING" if unless_taken else sql


def update(
    kind: type[models.Model], match: dict[str, Any], also: str = "true", /, **new: Any
) -> int:
    """Write to the rows that equal `match` and meet the SQL condition `also`, and count them."""
    pairs: list[Any] = [(kind._meta.get_field(n), v) for n, v in (*new.items(), *match.items())]
    terms = [f'"{field.column}" = %s' for field, _ in pairs]
    changes, conditions = ", ".join(terms[: len(new)]), " AND ".join([*terms[len(new) :], also])
    return _execute(f"UPDATE {kind._meta.db_table} SET {changes} WHERE {conditions}", pairs)


def save(row: models.Model, *names: str) -> None:
    if names:
        update(type(row), {"id": row.pk}, **{name: getattr(row, name) for name in names})


def _execute(sql: str, values: list[tuple[Any, Any]]) -> int:
    current_unit()
    database = connections[DEFAULT_DB_ALIAS]
    return prepared.run(sql, [f.get_db_prep_save(value, database) for f, value in values]).changed
