"""Add, replace and delete documents. Lock the knowledge base before the document."""

import hashlib
import re
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import PurePosixPath
from typing import Any
from uuid import UUID

from django.conf import settings
from django.core.files.uploadedfile import UploadedFile
from django.db.models import Q, Sum
from yarl import URL

from chat.usage.quotas import admit_bytes
from research.knowledge.chunking import ChunkedDocument
from research.knowledge.kept_vectors import find_moves, move_vectors
from research.knowledge.keyword_index import (
    add_entries,
    blocks_of,
    remove_batch_of_entries,
    remove_entries,
)
from research.models import (
    INDEX_VERSION,
    MAX_NAME_LENGTH,
    MAX_TITLE_LENGTH,
    Document,
    KnowledgeBase,
    Passage,
    Piece,
)
from research.page_urls import url_key
from research.parsers.protocol import Section
from tenants import audit
from tenants.errors import Fenced, Refusal
from tenants.jobs.wakeups import wake
from tenants.lib.text import sanitize_for_postgres
from tenants.outbound import MAX_URL_LENGTH
from tenants.queries.compiled import insert, save
from tenants.unit_of_work import current_unit, database_now, unit_of_work

PIECE_BYTES = 2**20
PASSAGE_BATCH_SIZE = 200
FILE_NAME = re.compile(r".+\.(?!php|asp|jsp|cgi)[a-z]{2,4}", re.IGNORECASE)
"""A name with an extension, except that of a script, which serves many files."""

BEING_DELETED = {
    "status": Document.Status.FAILED,
    "error": "This is being deleted. If it stays, the deletion was interrupted: delete it again.",
    "lease_token": None,
    "due_at": None,
}


class DocumentTooLarge(Refusal):
    status = 413
    code = "document_too_large"

    def __init__(self) -> None:
        super().__init__(f"The file is larger than {settings.MAX_DOCUMENT_BYTES >> 20} MiB.")


class DuplicateURL(Refusal):
    code = "duplicate_url"


class NotFound(Fenced):
    status = 404
    code = "not_found"


@dataclass(frozen=True, slots=True)
class File:
    name: str
    content: bytes
    content_type: str = ""


def file_from_upload(upload: UploadedFile) -> File:
    """Read an upload, and leave its format to be detected from its name.

    The browser's content type is ignored because it is a guess: Windows labels CSV as Excel.
    """
    return File(upload.name or "", upload.read())


def file_from_text(text: str) -> File:
    return File("", text.encode(), "text/plain; charset=utf-8")


def save_document(
    document: Document,
    *,
    title: str | None = None,
    file: File | None = None,
    url: str = "",
    is_sync: bool = False,
) -> Document:
    """Create or update a document, and queue it for indexing.

    Searches return the document's old passages until indexing succeeds. If the base already has a
    new document's URL, that document is refreshed and returned instead. With both `url` and `file`,
    the file is what was fetched. Unless `is_sync`, a source's document becomes the user's.
    """
    if url and not is_sync:
        document = _document_for_url(document, url)
    is_new = document._state.adding
    if not is_new:
        document = lock_document(document.id)
    if (url or file) and not is_sync:
        document.is_crawled = False
    if file:
        document.redirect_url = ""
    if url:
        document.url, document.name, document.url_key = url, "", url_key(url)
        document.stage = Document.Stage.READ if file else Document.Stage.FETCH
        document.redirect_key = document.redirect_key if is_sync else ""
    elif file:
        document.url_key = document.redirect_key = ""
        document.url, document.stage = "", Document.Stage.READ
        document.name = _stored_name(file)
    elif document.stage != Document.Stage.FETCH:
        document.stage = Document.Stage.READ
    if title is not None:
        document.title, document.has_chosen_title = title, bool(title)
    document.title = document.title or default_title(document)
    document.status, document.tries, document.error = Document.Status.PENDING, 0, ""
    # Clearing the lease fences any worker that is indexing the document.
    document.lease_token, document.due_at = None, database_now()
    document.save(force_insert=is_new)
    if file:
        store_file(document, file)
    audit.record("document.created" if is_new else "document.changed", document)
    wake(document)
    return document


