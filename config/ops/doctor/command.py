"""The `manyroom doctor` command, which decides which checks run and in what order."""

import logging
import os
from argparse import ArgumentParser
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from tempfile import NamedTemporaryFile

import django

from config.ops.doctor import machine
from config.ops.doctor.report import CHECK_TIMEOUT_SECONDS, Check, Note, Report
from config.runtime import postgres, programs
from config.runtime.data_dir import DataDir
from config.runtime.errors import SetupError
from config.runtime.supervisor import Supervisor
from tenants.db.connections import close_pool


def doctor(arguments: list[str]) -> int:
    """Run all checks, print the results, and return the exit status."""
    description = "Check this set-up, and report each problem and its fix. No data is changed."
    ArgumentParser("manyroom doctor", description=description).parse_args(arguments)
    logging.disable()  # The check results already report every problem.
    findings = Report()
    with ExitStack() as stack:
        _run_checks(findings, DataDir.from_environment(), stack)
    print(
        f"\nChecks that failed: {findings.failures}."
        if findings.failures
        else "\nNothing is wrong."
    )
    return 1 if findings.failures else 0


def _run_checks(findings: Report, data_dir: DataDir, stack: ExitStack) -> None:
    has_settings = findings.check("settings", machine.check_settings)
    has_folder = findings.check("data directory", partial(machine.check_data_dir, data_dir))
    findings.check("programs", machine.check_programs)
    if not (has_settings and (has_folder or _can_detect_serve(data_dir))):
        findings.skip("the rest", why="Fix the problems above first.")
        return

    is_stopped = machine.uses_private_servers() and not data_dir.is_locked()
    no_database = ""
    if is_stopped:
        findings.check("serve", lambda: Note("Manyroom is not running. Run `manyroom serve`."))
        if not os.environ.get("DATABASE_URL"):
            no_database = _start_database(findings, data_dir, stack)

    # Django starts only now, because the settings contain the private server's socket path.
    django.setup()
    from config.ops.doctor import accounts, services

    findings.check("keys", services.check_keys)
    findings.check("storage", services.check_storage)
    findings.check("https", services.check_https)
    findings.check("mail", accounts.check_mail)
    findings.check("openid", accounts.check_openid)
    if is_stopped and not os.environ.get("REDIS_URL"):
        findings.skip("broker", why="`serve` starts a private one. Other roles need REDIS_URL.")
    else:
        findings.check("broker", services.check_broker)
    stack.callback(close_pool)
    _run_database_checks(findings, no_database, is_stopped)


def _can_detect_serve(data_dir: DataDir) -> bool:
    return not machine.uses_private_servers() or os.access(data_dir.path / "lock", os.W_OK)


def _start_database(findings: Report, data_dir: DataDir, stack: ExitStack) -> str:
    """Start the private database. Return why it is unavailable, or an empty string on success."""
    if not data_dir.has_database():
        return "The first start creates the database."
    if findings.failures or not programs.installed_marker().exists():
        return "The private database was not started."
    try:
        stack.enter_context(_private_database(data_dir))
    except (SetupError, OSError) as error:
        findings.fail("private server", f"{error} If its files are damaged, restore a backup.")
        return "The private database does not start."
    return ""


@contextmanager
def _private_database(data_dir: DataDir) -> Iterator[None]:
    """Run the private PostgreSQL server for the duration of the block.

    Unlike a normal start, this generates no keys and keeps the previous log, which may show what
    went wrong.
    """
    with (
        data_dir.locked(with_secrets=False),
        NamedTemporaryFile() as log,
        Supervisor(data_dir) as supervisor,
    ):
        server = postgres.postgres_server(data_dir, programs.find_programs(), Path(log.name))
        supervisor.start(server)
        is_ready = partial(postgres.accepts_connections, data_dir)
        supervisor.wait_until(is_ready, "PostgreSQL", CHECK_TIMEOUT_SECONDS)
        yield


def _run_database_checks(findings: Report, skip_reason: str, is_stopped: bool) -> None:
    from config.ops.doctor import database, processes

    process_checks: dict[str, Check] = {
        "workers": processes.check_workers,
        "scheduler": processes.check_scheduler,
        "gateways": processes.check_gateways,
        "overdue work": processes.check_overdue_work,
    }
    checks: dict[str, Check] = {
        "database": database.check_server,
        "database role": database.check_role,
        "migrations": database.check_migrations,
        "row security": database.check_row_security,
        "pgvector": database.check_pgvector,
        "stored secrets": database.check_stored_secrets,
        **process_checks,
    }
    for name, check in checks.items():
        if skip_reason or (is_stopped and name in process_checks):
            findings.skip(name, why=skip_reason or "Manyroom is not running.")
        elif not findings.check(name, check) and name in ("database", "migrations"):
            skip_reason = f"The {name} check must pass first."
