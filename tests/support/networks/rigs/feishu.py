"""A fake of Feishu's Open API and its encrypted webhooks, on loopback."""

import base64
import hashlib
import html
import itertools
import json
import os
import re
import time
import uuid
from urllib.parse import parse_qsl, urlsplit

from cryptography.hazmat.primitives import padding
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from tests.support.networks.rig import Rig
from tests.support.servers import Server, status
from tests.support.services.transcription import form_parts

APP_ID, SECRET, KEY, TOKEN = "cli_a1b2c3", "app-secret-0f1e", "encrypt-key-2d3c", "verify-4b5a"
BOT, PERSON, DIRECT, GROUP = "ou_bot", "ou_person", "oc_direct", "oc_group"
MAX_EDITS = 20
ROUTES = {
    "GET bot/v3/info": "bot_info",
    r"GET contact/v3/users/(\w+)": "get_user",
    "POST im/v1/(image|file)s": "upload",
    "POST im/v1/messages": "create",
    r"POST im/v1/messages/(\w+)/reply": "reply",
    r"GET im/v1/messages/(\w+)": "get_message",
    r"PATCH im/v1/messages/(\w+)": "patch",
    r"DELETE im/v1/messages/(\w+)": "recall",
    r"GET im/v1/messages/(\w+)/resources/(\w+)": "download",
}


class ApiError(Exception):
    pass


def require(condition, code, message="The request is not valid."):
    if not condition:
        raise ApiError(code, message)


def sealed(payload, key=KEY, age=0):
    """Return the body and the headers with which Feishu sends this payload."""
    padder, iv = padding.PKCS7(128).padder(), os.urandom(16)
    padded = padder.update(json.dumps(payload).encode()) + padder.finalize()
    cipher = Cipher(algorithms.AES(hashlib.sha256(key.encode()).digest()), modes.CBC(iv))
    encrypted = base64.b64encode(iv + cipher.encryptor().update(padded)).decode()
    body, now, nonce = json.dumps({"encrypt": encrypted}).encode(), int(time.time()) - age, iv.hex()
    return body, {
        "X-Lark-Request-Timestamp": str(now),
        "X-Lark-Request-Nonce": nonce,
        "X-Lark-Signature": hashlib.sha256(f"{now}{nonce}{key}".encode() + body).hexdigest(),
    }


def envelope(kind, event):
    header = {"event_id": uuid.uuid4().hex, "event_type": kind, "token": TOKEN, "app_id": APP_ID}
    header["create_time"] = str(int(time.time() * 1000))
    return {"schema": "2.0", "header": header, "event": event}


def message_of(event):
    return event["event"]["message"]


