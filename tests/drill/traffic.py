"""Create workspaces with five bots and a webhook each, and simulate the people who chat."""

import asyncio
import random
import time
from dataclasses import dataclass
from functools import partial

from tests.bench.studies.overload import send_at_rate
from tests.drill.client import TIMEOUT_SECONDS
from tests.drill.cluster import CELLS
from tests.drill.desk_checker import has_all_events
from tests.drill.observations import (
    ASKS_FOR_PERSON,
    HUMAN_COMMAND,
    MODEL_FLOODS,
    STAGE_RAISES,
    Chat,
)
from tests.drill.staff import Staff
from tests.drill.waiting import until

PIPELINES = {
    "plain": {},
    "joining": {"aggregation": {"enabled": True, "delay": 1}},
    "filing": {"tools": ["write_file", "list_files"]},
    "desk": {"tools": ["request_human"], "stages": [{"name": "commands"}]},
    "fragile": {"runner": "fragile", "stages": [{"name": "fragile"}]},
}
SCRIPTED_CHATS = ("plugin", "flood")
"""The fragile bot's chats. They get messages only from `converse()`."""
DESK_ENDINGS = {"": 7, ASKS_FOR_PERSON: 2, HUMAN_COMMAND: 1}
"""The weights of the kinds of message that the desk bot gets."""
DESK_EVENTS = ("handoff.requested", "session.resolved")
ALL_EVENTS = (*DESK_EVENTS, "session.created", "message.created", "attempt.failed")
FULLY_SUBSCRIBED = ("space-1", "space-2")
"""The other workspaces subscribe only to `DESK_EVENTS`, so that two cores can keep up."""
OVERLOAD_PER_SECOND, OVERLOAD_SECONDS = 400, 5
MODEL_TIMEOUT_SECONDS = 5
MAX_UNANSWERED = 4
"""A chat with this many unanswered messages waits, so that a slow machine is not overloaded."""


@dataclass
class Person:
    key: str
    bot_id: str
    chat_id: str
    chat: Chat
    staff: Staff | None = None

    @property
    def left_to_staff(self):
        return self.staff.left if self.staff else set()


