"""The OneBot adapter and its reverse websocket."""

import json
from contextlib import suppress
from types import SimpleNamespace

import pytest
from websockets.exceptions import ConnectionClosed

from bots.adapters.network import Download, SendOptions
from bots.adapters.onebot import adapter as onebot
from bots.adapters.onebot import failures
from bots.adapters.onebot import websocket as onebot_socket
from bots.adapters.onebot.events import read_message
from bots.adapters.onebot.failures import refusal_in
from bots.adapters.protocol import SendFailed
from bots.markup import Part
from bots.messages import Chat
from chat.models import Delivery, Message
from tenants.jobs.event_loop import run_on_loop
from tenants.workspaces.placement import move_workspace
from tests.support.networks.probes import (
    adapter_of,
    downloads,
    next_commit_held,
    post_file,
    stored_from,
)
from tests.support.networks.rigs.onebot import BOT, GROUP, PERSON, SILK, Failed, OneBotRig, segment
from tests.support.servers import Server
from tests.support.waiting import eventually

PRIVATE = Chat("person", str(PERSON))
NETWORK = onebot.OneBotAdapter(SimpleNamespace(id="the bot", name="helpdesk"))
EVENT = {"message_type": "group", "group_id": GROUP, "self_id": BOT, "user_id": 2, "message_id": 3}


@pytest.fixture
def qq(live):
    with OneBotRig() as rig:
        yield rig.connect(live)


def post(rig, text):
    return run_on_loop(adapter_of(rig).post(PRIVATE, Part(text, text), SendOptions("key")))


def close_code(socket):
    with pytest.raises(ConnectionClosed) as closed:
        socket.recv(30)
    return closed.value.rcvd.code


def test_a_cq_string_and_an_array_are_parsed_the_same():
    def read(message, **fields):
        return read_message(EVENT | {"message": message, **fields}, NETWORK, ["7"])

    chat, inbound = read(
        f"[CQ:reply,id=7][CQ:at,qq={BOT}] &#91;CQ:at,qq=1&#93; &amp;#91;[CQ:shake][CQ:at,qq=all]"
        "[CQ:image,file=a&#44;b.png,url=https://a.example/?b=1&amp;c=2]"
    )
    assert (chat, inbound) == read(
        [
            *(segment("reply", id=7), segment("at", qq=BOT)),
            *(segment("text", text=" [CQ:at,qq=1] &#91;"), segment("shake"), segment("text"), None),
            segment("at", qq="all"),
            segment("image", file="a,b.png", url="https://a.example/?b=1&c=2"),
        ]
    )
    assert chat == Chat("group", str(GROUP)) and inbound.reply_to.sender_id == str(NETWORK.bot.id)
    assert inbound.segments[0] == NETWORK.bot_mention("helpdesk")
    assert [each["type"] for each in inbound.segments[1:]] == ["text", "text", "text", "image"]
    for fields in (
        {"user_id": BOT},
        {"group_id": None},
        {"message_type": []},
        {"sub_type": "notice"},
    ):
        assert read("Hello", **fields) is None