class FeishuRig(Rig):
    adapter, has_buttons = "feishu", True

    def __enter__(self):
        self.secret, self.tokens, self.numbers = SECRET, set(), itertools.count(1)
        self.people, self.messages, self.files = {PERSON: "A Person"}, {}, {}
        self.posts, self.shared, self.uploads, self.uuids, self.requests = [], [], {}, {}, []
        self.server = Server(self._answer).__enter__()
        return self

    def __exit__(self, *_):
        self.server.__exit__()

    def config(self):
        secrets = {"app_secret": SECRET, "encrypt_key": KEY, "verification_token": TOKEN}
        return {"api_base": self.server.address, "app_id": APP_ID, **secrets}

    def message_event(self, kind, content, sender=PERSON, chat_id=DIRECT, **fields):
        message = {"message_id": f"om_{next(self.numbers)}", "chat_id": chat_id, **fields}
        message["chat_type"] = "p2p" if chat_id == DIRECT else "group"
        message |= {"message_type": kind, "content": json.dumps(content)}
        self.messages[message["message_id"]] = message | {"sender": sender}
        author = {"sender_id": {"open_id": sender}, "sender_type": "user"}
        return envelope("im.message.receive_v1", {"sender": author, "message": message})

    def event(self, text):
        return self.message_event("text", {"text": text})

    def group_event(self, text, sender="Ada", *, mention=False, reply_to=None, **fields):
        self.people[open_id := f"ou_{sender.lower()}"] = sender
        if mention:
            fields["mentions"] = [{"key": "@_user_1", "id": {"open_id": BOT}, "name": "Helpdesk"}]
        if reply_to:
            fields["root_id"] = fields["parent_id"] = message_of(reply_to)["message_id"]
        content = {"text": "@_user_1 " * mention + text}
        return self.message_event("text", content, open_id, GROUP, **fields)

    def last_reply(self):
        return {"event": {"message": self.posts[-1]}}

    def file(self, content, kind="file"):
        self.files[key := f"{kind}_{next(self.numbers)}"] = kind, content
        return {f"{kind}_key": key}

    def file_event(self, text, name, content):
        """A file has no caption on Feishu, so the text is a part of its name."""
        return self.message_event("file", self.file(content) | {"file_name": f"{text} {name}"})

    def voice_event(self, content):
        return self.message_event("audio", self.file(content) | {"duration": 2000})

    def unknown_event(self):
        return envelope("im.hologram.created_v1", self.event("A hologram")["event"])

    def press_event(self, data, sender=None):
        post = next(each for each in reversed(self.posts) if each["values"])
        self.people.setdefault(open_id := f"ou_{sender.lower()}" if sender else PERSON, sender)
        context = {"open_message_id": post["message_id"], "open_chat_id": post["chat_id"]}
        action = {"tag": "button", "value": post["values"][0] | {"token": data}}
        event = {"operator": {"open_id": open_id}, "action": action, "context": context}
        press = envelope("card.action.trigger", event)
        press["header"]["create_time"] += "000"  # A callback's time is in microseconds.
        self.unacknowledged.add(press["header"]["event_id"])
        return press

    def request(self, body, headers):
        headers = {"Authorization": None, **headers}
        return self.api.request("POST", self.bot["way_in"], body, headers)

    def offer(self, event):
        response = self.request(*sealed(event))
        assert (response.status_code, response.json()) == (200, {})
        self.unacknowledged.discard(event["header"]["event_id"])

    def offer_forged(self, event):
        body, headers = sealed(event)
        return self.request(body, headers | {"X-Lark-Signature": "0" * 64}).status_code

    def too_many_requests(self, seconds):
        refusal = {"code": 99991400, "msg": "request trigger frequency limit"}
        return status(400, refusal, x_ogw_ratelimit_reset=seconds)

    def revoke(self):
        self.secret = None
        self.tokens.clear()

    def _answer(self, exchange):
        self.requests.append(exchange)
        url = urlsplit(exchange.path)
        exchange.query = dict(parse_qsl(url.query))
        line = f"{exchange.command} {url.path.removeprefix('/open-apis/')}"
        if line == "POST auth/v3/tenant_access_token/internal":
            return exchange.reply(200, self._issue_token(**json.loads(exchange.raw)))
        is_send = line.startswith("POST im/v1/messages")
        if is_send and self.script and (behaviour := self.script.popleft()):
            return behaviour(exchange)
        try:
            token = exchange.headers.get("Authorization", "").removeprefix("Bearer ")
            require(token in self.tokens, 99991663, f"Invalid access token: {token}")
            for pattern, name in ROUTES.items():
                if found := re.fullmatch(pattern, line):
                    answer = getattr(self, name)(exchange, *found.groups())
                    is_file = isinstance(answer, bytes)
                    return exchange.reply(200, answer if is_file else {"code": 0, **answer})
        except ApiError as error:
            return exchange.reply(400, {"code": error.args[0], "msg": error.args[1]})
        return exchange.reply(404, b"404 page not found")

    def _issue_token(self, app_id, app_secret):
        if (app_id, app_secret) != (APP_ID, self.secret):
            return {"code": 10014, "msg": "app secret invalid"}
        self.tokens.add(token := f"t-{uuid.uuid4().hex}")
        return {"code": 0, "tenant_access_token": token, "expire": 7200}

    def bot_info(self, exchange):
        return {"bot": {"open_id": BOT, "app_name": "Helpdesk", "activate_status": 2}}

    def get_user(self, exchange, open_id):
        require(open_id in self.people, 41050, "no user authority error")
        return {"data": {"user": {"open_id": open_id, "name": self.people[open_id]}}}

    def get_message(self, exchange, message_id):
        message = self._find(message_id)
        item = {"message_id": message_id, "msg_type": message["message_type"]}
        item |= {"sender": {"id": message["sender"]}, "body": {"content": message["content"]}}
        return {"data": {"items": [item]}}

    def download(self, exchange, message_id, key):
        kind, content = self.files[key]
        require(key in self._find(message_id)["content"] and exchange.query["type"] == kind, 234003)
        return content

    def upload(self, exchange, kind):
        parts = form_parts(exchange.headers["Content-Type"], exchange.raw)
        form = {name: part.get_payload(decode=True) for name, part in parts.items()}
        require(0 < len(form[kind]) <= (10 if kind == "image" else 30) * 2**20, 234006)
        require(form[f"{kind}_type"] in (b"message", b"stream", b"opus"), 234001)
        require(kind == "file" or form[kind].startswith(b"\x89PNG"), 234011)
        self.uploads[key := f"{kind}_{next(self.numbers)}"] = form
        return {"data": {f"{kind}_key": key}}

    def create(self, exchange):
        chat_id = json.loads(exchange.raw)["receive_id"]
        require(exchange.query["receive_id_type"] == "chat_id", 230001)
        require(chat_id in (DIRECT, GROUP), 230002, "The bot can not be outside the group.")
        return self._post(exchange, chat_id=chat_id)

    def reply(self, exchange, message_id):
        chat_id, body = self._find(message_id)["chat_id"], json.loads(exchange.raw)
        fields = {"parent_id": message_id, "in_thread": body["reply_in_thread"]}
        return self._post(exchange, chat_id=chat_id, **fields)

    def patch(self, exchange, message_id):
        post = self._find(message_id)
        require(post["edits"] < MAX_EDITS, 230072, "The message has reached its number of edits.")
        self._show(exchange, post, self.posts.index(post))
        post["edits"] += 1
        return {}

    def recall(self, exchange, message_id):
        self._find(message_id)["is_recalled"] = True
        return {}

    def _find(self, message_id):
        message = self.messages.get(message_id)
        require(message and not message.get("is_recalled"), 230011, "The message is recalled.")
        return message

    def _post(self, exchange, **post):
        body = json.loads(exchange.raw)
        kind, key = body["msg_type"], body["uuid"]
        require(len(key) <= 50 and isinstance(body["content"], str), 230001)
        if key not in self.uuids:
            post |= {"message_id": f"om_{next(self.numbers)}", "sender": APP_ID, "edits": 0}
            post |= {"message_type": kind, "content": body["content"]}
            if kind == "interactive":
                self._show(exchange, post, len(self.posts))
                self.posts.append(post)
            else:
                form = self.uploads[next(iter(json.loads(body["content"]).values()))]
                require((kind == "audio") == (form.get("file_type") == b"opus"), 230055)
                name = form.get("file_name", b"").decode()
                self.shared.append((kind, name, form.get("file") or form["image"]))
            self.messages[post["message_id"]], self.uuids[key] = post, post["message_id"]
        return {"data": {"message_id": self.uuids[key]}}

    def _show(self, exchange, post, index):
        """Validate a card more strictly than Feishu, which would notify whoever it mentions."""
        require(len(exchange.raw) <= 30_000, 230025, "The content reaches its limit.")
        card = json.loads(json.loads(exchange.raw)["content"])
        require(card["schema"] == "2.0" and card["config"]["update_multi"], 230099)
        body, *buttons = card["body"]["elements"]
        if body["tag"] == "markdown":
            prose = re.sub(r"(?s)(`+).*?\1", "", body["content"])
            require("<at" not in body["content"] and not re.search(r"<|!\[", prose), 230099)
        shown, values = [], []
        for button in buttons:
            (behavior,), label = button["behaviors"], button["text"]
            require(label["tag"] == "plain_text" and len(label["content"]) <= 100, 230099)
            if behavior["type"] == "callback":
                values.append(behavior["value"])
            else:  # Feishu does not document which URLs it refuses.
                require(re.match(r"https?://[^/.]+\.\w", behavior["default_url"]), 230099)
            shown.append((label["content"], behavior.get("default_url") or values[-1]["token"]))
        post["values"] = values
        if shown:
            self.buttons[index] = shown
        seen = html.unescape(body["content"]) if "content" in body else body["text"]["content"]
        self.sent[index : index + 1] = [seen]


RIGS = [FeishuRig]
