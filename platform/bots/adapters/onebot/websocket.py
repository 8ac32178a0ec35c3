"""An open OneBot websocket. Separate tasks read, write and commit, so none blocks another.

OneBot never resends an event. The reader therefore takes every frame at once, and a rejected
message is dropped, because closing the socket would only lose more.
"""

import asyncio
import json
import uuid
from contextlib import suppress
from typing import Any

from starlette.websockets import WebSocket, WebSocketDisconnect, WebSocketState

from bots.adapters.network import Ingress, Network
from bots.adapters.onebot.content import MAX_FRAME_BYTES, object_in
from bots.adapters.onebot.events import fetch_details, read_message, sent_id_in
from bots.adapters.onebot.relay import Inbox, PendingCalls, new_inbox
from bots.adapters.protocol import SendFailed
from tenants.errors import Fenced, Refusal
from tenants.lib.web.asgi import close_socket, with_send_timeout

REMEMBERED_MESSAGES = 500
MAX_BACKLOG_BYTES = 16 * 2**20
FRAME_TOO_LARGE = 1009
LOOKUP_SECONDS = 5
_LOOKUP_ECHO = "lookup-"


class OneBotSocket:
    def __init__(self, socket: WebSocket) -> None:
        self._socket = socket
        self._has_overflowed = False
        self._close_code: int | None = None
        self._has_ended = False
        self._calls = PendingCalls()
        self._lookups: dict[str, asyncio.Future[dict[str, Any]]] = {}
        self._backlog: asyncio.Queue[tuple[dict[str, Any], int] | None] = asyncio.Queue()
        self._backlog_bytes = 0

    async def serve(self, network: Network, ingress: Ingress, account: str) -> None:
        """Run the socket. Return when it has closed and all its messages are committed."""
        async with new_inbox() as inbox:
            sent = ingress.state.get("sent", []) if ingress.state.get("account") == account else []
            await ingress.save(channel=inbox.channel, account=account, sent=sent)
            await ingress.mark_connected()
            if not await self._write({"type": "websocket.accept", "max_size": MAX_FRAME_BYTES}):
                return
            tasks = [asyncio.create_task(each) for each in (self._read(), self._forward(inbox))]
            for task in tasks:
                task.add_done_callback(self._end)
            try:
                await self._commit_backlog(network, ingress)
            finally:
                for task in tasks:
                    task.cancel()
        if self._close_code == FRAME_TOO_LARGE:
            raise SendFailed("The socket closed because a frame was too large.")

    def _end(self, _: object) -> None:
        self._has_ended = True
        self._calls.abandon()
        for echo in list(self._lookups):
            self._finish_lookup(echo, {})
        self._backlog.put_nowait(None)

    async def _read(self) -> None:
        while (message := await self._socket.receive())["type"] == "websocket.receive":
            raw = message.get("text") or message.get("bytes") or ""
            with suppress(ValueError, RecursionError):
                if isinstance(frame := json.loads(raw), dict):
                    self._dispatch(frame, raw)
        self._close_code = message.get("code", 1005)

    def _dispatch(self, frame: dict[str, Any], raw: str | bytes) -> None:
        """Pass a response to the call that awaits it, and queue any frame to be committed."""
        if is_answer := "post_type" not in frame:
            if (echo := str(frame.get("echo"))).startswith(_LOOKUP_ECHO):
                self._finish_lookup(echo, object_in(frame, "data"))
                return  # Its `message_id` is not of a message that the bot sent.
            self._calls.answer(echo, raw)
        if not (sent_id_in(frame) if is_answer else frame["post_type"] == "message"):
            return
        if self._backlog_bytes + len(raw) > MAX_BACKLOG_BYTES:
            self._has_overflowed = True
        else:
            self._backlog_bytes += len(raw)
            self._backlog.put_nowait((frame, len(raw)))

    async def _look_up(self, action: str, params: dict[str, Any]) -> dict[str, Any]:
        """Call an action from this process, and return its data. A failure returns nothing."""
        if self._has_ended:
            return {}
        echo = _LOOKUP_ECHO + uuid.uuid4().hex
        answer = self._lookups[echo] = asyncio.Future[dict[str, Any]]()
        call = json.dumps({"action": action, "params": params, "echo": echo})
        with suppress(TimeoutError):
            if await self._write({"type": "websocket.send", "text": call}):
                return await asyncio.wait_for(answer, LOOKUP_SECONDS)
        self._lookups.pop(echo, None)
        return {}

    def _finish_lookup(self, echo: str, data: dict[str, Any]) -> None:
        if (answer := self._lookups.pop(echo, None)) and not answer.done():
            answer.set_result(data)

    async def _forward(self, inbox: Inbox) -> None:
        """Send the API calls that workers relay to this socket."""
        while True:
            self._calls.open(call := await inbox.messages.get())
            if not await self._write({"type": "websocket.send", "text": call["frame"]}):
                return

    async def _write(self, message: dict[str, Any]) -> bool:
        # The server raises `RuntimeError` if it has begun to close the socket itself.
        with suppress(OSError, RuntimeError, WebSocketDisconnect):
            await self._socket.send(message)
            return True
        return False

    async def _commit_backlog(self, network: Network, ingress: Ingress) -> None:
        while waiting := await self._backlog.get():
            frame, size = waiting
            try:
                await self._commit(frame, network, ingress)
            except Fenced:
                raise
            except Refusal as refusal:
                await ingress.record_error(f"A message was dropped. {refusal}")
            self._backlog_bytes -= size
            if self._has_overflowed:
                self._has_overflowed = False
                await ingress.record_error(
                    "Messages were dropped: too many were waiting to be stored."
                )

    async def _commit(self, frame: dict[str, Any], network: Network, ingress: Ingress) -> None:
        """Commit an incoming message, or remember the id of a message that the bot sent.

        These ids show that a reply is to the bot, if the implementation cannot find its quote.
        """
        sent = ingress.state["sent"]
        if "post_type" not in frame:
            await ingress.save(sent=[*sent, sent_id_in(frame)][-REMEMBERED_MESSAGES:])
            return
        details = await fetch_details(frame, self._look_up)
        if message := read_message(frame, network, sent, details):
            await ingress.accept(*message)


class RawOneBotSocket(OneBotSocket):
    """The released, deprecated form of `OneBotSocket`, which takes ASGI callables."""

    def __init__(self, receive: Any, send: Any) -> None:
        super().__init__(WebSocket({"type": "websocket"}, receive, with_send_timeout(send)))
        self._socket.client_state = WebSocketState.CONNECTED

    async def close(self, why: Refusal) -> None:
        await close_socket(self._socket, why)
