from typing import Any

SOCKETS: list[Any] = []
