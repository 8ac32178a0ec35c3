"""What is particular to Feishu. `test_contract` has what all adapters have in common."""

import json
import uuid
from types import SimpleNamespace

import pytest
from markdown_it import MarkdownIt

from bots.adapters.feishu import FeishuAdapter
from bots.adapters.feishu.content import read_content
from bots.adapters.feishu.dialect import FEISHU
from bots.adapters.feishu.webhook import NotVerified, decrypt, verified_payload
from bots.adapters.network import ButtonsRefused, SendOptions, WebhookRequest
from bots.adapters.protocol import SendFailed
from bots.markup import Part, split
from bots.messages import Button, Chat, OutboundFile, text_of
from bots.models import validate_config
from chat.attempts import previews
from tenants.jobs.event_loop import run_on_loop
from tenants.workspaces.placement import move_workspace
from tests.support.networks.rigs.feishu import (
    DIRECT,
    GROUP,
    MAX_EDITS,
    TOKEN,
    FeishuRig,
    message_of,
    sealed,
)
from tests.support.servers import Gate, call, status, streams
from tests.support.waiting import eventually

PRIVATE, HELLO = Chat("person", DIRECT), Part("Hello", "Hello")
URL_CHECK = {"type": "url_verification", "challenge": "c-1", "token": TOKEN}


@pytest.fixture
def feishu():
    with FeishuRig() as rig:
        yield rig


@pytest.fixture
def adapter(feishu):
    config = validate_config("feishu", feishu.config())
    return FeishuAdapter(SimpleNamespace(id=uuid.uuid4(), config=config))


def run(coroutine):
    return run_on_loop(coroutine).result()


def options(**fields):
    return SendOptions(uuid.uuid4().hex * 2, **fields)


def test_only_a_recent_signed_event_of_this_app_is_verified(feishu):
    def verify(body, headers):
        hook = WebhookRequest({name.lower(): value for name, value in headers.items()}, body)
        return verified_payload(hook, feishu.config())

    def changed(**header):
        return sealed(event | {"header": event["header"] | header})

    assert decrypt("P37w+VZImNgPEO1RBhJ6RtKl7n6zymIbEG1pReEzghk=", "test key") == b"hello world"
    event = feishu.event("Hello")
    body, headers = sealed(event, age=7 * 3600)
    assert verify(body, headers) == event and verify(sealed(URL_CHECK)[0], {}) == URL_CHECK
    garbage = ["é", "AAAA", "A" * 22 + "==", "A" * 43 + "="]
    for request, cause in [
        ((body, {}), "Encrypt Key"),
        ((body + b" ", headers), "Encrypt Key"),
        (sealed(event, key="another"), "Encrypt Key"),
        *(((json.dumps({"encrypt": each}).encode(), {}), "Encrypt Key") for each in garbage),
        *(((raw, {}), "not encrypted") for raw in (json.dumps(URL_CHECK).encode(), b"\xff", b"[]")),
        (sealed(URL_CHECK | {"token": "\ud800"}), "Verification Token"),
        (changed(token=""), "Verification Token"),
        (changed(app_id="cli_other"), "app ID"),
        (changed(create_time="1608725989000"), "8 hours"),
        (sealed(event, age=9 * 3600), "8 hours"),
    ]:
        with pytest.raises(NotVerified, match=cause):
            verify(*request)


def test_a_models_text_stays_text_in_a_card():
    for markdown, expected in [
        ("<at id=all></at> &lt;b> :OK:", "<p>&lt;\u200bat id=all&gt;&lt;/at&gt; &lt;b&gt; :OK:"),
        ("`<AT id=all>`", "<code>&lt;\u200bAT id=all&gt;</code>"),
        (r"\![a](https://a.example/(b))", '!<a href="https://a.example/%28b%29">a</a>'),
        (r"1\. \*a\* \[b](c)", "<p>1. *a* [b](c)</p>"),
        ("**注意：**明天", "<strong>注意：\u200b</strong>明天"),  # noqa: RUF001
        ("- *a* ``b`<i>``", "<li><em>a</em> <code>b`&lt;i&gt;</code></li>"),
    ]:
        (part,) = split(markdown, FEISHU)
        assert expected in MarkdownIt().render(part.text)


def test_posts_and_other_kinds_of_message_are_read():
    def read(kind, content):
        mentions = [{"key": "@_user_1", "id": {"open_id": "ou_ada"}, "name": "Ada"}]
        message = {"message_id": "om_1", "message_type": kind, "mentions": mentions}
        return read_content(message | {"content": json.dumps(content)})

    link = {"tag": "a", "text": " this", "href": "https://a.example"}
    rows = [[{"tag": "at", "user_id": "@_user_1"}, link], [{"tag": "img", "image_key": "img_1"}]]
    post = {"title": "Plan", "content": rows}
    assert read("post", post) == read("post", {"zh_cn": post})
    assert text_of(read("post", post)) == "Plan\n@Ada this (https://a.example)\n"
    assert read("post", post)[-1]["url"] == "network:om_1/image/img_1"
    for kind, content, text in [
        ("text", {"text": "@_user_1 @_user_10 @_all"}, "@Ada @_user_10 @all"),
        ("vote", {"topic": "Lunch?", "options": ["Soup", "Rice"]}, "[poll: Lunch?; Soup, Rice]"),
        ("file", {"file_key": "../x", "file_name": "a"}, "[file: a; not available]"),
        ("sticker", {"file_key": "k"}, "[sticker]"),
        ("post", {"content": [7, [None]]}, "\n"),
        ("text", [], ""),
    ]:
        assert text_of(read(kind, content)) == text


