"""A fake of Slack's Web API, Events API and Socket Mode, on loopback."""

import hmac
import itertools
import json
import re
import threading
import time
import uuid
from contextlib import ExitStack, suppress
from urllib.parse import parse_qsl, urlencode

from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

from tests.support.networks.rig import Rig
from tests.support.servers import Server, status
from tests.support.waiting import eventually

BOT, PERSON, DIRECT, CHANNEL = "U0BOT", "U0PERSON", "D0DIRECT", "C0CHANNEL"
TOKEN, APP_TOKEN, SECRET = "xoxb-1-stand-in", "xapp-1-stand-in", "0f1e2d3c4b5a"
TIER_3_CALLS_PER_MINUTE = 50
SCOPES = {
    "conversations.info": "channels:read",
    "conversations.replies": "channels:history",
    "usergroups.list": "usergroups:read",
}
LINK = r"<(?:https?://|mailto:)[^<>]+>"


class SlackError(Exception):
    pass


def require(condition, error):
    if not condition:
        raise SlackError(error)


def is_press(event):
    return isinstance(event, dict) and event.get("type") == "block_actions"


class SlackRig(Rig):
    """The fake Web API, which is the same in both modes."""

    adapter, has_buttons = "slack", True

    def __enter__(self):
        self.token, self.user_id, self.clock = TOKEN, BOT, itertools.count(1)
        self.posts, self.messages, self.calls = [], [], []
        self.people, self.missing_scopes = {PERSON: "A Person"}, set()
        self.edits_left = TIER_3_CALLS_PER_MINUTE
        self.files, self.uploads, self.shared = {}, {}, []
        self.servers = ExitStack()
        self.address = self.servers.enter_context(Server(self._answer)).address
        return self

    def __exit__(self, *_):
        self.servers.close()

    def config(self):
        return {"token": TOKEN, "api_base": f"{self.address}/api"}

    def event(self, text, channel=DIRECT, **fields):
        kind = "im" if channel == DIRECT else "channel"
        event = {"type": "message", "channel": channel, "channel_type": kind, "user": PERSON}
        self.messages.append(event := event | {"text": text, "ts": self._next_ts(), **fields})
        return event

    def group_event(self, text, sender="Ada", *, mention=False, reply_to=None):
        """A reply goes in a thread. A message inside a thread can be quoted only by sharing it."""
        self.people[user := f"U0{sender.upper()}"] = sender
        fields = {"user": user}
        if reply_to and (thread := reply_to.get("thread_ts")):
            share = {"is_share": True, "author_id": reply_to["user"], "text": reply_to["text"]}
            fields |= {"thread_ts": thread, "attachments": [share]}
        elif reply_to:
            fields |= {"thread_ts": reply_to["ts"], "parent_user_id": reply_to["user"]}
        return self.event(f"<@{BOT}> " * mention + text, CHANNEL, **fields)

    def last_reply(self):
        return self.posts[-1]

    def file_event(self, text, name, content):
        return self.event(text, subtype="file_share", files=[self.file(name, content)])

    def voice_event(self, content):
        clip = self.file("audio_message.m4a", content, "audio/mp4") | {"subtype": "slack_audio"}
        return self.event("", subtype="file_share", files=[clip])

    def unknown_event(self):
        return self.event("A hologram", type="hologram_added")

    def press_event(self, data, sender=None):
        user, post = f"U0{sender.upper()}" if sender else PERSON, self.posts[-1]
        self.people.setdefault(user, sender)
        action = {"type": "button", "action_id": "button-0", "action_ts": self._next_ts()}
        self.unacknowledged.add(action["action_ts"])
        return {
            "type": "block_actions",
            "user": {"id": user, "username": "login"},
            "channel": {"id": post["channel"]},
            "container": {"type": "message", "message_ts": post["ts"]},
            "message": {name: post[name] for name in ("ts", "thread_ts", "text") if name in post},
            "actions": [action if "://" in data else action | {"value": data}],
        }

    def _record_acknowledgement(self, event):
        if is_press(event):
            self.unacknowledged.discard(event["actions"][0]["action_ts"])

    def payload(self, event):
        if is_press(event):
            return event
        return {"type": "event_callback", "event_id": uuid.uuid4().hex, "event": event}

    def too_many_requests(self, seconds):
        return status(429, {"ok": False, "error": "ratelimited"}, Retry_After=seconds)

    def revoke(self):
        self.token = None

    def file(self, name, content, mimetype="text/plain"):
        self.files[file_id := f"F{len(self.files)}"] = content
        url = f"{self.address}/files-pri/{file_id}"
        return {"id": file_id, "name": name, "mimetype": mimetype, "url_private": url}

    def _next_ts(self):
        return f"1700000000.{next(self.clock):06}"

    def _answer(self, exchange):
        _, folder, name = exchange.path.split("/")
        token = exchange.headers.get("Authorization", "").removeprefix("Bearer ")
        if folder == "files-pri":  # Without a valid token, Slack returns its login page.
            return exchange.reply(200, self.files[name] if token == self.token else b"<html>")
        if folder == "upload":
            self.uploads[name]["content"] = exchange.raw
            return exchange.reply(200, b"OK")
        if name == "chat.postMessage" and self.script and (behaviour := self.script.popleft()):
            return behaviour(exchange)
        self.calls.append(name)
        if name == "chat.update":  # The limit is for the whole app, and a test is under a minute.
            self.edits_left -= 1
            if self.edits_left < 0:
                return self.too_many_requests(60)(exchange)
        try:
            require(SCOPES.get(name) not in self.missing_scopes, "missing_scope")
            expected = APP_TOKEN if name == "apps.connections.open" else self.token
            require(token == expected, "invalid_auth" if expected else "token_revoked")
            method = getattr(self, name.replace(".", "_").lower())
            answer = {"ok": True, **method(**dict(parse_qsl(exchange.raw.decode())))}
        except SlackError as error:
            answer = {"ok": False, "error": str(error)}
        return exchange.reply(200, answer)

    def auth_test(self):
        return {"user_id": self.user_id, "bot_id": "B0BOT", "user": "helpdesk", "team_id": "T0"}

    def users_info(self, user):
        require(user in self.people, "user_not_found")
        profile = {"display_name": "", "real_name": self.people[user]}
        return {"user": {"id": user, "profile": profile}}

    def conversations_info(self, channel):
        require(channel in (CHANNEL, "C0PRIVATE"), "channel_not_found")
        return {"channel": {"id": channel, "name": "general", "is_private": channel != CHANNEL}}

    def usergroups_list(self):
        return {"usergroups": [{"id": "S0SALES", "handle": "sales", "name": "Sales team"}]}

    def conversations_replies(self, channel, ts, limit):
        thread = [
            each
            for each in [*self.messages, *self.posts]
            if each["channel"] == channel and ts in (each["ts"], each.get("thread_ts"))
        ]
        require(any(each["ts"] == ts for each in thread), "thread_not_found")
        return {"messages": sorted(thread, key=lambda each: each["ts"])[: int(limit)]}

    def chat_postmessage(self, channel, text="", **options):
        require(channel in (DIRECT, CHANNEL), "channel_not_found")
        seen, ts = self._show(len(self.sent), text, options.get("blocks")), self._next_ts()
        self.posts.append({"channel": channel, "ts": ts, "text": text, "user": BOT, **options})
        self.sent.append(seen)
        return {"channel": channel, "ts": ts}

    def chat_update(self, channel, ts, text="", **options):
        places = [(post["channel"], post["ts"]) for post in self.posts]
        require((channel, ts) in places, "message_not_found")
        index = places.index((channel, ts))
        seen = self._show(index, text, options.get("blocks"))
        self.posts[index] |= {"text": text, "parse": "client", **options}
        self.sent[index] = seen
        return {"channel": channel, "ts": ts}

    def _show(self, index, text, blocks):
        """Record a message's buttons, and return what it shows. Blocks hide its `text`."""
        seen = self._visible_text(text)
        if not blocks:
            return seen
        section, actions = json.loads(blocks)
        body, buttons = section["text"], actions["elements"]
        require(1 <= len(body["text"]) <= 3000, "invalid_blocks")
        require(
            len({each["action_id"] for each in buttons}) == len(buttons) <= 25, "invalid_blocks"
        )
        for button in buttons:
            label, url = button["text"], button.get("url", "https://example.com")
            require(label["type"] == "plain_text" and len(label["text"]) <= 75, "invalid_blocks")
            require(len(button.get("value", "")) <= 2000 and len(url) <= 3000, "invalid_blocks")
            # Slack does not document which URLs it refuses, so this is as strict as the others.
            require(re.match(r"https?://[^/.]+\.\w", url), "invalid_blocks")
        self.buttons[index] = [(it["text"]["text"], it.get("url") or it["value"]) for it in buttons]
        if body["type"] == "plain_text":
            return body["text"]
        require(body["verbatim"], "invalid_arguments")
        return self._visible_text(body["text"])

    def _visible_text(self, text):
        """Validate more strictly than Slack, which would truncate the text or ping the channel."""
        require(text.strip(), "no_text")
        require(len(text.encode()) <= 4000, "msg_too_long")
        require("<" not in re.sub(LINK, "", text), "invalid_arguments")
        return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")

    def files_info(self, file):
        return {"file": {"id": file, "url_private": f"{self.address}/files-pri/{file}"}}

    def files_getuploadurlexternal(self, filename, length):
        self.uploads[file_id := f"F{uuid.uuid4().hex}"] = {"name": filename, "length": int(length)}
        return {"file_id": file_id, "upload_url": f"{self.address}/upload/{file_id}"}

    def files_completeuploadexternal(self, files, channel_id, thread_ts=None):
        for each in json.loads(files):
            upload = self.uploads.pop(each["id"])
            require(len(upload.get("content", b"")) == upload["length"], "file_not_found")
            self.shared.append((channel_id, thread_ts, upload["name"], upload["content"]))
        return {}


