"""Feishu's official SDK reads the stand-in's webhooks and the adapter's requests."""

import json
import subprocess
import uuid
from pathlib import Path
from types import SimpleNamespace

import pytest

from bots.adapters.feishu import FeishuAdapter
from bots.adapters.feishu.webhook import verified_payload
from bots.adapters.network import SendOptions, WebhookRequest
from bots.markup import Part
from bots.messages import Button, Chat, OutboundFile
from tenants.jobs.event_loop import run_on_loop
from tests.peers.install import lark_python
from tests.support.networks.rigs.feishu import BOT, DIRECT, KEY, TOKEN, FeishuRig, sealed
from tests.support.services.transcription import form_parts

pytestmark = [pytest.mark.peers, pytest.mark.timeout(1800)]


def ask_sdk(**question):
    command = [lark_python(), "-P", Path(__file__).with_name("feishu_sdk.py")]
    output = subprocess.check_output(command, input=json.dumps(question), text=True)
    return json.loads(output.splitlines()[-1])  # The SDK logs to standard output too.


def described(exchange):
    kind = exchange.headers.get("Content-Type", "")
    if kind.startswith("multipart/"):
        body = dict.fromkeys(form_parts(kind, exchange.raw), "")
    else:
        body = json.loads(exchange.raw or "{}")
    path = exchange.path.partition("?")[0]
    return {"method": exchange.command, "path": path, "query": exchange.query, "body": body}


async def use_every_request(adapter):
    async def read():
        return b"\x89PNG"

    chat, part = Chat("person", DIRECT), Part("Hello", "Hello")
    sent = await adapter.post(chat, part, SendOptions("a", buttons=[Button("Yes", "t-1")]))
    reply = await adapter.post(Chat("person", f"{DIRECT}:{sent}"), part, SendOptions("b"))
    await adapter.edit(chat, reply, part)
    for is_image in (True, False):
        await adapter.post_file(chat, OutboundFile("a", is_image, read), SendOptions(f"{is_image}"))


def test_the_sdk_agrees_on_signatures_encryption_and_payloads():
    with FeishuRig() as rig:
        adapter = FeishuAdapter(SimpleNamespace(id=uuid.uuid4(), config=rig.config()))
        run_on_loop(use_every_request(adapter)).result()
    message, press = rig.group_event("你好", mention=True), rig.press_event("t-1")
    check = {"type": "url_verification", "challenge": "c-1", "token": TOKEN}
    body, headers = sealed(message)
    good = [(body, headers), sealed(press), (sealed(check)[0], {})]
    bad = [(body, headers | {"X-Lark-Request-Nonce": "other"}), sealed(message, key="other")]
    answer = ask_sdk(
        key=KEY,
        token=TOKEN,
        hooks=[(raw.decode(), fields) for raw, fields in good + bad],
        requests=[described(each) for each in rig.requests],
    )
    assert answer["statuses"] == [200, 200, 200, 500, 500]
    assert answer["read"] == [[BOT, "@_user_1 你好"], [DIRECT, "t-1"]]
    for (raw, fields), decrypted in zip(good, answer["decrypted"], strict=True):
        hook = WebhookRequest({name.lower(): value for name, value in fields.items()}, raw)
        assert verified_payload(hook, rig.config()) == decrypted
    assert answer["requests"] == [
        *("InternalTenantAccessToken", "CreateMessage", "ReplyMessage", "PatchMessage"),
        *("CreateImage", "CreateMessage", "CreateFile", "CreateMessage"),
    ]
