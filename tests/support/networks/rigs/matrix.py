"""A fake Matrix homeserver, on loopback."""

import html
import json
import re
import threading
import uuid
from collections import defaultdict, deque
from urllib.parse import parse_qsl, unquote, urlsplit

from tests.support.markup import matrix_text
from tests.support.networks.rig import Rig
from tests.support.servers import Exchange, Server, status

BOT, PERSON, OTHER = "@helper:home.test", "@one:home.test", "@two:home.test"
DIRECT, WORKSHOP = "!direct:home.test", "!workshop:home.test"
PAGE = 4  # A server may return fewer events than were requested.


class ExchangeWithPut(Exchange):
    do_PUT = Exchange.do_POST


def error(code, name, **more):
    return status(code, {"errcode": name, "error": "Refused", **more})


def new_event(content, sender=PERSON, kind="m.room.message", **more):
    event_id = f"${uuid.uuid4().hex}/+"  # Event ids in older rooms need URL quoting.
    return {"type": kind, "event_id": event_id, "sender": sender, "content": content, **more}


def group_content(text, bot, mention, reply_to):
    """Return a message as a current client writes it, with no copy of the quote in its body."""
    content = {"msgtype": "m.text", "body": text, "m.mentions": {"user_ids": [bot] * mention}}
    if mention:
        markup = f'<a href="https://matrix.to/#/{bot}">Helper</a>: {html.escape(text)}'
        content |= {"format": "org.matrix.custom.html", "formatted_body": markup}
        content["body"] = f"Helper: {text}"
    if reply_to:
        content["m.relates_to"] = {"m.in_reply_to": {"event_id": reply_to["event_id"]}}
        content["m.mentions"]["user_ids"].append(reply_to["sender"])
    return content


def voice_content(url):
    voice = {"org.matrix.msc3245.voice": {}, "info": {"mimetype": "audio/ogg", "duration": 1500}}
    return {"msgtype": "m.audio", "body": "Voice message", "url": url, **voice}


