"""A fake of Discord's HTTP API and gateway, on loopback."""

import itertools
import json
import mimetypes
import re
import threading
import time
import uuid
import zlib
from contextlib import suppress
from email import message_from_bytes, policy

from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

from tests.support.networks.rig import Rig
from tests.support.servers import Exchange, Server, status

BOT, BOT_ROLE, PERSON, DM, GUILD = "900", "901", "100", "200", "300"
CHANNEL, FORUM = "400", "500"
MESSAGE_CONTENT = 1 << 15
PRIVILEGED = {"content": "", "attachments": [], "embeds": [], "components": [], "poll": None}

_ids = map(str, itertools.count(10**17))


class _Exchange(Exchange):
    do_PATCH = Exchange.do_POST


def refusal(http_status, code, message):
    return status(http_status, {"code": code, "message": message})


def user_named(name):
    return {"id": str(zlib.crc32(name.encode())), "username": "user", "global_name": name}


class Gateway:
    """A fake gateway. It has one session at a time, and keeps that session's events for replay."""

    def __init__(self, rig):
        self._rig, self._lock = rig, threading.RLock()
        self._server = serve(self._serve_socket, "127.0.0.1", 0, close_timeout=1)
        self.url = f"ws://127.0.0.1:{self._server.socket.getsockname()[1]}"
        self.resume_url = f"{self.url}/resume"
        self.session = self.socket = None
        self.log, self.intents = [], 0
        self.beat_ms, self.acknowledges, self.grants_content = 41_250, True, True
        self.identifies, self.resumes, self.beats, self.close_codes = [], [], [], []
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def stop(self):
        self.close(1001)
        self._server.shutdown()

    def dispatch(self, kind, data):
        with self._lock:
            self.log.append({"op": 0, "t": kind, "s": len(self.log) + 1, "d": data})
            self.send(self.log[-1])

    def send(self, frame):
        if socket := self.socket:
            with suppress(ConnectionClosed):
                socket.send(frame if isinstance(frame, str | bytes) else json.dumps(frame))

    def close(self, code):
        if socket := self.socket:
            socket.close(code)

    def _serve_socket(self, socket):
        path, _, query = socket.request.path.partition("?")
        if query != "v=10&encoding=json":
            socket.close(4012)
        try:
            socket.send(json.dumps({"op": 10, "d": {"heartbeat_interval": self.beat_ms}}))
            while True:
                if code := self._handle_frame(socket, path, json.loads(socket.recv())):
                    socket.close(code)
        except ConnectionClosed as closed:
            if closed.rcvd and closed.rcvd_then_sent:
                if closed.rcvd.code in (1000, 1001):
                    self.session = None
                self.close_codes.append(closed.rcvd.code)

    def _handle_frame(self, socket, path, frame):
        """Handle a client's frame. Return the code to close the socket with, if any."""
        op, data = frame["op"], frame["d"]
        if op == 1:
            self.beats.append(data)
            return socket.send('{"op": 11}') if self.acknowledges else None
        if op not in (2, 6):
            return 4001
        if socket is self.socket:
            return 4005
        if data["token"] != self._rig.token:
            return 4004
        with self._lock:
            return self._identify(socket, data) if op == 2 else self._resume(socket, path, data)

    def _identify(self, socket, data):
        self.identifies.append(time.time())
        if set(data["properties"]) != {"os", "browser", "device"}:
            return 4002
        if data["intents"] & MESSAGE_CONTENT and not self.grants_content:
            return 4014
        self.socket, self.session = socket, uuid.uuid4().hex
        self.log, self.intents = [], data["intents"]
        ready = {"session_id": self.session, "resume_gateway_url": self.resume_url}
        roles = [{"id": GUILD}, {"id": BOT_ROLE, "tags": {"bot_id": BOT}}]
        self.dispatch("READY", {**ready, "user": {"id": BOT, "username": "helper"}})
        return self.dispatch("GUILD_CREATE", {"id": GUILD, "roles": roles})

    def _resume(self, socket, path, data):
        self.resumes.append((path, data["seq"]))
        if data["session_id"] != self.session:
            return socket.send('{"op": 9, "d": false}')
        if data["seq"] > len(self.log):
            return 4007
        self.socket = socket
        for frame in self.log[data["seq"] :]:
            self.send(frame)
        return self.dispatch("RESUMED", {})


