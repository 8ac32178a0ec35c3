"""Closed-loop load: a session sends its next message when the reply to its last has arrived."""

import asyncio
import time
import uuid
from contextlib import asynccontextmanager
from dataclasses import dataclass

import aiohttp

from tests.bench.stand_ins import Callback, Model, serving, tokens_for

PATIENCE_SECONDS = 120


class Fault(Exception):
    """The run went wrong, so its figures mean nothing."""


@dataclass(frozen=True)
class Target:
    bot_id: str
    key: str
    signing_secret: str = ""


@asynccontextmanager
async def driving(api):
    """A driver of a new bot, whose model and callback are the stand-ins."""
    model, callback = Model(), Callback()
    async with (
        serving("/chat/completions", model.answer) as model.url,
        serving("/", callback.take) as callback.url,
        aiohttp.ClientSession(api.address, connector=aiohttp.TCPConnector(limit=0)) as http,
    ):
        bot = api.new_bot(model, callback, summarise=False)
        yield Driver(http, Target(bot["id"], api.key, bot["signing_secret"]), model, callback)


class Driver:
    def __init__(self, http, target, model, callback):
        self.model, self.callback = model, callback
        self._http = http
        self._target = target

    async def converse(self, chats, turns, seconds=PATIENCE_SECONDS):
        """Each chat takes `turns` turns, or as many as begin in `seconds`. Gives the latencies."""
        latencies, deadline = [], time.monotonic() + seconds

        async def talk(chat):
            for _ in range(turns):
                latencies.append(await self.exchange(chat, self._target))
                if time.monotonic() >= deadline:
                    return

        async with asyncio.TaskGroup() as group:
            for chat in chats:
                group.create_task(talk(chat))
        return latencies

    async def exchange(self, chat, target):
        question = f"What do you make of {uuid.uuid4().hex}?"
        arrival, sent = self.callback.expect(chat, target.signing_secret), time.perf_counter()
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                accepted = await self.post(target, chat, question)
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

    async def post(self, target, chat, text):
        async with self._http.post(
            f"/api/v1/bots/{target.bot_id}/messages",
            headers={"Authorization": f"Bearer {target.key}"},
            json={"id": uuid.uuid4().hex, "chat": {"type": "person", "id": chat}, "text": text},
        ) as response:
            if response.status != 202:
                raise Fault(f"A message was refused: {response.status} {await response.text()}")
            return await response.json()
