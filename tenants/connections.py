from collections.abc import Iterator
from contextlib import contextmanager

from django.db import OperationalError, connection


@contextmanager
def borrowed_connection() -> Iterator[None]:
    """Give this thread's database connection back to the pool when the block ends."""
    try:
        yield
    except OperationalError:
        # A restart of the server breaks every pooled connection: find them all at once.
        connection.pool.check()  # type: ignore[attr-defined]
        raise
    finally:
        if not connection.in_atomic_block:
            connection.close()


def close_pool() -> None:
    connection.close()
    connection.close_pool()  # type: ignore[attr-defined]
