"""Channel-layer messages. Listeners mend any loss from the database, so none is waited for."""

import asyncio
import logging
from typing import Any
from uuid import UUID

from channels.layers import get_channel_layer
from redis import RedisError

from tenants.loop import run_on_loop

BROKER_SECONDS = 2
BROKER_ERRORS = (RedisError, OSError)

logger = logging.getLogger(__name__)


def channel_layer() -> Any:
    return get_channel_layer()


def group_of(workspace_id: UUID, session_id: UUID) -> str:
    return f"session.{workspace_id.hex}.{session_id.hex}"


def announce(workspace_id: UUID, session_id: UUID, **news: Any) -> None:
    """Tell a session's listeners of `events` or of a `delta`. Safe from any thread."""
    run_on_loop(_publish(group_of(workspace_id, session_id), news))


async def _publish(group: str, news: dict[str, Any]) -> None:
    try:
        async with asyncio.timeout(BROKER_SECONDS):
            await channel_layer().group_send(group, {"group": group, **news})
    except BROKER_ERRORS as error:
        logger.debug("A notification was lost: %r", error)