def test_everything_that_a_message_shows_is_described():
    def card(prompt, **meta):
        return segment("json", data=json.dumps({"prompt": prompt, "meta": meta}))

    news = {"title": "Rain", "desc": "All week", "jumpUrl": "https://news.test/1"}
    place = {"Location.Search": {"name": "Bund", "lat": "31.24", "lng": "121.49"}}
    bund = "[location: Bund, latitude 31.24, longitude 121.49]"
    node = segment("node", nickname="Ada", content="Hi[CQ:image,file=a.png]")
    endless = segment("forward", content=[])
    endless["data"]["content"].append({"sender": {"card": "Cy"}, "message": [endless]})
    for part, expected in [
        (segment("face", id="14", raw={"faceText": "/微笑"}), "[emoji: 微笑]"),
        (segment("face", id=14, raw={"faceText": None}), "[emoji: QQ face 14]"),
        (segment("mface", summary="[Hi]"), "[sticker: Hi]"),
        (
            segment("image", file="a.gif", summary="[Hi]", emoji_id="1"),
            "[sticker: Hi][image: a.gif]",
        ),
        (segment("video", file="a.mp4"), "[video: a.mp4][file: a.mp4]"),
        (segment("record", file="a.amr"), "[audio: a.amr]"),
        (segment("location", lat=31.24, lon="121.49", title="Bund"), bund),
        (card("[位置]", **place), bund),
        (card("[分享]Rain", news=news), "[card: [分享]Rain; Rain; All week; https://news.test/1]"),
        (segment("json", data="{"), "[card]"),
        (segment("xml", data='<msg brief="A &amp; B"><title>C</title></msg>'), "[card: A & B; C]"),
        (
            segment("share", title="Rain", url="https://news.test"),
            "[link: Rain; https://news.test]",
        ),
        (segment("dice", result="6"), "[dice: 6]"),
        (segment("forward", id="1", content=[node, 7]), "[forwarded: Ada: Hi[image: a.png]]"),
        (endless, "[forwarded: Cy: " * 3 + "[forwarded: it could not be read]]]]"),
        (segment("hologram"), "[unsupported content: hologram]"),
    ]:
        _, inbound = read_message(EVENT | {"message": [part]}, NETWORK, [])
        assert "".join(each.as_prompt() for each in inbound.segments) == expected


def test_quotes_and_forwards_are_fetched_and_a_missing_answer_loses_no_message(qq, monkeypatch):
    def stored(message):
        count = len(qq.heard())
        qq.offer(qq.event(message, GROUP))
        eventually(lambda: len(qq.heard()) > count)
        last = max(qq.api.rows(Message), key=lambda each: each.position)
        return "".join(each.as_prompt() for each in last.content)

    qq.forwards["f1"] = [qq.group_event("Room 12", "Ben")]
    before_joining, elsewhere = qq.event("[CQ:forward,id=f1]", GROUP), qq.event("Secret", 5)
    reply = f"[CQ:reply,id={before_joining['message_id']}]why"
    unavailable = "[Replying to a message that is not available]\n\nwhy"
    assert stored(reply) == "[Replying to A Person]\n> [forwarded: Ben: Room 12]\n\nwhy"
    assert stored("[CQ:forward,id=expired]") == "[forwarded: it could not be read]"
    assert stored(f"[CQ:reply,id={elsewhere['message_id']}]why") == unavailable
    monkeypatch.setattr(onebot_socket, "LOOKUP_SECONDS", 0.01)
    monkeypatch.setattr(qq, "answer", lambda *_: None)
    assert stored(reply) == unavailable
    assert qq.api.rows(Delivery) == []  # A fetched message is not taken for one of the bot's.


def qq_error(result, text, kind="EventChecker Failed"):
    call = "NTEvent serviceAndMethod:NodeIKernelMsgService/sendMsg ListenerName:" + "x" * 300
    outcome = json.dumps({"result": result, "errMsg": text}, indent=4, ensure_ascii=False)
    return f"{kind}: {call} EventRet:\n{outcome}\n"


def test_napcats_errors_are_told_apart_by_their_text():
    echoed = (
        "content: '{ result: 110, errMsg: '禁言' }' ], { result: -1, errMsg: 'transfer failed' }"
    )
    for retcode, words, cause, retryable, max_tries in [
        (1200, qq_error(110, "发送失败"), "no longer in this group", False, None),
        (1200, qq_error(120, ""), "muted", False, None),
        (1200, qq_error(1, "请先添加对方为好友"), "not a friend", False, None),
        (1200, "无法获取用户信息", "does not know this person", False, None),
        (1400, "Key: message, Message: must be array", "must be array", False, 8),
        (1200, qq_error(1006514, "网络连接异常"), "no connection to QQ", True, None),
        (1200, qq_error(299, ""), "too fast", True, None),
        (1200, qq_error(0, "", "Timeout"), "did not confirm", True, 8),
        (1200, echoed, "result -1. transfer failed", True, 8),
    ]:
        refused = refusal_in({"retcode": retcode, "wording": words}, "send_group_msg", "token")
        assert cause in str(refused)
        assert (refused.retryable, refused.max_tries) == (retryable, max_tries), cause