def test_sends_are_idempotent_and_errors_are_classified(feishu, adapter):
    sending = options(reply_to="om_recalled")
    first = run(adapter.post(PRIVATE, HELLO, sending))
    feishu.tokens.clear()
    assert run(adapter.post(PRIVATE, HELLO, sending)) == first and feishu.sent == ["Hello"]

    run(adapter.post(PRIVATE, Part("<refused>", "Plain"), options()))
    assert feishu.sent[-1] == "Plain"
    with pytest.raises(ButtonsRefused):
        run(adapter.post(PRIVATE, HELLO, options(buttons=[Button("Wiki", url="http://wiki")])))
    buttons = [Button("字" * 75, url=f"https://a.example/{'b' * 240}") for _ in range(10)]
    assert adapter.can_show_buttons(buttons) and not adapter.can_show_buttons(buttons * 2)
    for part in split('"字\\\\' * 3000, FEISHU):
        run(adapter.post(PRIVATE, part, options(buttons=buttons)))

    for response, retryable, wait, words in [
        (status(200, {"code": 230013, "msg": "No"}), False, 0, "availability"),
        (status(400, {"code": 230020}), True, 1, "230020"),
        (feishu.too_many_requests(7), True, 7, "frequency limit"),
        (status(400, {"code": 230049}), True, 0, "230049"),
        (status(502, b"<html>"), True, 0, "502"),
        (status(200, {"code": 0}), True, 0, "message_id"),
    ]:
        feishu.script.append(response)
        with pytest.raises(SendFailed, match=words) as raised:
            run(adapter.post(PRIVATE, HELLO, options()))
        assert (raised.value.retryable, raised.value.retry_after or 0) == (retryable, wait)


def test_images_files_and_audio_are_sent(feishu, adapter):
    def send(name, content):
        async def read():
            return content

        run(adapter.post_file(PRIVATE, OutboundFile(name, "png" in name, read), options()))
        return feishu.shared[-1]

    opus = b"OggS" + bytes(24) + b"OpusHead"
    assert send("a.png", b"\x89PNG") == ("image", "", b"\x89PNG")
    assert send("broken.png", b"?") == ("file", "broken.png", b"?")
    feishu.tokens.clear()
    assert send("报告.txt", b"Notes") == ("file", "报告.txt", b"Notes")
    assert send("a.ogg", opus) == ("audio", "a.ogg", opus)
    for content, problem in [(b"", "is empty"), (bytes(30 * 2**20 + 1), "over 30 MB")]:
        with pytest.raises(SendFailed, match=problem):
            send("a.bin", content)


def test_a_topic_is_a_session_with_its_quote_and_its_buttons(live, feishu, model):
    model.script.extend([streams(call("offer_buttons", buttons=[{"label": "Yes"}])), streams("?")])
    feishu.connect(live, model, tools=["offer_buttons"], stages=[{"name": "trigger"}])
    assert feishu.request(sealed(URL_CHECK)[0], {}).json() == {"challenge": "c-1"}
    assert feishu.request(*sealed(URL_CHECK | {"token": "wrong"})).status_code == 401
    assert "Check the Verification Token" in feishu.connection()["error"]

    root = feishu.group_event("Lunch at noon", thread_id="omt_1")  # The bot never receives it.
    question = feishu.group_event("ok?", "Ben", mention=True, reply_to=root, thread_id="omt_1")
    feishu.offer(question)
    eventually(lambda: feishu.buttons)
    assert "[Replying to Ada]\n> Lunch at noon\n" in model.questions[0]
    feishu.choose("Yes", "Cy")
    eventually(lambda: len(feishu.posts) == 2)
    assert model.questions[-1] == "Cy: Yes" and all(each["in_thread"] for each in feishu.posts)
    (session,) = live.all("/sessions")
    assert f"{GROUP}:{message_of(root)['message_id']}" in str(session)


@pytest.mark.parametrize("is_used_up", [False, True])
def test_a_preview_leaves_edits_for_the_reply_also_after_a_restart(
    live, feishu, model, eager_previews, monkeypatch, is_used_up
):
    def is_sent(edits):
        return feishu.posts and feishu.posts[0]["edits"] >= edits

    def word(edits):
        """Return a word for the model to write once the preview shows the words before it."""
        return lambda exchange: eventually(lambda: is_sent(edits)) and " w"

    async def keep_editing(preview):
        await real_keep_editing(preview)
        ended.append(preview)

    ended, real_keep_editing = [], previews._Preview.keep_editing
    monkeypatch.setattr(previews._Preview, "keep_editing", keep_editing)
    monkeypatch.setattr(previews, "EDIT_PAUSE_GROWTH", 1)
    allowed = MAX_EDITS - previews.FINAL_EDITS
    words = map(word, range(1 if is_used_up else allowed))
    model.script.append(streams("A", *words, " more", first := Gate(), " end"))
    model.default = streams("Again", second := Gate(), " end")
    feishu.connect(live, model).say("Go")
    eventually(lambda: first.arrivals and is_sent(1 if is_used_up else allowed))
    if is_used_up:
        feishu.posts[0]["edits"] = MAX_EDITS
        first.open()
        eventually(lambda: feishu.sent[1:] == ["A w more end"])
        assert feishu.posts[0]["is_recalled"]
        return
    eventually(lambda: ended)
    move_workspace(live.workspace, live.slug)  # Like a crash, a move invalidates the lease.
    eventually(lambda: live.hurry() or second.arrivals)
    eventually(
        lambda: len(ended) == 2
    )  # Both runs have stopped editing before their reply is ready.
    second.open()
    eventually(lambda: feishu.sent == ["Again end"])
    assert feishu.posts[0]["edits"] == allowed + 1
