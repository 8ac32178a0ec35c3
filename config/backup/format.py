"""The backup file: a ZIP archive of a manifest, a dump, the generated secrets and the files."""

import json
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from tenants.errors import Invalid

FORMAT = 1
MANIFEST = "manyroom-backup.json"
DUMP = "database.dump"
PRIVATE_FILES = ("secrets.json", "credentials.json")
FILES = "files/"

_FILE_NAME = re.compile(rf"{FILES}workspaces(/[\w-]+)+")
# What `zipfile` raises, depending on which bytes are wrong.
_DAMAGE = (BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, OSError)


@dataclass(frozen=True)
class Manifest:
    format: int
    release: str
    made_at: str
    migrations: list[str]
    workspaces: int
    files: int
    missing_files: int
    private_files: list[str]
    needs_pgvector: bool
    key_proofs: list[str]
    """For each key that a stored secret needs, a token that only that key reads."""
    unreadable_secrets: int


@dataclass(frozen=True)
class Backup:
    archive: ZipFile
    manifest: Manifest

    @property
    def stored_paths(self) -> list[str]:
        names = self.archive.namelist()
        return [name.removeprefix(FILES) for name in names if _FILE_NAME.fullmatch(name)]

    @property
    def generated_keys(self) -> list[str]:
        if "secrets.json" not in self.manifest.private_files:
            return []
        return list(json.loads(self.archive.read("secrets.json"))["encryption_keys"])


def looks_like_a_backup(path: Path) -> bool:
    """A ZIP archive begins with the name of its first member, even if its end is lost."""
    with path.open("rb") as file:
        opening = file.read(30 + len(DUMP))
    return opening.startswith(b"PK") and opening.endswith(DUMP.encode())


@contextmanager
def opened(path: Path) -> Iterator[Backup]:
    """Every member's checksum is tested first."""
    if not path.is_file():
        raise Invalid(f"There is no file {path}.")
    if not looks_like_a_backup(path):
        raise Invalid(
            f"{path} is not a Manyroom backup. For a workspace's archive, use `workspace import`."
        )
    damaged = Invalid(f"{path} is cut short or damaged. Copy it again, or use another backup.")
    with path.open("rb") as file:
        try:
            archive = ZipFile(file)
            backup = Backup(archive, _manifest_of(archive))
            is_whole = archive.testzip() is None and _has_every_member(backup)
        except (*_DAMAGE, KeyError, TypeError):
            raise damaged from None
        if not is_whole:
            raise damaged
        yield backup


def _manifest_of(archive: ZipFile) -> Manifest:
    fields = json.loads(archive.read(MANIFEST))
    if fields["format"] != FORMAT:
        raise Invalid(
            f"The backup has format {fields['format']!r:.20}, and this release reads format "
            f"{FORMAT}. Upgrade Manyroom."
        )
    return Manifest(**fields)


def _has_every_member(backup: Backup) -> bool:
    needed = {DUMP, *backup.manifest.private_files}
    has_every_file = len(backup.stored_paths) == backup.manifest.files
    return has_every_file and needed <= set(backup.archive.namelist())
