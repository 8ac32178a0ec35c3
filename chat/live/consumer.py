import asyncio
import json
from contextlib import aclosing
from typing import Any
from urllib.parse import parse_qsl

from channels.consumer import get_handler_name
from channels.exceptions import StopConsumer
from channels.generic.websocket import AsyncWebsocketConsumer
from django.db import OperationalError
from rest_framework.exceptions import APIException

from chat.live.feed import Feed
from chat.log import SessionGone
from chat.models import Session
from tenants.api.authentication import access_by_header
from tenants.api.errors import as_refusal
from tenants.errors import Refusal
from tenants.keys import Access
from tenants.loop import in_thread
from tenants.unit_of_work import unit_of_work


class SessionConsumer(AsyncWebsocketConsumer):
    channel_layer_alias = ""  # The hub listens on the layer, once for all of a process's sockets.
    _pump: asyncio.Task[None] | None = None

    async def dispatch(self, message: Any) -> None:
        # Channels would tidy database connections on a thread first. This consumer holds none.
        await getattr(self, get_handler_name(message))(message)

    async def connect(self) -> None:
        scope: Any = self.scope
        self.session_id = scope["url_route"]["kwargs"]["session_id"]
        self.headers = {name.decode(): value.decode("latin-1") for name, value in scope["headers"]}
        self.query = dict(parse_qsl(scope["query_string"].decode("latin-1")))
        try:
            access = await in_thread(self._admit)
        except (Refusal, APIException, OperationalError) as error:
            await self._deny(error)
            raise StopConsumer from None
        await self.accept()
        after = self.query.get("after", "0")
        cursor = int(after) if after.isdecimal() and len(after) < 19 else -1
        self._pump = asyncio.create_task(self._send_all(Feed(access, self.session_id, cursor)))

    async def disconnect(self, code: int) -> None:
        if self._pump:
            self._pump.cancel()

    def _admit(self) -> Access:
        access = access_by_header(self.headers.get("authorization", ""))
        with unit_of_work(access.workspace_id):
            if not Session.objects.filter(id=self.session_id).exists():
                raise SessionGone("There is no such session in this workspace.")
        return access

    async def _deny(self, error: Exception) -> None:
        refusal = as_refusal(error)
        assert refusal is not None
        headers = [(b"content-type", b"application/json")]
        start = {"status": refusal.status, "headers": headers}
        body = json.dumps({"error": refusal.describe()}).encode()
        send: Any = self.base_send
        await send({"type": "websocket.http.response.start", **start})
        await send({"type": "websocket.http.response.body", "body": body})

    async def _send_all(self, feed: Feed) -> None:
        try:
            async with aclosing(feed.frames()) as frames:
                async for frame in frames:
                    await self.send(json.dumps(frame, ensure_ascii=False))
            await self.close(1000)
        except Refusal as refusal:
            await self.close(4000 + refusal.status, refusal.code)
        except OSError:
            pass  # The client has gone.
