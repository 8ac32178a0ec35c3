"""Index a document in the background: fetch it, parse it, and embed its passages.

Each stage commits its result, so a finished stage is not repeated. A document's new passages are
written in short batches while they are hidden, and one commit then swaps them for the old ones.
"""

import asyncio
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import Any, TypeVar
from uuid import UUID

from django.conf import settings
from django.db.models.functions import Now
from yarl import URL

from providers.protocol import ModelError
from research import subprocesses
from research.knowledge import documents, kept_vectors, keyword_index
from research.knowledge.bases import embedding_model_key
from research.knowledge.chunking import ChunkedDocument, chunk_document
from research.knowledge.documents import PASSAGE_BATCH_SIZE
from research.knowledge.embedding import check_dimensions, embed_passages
from research.knowledge.fetching import FetchFailed, fetch
from research.knowledge.language import chunk_and_detect_language
from research.knowledge.search import load_bases
from research.knowledge.vector_index import build_hnsw_index_if_needed
from research.models import Document, Embedding, KnowledgeBase, Passage
from research.parsers.protocol import Section, Unreadable
from tenants.jobs.event_loop import in_bulk_thread
from tenants.jobs.executor import Job
from tenants.jobs.leases import Claim, acquire_lease, is_due
from tenants.jobs.wakeups import wake
from tenants.lib.retry import backoff_seconds
from tenants.queries.compiled import insert, save
from tenants.unit_of_work import database_now, unit_of_work
from tenants.workspaces.quotas import OverQuota

T = TypeVar("T")
Stage = Document.Stage

MAX_TRIES = 5
FETCH_SECONDS = 60
EMBEDDING_BATCH_SIZE = 32
MAX_RETRY_DELAY_SECONDS = 600


def claim_indexing_job(document_id: UUID) -> Job | None:
    indexer = _claim(document_id)
    return Job(indexer.claim, indexer.run) if indexer else None


def index_in_process(workspace_id: UUID, document: Document) -> None:
    """Index a trusted file in this thread, without a subprocess. A worker adds the embeddings."""
    with unit_of_work(workspace_id):
        if indexer := _claim(document.id):
            indexer.store_passages(chunk_document(*indexer.chunking_arguments()))
            if indexer.document.stage:
                indexer.claim.requeue()


def _claim(document_id: UUID) -> "_Indexer | None":
    # A locked document can be skipped: either a change is about to send another wake-up, or a
    # worker is committing to it.
    rows = Document.objects.select_for_update(no_key=True, skip_locked=True)
    document = rows.filter(id=document_id).first()
    if document is None or not is_due(document):
        return None
    document.tries += document.lease_token is not None  # The previous worker died.
    claim = acquire_lease(document, "tries")
    (base,) = load_bases([document.base_id])
    return _Indexer(claim, base, document)


class _BaseChanged(Exception):
    """The base's language or model changed in a transaction that could not see this document."""


