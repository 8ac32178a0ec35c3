"""Closed-loop load: a session sends its next message when the reply to its last has arrived."""

import asyncio
import time
import uuid
from contextlib import asynccontextmanager

import aiohttp

from tests.bench.stand_ins import Callback, Model, serving, tokens_for

PATIENCE_SECONDS = 120


class Fault(Exception):
    """The run went wrong, so its figures mean nothing."""


@asynccontextmanager
async def driving(api):
    """A driver of a new bot, whose model and callback are the stand-ins."""
    model, callback = Model(), Callback()
    async with (
        serving("/chat/completions", model.answer) as model.url,
        serving("/", callback.take) as callback.url,
        aiohttp.ClientSession(
            api.address,
            headers={"Authorization": f"Bearer {api.key}"},
            connector=aiohttp.TCPConnector(limit=0),
        ) as http,
    ):
        bot = api.new_bot(model, callback)
        yield Driver(http, bot, model, callback)


class Driver:
    def __init__(self, http, bot, model, callback):
        self.model, self.callback = model, callback
        self._http = http
        self._path = f"/api/v1/bots/{bot['id']}/messages"

    async def converse(self, chats, turns, seconds=PATIENCE_SECONDS):
        """Each chat takes `turns` turns, or as many as begin in `seconds`. Gives the latencies."""
        latencies, deadline = [], time.monotonic() + seconds

        async def talk(chat):
            for _ in range(turns):
                latencies.append(await self._exchange(chat))
                if time.monotonic() >= deadline:
                    return

        async with asyncio.TaskGroup() as group:
            for chat in chats:
                group.create_task(talk(chat))
        return latencies

    async def _exchange(self, chat):
        client_id = uuid.uuid4().hex
        question = f"What do you make of {client_id}?"
        body = {
            "id": client_id,
            "chat": {"type": "person", "id": chat},
            "sender": {"id": chat},
            "text": question,
        }
        arrival, sent = self.callback.expect(chat), time.perf_counter()
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                accepted = await self._post(body)
                reply, arrived = await arrival
        except TimeoutError:
            raise Fault(f"Chat {chat} got no reply in {PATIENCE_SECONDS} s.") from None
        expected = {
            "session_id": accepted["session_id"],
            "reply_to": [accepted["message_id"]],
            "text": "".join(tokens_for(question)),
        }
        if not expected.items() <= reply.items():
            raise Fault(f"Expected {expected}, but got {reply}")
        return arrived - sent

    async def _post(self, body):
        async with self._http.post(self._path, json=body) as response:
            if response.status != 202:
                raise Fault(f"A message was refused: {response.status} {await response.text()}")
            return await response.json()