def test_a_delivery_outlasts_only_the_failures_that_are_known_to_pass(live, qq, monkeypatch):
    def outcome(words, times):
        def fail(_):
            raise Failed(1200, words)

        qq.script.extend([fail] * times)
        count = len(live.rows(Delivery))
        qq.offer(qq.group_event("Hello", mention=True))
        eventually(
            lambda: len(live.rows(Delivery)) > count and not live.rows(Delivery, status="pending")
        )
        last = max(live.rows(Delivery), key=lambda each: each.position)
        assert not qq.script
        return last.status, last.tries

    monkeypatch.setattr("chat.outbound.outbox.MAX_BACKOFF_SECONDS", 0)
    monkeypatch.setattr(failures, "UNKNOWN_CAUSE_TRIES", 2)
    assert outcome(qq_error(110, ""), 1) == ("failed", 1)
    assert "no longer in this group" in qq.connection()["error"]
    assert outcome(qq_error(0, "", "Timeout"), 2) == ("failed", 2)
    assert outcome(qq_error(1006514, ""), 2) == ("delivered", 3)


def test_a_voice_note_is_converted_if_the_result_fits_in_a_frame(live, qq):
    mp3 = b"MP3" * 2**19  # This is more than other sockets accept in a frame.
    short, long, unconvertible = (qq.voice_event(mp3) for _ in range(3))
    short["message"][0]["data"]["file_size"] = len(mp3) // 9
    long["message"][0]["data"] |= {"file_size": 10**6, "name": "long.amr"}
    qq.offer(qq.event(short["message"] + long["message"]))
    eventually(qq.heard)
    assert downloads(live) == {"voice.mp3": mp3, "long.amr": SILK}
    qq.voices.clear()
    file = read_message(unconvertible, NETWORK, [])[1].segments[0]
    download = run_on_loop(adapter_of(qq).resolve_file(file.url.removeprefix("network:")))
    assert download.result(30) == Download(unconvertible["message"][0]["data"]["url"])


def test_a_group_is_answered_when_it_mentions_or_quotes_the_bot(qq):
    qq.offer(aside := qq.event("Not for the bot", GROUP))
    qq.offer(qq.event(f"[CQ:reply,id={aside['message_id']}]Nor this", GROUP))
    qq.offer(asked := qq.event(f"[CQ:at,qq={BOT}] Hello", GROUP))
    eventually(lambda: [each["status"] for each in qq.api.all("/deliveries")] == ["delivered"])
    assert qq.calls[-1]["params"]["message"][0] == segment("reply", id=str(asked["message_id"]))

    qq.offer(qq.event("Stored after the reply's id", GROUP))
    eventually(lambda: len(qq.heard()) == 4)
    first = qq.socket
    first.close()
    eventually(lambda: qq.socket not in (None, first))
    recalled = qq.event(f"[CQ:reply,id={qq.sent_ids[0]}]And then?", GROUP)
    qq.recalled.add(str(recalled["message_id"]))
    qq.offer(recalled)
    eventually(lambda: qq.sent == ["Hello", "And then?"])
    assert all(each["unanswered"] for each in stored_from(qq)[:2])


