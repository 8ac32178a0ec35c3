"""Which piece of work this task or thread is busy with, for the log to name."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import TypeVar
from uuid import UUID

from django.db.models import Model

T = TypeVar("T")
Ids = dict[str, UUID]

_ids: ContextVar[Ids | None] = ContextVar("work_in_hand", default=None)


def ids_in_hand() -> Ids:
    return _ids.get() or {}


@contextmanager
def working_on(workspace_id: UUID, kind: type[Model], work_id: UUID) -> Iterator[None]:
    """Tasks begun in the block inherit this. One that serves others needs a fresh `Context`."""
    token = _ids.set({"workspace_id": workspace_id, f"{kind._meta.model_name}_id": work_id})
    try:
        yield
    finally:
        _ids.reset(token)


def carried_along(work: Callable[[], T]) -> Callable[[], T]:
    """For another thread to call, as part of the work that this one has in hand."""
    return partial(_call_with, ids, work) if (ids := _ids.get()) else work


def _call_with(ids: Ids, work: Callable[[], T]) -> T:
    token = _ids.set(ids)
    try:
        return work()
    finally:
        _ids.reset(token)
