"""Start-up checks and set-up that the web, worker, gateway and scheduler commands share."""

import gc
import os
import resource
import socket
from argparse import ArgumentParser
from contextlib import suppress

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import connection
from django.db.migrations.executor import MigrationExecutor

from config.runtime.errors import SetupError
from tenants.db.connections import borrowed_connection


def check_setup() -> None:
    """Raise `SetupError` if the configuration could lose secrets or mix workspaces' data."""
    check_keys()
    check_database_role()


def check_keys() -> None:
    if not ((settings.ENCRYPTION_KEYS or settings.DATA_DIR.read_secrets()) and _has_secret_key()):
        raise SetupError(
            "Set MANYROOM_SECRET_KEY and MANYROOM_ENCRYPTION_KEYS, to the same values on every "
            "machine. `manyroom serve` generates them, as secrets.json in its data directory."
        )


def check_database_role() -> None:
    with borrowed_connection(), connection.cursor() as cursor:
        cursor.execute(
            "SELECT rolname, rolsuper OR rolbypassrls FROM pg_roles WHERE rolname = current_user"
        )
        role, bypasses = cursor.fetchone()
    if bypasses:
        raise SetupError(
            f"The database role “{role}” bypasses row-level security, which keeps workspaces "
            "apart. Create a role that does not, and put it in DATABASE_URL:\n"
            "  CREATE ROLE manyroom LOGIN NOSUPERUSER NOBYPASSRLS PASSWORD '...';\n"
            "  GRANT manyroom TO CURRENT_USER;\n"
            "  CREATE DATABASE manyroom OWNER manyroom;"
        )


def check_migrations() -> None:
    """Raise `SetupError` if this release has a migration that the database lacks.

    The database may have further ones, because a rolling upgrade migrates before it restarts roles.
    """
    with borrowed_connection():
        executor = MigrationExecutor(connection)
        plan = executor.migration_plan(executor.loader.graph.leaf_nodes())
    if plan:
        raise SetupError(
            f"The database lacks {len(plan)} of this release's migrations, starting with "
            f"{plan[0][0]}. Run `manyroom migrate`, and then start this role again."
        )


def _has_secret_key() -> bool:
    with suppress(ImproperlyConfigured):
        return bool(settings.SECRET_KEY)
    return False


def raise_open_file_limit() -> None:
    """Raise the soft limit, which is often only 1,024, because each socket counts towards it."""
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    # On macOS the hard limit is infinite, but the soft limit may be refused above 10,240.
    for wanted in (hard_limit, max(soft_limit, 10_240)):
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard_limit))
            return


def prepare_role() -> None:
    check_setup()
    check_migrations()
    raise_open_file_limit()
    gc.freeze()  # Imported objects are permanent, so the collector can skip them.
    gc.set_threshold(20_000)  # Most of a reply's objects are freed before the collector runs.


def add_address_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--host", default="127.0.0.1", help="default: 127.0.0.1")
    parser.add_argument("--port", type=int, default=8000, help="default: 8000; 0 picks a free one")


def bind(host: str, port: int) -> socket.socket:
    """Bind a socket without listening, so that clients are refused until the web role is ready."""
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if not 0 <= port < 65536:
            raise OSError(0, "Ports go up to 65535")
        listener = socket.socket(family)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except OSError as error:
        raise SetupError(
            f"Cannot listen on {host} port {port}: {error.strerror}. Choose with --host and --port."
        ) from None
    return listener


def allow_host(host: str) -> None:
    """Add the listening address to ALLOWED_HOSTS, unless the operator has set the allowed hosts."""
    if not os.environ.get("MANYROOM_ALLOWED_HOSTS"):
        every_address = host in ("0.0.0.0", "::")
        settings.ALLOWED_HOSTS.append("*" if every_address else host_for_url(host))


def host_for_url(host: str) -> str:
    return f"[{host}]" if ":" in host else host
