"""Test rigs for Telegram, in polling mode and in webhook mode."""

import itertools
import re
import zlib

from tests.support.networks.rig import Rig
from tests.support.networks.telegram_server import BOT, Refusal, TelegramServer, is_allowed, units

PERSON = {"id": 42, "is_bot": False, "first_name": "Member", "last_name": "One"}
PRIVATE = {"id": 42, "type": "private"}
GROUP = {"id": -1_002_000_000_001, "type": "supergroup", "title": "Workshop"}


def entities_in(text):
    return [
        {
            "type": "mention" if found[0][0] == "@" else "bot_command",
            "offset": units(text[: found.start()]),
            "length": units(found[0]),
        }
        for found in re.finditer(r"(?<!\w)(@\w+|/\w+(@\w+)?)", text)
    ]


def user_named(name):
    return {"id": zlib.crc32(name.encode()), "is_bot": False, "first_name": name}


class TelegramPollingRig(Rig):
    adapter, mode = "telegram", "polling"
    has_buttons = True

    def __enter__(self):
        self.server = TelegramServer(
            self.sent, self.script, self.buttons, self.unacknowledged
        ).__enter__()
        self.token, self.update_ids = self.server.token, itertools.count(500_000)
        self._offered = []
        return self

    def __exit__(self, *_):
        self.server.longest_poll = 0
        self.server.__exit__()

    def config(self):
        return {"token": self.token, "mode": self.mode, "api_base": self.server.address}

    def event(self, text, chat=PRIVATE, sender=PERSON, **more):
        """Return a new update. If `more` contains a file, the text is its caption."""
        message = {"message_id": next(self.server.message_ids), "chat": chat, "from": sender}
        if text and more.keys() & {"photo", "document", "voice"}:
            message |= {"caption": text, "caption_entities": entities_in(text)}
        elif text:
            message |= {"text": text, "entities": entities_in(text)}
        return {"update_id": next(self.update_ids), "message": message | more}

    def group_event(self, text, sender="Ada", *, mention=False, reply_to=None):
        event = self.event(f"@{BOT['username']} " * mention + text, GROUP, user_named(sender))
        if reply_to:  # Telegram includes the quoted message, but not the one that it replies to.
            quoted = {k: v for k, v in reply_to["message"].items() if k != "reply_to_message"}
            event["message"]["reply_to_message"] = quoted
        return event

    def last_reply(self):
        posted = {"message_id": self.server.last_posted_id, "text": self.sent[-1]}
        return {"message": posted | {"chat": GROUP, "from": BOT}}

    def file_event(self, text, name, content):
        return self.event(text, document=self.file(content, file_name=name))

    def voice_event(self, content):
        return self.event("", voice=self.file(content, mime_type="audio/ogg", duration=1))

    def file(self, content, **fields):
        self.server.files[file_id := f"file-{len(self.server.files)}"] = content
        return {"file_id": file_id, **fields}

    def press_event(self, data, sender=None, is_accessible=True):
        address, update_id = self.server.last_address, next(self.update_ids)
        chat = GROUP if address["chat_id"] == GROUP["id"] else PRIVATE
        message = {"message_id": self.server.last_posted_id, "chat": chat, "date": 0}
        if is_accessible:
            message |= {"date": 1_700_000_000, "from": BOT, "text": self.sent[-1]}
            if topic := address.get("message_thread_id"):
                message |= {"is_topic_message": True, "message_thread_id": topic}
        query = {"id": f"9{update_id}", "message": message, "chat_instance": "1", "data": data}
        query["from"] = user_named(sender) if sender else PERSON
        self.unacknowledged.add(query["id"])
        return {"update_id": update_id, "callback_query": query}

    def unknown_event(self):
        return {"update_id": next(self.update_ids), "hologram": {"chat": PRIVATE}}

    def say(self, text, chat=PRIVATE, **more):
        self.offer(event := self.event(text, chat, **more))
        return event

    def offer(self, event):
        self.server.enqueue(event, is_repeat=event in self._offered)
        self._offered.append(event)

    def photo(self, content):
        """Store a photo and return its sizes. Only the largest can be downloaded."""
        return [{"file_id": "thumbnail", "width": 90}, self.file(content, width=1280)]

    def too_many_requests(self, seconds):
        return Refusal(429, f"Too Many Requests: retry after {seconds}", retry_after=seconds)

    def revoke(self):
        self.server.token = "another"


class TelegramWebhookRig(TelegramPollingRig):
    mode = "webhook"

    def offer(self, event):
        if is_allowed(event, self.server.webhook["allowed_updates"]):
            assert self.post(event, self.server.webhook["secret_token"]) == 200

    def offer_forged(self, event):
        return self.post(event, "wrong")

    def post(self, event, secret):
        headers = {"X-Telegram-Bot-Api-Secret-Token": secret, "Authorization": None}
        url = self.server.webhook.get("url") or self.bot["way_in"]
        return self.api.request("POST", url, event, headers).status_code


RIGS = [TelegramPollingRig, TelegramWebhookRig]
