"""`POST /hooks/{bot id}`: the endpoint for networks' webhooks. The adapter authenticates them."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from uuid import UUID

from django.urls import path
from starlette.requests import Request
from starlette.responses import Response

from bots.adapters.network import Network, WebhookRequest
from bots.adapters.protocol import SendFailed
from bots.models import Bot
from chat.endpoints.bot_lookup import find_public_bot
from chat.endpoints.routing import endpoint, require_method
from chat.inbound.admission import RequestKind
from chat.inbound.from_network import WebhookIngress
from tenants.errors import Invalid, Unavailable, error_location
from tenants.jobs.event_loop import in_unit
from tenants.lib.web.asgi import JsonResponse, limit_body
from tenants.workspaces.quotas import OverQuota

logger = logging.getLogger(__name__)


async def _receive_webhook(request: Request, bot_id: UUID) -> Response:
    require_method(request, "POST")
    hook = WebhookRequest(dict(request.headers.items()), await limit_body(request).body())
    workspace_id, bot = await find_public_bot(bot_id, Network, request_kind=RequestKind.MESSAGE)
    network = bot.get_adapter()
    assert isinstance(network, Network)
    async with webhook_ingress(workspace_id, bot) as ingress:
        answer = await network.receive(hook, ingress)
    return JsonResponse(answer or {})


@asynccontextmanager
async def webhook_ingress(workspace_id: UUID, bot: Bot) -> AsyncIterator[WebhookIngress]:
    """Provide the ingress for an adapter's HTTP handler, and convert its errors to `Refusal`."""
    connection = await in_unit(workspace_id, lambda: bot.connection)
    assert connection is not None
    ingress = WebhookIngress(workspace_id, connection)
    try:
        yield ingress
    # Record the error, because only the network sees the response and it eventually gives up.
    except OverQuota as refusal:
        await ingress.record_error(f"A message was refused. {refusal}")
        raise
    except (LookupError, TypeError, AttributeError, ValueError, RecursionError) as error:
        logger.warning("Bot %s could not read an event: %s", bot.id, error_location(error))
        raise Invalid("The event lacks a field, or has one of the wrong type.") from None
    except SendFailed as failure:
        raise Unavailable(str(failure)) from None


ROUTES = [path("hooks/<uuid:bot_id>", endpoint(_receive_webhook))]
