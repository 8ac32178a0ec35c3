"""The Telegram adapter, with polling and with a webhook."""

import itertools

import pytest

from bots.adapters.network import SendOptions
from bots.adapters.telegram import adapter
from bots.markup import Part
from bots.messages import Chat, OutboundFile
from bots.models import Bot, validate_config
from chat.inbound import aggregation
from tenants.jobs.event_loop import run_on_loop
from tests.chat.attachments.test_attachments import PNG
from tests.support.networks.probes import stored_from
from tests.support.networks.rigs.telegram import (
    GROUP,
    PRIVATE,
    TelegramPollingRig,
    TelegramWebhookRig,
)
from tests.support.networks.telegram_server import BOT, Refusal
from tests.support.waiting import eventually

NO_SUCH_METHOD = Refusal(404, "Not Found: method not found")


@pytest.fixture
def polled():
    with TelegramPollingRig() as rig:
        yield rig


@pytest.fixture
def hooked():
    with TelegramWebhookRig() as rig:
        yield rig


def test_in_a_group_only_messages_to_the_bot_are_answered_each_in_its_topic(live, hooked):
    rig = hooked.connect(live, stages=[{"name": "commands"}])
    topic = {"is_topic_message": True, "message_thread_id": 5}
    placeholder = {"id": 1087968824, "is_bot": True, "first_name": "Group"}
    rig.say("@Room_bot_two hello", GROUP)
    rig.say("/reset@other_bot", GROUP)
    rig.say("see /reset", GROUP)
    rig.say("@Room_bot myself", GROUP, sender=BOT)
    rig.say("aside", GROUP, **topic, reply_to_message={"from": BOT, "forum_topic_created": {}})
    assert len(stored_from(rig)) == 4 and all(each["unanswered"] for each in stored_from(rig))

    forgotten = "I have forgotten our conversation so far."
    for text, more, answer, thread in [
        ("😀😀 @room_BOT hi", {}, "😀😀 @room_BOT hi", None),
        ("why?", {"reply_to_message": {"from": BOT}, "message_thread_id": 9}, "why?", None),
        ("@Room_bot here", topic, "here", 5),
        ("@Room_bot unsigned", {"sender": placeholder, "sender_chat": GROUP}, "unsigned", None),
        ("/reset@Room_bot", {}, forgotten, None),
        ("/reset", {}, forgotten, None),
    ]:
        rig.sent.clear()
        event = rig.event(text, GROUP, **more)
        rig.server.deleted.add(asked := event["message"]["message_id"])
        rig.offer(event)
        assert eventually(lambda: rig.sent) == [answer]
        sent = rig.server.calls("sendMessage")[-1]
        assert (sent["chat_id"], sent.get("message_thread_id")) == (GROUP["id"], thread)
        assert sent["reply_parameters"]["message_id"] == asked
    assert len({each["session_id"] for each in stored_from(rig)}) == 2
    assert {each["sender"]["name"] for each in stored_from(rig)} == {"Member One", "Workshop"}

    rig.sent.clear()
    rig.say("/reset@Room_bot")
    assert eventually(lambda: rig.sent) == [forgotten]
    assert "reply_parameters" not in rig.server.calls("sendMessage")[-1]


def test_an_album_is_one_turn_even_if_only_its_first_item_mentions_the_bot(
    live, hooked, model, monkeypatch
):
    monkeypatch.setattr(aggregation, "ALBUM_DELAY", aggregation.MAX_BUFFER_AGE)
    rig = hooked.connect(live, model, aggregation={"enabled": False})
    for chat, caption in [(PRIVATE, "Compare"), (GROUP, "@Room_bot Compare")]:
        for text in (caption, "", ""):
            rig.say(text, chat, photo=rig.photo(PNG), media_group_id=str(chat["id"]))
    live.hurry()
    eventually(lambda: len(rig.sent) == 2)
    contents = [prompt[-1][1] for prompt in model.prompts]
    assert [[part["type"] for part in each] for each in contents] == [
        ["text", *["image_url"] * 3]
    ] * 2


