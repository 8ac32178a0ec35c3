import socket
from argparse import SUPPRESS, ArgumentParser
from typing import Any

import uvicorn
from django.conf import settings
from django.core.management import BaseCommand

from config import roles


class Command(BaseCommand):
    help = "Serve the REST API, the websockets and the admin site."
    requires_system_checks = ()

    def add_arguments(self, parser: ArgumentParser) -> None:
        roles.add_address_arguments(parser)
        parser.add_argument("--socket", type=int, help=SUPPRESS)  # Inherited from `serve`.

    def handle(self, *args: Any, host: str, port: int, **options: Any) -> None:
        from config.asgi import application

        roles.prepare_role()
        roles.allow_host(host)
        inherited = options["socket"]
        listener = socket.socket(fileno=inherited) if inherited else roles.bind(host, port)
        if hasattr(socket, "TCP_USER_TIMEOUT"):  # Or closing would wait on a stalled reader.
            milliseconds = 3000 * settings.SLOW_READER_SECONDS
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, milliseconds)
        config = uvicorn.Config(
            application,
            interface="asgi3",
            lifespan="on",
            log_config=None,
            log_level="warning",  # Below that, it logs URLs.
            access_log=False,
            server_header=False,
            ws_max_size=settings.MAX_BODY_BYTES,
            ws_per_message_deflate=False,
            timeout_keep_alive=75,  # Longer than clients and proxies keep an idle connection.
            timeout_graceful_shutdown=5,
        )
        uvicorn.Server(config).run([listener])
