"""A strict fake of WhatsApp's Cloud API, and of the webhooks that Meta sends."""

import email
import hmac
import itertools
import json
import re
import time
from urllib.parse import urlsplit

import requests

from tests.support.networks.rig import Rig
from tests.support.servers import Server
from tests.support.waiting import eventually

NUMBER_ID, PHONE, USER_ID = "106540352242922", "15550001111", "US.13491208655302741918"
TOKEN, APP_SECRET, VERIFY_TOKEN = "EAAG-stand-in", "0f1e2d3c4b5a6978", "chosen-by-the-operator"
UPLOAD_TYPES = ("text/plain", "application/pdf", "image/png", "image/jpeg", "audio/ogg")


class GraphError(Exception):
    """An error response. Calling it sends it, so it can be an entry of `script`."""

    def __init__(self, code, details="", status=400, **headers):
        self.error = {"code": code, "message": f"(#{code})", "error_data": {"details": details}}
        self.status, self.headers = status, headers

    def __call__(self, exchange):
        exchange.reply(self.status, {"error": self.error}, **self.headers)


def require(condition, code=100):
    if not condition:
        raise GraphError(code, "A parameter is not valid")


def limited(text, limit):
    require(0 < len(text.encode("utf-16-le")) // 2 <= limit)
    return text


def change(number_id=NUMBER_ID, **value):
    metadata = {"display_phone_number": "15550002222", "phone_number_id": number_id}
    value = {"messaging_product": "whatsapp", "metadata": metadata, **value}
    return {"field": "messages", "value": value}


def batch(*entries):
    """Return a webhook's payload. Each entry is a list of changes."""
    entries = [{"id": "1", "changes": changes} for changes in entries]
    return {"object": "whatsapp_business_account", "entry": entries}


class WhatsAppRig(Rig):
    adapter = "whatsapp"
    has_buttons, has_groups, has_links_beside_choices = True, False, False

    def __enter__(self):
        self.token, self.ids, self.media = TOKEN, itertools.count(1000), {}
        self.requests, self.typing = [], []
        self.server = Server(self._answer).__enter__()
        return self

    def __exit__(self, *_):
        self.server.__exit__()

    def config(self):
        secrets = {"token": TOKEN, "app_secret": APP_SECRET, "verify_token": VERIFY_TOKEN}
        return {"phone_number_id": NUMBER_ID, "api_base": f"{self.server.address}/v23.0", **secrets}

    def on_bot_created(self):
        eventually(lambda: self.connection()["status"] == "waiting")
        assert self.verify().text == "1158201444"

    def verify(self, token=VERIFY_TOKEN):
        query = {"hub.mode": "subscribe", "hub.verify_token": token, "hub.challenge": "1158201444"}
        return requests.get(self.bot["way_in"], query, timeout=30)

    def message(self, kind, content, age=0, **more):
        sender = {"from": PHONE, "from_user_id": USER_ID}
        fields = {"id": f"wamid.{next(self.ids)}", "timestamp": str(int(time.time() - age))}
        return {**sender, **fields, "type": kind, kind: content, **more}

    def event_of(self, *messages):
        contact = {"profile": {"name": "A Person"}, "wa_id": PHONE, "user_id": USER_ID}
        return batch([change(contacts=[contact], messages=list(messages))])

    def event(self, text, **more):
        return self.event_of(self.message("text", {"body": text}, **more))

    def file_event(self, text, name, content):
        file = self._store(content, "text/plain") | {"filename": name, "caption": text}
        return self.event_of(self.message("document", file))

    def voice_event(self, content):
        file = self._store(content, "audio/ogg; codecs=opus") | {"voice": True}
        return self.event_of(self.message("audio", file))

    def press_event(self, data, sender=None, kind="button_reply"):
        reply = {"type": kind, kind: {"id": data, "title": "A label"}}
        press = self.message("interactive", reply, context={"id": "wamid.sent0"})
        self.unacknowledged.add(press["id"])
        return self.event_of(press)

    def failure_event(self, request, code):
        """Return the status with which WhatsApp reports that it could not deliver a request."""
        status = {"id": "wamid.sent0", "status": "failed", "recipient_user_id": USER_ID}
        status["biz_opaque_callback_data"] = request["biz_opaque_callback_data"]
        status["errors"] = [{"code": code, "title": "Message undeliverable"}]
        return batch([change(statuses=[status])])

    def unknown_event(self):
        return batch([change(holograms=[{}]) | {"field": "holograms"}])

    def offer(self, event):
        assert self.post(event) == 200
        self.unacknowledged -= set(re.findall(r"wamid\.\d+", json.dumps(event)))

    def offer_forged(self, event):
        return self.post(event, "wrong")

    def post(self, event, secret=APP_SECRET):
        body = json.dumps(event).encode()
        signature = hmac.new(secret.encode(), body, "sha256").hexdigest()
        headers = {"X-Hub-Signature-256": f"sha256={signature}"}
        return requests.post(self.bot["way_in"], body, headers=headers, timeout=30).status_code

    def too_many_requests(self, seconds):
        return GraphError(130429, "Rate limit hit", Retry_After=seconds)

    def revoke(self):
        self.token = "another"

    def _store(self, content, mime_type):
        self.media[media_id := str(next(self.ids))] = content
        return {"id": media_id, "mime_type": mime_type, "sha256": "unused"}

    def _answer(self, exchange):
        try:
            if (offered := exchange.headers["Authorization"]) != f"Bearer {self.token}":
                raise GraphError(190, f"Malformed access token {offered}", 401)
            if (answer := self._route(exchange)) is not None:
                exchange.reply(200, answer)
        except GraphError as error:
            error(exchange)

    def _route(self, exchange):
        match exchange.command, urlsplit(exchange.path).path.split("/")[1:]:
            case "GET", ["download", media_id]:
                return self.media[media_id]
            case "GET", ["v23.0", media_id] if media_id in self.media:
                return {"id": media_id, "url": f"{self.server.address}/download/{media_id}"}
            case "GET", ["v23.0", number] if number == NUMBER_ID:
                return {"id": number}
            case "POST", ["v23.0", number, "media"] if number == NUMBER_ID:
                return self._upload(exchange)
            case "POST", ["v23.0", number, "messages"] if number == NUMBER_ID:
                return self._send(exchange, json.loads(exchange.raw))
        unknown = GraphError(100, "Unsupported request")
        unknown.error["error_subcode"] = 33
        raise unknown

    def _upload(self, exchange):
        head = f"Content-Type: {exchange.headers['Content-Type']}\r\n\r\n".encode()
        parts = email.message_from_bytes(head + exchange.raw).get_payload()
        form = {each.get_param("name", header="content-disposition"): each for each in parts}
        require(form["messaging_product"].get_payload() == "whatsapp")
        require((mime_type := form["file"].get_content_type()) in UPLOAD_TYPES)
        return self._store(form["file"].get_payload(decode=True), mime_type)

    def _send(self, exchange, body):
        require(body["messaging_product"] == "whatsapp")
        if "typing_indicator" in body:
            self.typing.append(body)
            return {"success": True}
        if self.script and (behaviour := self.script.popleft()):
            behaviour(exchange)
            return None
        return self.accept(body)

    def accept(self, body):
        """Check a message against WhatsApp's limits, record it, and return the response."""
        require(
            body["to"].isdigit() if "to" in body else re.match(r"[A-Z]{2}\.", body["recipient"])
        )
        limited(body.get("biz_opaque_callback_data", "-"), 512)
        content = body[body["type"]]
        if body["type"] == "text":
            self.sent.append(limited(content["body"], 4096))
        elif body["type"] == "interactive":
            text, buttons = limited(content["body"]["text"], 1024), _buttons(content)
            self.buttons[len(self.sent)] = buttons
            self.sent.append(text)
        elif body["type"] == "template":
            (variable,) = content["components"][0]["parameters"]
            require(not re.search(r"[\n\t]| {5}", variable["text"]), 132018)
            self.sent.append(limited(variable["text"], 1024 - len("Our team writes: ")))
        else:
            require(content["id"] in self.media)
        self.requests.append(body)
        person = {"input": USER_ID, "user_id": USER_ID}
        return {"contacts": [person], "messages": [{"id": f"wamid.sent{len(self.requests) - 1}"}]}


def _buttons(content):
    action = content["action"]
    if content["type"] == "cta_url":
        return [(limited(action["parameters"]["display_text"], 20), action["parameters"]["url"])]
    if content["type"] == "button":
        rows, most, longest = [each["reply"] for each in action["buttons"]], 3, 20
    else:
        limited(action["button"], 20)
        rows, most, longest = [row for it in action["sections"] for row in it["rows"]], 10, 24
    require(len({row["title"] for row in rows}) == len(rows) <= most, 131009)
    return [(limited(row["title"], longest), limited(row["id"], 200)) for row in rows]


RIGS = [WhatsAppRig]