class SlackEventsRig(SlackRig):
    def config(self):
        return super().config() | {"mode": "webhook", "signing_secret": SECRET}

    def request(self, payload, secret=SECRET, age=0, **headers):
        body, timestamp = json.dumps(payload).encode(), int(time.time()) - age
        if is_press(payload):
            body = urlencode({"payload": body}).encode()
            headers["Content-Type"] = "application/x-www-form-urlencoded"
        digest = hmac.new(secret.encode(), b"v0:%d:%s" % (timestamp, body), "sha256").hexdigest()
        signed = {"X-Slack-Request-Timestamp": str(timestamp), "X-Slack-Signature": f"v0={digest}"}
        headers = {"Authorization": None, **signed, **headers}
        return self.api.request("POST", self.bot["way_in"], body, headers)

    def offer(self, event):
        assert self.request(self.payload(event)).status_code == 200
        self._record_acknowledgement(event)

    def offer_forged(self, event):
        return self.request(self.payload(event), secret="wrong").status_code


class SlackSocketRig(SlackRig):
    def __enter__(self):
        super().__enter__()
        self.tickets, self.sockets, self.acknowledged = set(), [], []
        self.socket_server = serve(
            self._serve_socket, "127.0.0.1", 0, process_request=self._check_ticket
        )
        threading.Thread(target=self.socket_server.serve_forever, daemon=True).start()
        self.servers.callback(self.socket_server.shutdown)
        return self

    def config(self):
        return super().config() | {"app_token": APP_TOKEN}

    def push(self, event):
        """Send an event on the newest socket, and return the envelope's id."""
        envelope = {"envelope_id": uuid.uuid4().hex, "payload": self.payload(event)}
        kind = "interactive" if is_press(event) else "events_api"
        self.sockets[-1].send(json.dumps({"type": kind, **envelope}))
        return envelope["envelope_id"]

    def offer(self, event):
        envelope_id = self.push(event)
        eventually(lambda: envelope_id in self.acknowledged)
        self._record_acknowledgement(event)

    def apps_connections_open(self):
        self.tickets.add(path := f"/link/?ticket={uuid.uuid4()}")
        return {"url": f"ws://127.0.0.1:{self.socket_server.socket.getsockname()[1]}{path}"}

    def _check_ticket(self, socket, request):
        if request.path not in self.tickets:
            return socket.respond(401, "A ticket is good for one socket.")
        return self.tickets.remove(request.path)

    def _serve_socket(self, socket):
        self.sockets.append(socket)
        with suppress(ConnectionClosed):
            socket.send(json.dumps({"type": "hello", "num_connections": 1}))
            for frame in socket:
                self.acknowledged.append(json.loads(frame)["envelope_id"])


RIGS = [SlackEventsRig, SlackSocketRig]
