"""For the statements that every reply needs. The ORM takes longer to write SQL than to run it."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

from django.db import DEFAULT_DB_ALIAS, connection, models
from django.db.models.query import get_related_populators  # type: ignore[attr-defined]

from tenants.unit_of_work import current_unit

M = TypeVar("M", bound=models.Model)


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
    columns = [column for column, *_ in compiler.select]
    converters = compiler.get_converters(columns)
    names = [columns[index].target.attname for index in compiler.klass_info["select_fields"]]
    related = get_related_populators(compiler.klass_info, compiler.select, DEFAULT_DB_ALIAS)

    def read(lookup: dict[str, Any]) -> list[M]:
        with connection.cursor() as cursor:
            cursor.execute(sql, [lookup[p.name] if type(p) is _Blank else p for p in parameters])
            records = cursor.fetchall()
        found = []
        for record in compiler.apply_converters(records, converters):
            found.append(rows.model.from_db(DEFAULT_DB_ALIAS, names, record[: len(names)]))
            for populator in related:
                populator.populate(record, found[-1])
        return found

    return read


def insert(row: M, *more: M) -> M:
    """Store new rows of one model, and return the first."""
    rows, fields = (row, *more), row._meta.concrete_fields
    columns = ", ".join(f'"{field.column}"' for field in fields)
    blanks = ", ".join([f"({', '.join(['%s'] * len(fields))})"] * len(rows))
    _execute(
        f"INSERT INTO {row._meta.db_table} ({columns}) VALUES {blanks}",
        [(field, getattr(each, field.attname)) for each in rows for field in fields],
    )
    for each in rows:
        each._state.adding = False
    return row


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
    with connection.cursor() as cursor:
        cursor.execute(sql, [field.get_db_prep_save(value, cursor.db) for field, value in values])
        return int(cursor.rowcount)
