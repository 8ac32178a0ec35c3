"""A fake of the Bot Connector, its key server and Microsoft's login server, on loopback."""

import html
import itertools
import json
import re
import time
import uuid
from functools import cache
from urllib.parse import parse_qsl, unquote

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa
from jwt.algorithms import RSAAlgorithm

from tests.support.networks.rig import Rig
from tests.support.servers import Server, status

ISSUER, SECRET = "https://api.botframework.com", "stand~in.Secret-1"
PERSONAL = {"id": "a:1personal", "conversationType": "personal"}
GROUP = {"id": "19:group@thread.v2", "conversationType": "groupChat", "isGroup": True}
TAGS = "strong|em|s|code|p|h[123]|pre|blockquote|[uo]l|li|table|t[rhd]|a|br|hr"


@cache
def private_key(name):
    return rsa.generate_private_key(65537, 2048)


def error(code, name, **headers):
    return status(code, {"error": {"code": name, "message": "Refused."}}, **headers)


def account(name):
    return {"id": f"29:{name}", "name": name, "aadObjectId": f"object-{name}"}


class TeamsRig(Rig):
    adapter, has_buttons = "teams", True

    def __enter__(self):
        self.app_id, self.tenant_id, self.secret = str(uuid.uuid4()), str(uuid.uuid4()), SECRET
        self.account, self.ids = {"id": f"28:{self.app_id}", "name": "Helpdesk"}, itertools.count(1)
        self.tokens, self.files, self.file_tokens = [], {}, {}
        self.activities, self.posts, self.key_fetches = [], [], 0
        self.uploads, self.file_cards = [], []
        self.endorsements = {"teams": ["msteams", "webchat"], "skype": ["skype"]}
        self.server = Server(self._answer).__enter__()
        self.address, self.service_url = self.server.address, f"{self.server.address}/emea/"
        return self

    def __exit__(self, *_):
        self.server.__exit__()

    def config(self):
        return {
            "app_id": self.app_id,
            "tenant_id": self.tenant_id,
            "client_secret": SECRET,
            "api_base": f"{self.address}/teams",
            "login_base": f"{self.address}/login",
            "openid_url": f"{self.address}/openid/{self.app_id}",
        }

    def event(self, text, conversation=PERSONAL, sender="Person", **fields):
        return {
            "type": "message",
            "id": str(next(self.ids)),
            "channelId": "msteams",
            "serviceUrl": self.service_url,
            "from": account(sender),
            "recipient": self.account,
            "conversation": conversation,
            "textFormat": "plain",
            "text": text,
            **fields,
        }

    def group_event(self, text, sender="Ada", *, mention=False, reply_to=None, chat=GROUP):
        event = self.event("<at>Helpdesk</at> " * mention + text, chat, sender)
        if mention:
            entity = {"type": "mention", "text": "<at>Helpdesk</at>", "mentioned": self.account}
            event["entities"] = [entity]
        if reply_to:
            author = reply_to["from"]
            mri = f"8:orgid:{author['aadObjectId']}" if "aadObjectId" in author else author["id"]
            content = (
                f'<blockquote itemtype="http://schema.skype.com/Reply" itemid="{reply_to["id"]}">'
                f'<strong itemprop="mri" itemid="{mri}">{author["name"]}</strong>'
                f'<p itemprop="preview">{html.escape(reply_to["text"])}</p></blockquote>'
            )
            event["attachments"] = [{"contentType": "text/html", "content": content}]
        return event

    def last_reply(self):
        return {"id": self.posts[-1], "from": self.account, "text": self.sent[-1]}

    def file(self, content, path="/files"):
        self.files[name := uuid.uuid4().hex] = content
        return f"{self.address}{path}/{name}"

    def file_event(self, text, name, content):
        info = {"downloadUrl": self.file(content), "fileType": name.rpartition(".")[2]}
        kind = "application/vnd.microsoft.teams.file.download.info"
        return self.event(text, attachments=[{"contentType": kind, "name": name, "content": info}])

    def voice_event(self, content):
        return self.file_event("", "recording.m4a", content)

    def press_event(self, data, sender=None):
        event = self.event(None, GROUP if sender else PERSONAL, sender or "Person")
        self.unacknowledged.add(event["id"])
        return event | {"value": {"manyroom_button": data}, "replyToId": self.posts[-1]}

    def consent_event(self, action="accept", conversation=PERSONAL, path="/upload"):
        card = self.file_cards[0]
        info = {"name": card["name"], "uploadUrl": self.address + path, "uniqueId": "item"}
        info |= {"contentUrl": f"{self.address}/item", "fileType": "txt"}
        value = {"action": action, "context": card["content"][f"{action}Context"]}
        value |= {"type": "fileUpload", "uploadInfo": info}
        return self.event(None, conversation, type="invoke", name="fileConsent/invoke", value=value)

    def unknown_event(self):
        return self.event("A hologram", type="hologramAdded")

    def token(self, kid="teams", key="real", algorithm="RS256", **changes):
        now = int(time.time())
        claims = {"iss": ISSUER, "aud": self.app_id, "serviceurl": self.service_url}
        claims |= {"nbf": now, "exp": now + 3600} | changes
        secret = {"none": None, "HS256": "x" * 32}.get(algorithm, private_key(key))
        claims = {name: value for name, value in claims.items() if value is not None}
        return jwt.encode(claims, secret, algorithm, {"kid": kid})

    def bad_tokens(self):
        now = int(time.time())
        return {
            "garbage": "a.b.c",
            "another key": self.token(key="forged"),
            "unknown key id": self.token(kid="unknown"),
            "not endorsed": self.token(kid="skype"),
            **{name: self.token(algorithm=name) for name in ("none", "HS256", "RS512")},
            "issuer": self.token(iss="https://api.botframework.com.example"),
            "audience": self.token(aud=str(uuid.uuid4())),
            "expired": self.token(exp=now - 400),
            "not yet valid": self.token(nbf=now + 3000),
            "another service": self.token(serviceurl=f"{self.address}/amer/"),
            "no service": self.token(serviceurl=None),
        }

    def request(self, event, token):
        headers = {"Authorization": token and f"Bearer {token}"}
        return self.api.request("POST", self.bot["way_in"], event, headers).status_code

    def offer(self, event):
        assert self.request(event, self.token()) == 200
        self.unacknowledged.discard(event["id"])

    def offer_forged(self, event):
        return self.request(event, self.token(key="forged"))

    def too_many_requests(self, seconds):
        return error(429, "Throttled", Retry_After=seconds)

    def revoke(self):
        self.secret, self.tokens = None, []

    def _answer(self, exchange):
        path = unquote(exchange.path)
        token = exchange.headers.get("Authorization", "").removeprefix("Bearer ")
        if path.startswith("/openid/"):
            return exchange.reply(200, {"issuer": ISSUER, "jwks_uri": f"{self.address}/keys"})
        if path == "/keys":
            return self._list_keys(exchange)
        if path == f"/login/{self.tenant_id}/oauth2/v2.0/token":
            return self._issue_token(exchange)
        if path == "/upload":
            size = len(exchange.raw)
            is_whole = exchange.headers.get("Content-Range") == f"bytes 0-{size - 1}/{size}"
            if token or exchange.command != "PUT" or not is_whole:
                return error(400, "invalidRequest")(exchange)
            self.uploads.append(exchange.raw)
            return exchange.reply(201, {"id": "item"})
        if not (path.startswith("/files/") or token in self.tokens):
            return exchange.reply(401, {"message": "Authorization has been denied."})
        if (name := path.rpartition("/")[2]) in self.files:
            self.file_tokens[name] = token
            return exchange.reply(200, self.files[name])
        found = re.fullmatch(
            r"/(?:emea|teams)/v3/conversations/([^/]+)/activities(?:/(\d+))?", path
        )
        if not found or exchange.command != ("PUT" if found[2] else "POST"):
            return error(404, "NotFound")(exchange)
        activity = json.loads(exchange.raw)
        is_new = activity["type"] == "message" and not found[2]
        if is_new and self.script and (behaviour := self.script.popleft()):
            return behaviour(exchange)
        self.activities.append((path, activity))
        if activity["type"] == "typing":
            return exchange.reply(202)
        return self._show(exchange, activity, found[2])

    def _list_keys(self, exchange):
        self.key_fetches += 1
        if self.endorsements is None:
            return exchange.reply(500)
        key = RSAAlgorithm.to_jwk(private_key("real").public_key(), as_dict=True)
        keys = [key | {"kid": kid, "endorsements": it} for kid, it in self.endorsements.items()]
        return exchange.reply(200, {"keys": keys})

    def _issue_token(self, exchange):
        expected = {"grant_type": "client_credentials", "scope": f"{ISSUER}/.default"}
        expected |= {"client_id": self.app_id, "client_secret": self.secret}
        if dict(parse_qsl(exchange.raw.decode())) != expected:
            reason = "AADSTS7000215: Invalid client secret provided."
            return exchange.reply(401, {"error": "invalid_client", "error_description": reason})
        self.tokens.append(token := uuid.uuid4().hex)
        return exchange.reply(200, {"access_token": token, "expires_in": 3599})

    def _show(self, exchange, activity, edited):
        text, attachments = activity.get("text", ""), activity.get("attachments", [])
        file_cards = [each for each in attachments if ".card.file." in each["contentType"]]
        if file_cards and not activity["conversation"]["id"].startswith("a:"):
            return error(400, "BadArgument")(exchange)
        self.file_cards += file_cards
        cards = [it["content"] for it in attachments if "content" in it and it not in file_cards]
        if len(json.dumps([text, cards], ensure_ascii=False).encode("utf-16")) > 100_000:
            return error(413, "MessageSizeTooBig")(exchange)
        seen = re.sub(
            rf"</?(?:{TAGS})\b[^<>]*>",
            "",
            re.sub("</p><p>", "<br><br>", text).replace("<br>", "\n"),
        )
        if "<" in seen or not (text or attachments) or (edited and text and attachments):
            return error(400, "BadArgument")(exchange)
        if edited and edited not in self.posts:
            return error(404, "ActivityNotFoundInConversation")(exchange)
        if not edited:
            self.posts.append(str(next(self.ids)))
        index = self.posts.index(edited or self.posts[-1])
        for card in cards:
            self.buttons[index] = [
                (each["title"], each.get("url") or each["data"]["manyroom_button"])
                for row in card["body"]
                for each in row["actions"]
            ]
        self.sent[index : index + 1] = [html.unescape(seen)]
        return exchange.reply(200 if edited else 201, {"id": self.posts[index]})


RIGS = [TeamsRig]