def test_files_are_downloaded_by_url_and_sent_as_base64(live, qq, monkeypatch):
    with Server(lambda exchange: exchange.reply(200, exchange.path.encode())) as files:
        qq.file_urls["f1"] = f"{files.address}/asked"
        sent = [
            segment("file", file="given.txt", url=f"{files.address}/given"),
            segment("file", file="asked.txt", file_id="f1", url="/on/its/disk"),
            segment("image", file="base64://AAAA"),
        ]
        qq.offer(qq.event([segment("text", text="See"), *sent]))
        eventually(qq.heard)
        assert downloads(live) == {
            "given.txt": b"/given",
            "asked.txt": b"/asked",
            "image": "OneBot returned no HTTP URL for this file.",
        }
    eventually(lambda: qq.sent)
    picture = bytes(range(256)) * 2**13  # This is larger than the limit for incoming frames.
    post_file(qq, PRIVATE, "dot.png", picture, is_image=True)
    post_file(qq, Chat("group", str(GROUP)), "notes.txt", b"Notes")
    assert qq.files == [("image", picture), ("notes.txt", b"Notes")]
    monkeypatch.setattr(onebot, "MAX_FILE_BYTES", 2**20)
    with pytest.raises(SendFailed, match="over OneBot's 1 MiB"):
        post_file(qq, PRIVATE, "dot.png", picture, is_image=True)


def test_events_and_api_responses_do_not_block_each_other(qq, monkeypatch):
    qq.script.append(lambda call: None)
    unanswered = post(qq, "Lost")
    eventually(lambda: qq.calls)
    for nonsense in ("{", "[]", b"\xff", '{"echo": [], "data": 1}'):
        qq.socket.send(nonsense)
    qq.say("one")
    eventually(lambda: qq.sent == ["one"])

    monkeypatch.setattr(onebot_socket, "MAX_BACKLOG_BYTES", 2000)
    with next_commit_held(monkeypatch) as has_arrived:
        qq.say("Refused")
        assert has_arrived.wait(30)
        qq.say("Too much " * 300)
        qq.say("two")
        assert post(qq, "Meanwhile").result(30) == str(qq.sent_ids[-1])
    eventually(lambda: qq.sent == ["one", "Meanwhile", "two"])
    assert qq.heard() == ["one", "two"] and "dropped" in qq.connection()["error"]

    qq.script.append(lambda call: None)
    monkeypatch.setattr(onebot, "RESPONSE_TIMEOUT_SECONDS", 0.05)
    errors = [post(qq, "Late").exception(30)]
    qq.hang_up()
    errors.append(unanswered.exception(30))
    eventually(lambda: qq.connection()["status"] == "waiting")
    errors.append(post(qq, "To nobody").exception(30))
    for failure, words in zip(errors, ("in time", "closed", "not connected"), strict=True):
        assert words in str(failure) and failure.retryable


def test_only_the_newest_socket_is_used_and_a_move_or_a_change_closes_it(live, qq):
    bot = f"/bots/{qq.bot['id']}"
    qq.hang_up()
    eventually(lambda: qq.connection()["status"] == "waiting")
    assert qq.refusal(token="mistyped")[0] == 401
    assert "access token is missing or wrong" in qq.connection()["error"]
    status, error = qq.refusal(role="Event")
    assert status == 400 and "Universal" in error["message"]
    assert live.refusal(400, "PATCH", bot, {"config": {"access_token": ""}})

    with qq.dial() as older, qq.dial() as newer:
        posted = post(qq, "Hello")
        qq.answer(newer, json.loads(newer.recv(30)))
        assert posted.result(30) and close_code(older) == 4409
        move_workspace(live.workspace, live.slug)
        with suppress(ConnectionClosed):  # Renewing the lease may have noticed the move already.
            newer.send(json.dumps(qq.event("Too late")))
        assert close_code(newer) == 4409 and qq.heard() == []

    with qq.dial() as socket:
        socket.close(1009)
    assert "too large" in eventually(lambda: qq.connection()["error"])

    with qq.dial() as socket:
        live.change(bot, enabled=False)
        assert close_code(socket) == 4409
    assert qq.refusal()[1]["code"] == "bot_disabled"
