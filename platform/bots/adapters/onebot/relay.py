"""Carries a worker's API call to the process that holds the socket, and the answer back."""

import asyncio
import json
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from channels.layers import get_channel_layer
from redis import RedisError

from bots.adapters.protocol import SendFailed
from tenants.loop import run_on_loop

BROKER_SECONDS = 5
TAKEN = {"taken": True}
BROKER_DOWN = "The broker, through which replies reach OneBot's socket, is not available."


@dataclass(frozen=True, slots=True)
class Inbox:
    channel: str
    letters: asyncio.Queue[dict[str, Any]] = field(default_factory=asyncio.Queue)


@asynccontextmanager
async def new_inbox() -> AsyncIterator[Inbox]:
    async def collect() -> None:
        while True:  # Only a `receive` that is cancelled makes the layer unsubscribe.
            inbox.letters.put_nowait(await layer.receive(inbox.channel))

    layer: Any = get_channel_layer()
    async with _using_the_broker():
        inbox = Inbox(await layer.new_channel())
    collector = asyncio.create_task(collect())
    try:
        yield inbox
    finally:
        collector.cancel()


async def ask(channel: str, action: str, params: dict[str, Any], seconds: float) -> dict[str, Any]:
    """Returns the implementation's answer, whatever it says."""
    echo = uuid.uuid4().hex
    frame = json.dumps({"action": action, "params": params, "echo": echo})
    async with new_inbox() as inbox:
        call = {"frame": frame, "echo": echo, "answer_to": inbox.channel, "seconds": seconds}
        await _post(channel, call)
        try:
            # A holder that has gone says nothing, so a living one says at once that it is there.
            letter = await asyncio.wait_for(inbox.letters.get(), min(seconds, BROKER_SECONDS))
            if letter == TAKEN:
                letter = await asyncio.wait_for(inbox.letters.get(), seconds)
        except TimeoutError:
            raise SendFailed("The OneBot implementation did not answer in time.") from None
    if letter["frame"] is None:
        raise SendFailed("The OneBot implementation's socket closed before it answered.")
    return dict(json.loads(letter["frame"]))


class OpenCalls:
    """The holder's side: who waits for which `echo`. Nothing here waits for the broker."""

    def __init__(self) -> None:
        self._askers: dict[str, str] = {}

    def open(self, call: dict[str, Any]) -> None:
        self._askers[call["echo"]] = call["answer_to"]
        run_on_loop(_post_if_possible(call["answer_to"], TAKEN))
        loop = asyncio.get_running_loop()
        loop.call_later(call["seconds"], self._askers.pop, call["echo"], None)

    def answer(self, echo: str, frame: str | bytes | None) -> None:
        if channel := self._askers.pop(echo, None):
            run_on_loop(_post_if_possible(channel, {"frame": frame}))

    def abandon(self) -> None:
        for echo in list(self._askers):
            self.answer(echo, None)


async def _post(channel: str, letter: dict[str, Any]) -> None:
    layer: Any = get_channel_layer()
    async with _using_the_broker():
        await layer.send(channel, letter)


async def _post_if_possible(channel: str, letter: dict[str, Any]) -> None:
    with suppress(SendFailed):
        await _post(channel, letter)


@asynccontextmanager
async def _using_the_broker() -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(BROKER_SECONDS):
            yield
    except (RedisError, OSError):
        raise SendFailed(BROKER_DOWN) from None