def find_copies(base_id: UUID, *, file: File | None = None, url: str = "") -> list[Document]:
    """Lock a base, and return its documents with this file name or URL, newest first.

    The lock keeps two uploads of a new name from both finding nothing.
    """
    lock_base(base_id)
    name = _stored_name(file) if file else ""
    if not (name or url):
        return []
    copies = Document.objects.filter(base_id=base_id, name=name)
    if url:
        for older in copies.filter(url_key="").exclude(url="").only("url"):
            copies.filter(id=older.id).update(url_key=url_key(older.url))
        key = url_key(url)
        copies = copies.filter(Q(url_key=key) | Q(redirect_key=key))
    return list(copies.exclude(error=BEING_DELETED["error"]).order_by("-created_at"))


def _document_for_url(document: Document, url: str) -> Document:
    """Lock the base, and return the document that a URL must be saved in."""
    copies = find_copies(document.base_id, url=url)
    if not copies or document in copies:
        return document
    if document._state.adding:
        return copies[0]
    raise DuplicateURL(f"The knowledge base already has this URL, as “{copies[0]}”.")


def record_redirect(document: Document, final_url: str) -> None:
    """Note where a document's URL leads, or raise `DuplicateURL` if the base has that page."""
    lock_base(document.base_id)
    key = url_key(final_url)
    if key == url_key(document.url):
        key = ""
    elif not document.digest:
        for other in find_copies(document.base_id, url=final_url):
            if other != document:
                raise DuplicateURL(
                    f"The URL redirects to a page that the knowledge base already has: “{other}”."
                )
    # A redirect's query can hold an access token, and links do not depend on it.
    address = str(URL(final_url).with_user(None).with_query(None).with_fragment(None))
    is_kept = final_url != document.url and len(address) <= MAX_URL_LENGTH
    document.redirect_key, document.redirect_url = key, address if is_kept else ""
    save(document, "redirect_key", "redirect_url")


def _stored_name(file: File) -> str:
    return sanitize_for_postgres(file.name)[-MAX_NAME_LENGTH:]


def reindex_document(document: Document) -> Document:
    """Queue a document for reindexing. A document with a URL is fetched again first."""
    return save_document(document, url=document.url, is_sync=True)


def delete_document(document: Document) -> None:
    """Delete a document. A large one is hidden now, and deleted in batches after the commit."""
    base = lock_base(document.base_id)
    document = lock_document(document.id)
    if document.passage_count + document.hidden_count > PASSAGE_BATCH_SIZE:
        _hide_for_deletion(base, document)
        after_commit_in_units(_delete_in_batches, base, document)
        return
    _unindex(base, document)
    save(base, "passage_count", "term_count")
    audit.record("document.deleted", document)
    document.delete()


def after_commit_in_units(work: Callable[..., None], *arguments: Any) -> None:
    """After the commit, call `work(unit, *arguments)`. `unit` wraps a function in a new unit."""
    current = current_unit()
    unit = unit_of_work(current.context.workspace_id, even_if_suspended=True, actor=current.actor)
    current.after_commit.append(partial(work, unit, *arguments))


def _hide_for_deletion(base: KnowledgeBase, document: Document) -> None:
    """Stop any indexing, and hide the passages unless others are hidden already."""
    Document.objects.filter(id=document.id).update(**BEING_DELETED)
    if not document.hidden_count:
        swap_passages(base, document, ChunkedDocument(document.title, [], {}, 0))


def _delete_in_batches(unit: Any, base: KnowledgeBase, document: Document) -> None:
    """Remove the hidden passages, and then delete what is left. Their numbers are never reused."""
    numbers = document.hidden_numbers

    def remove_entries_after(block: int, after: str) -> str | None:
        return remove_batch_of_entries(lock_base(base.id), numbers, block, after)

    def delete_the_rest() -> None:
        lock_base(base.id)
        if (latest := lock_document(document.id)).hidden_numbers == numbers:
            set_hidden_numbers(latest, range(0))
        delete_document(latest)

    for block in blocks_of(numbers):
        after: str | None = ""
        while after is not None:
            after = unit(remove_entries_after)(block, after)
    for start in range(0, len(numbers), PASSAGE_BATCH_SIZE):
        unit(delete_passages)(document, numbers[start : start + PASSAGE_BATCH_SIZE])
    unit(delete_the_rest)()


def store_file(document: Document, file: File) -> None:
    """Store a document's original file. The caller must hold the document's lock."""
    size = len(file.content)
    if size > settings.MAX_DOCUMENT_BYTES:
        raise DocumentTooLarge
    if size > document.size:
        admit_bytes(size - document.size)
    if document.digest:
        Piece.objects.filter(document=document).delete()
    for position, start in enumerate(range(0, size, PIECE_BYTES)):
        piece = file.content[start : start + PIECE_BYTES]
        insert(Piece(document=document, position=position, content=piece))
    document.size, document.digest = size, digest_of(file.content)
    document.content_type = sanitize_for_postgres(file.content_type)[:200]
    save(document, "size", "digest", "content_type")


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def content_of(document: Document) -> bytes:
    pieces = Piece.objects.filter(document=document).order_by("position")
    return b"".join(pieces.values_list("content", flat=True))


