"""A fake model, callback and subscriber that fail on demand. They run on the drill's loop."""

import asyncio
import json
from contextlib import suppress
from dataclasses import dataclass, field

from aiohttp import web
from standardwebhooks import Webhook, WebhookVerificationError

from tests.drill.observations import ASKS_FOR_PERSON, MODEL_FLOODS, reply_to, workspaces_named_in
from tests.drill.waiting import until
from tests.support.servers import call, chunk

MAX_FLOOD_BYTES = 2**26


@dataclass
class Trap:
    """A fault for the next request. `how` is one of error, cut, hang and hold."""

    how: str
    every_try: bool = False
    ending: str = ""
    """Only a question that ends with this text triggers the trap."""
    question: str = ""
    port: int = 0
    """The source port of the request that triggered the trap, or 0 until one has."""
    released: asyncio.Event = field(default_factory=asyncio.Event)


class FakeServer:
    def __init__(self, seen):
        self.url = None
        self._seen = seen
        self._traps = []

    async def trap(self, how, **options):
        """Set a trap, and return it once a request has triggered it."""
        self._traps.append(trap := Trap(how, **options))
        await until(lambda: trap.port, f"a request to the {type(self).__name__.lower()}", 0.01)
        return trap

    def _next_trap(self, request, question=""):
        trap = next((each for each in self._traps if question.endswith(each.ending)), None)
        if not (trap and request.transport):
            return Trap("")
        self._traps.remove(trap)
        trap.question, trap.port = question, request.transport.get_extra_info("peername")[1]
        return trap


class Model(FakeServer):
    """A fake model. If it is offered file tools, it first writes a file and lists the folder."""

    def __init__(self, seen):
        super().__init__(seen)
        self._persistent_traps = {}

    async def answer(self, request):
        with suppress(ConnectionError):
            return await self._answer(request, await request.json())
        return web.Response()

    async def _answer(self, request, body):
        turns = body["messages"]
        question = next(turn["content"] for turn in reversed(turns) if turn["role"] == "user")
        tools = {tool["function"]["name"] for tool in body.get("tools", ())}
        if "request_human" in tools:  # Messages that were left to the staff share its turn.
            question = question.rpartition("\n")[2]
        if question.endswith(MODEL_FLOODS):
            return await self._flood(request, question)
        trap = self._persistent_traps.get(question) or self._next_trap(request, question)
        if trap.every_try:
            self._persistent_traps[question] = trap
            self._seen.forced_failures.update(question.split("\n"))
        if trap.how == "error":
            return web.json_response({"error": {"message": "Made to fail"}}, status=500)

        if question.endswith(ASKS_FOR_PERSON):
            first, rest = call("request_human", reason=question), b""
        elif "write_file" in tools and turns[-1]["role"] == "user":
            path = f"{min(workspaces_named_in(question))}.txt"
            first, rest = call("write_file", path=path, content=question), call("list_files")
        else:
            shown = [request.headers["Authorization"], *(turn["content"] or "" for turn in turns)]
            text = reply_to(question, workspaces_named_in(" ".join(shown)))
            first, rest = chunk(text[:12]), chunk(text[12:])
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        await response.write(first)
        # This delay makes it likely that a fault hits a half-written reply.
        await asyncio.sleep(0.1)
        await _apply_trap(trap, request)
        await response.write_eof(rest + chunk(finish_reason="stop") + b"data: [DONE]\n\n")
        return response

    async def _flood(self, request, question):
        """Stream text as fast as the worker reads it. The worker must hang up."""
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        piece = chunk("and so on " * 10) * 100
        for _ in range(MAX_FLOOD_BYTES // len(piece)):
            await response.write(piece)
            await asyncio.sleep(0)
        self._seen.endless_streams.append(f"{question}: the worker read the whole flood")
        return response


class Callback(FakeServer):
    """A fake callback receiver, with a separate URL for each bot."""

    def __init__(self, seen):
        super().__init__(seen)
        self.secrets = {}
        self.chats = {}
        self.answered = set()
        """The ids of the messages that have been answered."""

    async def take(self, request):
        with suppress(ConnectionError):
            return await self._take(request, request.match_info["bot"], await request.read())
        return web.Response()

    async def _take(self, request, bot, body):
        try:
            data = Webhook(self.secrets[bot]).verify(body, dict(request.headers))["data"]
        except WebhookVerificationError:
            self._seen.misrouted_callbacks.append(
                f"{bot} got another bot's callback: {json.loads(body)}"
            )
            return web.Response(status=401)
        trap = self._next_trap(request)
        if trap.how == "error":
            return web.Response(status=500)
        self.chats[bot, data["chat"]["id"]].callbacks.append((request.headers["webhook-id"], data))
        self.answered.update(data["reply_to"])
        # The callback was accepted, but the sender may never learn that.
        await _apply_trap(trap, request)
        return web.Response(status=204)


class Subscriber(FakeServer):
    """A fake receiver of event webhooks, with a separate URL for each workspace."""

    def __init__(self, seen):
        super().__init__(seen)
        self.secrets = {}
        self.chats = {}
        self._is_dead = False

    async def play_dead(self, seconds):
        """Drop the next request's connection, and then every connection for this long."""
        await self.trap("dead")
        self._is_dead = True
        await asyncio.sleep(seconds)
        self._is_dead = False

    async def take(self, request):
        with suppress(ConnectionError):
            return await self._take(request, request.match_info["slug"], await request.read())
        return web.Response()

    async def _take(self, request, slug, body):
        try:
            event = Webhook(self.secrets[slug]).verify(body, dict(request.headers))
        except WebhookVerificationError:
            self._seen.unsigned_events.append(f"{slug} could not verify {json.loads(body)}")
            return web.Response(status=401)
        chat = self.chats[event["data"]["bot_id"], event["data"]["chat"]["id"]]
        if chat.workspace != slug:
            self._seen.misrouted_callbacks.append(f"{slug} got an event of {chat.name}")
        trap = Trap("dead") if self._is_dead else self._next_trap(request)
        is_refused = trap.how in ("dead", "error")
        arrivals = chat.refused_events if is_refused else chat.webhook_events
        arrivals.append((request.headers["webhook-id"], event))
        await _apply_trap(trap, request)
        return web.Response(status=500 if is_refused else 204)


async def _apply_trap(trap, request):
    if trap.how == "hold":
        await trap.released.wait()
    elif trap.how in ("cut", "dead") and request.transport:
        request.transport.abort()
    elif trap.how == "hang":
        await until(lambda: request.transport is None, "a worker to hang up")
