"""Buttons on the networks that show them. `test_contract` has what all adapters have in common."""

import asyncio
import uuid
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from bots.adapters import ADAPTERS, network
from bots.adapters.buttons import present_buttons
from bots.adapters.network import SendOptions, commit_and_acknowledge
from bots.adapters.protocol import SendFailed
from bots.adapters.slack.buttons import read_press
from bots.markup import Part
from bots.messages import Button, Chat, Outbound, OutboundFile, Progress
from bots.models import validate_config
from pipelines.segments import parse_segments
from tenants.jobs.event_loop import run_on_loop
from tests.support.networks.rigs import discord, slack, telegram
from tests.support.servers import call, status, streams
from tests.support.waiting import eventually

CHATS = {
    telegram.TelegramPollingRig: Chat("person", str(telegram.PRIVATE["id"])),
    slack.SlackEventsRig: Chat("person", slack.DIRECT),
    discord.DiscordRig: Chat("person", discord.DM),
}
CHOICES = [Button(f"{number}" * 75, f"{number}" * 40) for number in range(10)]
SHOWN = [(button.label, button.token) for button in CHOICES]


class Sender:
    """Calls an adapter's `send` as a delivery does, without a database."""

    def __init__(self, rig):
        config = validate_config(rig.adapter, rig.config())
        bot = SimpleNamespace(id=uuid.uuid4(), workspace_id=uuid.uuid4(), config=config)
        self.adapter = ADAPTERS[rig.adapter](bot)
        self.rig, self.chat, self.parts_sent = rig, CHATS[type(rig)], 0

    def preview(self):
        post = self.adapter.post(self.chat, Part("So …", "So …"), SendOptions(uuid.uuid4().hex))
        return run_on_loop(post).result()

    def send(self, text, buttons, parts_sent=0, preview_id="", **more):
        async def save(count):
            self.parts_sent = count

        key = uuid.uuid4()
        progress = Progress(parts_sent, preview_id, save)
        message = Outbound(
            *(key, self.chat, key, None, key, [], "assistant", text, [], datetime.now(UTC)),
            buttons=buttons,
            progress=progress,
            **more,
        )
        run_on_loop(self.adapter.send(message)).result()

    def last(self):
        return self.rig.sent[-1], self.rig.buttons.get(len(self.rig.sent) - 1)


@pytest.fixture(params=CHATS, ids=lambda rig: rig.adapter)
def sender(request):
    with request.param() as rig:
        yield Sender(rig)


def test_buttons_are_on_the_last_part_also_after_a_retry_or_a_preview(sender):
    async def read():
        return b"Notes"

    rig, text = sender.rig, " ".join(f"w{number:04}" for number in range(1250))
    rig.script.extend([None, status(503)])
    with pytest.raises(SendFailed):
        sender.send(text, CHOICES)
    sender.send(text, CHOICES, sender.parts_sent)
    assert " ".join(rig.sent) == text and rig.buttons == {len(rig.sent) - 1: SHOWN}

    preview_id, count = sender.preview(), len(rig.sent)
    for _ in range(2):  # The second edit changes nothing.
        sender.send("So be it", CHOICES, preview_id=preview_id)
        assert (sender.last(), len(rig.sent)) == (("So be it", SHOWN), count)

    sender.send("<!here> & *b*", CHOICES, is_plain_text=True)
    assert sender.last() == ("<!here> & *b*", SHOWN)
    sender.send("\N{ZERO WIDTH SPACE}", CHOICES)
    assert sender.last() == ("…", SHOWN)
    count = len(rig.sent)
    sender.send("A file", CHOICES, files=[OutboundFile("notes.txt", False, read)])
    assert (rig.sent[count], rig.buttons[count]) == ("A file", SHOWN)


def test_a_button_that_the_network_cannot_show_becomes_text(sender):
    for url in ("mailto:help@example.com", "tel:+491234"):
        buttons = [{"label": "Us", "url": url}, {"label": "Yes", "value": "y", "token": "t"}]
        segments = parse_segments([{"type": "buttons", "buttons": buttons}])
        sender.send(*present_buttons(sender.adapter, "Sure?", segments, False))
        text, shown = sender.last()
        assert url in text and text.endswith("1. Yes") and not shown

    refused = Button("Wiki", url="http://intranet/wiki")
    for preview_id in (sender.preview(), ""):
        sender.send("Sure?", [refused, CHOICES[0]], preview_id=preview_id)
        text, shown = sender.last()
        assert text.startswith("Sure?") and refused.url in text and shown == SHOWN[:1]
    sender.send("Sure?", [refused])
    assert refused.url in sender.last()[0] and not sender.last()[1]
    sender.send("Sure?", [Button("Yes", "t" * 2001)])
    assert sender.last() == ("Sure?\n\n1. Yes", None) and len(sender.rig.sent) == 6


@pytest.mark.parametrize(
    "rig_class", [telegram.TelegramWebhookRig, slack.SlackSocketRig, discord.DiscordRig]
)
def test_a_press_in_a_thread_is_that_members_message_there(live, model, rig_class):
    offer = call("offer_buttons", buttons=[{"label": "Yes"}])
    model.script.extend([streams(offer), streams("Sure?")])
    with rig_class() as rig:
        rig.connect(live, model, tools=["offer_buttons"], stages=[{"name": "trigger"}])
        where = {"channel_id": "600"} if rig.adapter == "discord" else {}
        question = rig.group_event("Hello", mention=True, **where)
        if rig.adapter == "telegram":
            question["message"] |= {"is_topic_message": True, "message_thread_id": 5}
            rig.server.webhook["allowed_updates"] = ["message"]  # As an earlier release set it.
        rig.offer(question)
        eventually(lambda: rig.buttons)
        if rig.adapter == "slack":
            rig.offer(rig.press_event("https://example.com", "Eve"))
        rig.choose("Yes", "Ben")
        eventually(lambda: len(rig.sent) == 2)
        last = {"is_accessible": False} if rig.adapter == "telegram" else {}
        rig.offer(rig.press_event(rig.buttons[0][0][1], "Cy", **last))
        eventually(lambda: len(rig.sent) == 3 and not rig.unacknowledged)
        assert model.questions[-2:] == ["Ben: Yes", "Cy: Yes"]
        assert len(live.all("/sessions")) == 1 and len(rig.heard()) == 3


def test_a_slack_message_that_has_started_a_thread_stays_in_its_channels_session():
    chat, _ = read_press(
        {
            "type": "block_actions",
            "user": {"id": "U1"},
            "channel": {"id": "D1"},
            "message": {"ts": "1.1", "thread_ts": "1.1"},
            "actions": [{"value": "token", "action_ts": "2.2"}],
        }
    )
    assert chat == Chat("person", "D1")


def test_a_press_is_acknowledged_after_its_commit_unless_that_is_slow(monkeypatch):
    async def order(is_slow):
        steps, acknowledged = [], asyncio.Event()

        async def commit():
            await (acknowledged.wait() if is_slow else asyncio.sleep(0))
            steps.append("commit")

        async def acknowledge():
            steps.append("acknowledge")
            acknowledged.set()

        await commit_and_acknowledge(commit(), acknowledge)
        return steps

    assert run_on_loop(order(is_slow=False)).result() == ["commit", "acknowledge"]
    monkeypatch.setattr(network, "ACKNOWLEDGE_SECONDS", 0)
    assert run_on_loop(order(is_slow=True)).result() == ["acknowledge", "commit"]
