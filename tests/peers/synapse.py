"""A real Synapse on loopback that never reaches out, and its users."""

import base64
import json
import secrets
import socket
import subprocess
import uuid
from contextlib import suppress
from urllib.parse import quote

import requests

from tests.peers.install import synapse_python
from tests.support.waiting import eventually

SERVER_NAME = "manyroom.test"
GENEROUS = {"per_second": 1000, "burst_count": 1000}


class Synapse:
    def __init__(self, folder):
        self._folder = folder

    def __enter__(self):
        command = [synapse_python(), "-m", "synapse.app.homeserver", "-c", "homeserver.yaml"]
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self.address = f"http://127.0.0.1:{port}"
        (self._folder / "homeserver.yaml").write_text(json.dumps(_configuration(port)))
        with (self._folder / "server.log").open("w") as log:
            # Without our PYTHONPATH, and without any proxy.
            options = {"cwd": self._folder, "env": {}, "stdout": log, "stderr": log}
            self._process = subprocess.Popen(command, **options)
        try:
            eventually(self._is_ready, 180)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()

    @property
    def log(self):
        return (self._folder / "server.log").read_text(errors="replace")

    def _is_ready(self):
        assert self._process.poll() is None, self.log
        with suppress(OSError):
            return User(self).request("GET", "/_matrix/client/versions").ok
        return False


class User:
    def __init__(self, synapse, name=None):
        self._address, self._http = synapse.address, requests.Session()
        self._http.trust_env = False
        if name:
            account = {"username": name, "password": secrets.token_hex()}
            made = self.ask("POST", "register", **account, auth={"type": "m.login.dummy"})
            self.id, self.token = made["user_id"], made["access_token"]
            self._http.headers["Authorization"] = f"Bearer {self.token}"

    def request(self, method, path, **options):
        """Waits out the rate limit, which binds people as it does the bot."""

        def answered():
            response = self._http.request(method, self._address + path, timeout=30, **options)
            return response.status_code != 429 and [response]

        return eventually(answered, 60)[0]

    def ask(self, method, *path, params=None, **body):
        url = "/_matrix/client/v3/" + "/".join(quote(each, safe="") for each in path)
        response = self.request(method, url, params=params, json=None if method == "GET" else body)
        assert response.ok, response.text
        return response.json()

    def new_room(self, *invited, **options):
        return self.ask("POST", "createRoom", invite=[u.id for u in invited], **options)["room_id"]

    def members(self, room):
        return set(self.ask("GET", "rooms", room, "joined_members")["joined"])

    def send(self, room, kind, content):
        return self.ask("PUT", "rooms", room, "send", kind, uuid.uuid4().hex, **content)["event_id"]

    def write(self, room, body, **content):
        return self.send(room, "m.room.message", {"msgtype": "m.text", "body": body, **content})

    def upload(self, data, kind):
        options = {"data": data, "headers": {"Content-Type": kind}}
        return self.request("POST", "/_matrix/media/v3/upload", **options).json()["content_uri"]

    def download(self, address):
        path = f"/_matrix/client/v1/media/download/{address.removeprefix('mxc://')}"
        return self.request("GET", path).content

    def messages(self, room, sender):
        wanted = json.dumps({"senders": [sender.id], "types": ["m.room.message"]})
        query = {"dir": "f", "limit": 1000, "filter": wanted}
        return self.ask("GET", "rooms", room, "messages", params=query)["chunk"]

    def typing_in(self, room):
        # Synapse remembers its answer to a sync, so each has a timeout of its own.
        sync = self.ask("GET", "sync", params={"timeout": 1 + secrets.randbelow(10**6)})
        news = sync["rooms"]["join"][room].get("ephemeral", {}).get("events", [])
        return [
            u for each in news if each["type"] == "m.typing" for u in each["content"]["user_ids"]
        ]


def _configuration(port):
    listener = {"port": port, "bind_addresses": ["127.0.0.1"], "type": "http", "tls": False}
    seed = base64.b64encode(secrets.token_bytes(32)).decode().rstrip("=")
    return {
        "server_name": SERVER_NAME,
        "listeners": [listener | {"resources": [{"names": ["client"]}]}],
        "database": {"name": "sqlite3", "args": {"database": ":memory:"}},
        "media_store_path": "media",
        "signing_key": f"ed25519 test {seed}",
        "macaroon_secret_key": secrets.token_hex(),
        "trusted_key_servers": [],
        "federation_domain_whitelist": [],
        "send_federation": False,
        "url_preview_enabled": False,
        "report_stats": False,
        "enable_registration": True,
        "enable_registration_without_verification": True,
        "bcrypt_rounds": 4,
        "rc_registration": GENEROUS,
        "rc_room_creation": GENEROUS,
        "rc_invites": dict.fromkeys(("per_room", "per_user", "per_issuer"), GENEROUS),
        # The usual burst. At the usual 0.2 a second, the tests would take minutes.
        "rc_message": {"per_second": 1, "burst_count": 10},
    }
