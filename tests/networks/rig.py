"""What the contract needs of a network's stand-in."""

import uuid
from collections import deque

from tests.support.waiting import eventually


class Rig:
    """A strict stand-in for one network, and a person who uses it. A context manager."""

    adapter = ""
    is_network = True
    """False for an adapter that sends a reply whole, and has no connection to show."""

    def __init__(self):
        self.sent = []
        """What a person sees of each message that the network took. An edit changes its entry."""
        self.script = deque()
        """For the next requests to send a message. None lets one through. Anything else is called
        with the exchange, and answers it or raises."""

    def config(self):
        raise NotImplementedError

    def event(self, text):
        """A new message, in one private chat that is always the same."""
        raise NotImplementedError

    def unknown_event(self):
        """A well-formed event of a type that the adapter has never heard of."""
        raise NotImplementedError

    def offer(self, event):
        """Hand it over as the network does, even if it has been before. Order is kept."""
        raise NotImplementedError

    def offer_forged(self, event):
        """With a wrong signature or secret. Returns the status, or None if nobody calls us."""
        return

    def too_many_requests(self, seconds):
        """An entry for `script`. None if the network has no such answer."""
        raise NotImplementedError

    def revoke(self):
        """From now on, refuse the bot's credentials as the network does."""
        raise NotImplementedError

    def connect(self, api, model=None, config=None, **pipeline):
        """Make the bot, and wait until it can take messages."""
        self.api = api
        self.bot = api.create(
            "/bots",
            name=f"bot-{uuid.uuid4().hex[:8]}",
            adapter=self.adapter,
            pipeline=api.new_pipeline(model, **pipeline)["id"],
            config=self.config() | (config or {}),
        )
        self.bot_was_made()
        if self.is_network:
            eventually(lambda: self.connection()["status"] == "connected")
        return self

    def bot_was_made(self):
        pass

    def connection(self):
        return self.api.get(f"/bots/{self.bot['id']}")["connection"]

    def say(self, text):
        self.offer(event := self.event(text))
        return event

    def heard(self):
        """The texts that Manyroom has stored from the network."""
        return [m["text"] for m in self.api.all(f"/bots/{self.bot['id']}/messages?role=user")]