class DiscordRig(Rig):
    adapter, has_buttons = "discord", True

    def __enter__(self):
        self.token = self._given_token = f"token.{uuid.uuid4().hex}"
        self.starts = {"total": 1000, "remaining": 1000, "reset_after": 7_200_000}
        self.requests, self.created, self.files, self.headers = [], [], [], {}
        self.messages, self.may_quote = {}, True
        """Every message that exists, by its id."""
        self.threads, self.uploads = {}, {}
        """Each thread's parent channel, and the content of each file that a user has sent."""
        self.gateway, self.server = Gateway(self), Server(self._answer)
        self.server.RequestHandlerClass = _Exchange
        self.server.__enter__()
        return self

    def __exit__(self, *_):
        self.gateway.stop()
        self.server.__exit__()

    def config(self):
        api_base = f"{self.server.address}/api/v10"
        return {"token": self._given_token, "api_base": api_base, "message_content": True}

    def event(self, text, **fields):
        author = {"id": PERSON, "username": "person", "global_name": None}
        message = {"id": next(_ids), "type": 0, "channel_id": DM, "author": author}
        message |= {"content": text, "mentions": [], **fields}
        self.messages[message["id"]] = message
        return "MESSAGE_CREATE", message

    def group_event(self, text, sender="Ada", *, mention=False, reply_to=None, **fields):
        user = user_named(sender)
        channel = fields.setdefault("channel_id", CHANNEL)
        fields |= {"guild_id": GUILD, "author": user, "mentions": []}
        fields["channel_type"] = 11 if channel in self.threads else 0
        if mention:
            text = f"<@{BOT}> {text}"
            fields["mentions"].append({"id": BOT, "username": "helper"})
        if reply_to:
            quoted = reply_to[1]
            fields |= {"type": 19, "message_reference": {"message_id": quoted["id"]}}
            fields["referenced_message"] = self.messages.get(quoted["id"])
            fields["mentions"].append(quoted["author"])
        return self.event(text, **fields)

    def last_reply(self):
        return "MESSAGE_CREATE", self.messages[self.created[-1]["id"]]

    def attachment(self, name, content, **fields):
        self.uploads[path := f"/attachments/{next(_ids)}?hm=signed"] = content
        kind = mimetypes.guess_type(name)[0]
        return {"url": self.server.address + path, "filename": name, "content_type": kind, **fields}

    def file_event(self, text, name, content):
        return self.event(text, attachments=[self.attachment(name, content)])

    def voice_event(self, content):
        voice = self.attachment("voice-message.ogg", content, duration_secs=1.5, waveform="AAAA")
        return self.event("", attachments=[voice], flags=1 << 13)

    def press_event(self, data, sender=None):
        message = self.created[-1]
        press = {
            "id": next(_ids),
            "type": 3,
            "channel_id": message["channel_id"],
            "message": message,
        }
        press |= {"token": f"token-{press['id']}", "data": {"component_type": 2, "custom_id": data}}
        if sender:
            press |= {"guild_id": GUILD, "member": {"user": user_named(sender)}}
        else:
            press["user"] = {"id": PERSON, "username": "person"}
        self.unacknowledged.add(press["id"])
        return "INTERACTION_CREATE", press

    def unknown_event(self):
        return "HOLOGRAM_CREATE", {"channel_id": DM, "content": "unknown"}

    def offer(self, event):
        kind, data = event
        self.gateway.dispatch(kind, data if kind == "INTERACTION_CREATE" else self._visible(data))

    def _visible(self, message):
        """Remove what a bot without the Message Content intent does not get."""
        if "guild_id" not in message or self.gateway.intents & MESSAGE_CONTENT:
            return message
        if quoted := message.get("referenced_message"):
            message = message | {"referenced_message": self._visible(quoted)}
        is_for_bot = any(user["id"] == BOT for user in [message["author"], *message["mentions"]])
        return message if is_for_bot else message | PRIVILEGED

    def too_many_requests(self, seconds, is_global=False):
        body = {"message": "You are being rate limited.", "retry_after": seconds}
        scope = "global" if is_global else "user"
        return status(429, body | {"global": is_global}, X_RateLimit_Scope=scope)

    def revoke(self):
        self.token = None
        self.gateway.close(4004)

    def _answer(self, exchange):
        if exchange.path.startswith("/attachments/"):
            http_status = 400 if "Authorization" in exchange.headers else 200
            return exchange.reply(http_status, self.uploads[exchange.path])
        self.requests.append(request := f"{exchange.command} {exchange.path}")
        if not re.match(r"DiscordBot \(http\S+, \S+\)", exchange.headers["User-Agent"]):
            return refusal(403, 40333, "internal network error")(exchange)
        if found := re.fullmatch(r"POST /api/v10/interactions/(\d+)/token-\1/callback", request):
            return self._acknowledge(found[1], json.loads(exchange.raw))(exchange)
        if exchange.headers["Authorization"] != f"Bot {self.token}":
            return refusal(401, 0, "401: Unauthorized")(exchange)
        if request == "GET /api/v10/gateway/bot":
            info = {"url": self.gateway.url, "shards": 1, "session_start_limit": self.starts}
            return exchange.reply(200, info)
        if re.fullmatch(r"POST /api/v10/channels/\d+/typing", request):
            return exchange.reply(204)
        if found := re.fullmatch(r"POST /api/v10/channels/(\d+)/messages", request):
            behaviour = self.script.popleft() if self.script else None
            return (behaviour or self._create(found[1], *_body_of(exchange)))(exchange)
        if found := re.fullmatch(r"PATCH /api/v10/channels/(\d+)/messages/(\d+)", request):
            return self._edit(found[1], found[2], json.loads(exchange.raw))(exchange)
        return self._read(request.removeprefix("GET /api/v10/").split("/"))(exchange)

    def _acknowledge(self, interaction_id, body):
        if body != {"type": 6}:
            return refusal(400, 50035, "Invalid Form Body")
        if interaction_id not in self.unacknowledged:
            return refusal(400, 40060, "Interaction has already been acknowledged.")
        self.unacknowledged.remove(interaction_id)
        return status(204)

    def _record_buttons(self, index, body):
        if buttons := _buttons_in(body):
            self.buttons[index] = [
                (it["label"], it.get("url") or it["custom_id"]) for it in buttons
            ]

    def _read(self, path):
        match path:
            case "guilds", guild, "roles" if guild == GUILD:
                return status(200, [{"id": "5", "name": "admins"}])
            case "guilds", guild, "channels" if guild == GUILD:
                return status(200, [{"id": CHANNEL, "name": "general", "type": 0}])
            case "channels", thread if thread in self.threads:
                return status(200, {"id": thread, "type": 11, "parent_id": self.threads[thread]})
            case "channels", channel, "messages", message_id:
                if not self.may_quote:
                    return refusal(403, 50001, "Missing Access")
                if self.messages.get(message_id, {}).get("channel_id") == channel:
                    return status(200, self._visible(self.messages[message_id]))
                return refusal(404, 10008, "Unknown Message")
        return refusal(404, 0, "404: Not Found")

    def _create(self, channel, body, files):
        if not _is_valid(body, files) or len(body["nonce"]) > 25:
            return refusal(400, 50035, "Invalid Form Body")
        if reference := body.get("message_reference"):
            if not self.may_quote:
                return refusal(403, 160002, "Cannot reply without permission to read history")
            if reference["message_id"] not in self.messages:
                if reference.get("fail_if_not_exists", True):
                    return refusal(400, 50035, "Invalid Form Body")
                del body["message_reference"]
        for earlier in self.created if body.get("enforce_nonce") else ():
            if earlier["nonce"] == body["nonce"]:
                return status(200, earlier)
        author = {"id": BOT, "username": "helper", "bot": True}
        message = {"content": "", **body, "id": next(_ids), "channel_id": channel, "type": 0}
        self.files += files
        self.created.append(message)
        self._record_buttons(len(self.sent), body)
        self.sent.append(_visible_text(message["content"]))
        self.messages[message["id"]] = message | {"author": author, "mentions": []}
        self.gateway.dispatch("MESSAGE_CREATE", self.messages[message["id"]])
        return status(200, message, **self.headers)

    def _edit(self, channel, message_id, body):
        if not _is_valid(body, []):
            return refusal(400, 50035, "Invalid Form Body")
        for index, message in enumerate(self.created):
            if (message["channel_id"], message["id"]) == (channel, message_id):
                self._record_buttons(index, body)
                self.sent[index] = _visible_text(body["content"])
                return status(200, message | body, **self.headers)
        return refusal(404, 10008, "Unknown Message")


