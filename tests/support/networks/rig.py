"""The interface that the contract tests need from a fake network."""

import re
import uuid
from collections import deque

from tests.support.waiting import eventually


class Rig:
    """A context manager with a strict fake of one network, and a user who writes to the bot."""

    adapter = ""
    is_network = True
    """False for an adapter that does not split replies and has no connection status."""
    splits_replies = True
    """False for a network that takes a reply of any length as one message."""
    has_links_beside_choices = True
    """False if links go into the text when a message also has choices."""
    has_buttons = False
    """Whether the network shows buttons. If not, a person answers a numbered list."""
    has_groups = True

    def __init__(self):
        self.sent = []
        """The visible text of each message that the network accepted. An edit updates its entry."""
        self.buttons = {}
        """The buttons of each message that has some, by its index in `sent`.

        Each is a label, with the data that a press sends back or with a URL.
        """
        self.unacknowledged = set()
        """The ids of the presses whose acknowledgement the network still waits for."""
        self.script = deque()
        """Scripted responses to the next send requests.

        None lets a request through. Any other entry is called with the exchange, and responds or
        raises.
        """

    def config(self):
        raise NotImplementedError

    def event(self, text):
        """Return a new message event. It is always in the same private chat."""
        raise NotImplementedError

    def group_event(self, text, sender="Ada", *, mention=False, reply_to=None):
        """Return a new message event. It is always in the same group.

        `sender` is a display name, and each name has its own id. With `mention`, the message begins
        with a mention of the bot. `reply_to` is an earlier result of this method, or of
        `last_reply()`.
        """
        raise NotImplementedError

    def last_reply(self):
        """Return the bot's latest message in the group, in a form that `reply_to` accepts."""
        raise NotImplementedError

    def file_event(self, text, name, content):
        """Return a new event in the private chat, with a file whose bytes can be downloaded."""
        raise NotImplementedError

    def voice_event(self, content):
        """Return a new event in the private chat, with a voice note and no text."""
        raise NotImplementedError

    def press_event(self, data, sender=None):
        """Return a new press of the button with this data, on the bot's latest message.

        `sender` is a name as in `group_event`. Without it, the private chat's person presses.
        """
        raise NotImplementedError

    def unknown_event(self):
        """Return a well-formed event of a type that the adapter does not know."""
        raise NotImplementedError

    def offer(self, event):
        """Deliver an event to the bot as the network does, in order, even if it is a duplicate."""
        raise NotImplementedError

    def offer_forged(self, event):
        """Deliver an event with a wrong signature or secret.

        Return the HTTP status, or None if this network never sends requests to Manyroom.
        """
        return

    def too_many_requests(self, seconds):
        """Return a rate limit response for `script`, or None if the network has none."""
        raise NotImplementedError

    def revoke(self):
        """Reject the bot's credentials from now on, as the real network would."""
        raise NotImplementedError

    def connect(self, api, model=None, config=None, **pipeline):
        """Create the bot, and wait until it can receive messages."""
        self.api = api
        self.bot = api.create(
            "/bots",
            name=f"bot-{uuid.uuid4().hex[:8]}",
            adapter=self.adapter,
            pipeline=api.new_pipeline(model, **pipeline)["id"],
            config=self.config() | (config or {}),
        )
        self.on_bot_created()
        if self.is_network:
            eventually(lambda: self.connection()["status"] == "connected")
        return self

    def on_bot_created(self):
        pass

    def connection(self):
        return self.api.get(f"/bots/{self.bot['id']}")["connection"]

    def say(self, text):
        self.offer(event := self.event(text))
        return event

    def choose(self, label, sender=None):
        """Choose among the latest buttons as a person on this network does. Return the event."""
        if self.has_buttons:
            event = self.press_event(dict(self.buttons[max(self.buttons)])[label], sender)
        else:
            number = re.findall(rf"(\d+)\. {re.escape(label)}", "\n".join(self.sent))[-1]
            event = self.group_event(number, sender) if sender else self.event(number)
        self.offer(event)
        return event

    def heard(self):
        """Return the texts that Manyroom has stored from the network."""
        return [m["text"] for m in self.api.all(f"/bots/{self.bot['id']}/messages?role=user")]
