"""Import a workspace from an archive. If the import fails, everything is removed again."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, groupby
from pathlib import Path
from uuid import UUID

from django.db import IntegrityError

from tenants import audit
from tenants.archive.exporter import WORKSPACE_FIELDS
from tenants.archive.format import DamagedArchive, Line, PassphraseCipher, Progress, Reader, parse
from tenants.archive.rules import exported_tables
from tenants.archive.table_loader import NewerRelease, TableLoader
from tenants.auth.keys import issue_key
from tenants.context import Actor
from tenants.errors import Refusal
from tenants.models import DEFAULT_CELL, ApiKey, Workspace
from tenants.unit_of_work import WorkspaceGone, require_complete, unit_of_work
from tenants.workspaces.deletion import purge_workspace
from tenants.workspaces.placement import resume_workspace

DEFAULT_MAX_GIB = 50


@dataclass(frozen=True, slots=True)
class Imported:
    workspace: Workspace
    api_key: str
    to_do: list[str]


def import_workspace(
    path: Path,
    ask_passphrase: Callable[[], str],
    actor: Actor,
    progress: Progress,
    *,
    slug: str | None = None,
    cell: str = DEFAULT_CELL,
    most_gib: float = DEFAULT_MAX_GIB,
) -> Imported:
    """Create a workspace from an archive. The file is read twice: to verify it and to store it."""
    with path.open("rb") as file:
        archive = Reader(file, int(most_gib * 2**30))
        for _ in archive.lines(progress, "Checking"):
            pass
        with _reject_malformed_lines():
            workspace = _new_workspace(archive.header["workspace"], slug, cell)
            seal = _verified_seal(archive, ask_passphrase)
            loaders = _loaders(archive.header, seal)
        try:
            workspace.save(force_insert=True)
        except IntegrityError:
            raise Refusal("A workspace with the same id or slug has just been created.") from None
        try:
            with _reject_malformed_lines():
                _load(workspace.id, loaders, map(parse, archive.lines(progress, "Importing")))
            for name, table in exported_tables(bool(seal)).items():
                if name not in archive.header["tables"]:
                    table.backfill(workspace.id)
            api_key = _finish(workspace.id, archive, actor)
            # Resuming revokes the exported leases and wakes all pending work.
            workspace = resume_workspace(workspace, actor)
        except BaseException:
            purge_workspace(workspace.id)
            raise
    to_do = [task for loader in loaders.values() for task in loader.to_do]
    if not seal:
        to_do.append("Create new API keys: the old ones are exported only with --with-secrets.")
    to_do.append(f"Invite its members: `manyroom workspace invite {workspace.slug}`.")
    return Imported(workspace, api_key, to_do)


@contextmanager
def _reject_malformed_lines() -> Iterator[None]:
    """Report malformed lines as a damaged archive. Anyone can compute a matching digest."""
    try:
        yield
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise DamagedArchive("a line lacks a part, or has one of the wrong type.") from error
    except IntegrityError:
        raise DamagedArchive("a row links to another that is missing.") from None


def _new_workspace(values: Line, slug: str | None, cell: str) -> Workspace:
    known = {name: values[name] for name in WORKSPACE_FIELDS if name in values}
    workspace = Workspace(**known, cell=cell, state=Workspace.State.IMPORTING)
    workspace.slug = slug or workspace.slug
    workspace.clean_fields()
    if original := Workspace.objects.filter(id=workspace.id).first():
        require_complete(original.state)
        raise Refusal(
            f"This workspace is here already, as “{original.slug}”, and a copy cannot share its "
            f"ids. To replace it, first run `manyroom workspace delete {original.slug}`."
        )
    if Workspace.objects.filter(slug=workspace.slug).exists():
        raise Refusal(
            f"Another workspace is called “{workspace.slug}”. Choose a name with --slug, or first "
            f"run `manyroom workspace delete {workspace.slug}`."
        )
    return workspace


def _verified_seal(archive: Reader, ask_passphrase: Callable[[], str]) -> PassphraseCipher | None:
    if archive.header["salt"] is None:
        return None
    seal = PassphraseCipher(ask_passphrase(), archive.header["salt"])
    # Without this check, someone could point a provider at their own server and receive its key.
    if seal.decrypt(archive.ending["sealed_sha256"]) != archive.ending["sha256"]:
        raise DamagedArchive("it was altered after it was sealed.")
    return seal


def _loaders(header: Line, seal: PassphraseCipher | None) -> dict[str, TableLoader]:
    tables, loaders = exported_tables(bool(seal)), {}
    for name, contents in header["tables"].items():
        if contents["rows"]:
            if name not in tables:
                raise NewerRelease(f"the table {name:.80}")
            loaders[name] = TableLoader(name, tables[name], contents["columns"], seal)
    return loaders


def _load(workspace_id: UUID, loaders: dict[str, TableLoader], lines: Iterator[Line]) -> None:
    """Insert all rows in one transaction, which blocks no other work, and then store the files."""
    with unit_of_work(workspace_id, even_if_unfinished=True):
        for name, table_lines in groupby(
            lines, lambda line: None if "file" in line else line["table"]
        ):
            if name is None:
                lines = chain([next(table_lines)], lines)
                break
            loaders[name].insert(table_lines)
    for (name, row_id), chunks in groupby(lines, lambda line: (line["table"], line["file"])):
        loaders[name].store_file(workspace_id, row_id, chunks)


def _finish(workspace_id: UUID, archive: Reader, actor: Actor) -> str:
    with unit_of_work(workspace_id, even_if_unfinished=True, actor=actor):
        row = Workspace.objects.filter(id=workspace_id, state=Workspace.State.IMPORTING)
        if not row.update(state=Workspace.State.SUSPENDED):
            raise WorkspaceGone("The workspace was deleted while it was being imported.")
        with_secrets = archive.header["salt"] is not None
        for table in exported_tables(with_secrets).values():
            table.after_import()
        audit.record(
            "workspace.imported", None, sha256=archive.ending["sha256"], with_secrets=with_secrets
        )
        return issue_key(ApiKey(name="Key from import"))
