"""Microsoft's Bot Framework SDK judges the same tokens as the adapter, and reads what it sends."""

import json
import subprocess
import time
from io import BytesIO
from pathlib import Path

import pytest
from PIL import Image

from bots.adapters.network import SendOptions
from bots.markup import Part
from bots.messages import Button, Chat
from tenants.jobs.event_loop import run_on_loop
from tests.peers.install import teams_sdk_python
from tests.support.networks.probes import adapter_of, post_file
from tests.support.networks.rigs.teams import TeamsRig

pytestmark = [pytest.mark.peers, pytest.mark.timeout(600)]


def test_the_sdk_agrees_on_tokens_and_reads_every_kind_of_activity(live):
    python, chat, part = teams_sdk_python(), Chat("person", "a:1"), Part("<p>Hi</p>", "Hi")
    buttons = SendOptions("key", buttons=[Button("A", "t"), Button("B", url="https://example.com")])
    Image.new("RGB", (8, 8)).save(image := BytesIO(), "PNG")
    with TeamsRig() as rig:
        adapter = adapter_of(rig.connect(live))
        posted = run_on_loop(adapter.post(chat, part, buttons)).result(30)
        run_on_loop(adapter.edit_with_buttons(chat, posted, part, buttons)).result(30)
        run_on_loop(adapter.show_typing(chat)).result(30)
        post_file(rig, chat, "a.png", image.getvalue(), is_image=True)
        good = {"good": rig.token(), "within the skew": rig.token(exp=int(time.time()) - 10)}
        tokens, activities = good | rig.bad_tokens(), [each for _, each in rig.activities]
        ours = {k: rig.request(rig.unknown_event(), v) == 200 for k, v in tokens.items()}
        given = rig.config() | {"service_url": rig.service_url, "tokens": tokens}
        output = subprocess.check_output(
            [python, Path(__file__).with_name("teams_sdk.py")],
            input=json.dumps(given | {"activities": activities}).encode(),
        )
    assert ours == {name: name in good for name in tokens} and len(activities) == 5
    assert json.loads(output) == {"verdicts": ours, "copies": activities}