class Traffic:
    def __init__(self, client, operator_key, model, callback, subscriber, seen):
        self._client, self._model, self._callback, self._seen = client, model, callback, seen
        self._operator = partial(client.request, operator_key)
        self._cells, self._people, self._sent = {}, [], {}
        self._subscriber, self._scripted = subscriber, {}
        self.is_ending, self.has_ended = False, asyncio.Event()

    @property
    def acknowledged(self):
        return len(self._sent)

    def is_answered(self, text):
        """Return whether the bot has answered this message, or has left it to the staff."""
        if text not in self._sent:
            return False
        person, message_id = self._sent[text]
        return message_id in self._callback.answered or message_id in person.left_to_staff

    async def create_workspace(self, number, chats_per_bot, seed):
        slug = f"space-{number}"
        self._cells[slug] = CELLS[number % 2]
        workspace = {"slug": slug, "cell": self._cells[slug]}
        key = (await self._operator("/operator/workspaces", workspace))["api_key"]
        create = partial(self._client.request, key)
        subscribed = ALL_EVENTS if slug in FULLY_SUBSCRIBED else DESK_EVENTS
        webhook = {"url": f"{self._subscriber.url}/{slug}", "events": subscribed}
        self._subscriber.secrets[slug] = (await create("/webhooks", webhook))["signing_secret"]
        server = {"base_url": self._model.url, "timeout_seconds": MODEL_TIMEOUT_SECONDS}
        provider = await create("/providers", {"name": "Drill", "api_key": slug, **server})
        agent = {"runner": "agent", "provider": provider["id"], "model": "m", "summarise": False}
        for kind, settings in PIPELINES.items():
            name = f"{slug}.{kind}"
            pipeline = await create("/pipelines", {"name": kind, **agent, **settings})
            http = {"adapter": "http", "config": {"callback_url": f"{self._callback.url}/{name}"}}
            bot = await create("/bots", {"name": kind, "pipeline": pipeline["id"], **http})
            self._callback.secrets[name] = bot["signing_secret"]
            # Every workspace uses the same names of bots, and the same ids of chats and messages.
            is_scripted = kind == "fragile"
            for chat_id in SCRIPTED_CHATS if is_scripted else map(str, range(chats_per_bot)):
                chat = Chat(slug, f"{name}.{chat_id}", subscribed=subscribed)
                self._callback.chats[name, chat_id] = chat
                self._subscriber.chats[bot["id"], chat_id] = chat
                self._seen.chats.append(chat)
                staff = Staff(self._client, key, chat, seed) if kind == "desk" else None
                self._people.append(Person(key, bot["id"], chat_id, chat, staff))
                if is_scripted:
                    self._scripted[slug, chat_id] = self._people[-1]
                    await self._send(self._people[-1])

    async def converse(self, slug, chat_id, *endings):
        """Send a message with each ending to the fragile bot, and wait for their answers."""
        for ending in endings:
            text = await self._send(self._scripted[slug, chat_id], ending)
            if ending != STAGE_RAISES:
                await until(partial(self.is_answered, text), f"the answer to {text}")

    async def overload(self, address):
        """Overload one workspace, while another has a flooding model and a quiet chat."""
        await self.until_answered()
        loud = self._people[0]
        bot = loud.chat.name.rpartition(".")[0]
        texts = [f"{bot} rushes {n}" for n in range(OVERLOAD_PER_SECOND * OVERLOAD_SECONDS)]
        chats = [Chat(loud.chat.workspace, text) for text in texts]
        self._callback.chats |= {(bot, chat.name): chat for chat in chats}
        url = f"{address}/api/v1/bots/{loud.bot_id}/messages"
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.converse("space-1", "flood", MODEL_FLOODS))
            offers = tasks.create_task(
                send_at_rate(url, loud.key, texts, OVERLOAD_PER_SECOND, TIMEOUT_SECONDS)
            )
            while not offers.done():
                began = time.monotonic()
                await self.converse("space-2", "plugin", "")  # It shares the loud one's cell.
                self._seen.beside_overload.append(time.monotonic() - began)
        self._seen.overload = list(zip(offers.result(), chats, strict=True))
        accepted = [chat for offer, chat in self._seen.overload if offer.status == 202]
        await until(lambda: all(chat.callbacks for chat in accepted), "the overload's answers")
        self._seen.undisturbed = set(self._sent)

    async def move(self, slug):
        (cell,) = set(CELLS) - {self._cells[slug]}
        await self._operator(f"/operator/workspaces/{slug}/move", {"cell": cell, "force": True})
        self._cells[slug] = cell

    async def talk(self, seed, per_second):
        """Send messages in every chat until `is_ending` is set."""
        people = [each for each in self._people if each.chat_id not in SCRIPTED_CHATS]
        pause = len(people) / per_second
        async with asyncio.TaskGroup() as tasks:
            for person in people:
                rng = random.Random(f"{seed} {person.chat.name}")
                tasks.create_task(self._talk(person, rng, pause))
        self.has_ended.set()

    async def _talk(self, person, rng, mean_pause):
        while not self.is_ending:
            burst = rng.randint(1, 3)
            await asyncio.sleep(rng.uniform(0, 2 * burst * mean_pause))
            for _ in range(burst):
                waiting = person.chat.acknowledged.keys() - self._callback.answered
                (ending,) = rng.choices(list(DESK_ENDINGS), list(DESK_ENDINGS.values()))
                if len(waiting - person.left_to_staff) < MAX_UNANSWERED and not self.is_ending:
                    await self._send(person, ending if person.staff else "")

    async def _send(self, person, ending=""):
        chat, number = person.chat, len(person.chat.acknowledged)
        label = f"{chat.name} says {number}{ending}"
        text = HUMAN_COMMAND if ending == HUMAN_COMMAND else label
        body = {"id": number, "chat": {"type": "person", "id": person.chat_id}, "text": text}
        path = f"/bots/{person.bot_id}/messages"
        accepted = await self._client.request(person.key, path, body, seconds=TIMEOUT_SECONDS)
        self._client.counts["messages recognised as sent before"] += accepted["duplicate"]
        chat.session_id = accepted["session_id"]
        chat.acknowledged[accepted["message_id"]] = text
        if ending != STAGE_RAISES:  # That message is stopped, so it gets no answer.
            self._sent[label] = person, accepted["message_id"]
        return label

    async def listen(self):
        async def follow(person):
            await until(lambda: person.chat.session_id, f"a first 202 in {person.chat.name}")
            await self._client.listen(person.key, person.chat)

        await asyncio.gather(*map(follow, self._people))

    async def attend_handoffs(self):
        """Let the staff work until every message is answered and every handoff is resolved."""
        staff = [person.staff for person in self._people if person.staff]
        async with asyncio.TaskGroup() as tasks:
            working = [tasks.create_task(each.work()) for each in staff]
            await self.has_ended.wait()
            await self.until_answered()
            await until(lambda: all(each.is_done for each in staff), "the last handoffs", 0.25)
            for task in working:
                task.cancel()

    async def until_answered(self):
        await until(lambda: all(map(self.is_answered, self._sent)), "the last answers", 0.25)

    async def read_back(self):
        for person in self._people:
            if (chat := person.chat).session_id:
                path = f"/sessions/{chat.session_id}"
                chat.transcript = await self._client.all(person.key, f"{path}/messages")
                chat.events = await self._client.all(person.key, f"{path}/events")

    async def until_events_received(self):
        await until(
            lambda: all(len(c.numbered_frames) >= len(c.events) for c in self._seen.chats),
            "the websockets' last events",
            0.25,
        )
        await until(lambda: all(map(has_all_events, self._seen.chats)), "the last webhooks", 0.25)