class MatrixRig(Rig):
    adapter = "matrix"

    def __enter__(self):
        self.user, self.token = BOT, f"syt_{uuid.uuid4().hex}"
        self.log = []
        """All events, as (room, event). A sync token is an index into this list."""
        self.members = defaultdict(dict)
        self.media, self.typing, self.transactions, self.shown_at = {}, [], {}, {}
        self.failures = defaultdict(deque)
        """Responses to send before the normal one, by the name of the room endpoint."""
        self.news, self.is_stopping, self.is_revoked = threading.Condition(), False, False
        self.new_room(DIRECT, PERSON, BOT)
        self.new_room(WORKSHOP, PERSON, OTHER, BOT)
        self.server = Server(self._answer)
        self.server.RequestHandlerClass = ExchangeWithPut
        self.server.__enter__()
        return self

    def __exit__(self, *_):
        with self.news:
            self.is_stopping = True
            self.news.notify_all()
        self.server.__exit__()

    def config(self):
        return {"homeserver": self.server.address, "access_token": self.token}

    def event(self, text):
        return new_event({"msgtype": "m.text", "body": text})

    def group_event(self, text, sender="Ada", *, mention=False, reply_to=None):
        if (user := f"@{sender.lower()}:home.test") not in self.members[WORKSHOP]:
            self.set_membership(WORKSHOP, user, "join")
        return new_event(group_content(text, self.user, mention, reply_to), user, room_id=WORKSHOP)

    def last_reply(self):
        return [each for each in self._events(WORKSHOP) if each["sender"] == self.user][-1]

    def upload(self, content):
        self.media[media_id := uuid.uuid4().hex] = content
        return f"mxc://home.test/{media_id}"

    def file_event(self, text, name, content):
        file = {"msgtype": "m.file", "filename": name, "url": self.upload(content)}
        return new_event(file | {"body": text or name})

    def voice_event(self, content):
        return new_event(voice_content(self.upload(content)))

    def unknown_event(self):
        return new_event({"msgtype": "m.text", "body": "A hologram"}, kind="org.example.hologram")

    def offer(self, event, room=DIRECT):
        with self.news:
            self.log.append((event.get("room_id", room), event))
            self.news.notify_all()
        return event["event_id"]

    def too_many_requests(self, seconds):
        return error(429, "M_LIMIT_EXCEEDED", retry_after_ms=int(seconds * 1000))

    def revoke(self):
        self.is_revoked = True

    def write(self, room, body, sender=PERSON, **content):
        return self.offer(new_event({"msgtype": "m.text", "body": body, **content}, sender), room)

    def new_room(self, room, *members):
        for member in members:
            self.set_membership(room, member, "join")

    def set_membership(self, room, member, membership, by=None):
        content = {"membership": membership, "displayname": member[1:].split(":")[0].title()}
        event = new_event(content, by or member, "m.room.member", state_key=member)
        with self.news:
            self.members[room][member] = event
            self.offer(event, room)

    def membership(self, room, member=None):
        event = self.members[room].get(member or self.user)
        return event and event["content"]["membership"]

    def posted(self, room=DIRECT):
        """Return the contents of the bot's messages."""
        ours = [e for e in self._events(room) if e["sender"] == self.user]
        return [each["content"] for each in ours if each["type"] == "m.room.message"]

    def _events(self, room, start=0, end=None):
        return [event for where, event in self.log[start:end] if where == room]

    def _answer(self, exchange):
        url = urlsplit(exchange.path)
        path, query = [unquote(each) for each in url.path.split("/")], dict(parse_qsl(url.query))
        if self.is_revoked or exchange.headers["Authorization"] != f"Bearer {self.token}":
            offered = exchange.headers["Authorization"]
            return exchange.reply(401, {"errcode": "M_UNKNOWN_TOKEN", "error": f"Not {offered}"})
        match exchange.command, *path[1:]:
            case "GET", "_matrix", "client", "v3", "account", "whoami":
                answer = {"user_id": self.user}
            case "GET", "_matrix", "client", "v3", "sync":
                answer = self._sync(query)
            case method, "_matrix", "client", "v3", "rooms", room, name, *rest:
                if self.failures[name]:
                    return self.failures[name].popleft()(exchange)
                answer = self._in_room(exchange, room, (method, name, *rest), query)
            case "POST", "_matrix", "media", "v3", "upload":
                answer = {"content_uri": self.upload(exchange.raw)}
            case "GET", "_matrix", "client", "v1", "media", "download", "home.test", media_id:
                answer = self.media[media_id]
            case _:
                answer = error(404, "M_UNRECOGNIZED")
        return answer(exchange) if callable(answer) else exchange.reply(200, answer)

    def _sync(self, query):
        if not query.get("since", "0").isdecimal():
            return error(400, "M_UNKNOWN")
        since, rooms = int(query.get("since", 0)), defaultdict(dict)
        wanted = json.loads(query["filter"])["room"]["timeline"]
        limit, types = wanted["limit"], wanted["types"]
        with self.news:
            self.news.wait_for(
                lambda: self.is_stopping or len(self.log) > since, int(query["timeout"]) / 1000
            )
            for room in dict.fromkeys(room for room, _ in self.log[since:]):
                own = self.members[room].get(self.user)
                is_new = own in self._events(room, since)  # A new room comes with its history.
                at = [
                    n for n, (r, _) in enumerate(self.log) if r == room and (is_new or n >= since)
                ]
                timeline = {
                    "events": [e for n in at[-limit:] if (e := self.log[n][1])["type"] in types],
                    "limited": is_new or len(at) > limit,
                    "prev_batch": str(at[-limit:][0]),
                }
                if self.membership(room) == "join":
                    rooms["join"][room] = {"timeline": timeline}
                elif is_new:
                    rooms[self.membership(room)][room] = {"invite_state": {"events": [own]}}
            return {"next_batch": str(len(self.log)), "rooms": rooms}

    def _in_room(self, exchange, room, request, query):
        match self.membership(room), *request:
            case "invite", "POST", "join" | "leave" as action:
                self.set_membership(room, self.user, action)
                return {}
            case "join", "GET", "members":
                return {"chunk": list(self.members[room].values())}
            case "join", "GET", "state", "m.room.member", member if member in self.members[room]:
                return self.members[room][member]["content"]
            case "join", "GET", "event", event_id:
                found = [each for each in self._events(room) if each["event_id"] == event_id]
                return self._with_edit(room, found[0]) if found else error(404, "M_NOT_FOUND")
            case "join", "GET", "messages" if query["dir"] == "f":
                start, last = int(query["from"]), int(query["to"])
                end = min(start + PAGE, last)
                more = {"end": str(end)} if start < last else {}
                return {"chunk": self._events(room, start, end), **more}
            case "join", "PUT", "typing", self.user:
                self.typing.append(json.loads(exchange.raw)["typing"])
                return {}
            case "join", "PUT", "send", "m.room.message", transaction:
                scripted = self.script.popleft() if self.script else None
                return scripted or self._send(room, transaction, json.loads(exchange.raw))
        return error(403, "M_FORBIDDEN")

    def _with_edit(self, room, event):
        """Bundle an event's latest edit with it. The server does not change the content itself."""
        relation = {"rel_type": "m.replace", "event_id": event["event_id"]}
        own = [e for e in self._events(room) if e["sender"] == event["sender"] and e["content"]]
        edits = [each for each in own if each["content"].get("m.relates_to") == relation]
        return event | {"unsigned": {"m.relations": {"m.replace": edits[-1]}} if edits else {}}

    def _send(self, room, transaction, content):
        if (room, transaction) in self.transactions:
            return self.transactions[room, transaction]
        event, shown = new_event(content, self.user), content.get("m.new_content", content)
        # Leave room for the server's signatures.
        if len(json.dumps(event, ensure_ascii=False).encode()) > 65_000:
            return error(413, "M_TOO_LARGE")
        if not content.get("m.mentions") == shown.get("m.mentions") == {}:
            return error(400, "M_BAD_JSON")
        try:
            text = _visible_text(shown["formatted_body"]) if "format" in shown else shown["body"]
        except ValueError:
            return error(400, "M_BAD_JSON")
        with self.news:
            if content.get("m.relates_to", {}).get("rel_type") == "m.replace":
                self.sent[self.shown_at[content["m.relates_to"]["event_id"]]] = text
            else:
                self.shown_at[event["event_id"]] = len(self.sent)
                self.sent.append(text)
            self.transactions[room, transaction] = {"event_id": self.offer(event, room)}
        return self.transactions[room, transaction]


def _visible_text(markup):
    """Return what a client shows, which includes the numbers of a list's items."""

    def with_numbers(found):
        head, *items = found[0].split("<li>")
        return head + "".join(f"<li>{number}. {item}" for number, item in enumerate(items, 1))

    return matrix_text(re.sub(r'(?s)<ol start="1">.*?</ol>', with_numbers, markup))


RIGS = [MatrixRig]
