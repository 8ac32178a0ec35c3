"""Export a workspace to an archive: first its rows from one snapshot, and then their files."""

import base64
import json
import secrets
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any
from uuid import UUID

from django.core.files.storage import default_storage
from django.db import connection
from django.db.models import DecimalField
from django.utils import timezone

from tenants import audit
from tenants.archive.format import (
    FILE_CHUNK_BYTES,
    FORMAT,
    Line,
    PassphraseCipher,
    Progress,
    archive_writer,
)
from tenants.archive.rules import Row, Table, exported_tables
from tenants.context import Actor
from tenants.lib.money import dollars_to_json
from tenants.models import Workspace
from tenants.unit_of_work import Quotas, WorkspaceGone, require_complete, snapshot_of, unit_of_work

WORKSPACE_FIELDS = ("id", "slug", "name", "generation", "retention_days", *Quotas._fields)

Write = Callable[[Line], None]


@dataclass(slots=True)
class Exported:
    with_secrets: bool
    rows: int = 0
    files: int = 0
    missing_files: int = 0
    """How many of `files` were no longer in storage when the export reached them."""


def export_workspace(
    workspace_id: UUID, path: Path, passphrase: str | None, actor: Actor, progress: Progress
) -> Exported:
    """Write a workspace to an archive. Secrets are included only if a passphrase is given.

    The workspace may serve traffic, and even move, during the export.
    """
    seal = PassphraseCipher(passphrase, secrets.token_hex(16)) if passphrase else None
    tables, done = exported_tables(bool(seal)), Exported(bool(seal))
    with archive_writer(path, seal) as write, TemporaryFile("w+") as files:
        with snapshot_of(workspace_id):
            write(header := _header(workspace_id, tables, seal))
            total = sum(each["rows"] for each in header["tables"].values())
            for name, table in tables.items():
                with closing(_rows(workspace_id, table)) as rows:
                    for row in rows:
                        if stored_at := table.file_of(row):
                            print(json.dumps([name, row["id"], stored_at]), file=files)
                            done.files += 1
                        write({"table": name, **_row_to_line(table, row, seal)})
                        done.rows += 1
                        progress("Writing rows", done.rows, total)
        _write_files(files, write, done, progress)
        with unit_of_work(workspace_id, even_if_suspended=True, actor=actor) as unit:
            require_complete(unit.state)  # A concurrent deletion may have removed files.
            audit.record("workspace.exported", None, **asdict(done))
    return done


def _header(workspace_id: UUID, tables: dict[str, Table], seal: PassphraseCipher | None) -> Line:
    workspace = Workspace.objects.filter(id=workspace_id).values("state", *WORKSPACE_FIELDS).first()
    if workspace is None:
        raise WorkspaceGone("There is no such workspace.")
    require_complete(workspace.pop("state"))
    workspace["monthly_cost"] = dollars_to_json(workspace["monthly_cost"])
    contents = {}
    with connection.cursor() as cursor:
        for name, table in tables.items():
            cursor.execute(f"SELECT count(*) {_from_clause(table)}", [workspace_id])
            contents[name] = {"rows": cursor.fetchone()[0], "columns": table.columns}
    return {
        "manyroom_archive": FORMAT,
        "release": version("manyroom"),
        "exported_at": timezone.now().isoformat(),
        "salt": seal and seal.salt,
        "workspace": {**workspace, "id": str(workspace_id)},
        "tables": contents,
    }


def _from_clause(table: Table) -> str:
    return f"FROM {table.kind._meta.db_table} each WHERE workspace_id = %s AND {table.condition}"


def _rows(workspace_id: UUID, table: Table) -> Generator[Row, None, None]:
    decimals = [name for name, field in table.fields.items() if isinstance(field, DecimalField)]
    query = f"SELECT to_json(each)::text {_from_clause(table)}"
    with connection.cursor() as cursor, closing(cursor.stream(query, [workspace_id])) as records:
        for (text,) in records:
            row = json.loads(text)
            if decimals:  # A float would lose the last digits.
                exact = json.loads(text, parse_float=str)
                row |= {name: exact[name] for name in decimals if name in exact}
            yield row


def _row_to_line(table: Table, row: Row, seal: PassphraseCipher | None) -> Line:
    line: Line = {"row": {name: row[name] for name in table.columns if name not in table.secrets}}
    secret_values = {name: row[name] for name in table.secrets}
    for name in table.encrypted:
        field = table.fields[name]
        secret_values[name] = field.to_python(field.from_db_value(row[name]))
    if secret_values and seal:
        line["secrets"] = seal.encrypt(secret_values)
    elif secret_values:
        line["withheld"] = list(_secret_names(secret_values))
    return line


def _secret_names(secret_values: dict[str, Any]) -> Iterator[str]:
    for name, value in secret_values.items():
        if isinstance(value, dict):
            yield from (f"{name}.{key}" for key in value if value[key])
        elif value:
            yield name


def _write_files(files: IO[str], write: Write, done: Exported, progress: Progress) -> None:
    files.seek(0)
    for number, (name, row_id, stored_at) in enumerate(map(json.loads, files), 1):
        try:
            content = default_storage.open(stored_at)
        except FileNotFoundError:
            done.missing_files += 1
        else:
            with content:
                line = {"table": name, "file": row_id}
                write({**line, "data": ""})  # This gives an empty file a line too.
                while chunk := content.read(FILE_CHUNK_BYTES):
                    write({**line, "data": base64.b64encode(chunk).decode()})
        progress("Writing files", number, done.files)
