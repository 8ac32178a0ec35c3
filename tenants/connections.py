from collections.abc import Iterator
from contextlib import contextmanager

from django.db import InternalError, OperationalError, connection
from psycopg.errors import IdleInTransactionSessionTimeout


@contextmanager
def borrowed_connection() -> Iterator[None]:
    """Give this thread's database connection back to the pool when the block ends.

    However the connection is lost meanwhile, the error is an `OperationalError`.
    """
    try:
        yield
    except OperationalError:
        # A restart of the server breaks every pooled connection: find them all at once.
        connection.pool.check()  # type: ignore[attr-defined]
        raise
    except InternalError as error:
        if isinstance(error.__cause__, IdleInTransactionSessionTimeout):
            raise OperationalError(*error.args) from error
        raise
    finally:
        if not connection.in_atomic_block:
            connection.close()


def close_pool() -> None:
    connection.close()
    connection.close_pool()  # type: ignore[attr-defined]
