"""Simulate the staff, who take over, answer and resolve each session that waits for a person."""

import asyncio
import random

from tests.drill.observations import handoffs_in, is_announcement, left_to_staff

POLL_SECONDS = 0.2
MAX_PAUSE_SECONDS = 1.5


class Staff:
    """Follows one chat through the frames of its websocket."""

    def __init__(self, client, key, chat, seed):
        self._client, self._key, self._chat = client, key, chat
        self._rng = random.Random(f"{seed} staff of {chat.name}")
        self._frames_read, self._handoffs, self._left, self._attended = 0, [], set(), 0

    @property
    def left(self):
        """The ids of the messages that the bot has left to the staff."""
        self._read_frames()
        return self._left

    @property
    def is_done(self):
        """Whether every announced handoff is resolved, and every reply has been delivered."""
        self._read_frames()
        answers = self._chat.answers
        return sum(map(is_announcement, answers)) <= self._attended == len(
            self._handoffs
        ) and self._chat.staff_replies.keys() <= {each["message_id"] for each in answers}

    async def work(self):
        while True:
            await asyncio.sleep(POLL_SECONDS)
            self._read_frames()
            if self._attended < len(self._handoffs):
                await self._attend(self._attended)
                self._attended += 1

    async def _attend(self, number):
        # A resolve that was sent again, because its response was lost, can end the next handoff.
        if (await self._request(""))["handling"] != "waiting":
            return
        await self._request("/takeover", {"name": "Staff"})
        text = f"The staff of {self._chat.name} say {number}"
        accepted = await self._request("/replies", {"id": number, "text": text})
        self._chat.staff_replies[accepted["message_id"]] = text
        await self._request("/resolve", {})

    async def _request(self, route, body=None):
        """Pause, so that the customer can write between any two steps, and send a request."""
        await asyncio.sleep(self._rng.uniform(0, MAX_PAUSE_SECONDS) if route else 0)
        path = f"/sessions/{self._chat.session_id}{route}"
        return await self._client.request(self._key, path, body)

    def _read_frames(self):
        if self._frames_read != len(self._chat.frames):
            self._frames_read, events = len(self._chat.frames), self._chat.numbered_frames
            self._handoffs, self._left = handoffs_in(events), left_to_staff(events)
