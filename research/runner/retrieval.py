"""Run one round of research: search every engine for every query, then read the new pages."""

import asyncio
import time
from collections.abc import AsyncGenerator, Coroutine, Iterable
from contextlib import aclosing
from dataclasses import astuple, dataclass, replace
from functools import partial
from typing import Any, TypeVar

from pipelines.runners.protocol import Step, warning_step
from research import subprocesses
from research.engines.protocol import Engine, Hit, SearchFailed, SearchResults
from research.knowledge.chunking import Excerpts, best_excerpts
from research.knowledge.documents import File, file_from_text
from research.knowledge.fetching import FetchFailed, fetch
from research.parsers.protocol import Unreadable
from research.runner.state import ResearchState
from research.sources import canonical_url
from tenants.lib.retry import ServiceError
from toolbox import wikimedia

T = TypeVar("T")

HITS_PER_SEARCH = 5
PAGES_PER_SEARCH = 3
PASSAGES_PER_PAGE = 2
PAGE_BYTES = 10 * 2**20
PAGE_SECONDS = 15
MAX_CONCURRENT_PAGES = 6
COMMON_OMISSIONS = frozenset({"pictures", "embedded_objects", "hidden_text"})
"""Most web pages have these, so only the page's source names them, and not the attempt."""
PAGE_CACHE_BYTES = 8 * 2**20
"""The size of the cache of fetched pages, which a later round can read for its own queries."""


@dataclass(frozen=True, slots=True)
class _Candidate:
    hit: Hit
    engine: str
    queries: list[str]


class Retriever:
    def __init__(self, state: ResearchState, engines: dict[str, Engine], language: str) -> None:
        self._state, self._engines, self._language = state, engines, language
        self._semaphore = asyncio.Semaphore(MAX_CONCURRENT_PAGES)
        self._fetched: dict[str, tuple[File, str]] = {}

    async def round(self, seconds: float) -> AsyncGenerator[Step, None]:
        """Run the remaining searches and page reads of the latest plan, concurrently.

        Unfinished work is dropped once the whole run has taken `seconds`.
        """
        state, queries = self._state, self._state.plans[-1]
        pairs = [(query, key) for query in queries for key in self._engines]
        deadline = time.monotonic() + seconds - state.seconds
        # A search that waits must leave time to read the pages that the other searches found.
        search_deadline = deadline - min(PAGE_SECONDS, seconds / 4)
        searches = [
            self._search(*pair, search_deadline) for pair in pairs if pair not in state.hits
        ]
        async with aclosing(_as_completed(searches, seconds - state.seconds)) as ended:
            async for query, key, outcome in ended:
                yield state.search(query, key, self._engines[key].name, outcome)
                if _is_rate_limited(outcome):
                    yield _rate_limit_warning()

        pages: dict[str, _Candidate] = {}
        for hit, query, engine in self._hits_to_read(pairs):
            if hit.passage_id:
                if not state.has_passage(hit):
                    yield state.source(hit, engine)
            elif not state.has_read(hit.url, query):
                pages.setdefault(
                    canonical_url(hit.url), _Candidate(hit, engine, [])
                ).queries.append(query)
        reads = [self._read(candidate, deadline) for candidate in pages.values()]
        async with aclosing(_as_completed(reads, seconds - state.seconds)) as ended_reads:
            async for candidate, url, read in ended_reads:
                for step in self._record_read(candidate, url, read):
                    yield step
                if _is_rate_limited(read):
                    yield _rate_limit_warning()

    def _hits_to_read(self, pairs: list[tuple[str, str]]) -> Iterable[tuple[Hit, str, str]]:
        for query, key in pairs:
            for rank, hit in enumerate(self._state.hits.get((query, key), ())):
                if hit.text or rank < PAGES_PER_SEARCH:
                    yield hit, query, self._engines[key].name

    def _record_read(
        self, candidate: _Candidate, url: str, read: Excerpts | Exception
    ) -> list[Step]:
        if isinstance(read, Exception):
            return [self._state.failed_read(candidate.hit.url, read)]
        page = replace(candidate.hit, url=url, title=candidate.hit.title or read.title[:300] or url)
        hits = [replace(page, text=each.text, place=each.place) for each in read.best]
        steps = []
        if left_out := " ".join(each.message for each in read.warnings):
            note = f"[Not all of this page was read. {left_out}]"
            hits.append(replace(page, text=note, place=""))
        if any(each.code not in COMMON_OMISSIONS for each in read.warnings):
            # The pages share one warning, so that they do not crowd out other warnings.
            message = "Not all of a page was read. Its source says what was left out."
            steps.append(warning_step("page_partly_read", message))
        return steps + self._state.read(
            candidate.hit.url, hits, candidate.engine, candidate.queries, read.is_complete
        )

    async def _search(
        self, query: str, key: str, deadline: float
    ) -> tuple[str, str, SearchResults | Exception]:
        search = partial(self._engines[key].search, query, HITS_PER_SEARCH)
        try:
            return query, key, await wikimedia.wait_out_rate_limit(search, deadline)
        except SearchFailed as error:
            return query, key, error

    async def _read(
        self, candidate: _Candidate, deadline: float
    ) -> tuple[_Candidate, str, Excerpts | Exception]:
        """Read a page. Return it, its final URL after redirects, and its excerpts or the error."""
        hit, options = candidate.hit, (candidate.queries, self._language, PASSAGES_PER_PAGE)

        async def read() -> tuple[_Candidate, str, Excerpts]:
            async with self._semaphore:
                file, url = (
                    (file_from_text(hit.text), hit.url) if hit.text else await self._fetch(hit.url)
                )
                excerpts = await subprocesses.answering_pool.call(
                    best_excerpts, *astuple(file), *options, url
                )
                return candidate, url, excerpts

        try:
            return await wikimedia.wait_out_rate_limit(read, deadline)
        except (FetchFailed, Unreadable, subprocesses.SubprocessFailed) as error:
            return candidate, hit.url, error

    async def _fetch(self, url: str) -> tuple[File, str]:
        if cached := self._fetched.get(canonical_url(url)):
            return cached
        page = await fetch(url, PAGE_BYTES, PAGE_SECONDS)
        if (
            sum(len(file.content) for file, _ in [page, *self._fetched.values()])
            <= PAGE_CACHE_BYTES
        ):
            self._fetched[canonical_url(url)] = page
        return page


def _is_rate_limited(outcome: object) -> bool:
    return isinstance(outcome, ServiceError) and outcome.retry_after > 0


def _rate_limit_warning() -> Step:
    problem = (
        "Some searches or articles were left out, because Wikimedia's rate limit "
        "did not end within the search time limit."
    )
    return warning_step("search_rate_limited", f"{problem} {wikimedia.rate_limit_advice()}".strip())


async def _as_completed(
    work: list[Coroutine[Any, Any, T]], seconds: float
) -> AsyncGenerator[T, None]:
    """Yield results as they complete, and cancel whatever is still running after `seconds`."""
    tasks = [asyncio.create_task(each) for each in work]
    # Use the same clock as the run's state, because the event loop's timers can fire early.
    deadline = time.monotonic() + seconds
    try:
        while tasks:
            left = max(0, deadline - time.monotonic())
            done, _ = await asyncio.wait(tasks, timeout=left, return_when=asyncio.FIRST_COMPLETED)
            if not (done or left):
                return
            for task in [task for task in tasks if task in done]:
                tasks.remove(task)
                yield task.result()
    finally:
        for task in tasks:
            task.cancel()