def test_polling_survives_conflicts_malformed_updates_and_an_idle_week(live, polled, monkeypatch):
    def conflict_once(exchange):
        del server.overrides["getUpdates"]
        Refusal(409, "Conflict: terminated by other getUpdates request")(exchange)

    def hurry_after_the_conflict():
        eventually(lambda: "409" in polled.connection()["error"])
        live.hurry()

    monkeypatch.setattr(adapter, "SHORTEST_IDLE_POLL_SECONDS", 0.02)
    server, polled.on_bot_created = polled.server, hurry_after_the_conflict
    server.webhook = {"url": "left from before"}
    server.overrides = {"getUpdates": conflict_once, "getMe": NO_SUCH_METHOD}
    polled.say("waiting")
    polled.connect(live)
    for damage in ({"chat": None}, {"entities": [{"offset": "x"}]}, {"photo": [{"file_id": 1}]}):
        event = polled.event("damaged")
        event["message"] |= damage
        polled.offer(event)
    polled.say("myself", sender=BOT | {"is_bot": False})
    eventually(lambda: not server.queue)

    server.longest_poll = 0
    eventually(lambda: "offset" not in server.calls("getUpdates")[-1])
    polled.update_ids = itertools.count(1000)
    polled.say("a week later")
    eventually(lambda: len(polled.sent) == 2)
    assert polled.heard() == ["waiting", "a week later"]


def test_a_webhook_accepts_updates_before_it_is_registered(live, hooked):
    rig, hooked.is_network = hooked, False  # Do not wait for the status to become connected.
    rig.server.overrides = dict.fromkeys(["getMe", "setWebhook"], Refusal(502, "Bad Gateway"))
    rig.connect(live, config={"secret_token": "chosen-secret"})
    assert [rig.post(rig.event("forged"), secret) for secret in (None, "", "é")] == [401] * 3
    assert rig.post(rig.event("early"), "chosen-secret") == 200
    assert rig.post({"update_id": 1, "message": []}, "chosen-secret") == 200
    assert rig.post(b"{", "chosen-secret") == 400
    assert eventually(lambda: rig.sent) == rig.heard() == ["early"]

    rig.server.overrides = {}
    eventually(lambda: live.hurry() or rig.server.webhook)
    assert rig.server.webhook == {
        "url": f"{live.address}/hooks/{rig.bot['id']}",
        "secret_token": "chosen-secret",
        "max_connections": 1,
        "allowed_updates": ["message", "callback_query"],
    }
    live.change(f"/bots/{rig.bot['id']}", config={"mode": "polling"})
    assert rig.post(rig.event("late"), "chosen-secret") == 404


def test_sending_falls_back_when_telegram_rejects_a_request(tenant, polled, monkeypatch):
    def run(sending):
        return run_on_loop(sending).result(30)

    def post_image(name, content):
        async def read():
            return content

        run(network.post_file(chat, OutboundFile(name, True, read), SendOptions("key", "3")))

    config, server = validate_config("telegram", polled.config()), polled.server
    with tenant.unit():
        network = Bot(adapter="telegram", config=config).get_adapter()
    chat, broken = Chat("group", "-7"), Part("<b>open", "plain")
    message_id = run(network.post(chat, broken, SendOptions("key")))
    run(network.edit(chat, message_id, broken))  # Telegram answers "message is not modified".
    assert polled.sent == ["plain"]

    server.migrated[-7] = GROUP["id"]
    run(network.post(chat, Part("<b>moved</b>", "unused"), SendOptions("key", "3")))
    last = server.calls("sendMessage")[-1]
    assert (polled.sent[-1], last["chat_id"]) == ("moved", GROUP["id"])
    assert "reply_parameters" not in last

    monkeypatch.setattr(adapter, "MAX_PHOTO_BYTES", len(PNG))
    files = [("photo", "é 1.png", PNG), ("document", "large", PNG * 2), ("document", "odd", b"GIF")]
    for _, name, content in files:
        post_image(name, content)
    assert server.uploads == files


def test_an_invalid_setting_is_named_in_the_error(tenant):
    bot = {"name": "B", "adapter": "telegram", "pipeline": tenant.new_pipeline()["id"]}
    for name, value in {"token": "no-number", "mode": "both", "secret_token": "a.b"}.items():
        bot |= {"enabled": False, "config": {"token": "1:a", name: value}}
        assert tenant.refusal(400, "POST", "/bots", bot)["field"] == f"config.{name}"
