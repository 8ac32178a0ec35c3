"""The database, to and from a dump, through PostgreSQL's own programs."""

import shutil
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from tempfile import TemporaryFile
from typing import IO, Any

import psycopg

from config.postgres_client import Address, program_options, value_of
from config.runtime.errors import SetupError
from config.runtime.programs import find_programs
from tenants.models import Heartbeat

_OPENING_LINES = 30


def refuse_pooler(database: psycopg.Connection, variable: str) -> None:
    """The programs change their session's settings, which a pooler would pass on to others."""
    if value_of(database, "SELECT pg_backend_pid()") != database.info.backend_pid:
        raise SetupError(f"{variable} names a pooler. For this, point it at PostgreSQL itself.")


def dump(address: Address, snapshot: str, into: IO[bytes]) -> None:
    """pg_dump fails on a table whose policies bind it, so it leaves out no row unnoticed."""
    database, environment = program_options(address)
    options = [
        *("--format=custom", f"--snapshot={snapshot}", "--lock-wait-timeout=60s", "--no-password"),
        "--exclude-extension=*",  # Only a superuser could make them again.
        f"--exclude-table-data={Heartbeat._meta.db_table}",
    ]
    with _running("pg_dump", database, *options, env=environment, stdout=subprocess.PIPE) as dumper:
        shutil.copyfileobj(dumper.stdout, into)


def load(address: Address, dumped: IO[bytes], before_commit: Callable[[], None]) -> None:
    """In one transaction, as the role that will own the tables. Their policies come last."""
    database, environment = program_options(address)
    to_sql = ["--file=-", "--no-owner", "--no-privileges", "--no-comments", "--no-tablespaces"]
    strict = ["--no-psqlrc", "--no-password", "--set=ON_ERROR_STOP=1", "--set=VERBOSITY=terse"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL}
    with (
        _running("psql", database, *strict, env=environment, **pipes) as loader,
        suppress(BrokenPipeError),  # psql has stopped, and says why.
    ):
        loader.stdin.write(b"BEGIN;\n")
        with _running("pg_restore", *to_sql, stdin=dumped, stdout=subprocess.PIPE) as script:
            for line in islice(script.stdout, _OPENING_LINES):
                if not line.startswith(b"SET transaction_timeout"):  # PostgreSQL 16 lacks it.
                    loader.stdin.write(line)
            shutil.copyfileobj(script.stdout, loader.stdin)
        before_commit()
        loader.stdin.write(b"SET client_min_messages = error; ANALYZE; COMMIT;\n")


@contextmanager
def _running(program: str, *arguments: str, **options: Any) -> Iterator[Any]:
    with TemporaryFile() as errors:
        command = [str(find_programs() / program), *arguments]
        # In a session of its own, since what Ctrl-C stops is for us to decide.
        process = subprocess.Popen(command, stderr=errors, start_new_session=True, **options)
        try:
            yield process
        except BaseException:
            process.kill()
            raise
        finally:
            process.communicate()
        if process.returncode:
            errors.seek(0)
            words = errors.read(1000).decode(errors="replace").strip()
            raise SetupError(f"{program} failed. {words}")
