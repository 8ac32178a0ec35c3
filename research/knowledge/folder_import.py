"""Import a folder's files into a knowledge base. A file is identified by its relative path."""

import stat
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from uuid import UUID

from django.conf import settings

from research.knowledge.documents import DocumentTooLarge, File, digest_of, save_document
from research.models import MAX_NAME_LENGTH, Document
from research.parsers.extensions import EXTENSIONS
from tenants.lib.text import sanitize_for_postgres
from tenants.unit_of_work import unit_of_work

_SYSTEM_FILES = {"thumbs.db", "desktop.ini", "__macosx"}


@dataclass(slots=True)
class Listing:
    """What a folder holds. Each name is relative to the folder."""

    files: list[Path] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    """The reason for each file or subfolder that cannot be imported."""
    ignored: set[str] = field(default_factory=set)
    """The hidden files and subfolders, and office programs' lock files."""

    def has_left_out(self, name: str) -> bool:
        """Return whether this file, or a folder above it, was skipped or ignored."""
        names = (name, *map(str, PurePosixPath(name).parents))
        return any(each in self.skipped or each in self.ignored for each in names)


def list_folder(folder: Path) -> Listing:
    listing, waiting = Listing(), [folder]
    while waiting:
        current = waiting.pop()
        try:
            paths = list(current.iterdir())
        except OSError as error:
            reason = f"The folder cannot be read: {error.strerror}."
            listing.skipped[relative_name(folder, current)] = reason
            continue
        for path in paths:
            name = relative_name(folder, path)
            if path.name.startswith((".", "~$")) or path.name.lower() in _SYSTEM_FILES:
                listing.ignored.add(name)
                continue
            try:
                if stat.S_ISDIR(path.lstat().st_mode):
                    waiting.append(path)
                elif reason := _reason_to_skip(path):
                    listing.skipped[name] = reason
                else:
                    listing.files.append(path)
            except OSError as error:
                listing.skipped[name] = f"The file cannot be read: {error.strerror}."
    listing.files.sort()
    return listing


def _reason_to_skip(path: Path) -> str:
    if path.is_symlink() and not path.exists():
        return "The link is broken."
    if path.is_dir():
        return "A link to a folder is not followed."
    if not path.is_file():
        return "This is not a regular file."
    if not path.suffix:
        return "The name has no extension, so the format is unknown."
    if path.suffix.lower() not in EXTENSIONS:
        return f"The format {path.suffix.lower()} is not supported."
    return ""


def files_in(folder: Path) -> Iterator[Path]:
    """Yield the files of supported formats, except hidden files and Office's lock files."""
    yield from list_folder(folder).files


def relative_name(folder: Path, path: Path) -> str:
    return sanitize_for_postgres(path.relative_to(folder).as_posix())[-MAX_NAME_LENGTH:]


def known_files(base_id: UUID) -> dict[str, Document]:
    rows = Document.objects.filter(base_id=base_id).exclude(name="").order_by("created_at")
    return {document.name: document for document in rows}


def add_file(
    workspace_id: UUID,
    base_id: UUID,
    name: str,
    path: Path,
    known: Document | None,
    content_type: str = "",
) -> Document | None:
    """Add or replace a file, in its own unit of work. Return None if it is already up to date."""
    if path.stat().st_size > settings.MAX_DOCUMENT_BYTES:
        raise DocumentTooLarge
    content = path.read_bytes()
    if known and known.digest == digest_of(content) and known.status == Document.Status.READY:
        return None
    with unit_of_work(workspace_id):
        return save_document(
            known or Document(base_id=base_id), file=File(name, content, content_type)
        )
