import os
import warnings
from argparse import ArgumentParser
from typing import Any

from celery import signals
from celery.exceptions import SecurityWarning
from django.conf import settings
from django.core.exceptions import ValidationError
from django.core.management import BaseCommand, CommandError

from config import roles
from config.celery import app
from tenants.heartbeats import Pulse
from tenants.loop import run_on_loop
from tenants.models import DEFAULT_CELL, Heartbeat, validate_short_name
from tenants.outbound import close_clients
from tenants.work.running import drain
from tenants.work.wakeups import queues_of, serve_only
from toolbox import scratch

DRAIN_SECONDS = 3


class Command(BaseCommand):
    help = "Answer messages, send deliveries and index documents for the workspaces of one cell."
    requires_system_checks = ()

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--cell", default=DEFAULT_CELL, help=f"default: {DEFAULT_CELL}")

    def handle(self, *args: Any, cell: str, **options: Any) -> None:
        try:
            validate_short_name(cell)
        except ValidationError as error:
            raise CommandError(f"--cell: {error.message}") from None
        os.environ["CELERY_SKIP_CHECKS"] = "1"  # They would load the whole web role.
        warnings.simplefilter("ignore", SecurityWarning)  # Of root with pickle; we take JSON only.
        serve_only(cell)
        pulse = Pulse(Heartbeat.Role.WORKER, cell)
        signals.setup_logging.connect(lambda **_: None, weak=False)  # Keeps our logging.
        signals.worker_ready.connect(lambda **_: pulse.start(), weak=False)
        worker = app.Worker(
            queues=queues_of(cell),
            pool="threads",
            concurrency=settings.DATABASE_THREADS,
            quiet=True,
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=True,
        )
        roles.prepare_role()
        run_on_loop(scratch.holder.start()).result()
        try:
            worker.start()
        finally:
            pulse.stop()
            run_on_loop(drain(DRAIN_SECONDS)).result()
            run_on_loop(scratch.holder.close()).result()
            run_on_loop(close_clients()).result()