def default_title(document: Document) -> str:
    """Return the file's name, also for a fetched file, or else the page's URL."""
    name = PurePosixPath(document.name).name
    if document.url and document.content_type and "html" not in document.content_type.lower():
        last = sanitize_for_postgres(URL(document.url).name)
        name = last if FILE_NAME.fullmatch(last) else name
    return (name or document.url or "Untitled")[:MAX_TITLE_LENGTH]


def replace_passages(base: KnowledgeBase, document: Document, cut: ChunkedDocument) -> None:
    """Replace a document's passages. The caller must hold the base's and the document's locks."""
    remove_hidden_passages(base, document)
    first = reserve_numbers(base, document, len(cut.passages))
    add_passages(document, first, cut.passages)
    add_entries(base, first, cut.entries)
    swap_passages(base, document, cut)
    for moves in find_moves(document):
        move_vectors(base, moves)
    remove_hidden_passages(base, document)


def reserve_numbers(base: KnowledgeBase, document: Document, count: int) -> int:
    """Give a document that has no hidden passages a range for them, and return its first number.

    The caller must hold the base's and the document's locks.
    """
    set_hidden_numbers(document, range(base.next_number, base.next_number + count))
    base.next_number += count
    save(base, "next_number")
    return document.hidden_first_number


def add_passages(document: Document, first_number: int, sections: list[Section]) -> None:
    owners = {"base_id": document.base_id, "document_id": document.id}
    insert(
        *(
            Passage(**owners, number=number, heading=each.heading, page=each.page, text=each.text)
            for number, each in enumerate(sections, first_number)
        )
    )


def swap_passages(base: KnowledgeBase, document: Document, cut: ChunkedDocument) -> None:
    """Show the hidden passages, which must be all of `cut`, and hide the current ones.

    The caller must hold the base's and the document's locks.
    """
    old = range(document.first_number, document.first_number + document.passage_count)
    base.passage_count += document.hidden_count - document.passage_count
    base.term_count += cut.term_count - document.term_count
    save(base, "passage_count", "term_count")
    document.title = cut.title[:MAX_TITLE_LENGTH]
    document.first_number = document.hidden_first_number
    document.passage_count, document.term_count = document.hidden_count, cut.term_count
    document.warnings, document.language = [asdict(each) for each in cut.warnings], cut.language
    document.index_version = INDEX_VERSION
    numbers = "first_number", "passage_count", "term_count"
    save(document, "title", *numbers, "warnings", "language", "index_version")
    set_hidden_numbers(document, old)


def set_hidden_numbers(document: Document, numbers: range) -> None:
    document.hidden_first_number, document.hidden_count = numbers.start, len(numbers)
    save(document, "hidden_first_number", "hidden_count")


def delete_passages(document: Document, numbers: range) -> None:
    """Delete passages with their embeddings. Their index entries must be gone already."""
    between = {"number__gte": numbers.start, "number__lt": numbers.stop}
    Passage.objects.filter(document=document, **between).delete()


def lock_base(base_id: UUID) -> KnowledgeBase:
    if base := KnowledgeBase.objects.select_for_update(no_key=True).filter(id=base_id).first():
        return base
    raise NotFound("There is no such knowledge base in this workspace.")


def lock_document(document_id: UUID) -> Document:
    if document := Document.objects.select_for_update(no_key=True).filter(id=document_id).first():
        return document
    raise NotFound("There is no such document in this workspace.")


def stored_bytes() -> int:
    return int(Document.objects.aggregate(total=Sum("size"))["total"] or 0)


def remove_hidden_passages(base: KnowledgeBase, document: Document) -> None:
    if numbers := document.hidden_numbers:
        remove_entries(base, numbers)
        delete_passages(document, numbers)
        set_hidden_numbers(document, range(0))


def _unindex(base: KnowledgeBase, document: Document) -> None:
    remove_hidden_passages(base, document)
    if document.passage_count:
        first = document.first_number
        remove_entries(base, range(first, first + document.passage_count))
        Passage.objects.filter(document=document).delete()
        base.passage_count -= document.passage_count
        base.term_count -= document.term_count