def _body_of(exchange):
    kind = exchange.headers["Content-Type"]
    if kind == "application/json":
        return json.loads(exchange.raw), []
    raw = f"Content-Type: {kind}\r\n\r\n".encode() + exchange.raw
    parts = {
        part.get_param("name", header="Content-Disposition"): part.get_payload(decode=True)
        for part in message_from_bytes(raw, policy=policy.HTTP).iter_parts()
    }
    body = json.loads(parts["payload_json"])
    return body, [(each["filename"], parts[f"files[{each['id']}]"]) for each in body["attachments"]]


def _is_valid(body, files):
    """Validate a message more strictly than Discord, which accepts pings and unclosed fences."""
    content = body.get("content", "")
    return (
        (content.strip() or files)
        and len(content) <= 2000
        and content.count("```") % 2 == 0
        and body.get("allowed_mentions") == {"parse": []}
        and len(rows := body.get("components", ())) <= 5
        and all(row["type"] == 1 and 1 <= len(row["components"]) <= 5 for row in rows)
        and all(map(_is_valid_button, _buttons_in(body)))
    )


def _buttons_in(body):
    return [button for row in body.get("components", ()) for button in row["components"]]


def _is_valid_button(button):
    if (
        button["type"] != 2
        or len(button["label"]) > 80
        or ("url" in button) == ("custom_id" in button)
    ):
        return False
    if button["style"] != 5:
        return 1 <= len(button["custom_id"]) <= 100
    return len(button["url"]) <= 512 and re.match(r"discord://|https?://[^/.]+\.\w", button["url"])


def _visible_text(content):
    return re.sub(r"\\([^\w\s]|_)", r"\1", content)


RIGS = [DiscordRig]