class _Indexer:
    def __init__(self, claim: Claim, base: KnowledgeBase, document: Document) -> None:
        self.claim, self.base, self.document = claim, base, document

    async def run(self) -> None:
        try:
            await self._remove_hidden_passages()  # An interrupted run may have left some.
            if self.document.tries >= MAX_TRIES:
                raise subprocesses.SubprocessFailed(
                    f"The worker stopped {MAX_TRIES} times while indexing."
                )
            if self.document.stage == Stage.FETCH:
                await self._fetch()
            if self.document.stage == Stage.READ:
                await self._read()
            if self.document.stage == Stage.EMBED:
                await self._embed()
        except _BaseChanged:
            await self._commit(self._restart)
        except (Unreadable, OverQuota, documents.DuplicateURL) as error:
            await self._commit(self._fail, str(error))
        except subprocesses.SubprocessFailed as error:
            await self._commit(self._fail, f"The document could not be read. {error}")
        except FetchFailed as error:
            reason = f"The URL could not be fetched. {error}"
            await self._commit(self._fail, reason, error.retryable, error.retry_after)
        except ModelError as error:
            reason = f"The embedding model failed, so only keywords find this document. {error}"
            await self._commit(self._fail, reason, error.retryable, error.retry_after)

    async def _fetch(self) -> None:
        file, url = await fetch(self.document.url, settings.MAX_DOCUMENT_BYTES, FETCH_SECONDS)
        await self._commit(self._store_file, file, url)

    async def _read(self) -> None:
        cut = await subprocesses.indexing_pool.call(
            chunk_and_detect_language, *await self._commit(self.chunking_arguments)
        )
        document, sections = self.document, cut.passages
        first = await self._change_index(documents.reserve_numbers, document, len(sections))
        for at in range(0, len(sections), PASSAGE_BATCH_SIZE):
            await self._commit(
                self._add_passages, first + at, sections[at : at + PASSAGE_BATCH_SIZE]
            )
        arrange = partial(keyword_index.batches_of_rows, first, cut.entries)
        for rows in await in_bulk_thread(document.workspace_id, arrange):
            await self._change_index(keyword_index.add_rows, rows)
        await self._change_index(documents.swap_passages, document, cut)
        await self._remove_hidden_passages()
        await self._change_index(self._end_reading)

    async def _remove_hidden_passages(self) -> None:
        if not (numbers := self.document.hidden_numbers):
            return
        for moves in await self._commit(kept_vectors.find_moves, self.document):
            await self._change_index(kept_vectors.move_vectors, moves)
        for block in keyword_index.blocks_of(numbers):
            after: str | None = ""
            while after is not None:
                remove = keyword_index.remove_batch_of_entries
                after = await self._change_index(remove, numbers, block, after)
        while self.document.hidden_count:
            await self._commit(self._delete_hidden_batch)

    async def _embed(self) -> None:
        last = -1
        while passages := await self._commit(self._passages_to_embed, last):
            vectors = await embed_passages(self.base, self.document.title, passages)
            await self._commit(self._store_vectors, passages, vectors)
            last = passages[-1].number
        await asyncio.to_thread(
            build_hnsw_index_if_needed, self.claim.context.workspace_id, self.base
        )
        await self._commit(self._advance_to, "")

    async def _commit(self, write: Callable[..., T], *arguments: Any) -> T:
        """Run `write` in a unit of work, on a separate thread.

        A long document must not occupy one of the database threads that chat needs.
        """
        context = self.claim.context
        return await in_bulk_thread(context.workspace_id, unit_of_work(context)(write), *arguments)

    async def _change_index(self, write: Callable[..., T], *arguments: Any) -> T:
        """Commit `write(base, *arguments)` under the base's lock and the document's lease."""

        def locked() -> T:
            base = self._lock_base()
            self.claim.renew()
            return write(base, *arguments)

        return await self._commit(locked)

    def _add_passages(self, first_number: int, sections: list[Section]) -> None:
        self.claim.renew()
        documents.add_passages(self.document, first_number, sections)

    def _delete_hidden_batch(self) -> None:
        self.claim.renew()
        numbers = self.document.hidden_numbers
        documents.delete_passages(self.document, numbers[:PASSAGE_BATCH_SIZE])
        documents.set_hidden_numbers(self.document, numbers[PASSAGE_BATCH_SIZE:])

    def _end_reading(self, base: KnowledgeBase) -> None:
        self._advance_to(Stage.EMBED if self.base.embedding_model else "")
        self.base.passage_count = base.passage_count

    def _store_file(self, file: documents.File, final_url: str) -> None:
        documents.record_redirect(self.document, final_url)
        self._advance_to(Stage.READ)
        documents.store_file(self.document, file)

    def chunking_arguments(self) -> tuple[str, bytes, str, str, str, str, str]:
        document = self.document
        return (
            document.name or URL(document.url).name,
            documents.content_of(document),
            document.content_type,
            self.base.language,
            document.title if document.has_chosen_title else "",
            documents.default_title(document),
            document.redirect_url or document.url,
        )

    def _lock_base(self) -> KnowledgeBase:
        base = documents.lock_base(self.base.id)
        if (base.language, embedding_model_key(base)) != (
            self.base.language,
            embedding_model_key(self.base),
        ):
            raise _BaseChanged
        return base

    def _restart(self) -> None:
        self._advance_to(Stage.READ)
        self.claim.requeue()

    def store_passages(self, cut: ChunkedDocument) -> None:
        """Do all the batches' work in one transaction."""
        base = self._lock_base()
        self._end_reading(base)
        documents.replace_passages(base, self.document, cut)
        # The lease could not be renewed while this transaction locked the row.
        if self.document.stage:
            end_of_lease = Now() + timedelta(seconds=settings.LEASE_SECONDS)
            Document.objects.filter(id=self.document.id).update(due_at=end_of_lease)

    def _passages_to_embed(self, after: int) -> list[Passage]:
        rows = Passage.objects.filter(document=self.document, number__gt=after, embeddings=None)
        return list(rows.order_by("number")[:EMBEDDING_BATCH_SIZE])

    def _store_vectors(self, passages: list[Passage], vectors: list[list[float]]) -> None:
        base = self._lock_base()
        self._advance_to(Stage.EMBED)
        check_dimensions(base, size := len(vectors[0]))
        if not base.dimensions:
            base.dimensions = size
            save(base, "dimensions")
        self.base.dimensions = size
        digests = [kept_vectors.text_digest(self.document.title, each) for each in passages]
        insert(
            *(
                Embedding(base=base, passage=passage, vector=vector, digest=digest)
                for passage, vector, digest in zip(passages, vectors, digests, strict=True)
            )
        )

    def _advance_to(self, stage: str) -> None:
        """Record the next stage and renew the lease. An empty stage marks the document ready."""
        self.document.stage, self.document.tries = stage, 0
        progress: dict[str, Any] = {"stage": stage, "tries": 0, "error": ""}
        if stage:
            self.claim.renew(**progress)
        else:
            self.claim.release(status=Document.Status.READY, indexed_at=database_now(), **progress)

    def _fail(self, reason: str, retryable: bool = False, retry_after: float = 0) -> None:
        document, tries = self.document, self.document.tries + 1
        if retryable and tries < MAX_TRIES:
            pause = min(
                backoff_seconds(tries, factor=3, retry_after=retry_after), MAX_RETRY_DELAY_SECONDS
            )
            document.due_at = database_now() + timedelta(seconds=pause)
            self.claim.release(due_at=document.due_at, tries=tries, error=reason)
            wake(document)
        else:
            self.claim.release(status=Document.Status.FAILED, error=reason)
