"""A model and a callback that fail on request. They run on the drill's loop."""

import asyncio
import json
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field

from aiohttp import web
from standardwebhooks import Webhook, WebhookVerificationError

from tests.drill.observations import reply_to, workspaces_named_in
from tests.drill.waiting import until
from tests.support.servers import call, chunk


@dataclass
class Trap:
    """Set for the next request, which then meets `how`: error, cut, hang or hold."""

    how: str
    every_try: bool = False
    question: str = ""
    port: int = 0
    """Where the request came from, once one has."""
    released: asyncio.Event = field(default_factory=asyncio.Event)


class Trapped:
    def __init__(self, seen):
        self.url = None
        self._seen = seen
        self._traps = deque()

    async def trap(self, how, **options):
        """Returns once a request has walked into it."""
        self._traps.append(trap := Trap(how, **options))
        await until(lambda: trap.port, f"a request to the {type(self).__name__.lower()}", 0.01)
        return trap

    def _spring(self, request, question=""):
        if not (self._traps and request.transport):
            return Trap("")
        trap = self._traps.popleft()
        trap.question, trap.port = question, request.transport.get_extra_info("peername")[1]
        return trap


class Model(Trapped):
    """Offered tools, it first writes a file and lists its directory."""

    def __init__(self, seen):
        super().__init__(seen)
        self._lasting = {}

    async def answer(self, request):
        with suppress(ConnectionError):
            return await self._answer(request, await request.json())
        return web.Response()

    async def _answer(self, request, body):
        turns = body["messages"]
        question = next(turn["content"] for turn in reversed(turns) if turn["role"] == "user")
        trap = self._lasting.get(question) or self._spring(request, question)
        if trap.every_try:
            self._lasting[question] = trap
            self._seen.doomed.update(question.split("\n"))
        if trap.how == "error":
            return web.json_response({"error": {"message": "Made to fail"}}, status=500)

        if "tools" in body and turns[-1]["role"] == "user":
            path = f"{min(workspaces_named_in(question))}.txt"
            first, rest = call("write_file", path=path, content=question), call("list_files")
        else:
            shown = [request.headers["Authorization"], *(turn["content"] or "" for turn in turns)]
            text = reply_to(question, workspaces_named_in(" ".join(shown)))
            first, rest = chunk(text[:12]), chunk(text[12:])
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        await response.write(first)
        await asyncio.sleep(0.1)  # So that any fault finds replies half written.
        await _suffer(trap, request)
        await response.write_eof(rest + chunk(finish_reason="stop") + b"data: [DONE]\n\n")
        return response


class Callback(Trapped):
    """Each bot has an address of its own here."""

    def __init__(self, seen):
        super().__init__(seen)
        self.secrets = {}
        self.chats = {}
        self.answered = set()
        """The ids of messages."""

    async def take(self, request):
        with suppress(ConnectionError):
            return await self._take(request, request.match_info["bot"], await request.read())
        return web.Response()

    async def _take(self, request, bot, body):
        try:
            data = Webhook(self.secrets[bot]).verify(body, dict(request.headers))["data"]
        except WebhookVerificationError:
            self._seen.strays.append(f"{bot} got another's callback: {json.loads(body)}")
            return web.Response(status=401)
        trap = self._spring(request)
        if trap.how == "error":
            return web.Response(status=500)
        self.chats[bot, data["chat"]["id"]].callbacks.append((request.headers["webhook-id"], data))
        self.answered.update(data["reply_to"])
        await _suffer(trap, request)  # It was taken, and the sender will not learn that.
        return web.Response(status=204)


async def _suffer(trap, request):
    if trap.how == "hold":
        await trap.released.wait()
    elif trap.how == "cut" and request.transport:
        request.transport.abort()
    elif trap.how == "hang":
        await until(lambda: request.transport is None, "a worker to hang up")
