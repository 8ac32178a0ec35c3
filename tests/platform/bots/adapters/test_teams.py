"""What is particular to Teams. The contract tests cover the rest."""

import base64
import time
import uuid
from datetime import timedelta
from io import BytesIO

import pytest
from PIL import Image

from bots.adapters.network import SendOptions
from bots.adapters.protocol import SendFailed
from bots.adapters.teams import authentication
from bots.markup import Part
from bots.messages import Button, Chat, Outbound, OutboundFile, ReplyContext
from chat.models import Attachment, Retention, Session
from chat.privacy import retention
from tenants.jobs.event_loop import run_on_loop
from tests.support.networks.probes import adapter_of, downloads, stored_from
from tests.support.networks.rigs.teams import TeamsRig, account, error
from tests.support.servers import Gate, streams
from tests.support.waiting import eventually

CHAT, PART = Chat("person", "a:1personal"), Part("Hello", "Hello")


@pytest.fixture
def rig(live):
    with TeamsRig() as rig:
        yield rig.connect(live)


def run(coroutine):
    return run_on_loop(coroutine).result(30)


def png(width):
    Image.new("RGB", (width, 8)).save(content := BytesIO(), "PNG")
    return content.getvalue()


def test_a_token_is_checked_in_full(rig, monkeypatch):
    monkeypatch.setattr(authentication, "REFRESH_SECONDS", 3600)
    bad = rig.bad_tokens() | {"missing": None, "endless": rig.token(exp=None)}
    assert {k: rig.request(rig.event("x"), v) for k, v in bad.items()} == dict.fromkeys(bad, 401)
    assert rig.request(rig.event("x", serviceUrl=f"{rig.address}/other/"), rig.token()) == 401
    assert rig.key_fetches == 1 and not rig.connection()["error"]
    assert rig.request(rig.unknown_event(), rig.token(exp=int(time.time()) - 60)) == 200
    rig.offer(rig.event("x", channelId="webchat"))
    assert "did not come from Teams" in rig.connection()["error"]

    monkeypatch.setattr(authentication, "REFRESH_SECONDS", 0)
    rig.endorsements["new"] = ["msteams"]
    assert rig.request(rig.unknown_event(), rig.token(kid="new")) == 200
    rig.endorsements = None
    assert rig.request(rig.event("x"), rig.token(kid="newer")) == 503
    assert "key server answered 500" in rig.connection()["error"]
    rig.offer(rig.unknown_event())
    assert rig.api.all("/sessions") == []


def test_a_thread_is_answered_at_its_service_and_only_that_gets_the_token(rig):
    thread = {"id": "19:general@thread.tacv2;messageid=7", "conversationType": "channel"}
    event = rig.group_event('<quoted messageId="7"/>ask <at>Cy</at>', mention=True, chat=thread)
    event["entities"].append({"type": "mention", "text": "<at>Cy</at>", "mentioned": account("Cy")})
    quote = {"messageId": "7", "senderId": "8:orgid:ben", "senderName": "Ben", "preview": "Hi"}
    event["entities"].append({"type": "quotedReply", "quotedReply": quote})
    with TeamsRig() as stranger:
        urls = {"own": rig.file(png(8), "/emea/v3/attachments"), "other": stranger.file(png(9))}
        images = [{"contentType": "image/*", "contentUrl": v, "name": k} for k, v in urls.items()]
        rig.offer(event | {"attachments": images})
        eventually(lambda: rig.sent)
        assert downloads(rig.api) == {"own": png(8), "other": png(9)}
        assert list(stranger.file_tokens.values()) == [""]
    assert {path for path, _ in rig.activities} == {
        f"/emea/v3/conversations/{thread['id']}/activities"
    }
    quoted, text, mention, *_ = stored_from(rig)[0]["segments"]
    assert (quoted["text"], text["text"].strip(), mention["id"]) == ("Hi", "ask", "object-Cy")
    assert len(rig.tokens) == 1

    planted = ReplyContext(handle={"service_url": f"{rig.address}/other/", "signature": "0"})
    run(adapter_of(rig).show_typing(Chat("person", "a:1", planted)))
    assert rig.activities[-1][0] == "/teams/v3/conversations/a:1/activities"


def test_a_download_replaces_a_refused_token(rig):
    rig.tokens.clear()
    url = rig.file(png(8), "/emea/v3/attachments")
    image = {"contentType": "image/*", "contentUrl": url, "name": "own"}
    # The reply waits for the image, so the download is the first to use the token.
    rig.offer(rig.group_event("Look", mention=True) | {"attachments": [image]})
    assert downloads(rig.api) == {"own": png(8)} and len(rig.tokens) == 1


def test_erasure_and_retention_remove_the_reply_handle(rig, live):
    def handle():
        with live.unit():
            return Session.objects.get().reply_handle

    def trim(days_idle):
        with live.unit() as unit:
            Session.objects.update(last_inbound_at=unit.now - timedelta(days=days_idle))
            cutoff = unit.now - timedelta(days=7)
            retention._trim(Session.objects.get().id, cutoff, Retention())

    for name in ("Ada", "Ben"):
        rig.offer(rig.group_event("Hello", name))
    live.expect(200, "POST", "/erasures", {"sender_id": "object-Ada"})
    assert handle()["sender_id"] == "object-Ben"
    live.expect(200, "POST", "/erasures", {"sender_id": "object-Ben"})
    assert handle() is None

    rig.offer(rig.group_event("Hello", "Cy"))
    trim(days_idle=6)
    assert handle()["handle"]["service_url"] == rig.service_url
    trim(days_idle=8)
    assert handle() is None


def test_edits_refusals_and_files(rig):
    adapter, sending = adapter_of(rig), SendOptions("key", buttons=[Button("Yes", "t")])
    rig.tokens.clear()
    preview = run(adapter.post(CHAT, Part("…", "…"), SendOptions("key")))
    run(adapter.edit_with_buttons(CHAT, preview, PART, sending))
    assert (rig.sent, rig.buttons, len(rig.tokens)) == (["Hello", ""], {1: [("Yes", "t")]}, 1)

    for refusal, retryable, words in [
        (error(403, "ConversationBlockedByUser"), False, "blocked or uninstalled"),
        (error(412, "PreconditionFailed"), True, "412"),
    ]:
        rig.script.append(refusal)
        with pytest.raises(SendFailed, match=words) as failure:
            run(adapter.post(CHAT, PART, sending))
        assert failure.value.retryable == retryable

    async def read():
        return png(2048)

    files, key = [OutboundFile("<a>.pdf", False, read), OutboundFile("b", True, read)], uuid.uuid4()
    reply = Outbound(key, CHAT, key, None, key, [], "assistant", "Here", [], None, files=files)
    with pytest.raises(SendFailed, match=r"only images: <a>\.pdf\. The rest"):
        run(adapter.send(reply))
    assert rig.sent[2:] == ["Here", "I cannot send the file <a>.pdf in this chat.", ""]
    encoded = rig.activities[-1][1]["attachments"][0]["contentUrl"].partition(",")[2]
    assert Image.open(BytesIO(base64.b64decode(encoded))).size == (1024, 4)


def test_a_file_is_uploaded_after_consent_and_only_for_its_own_chat(rig, live):
    rig.offer(rig.file_event("Keep this", "a.txt", b"Notes"))
    assert downloads(live) == {"a.txt": b"Notes"}
    eventually(lambda: [each["status"] for each in live.all("/deliveries")] == ["delivered"])

    async def read():
        return b"Notes"

    file = OutboundFile("a.txt", False, read, live.all("/attachments")[0]["id"])
    run(adapter_of(rig).post_file(CHAT, file, SendOptions("key")))
    assert rig.file_cards[0]["content"]["sizeInBytes"] == 5
    before = len(rig.sent)
    rig.offer(rig.consent_event(conversation={"id": "a:2other"}))
    rig.offer(rig.consent_event("decline"))
    rig.offer(rig.consent_event(path="/expired"))
    assert not rig.uploads and "could not be uploaded" in rig.connection()["error"]
    rig.offer(rig.consent_event())
    assert rig.file_cards[1]["content"] == {"uniqueId": "item", "fileType": "txt"}
    with live.unit():
        Attachment.objects.update(status=Attachment.Status.DISCARDED)
    rig.offer(rig.consent_event())
    notice = "I cannot send the file a.txt in this chat."
    assert rig.uploads == [b"Notes"] and rig.sent[before:] == [notice, notice, "", notice]


def test_a_slow_reply_shows_typing_and_grows_through_edits(live, model, eager_previews):
    model.default = streams("**One**", gate := Gate(), " and two")
    with TeamsRig() as rig:
        rig.connect(live, model).say("Count")
        eventually(lambda: rig.sent and rig.sent[0].startswith("One"))
        gate.open()
        eventually(lambda: [each["status"] for each in live.all("/deliveries")] == ["delivered"])
    assert rig.sent == ["One and two"] and rig.activities[0][1]["type"] == "typing"
    assert "<strong>One</strong> and two" in rig.activities[-1][1]["text"]
    assert all(path.startswith("/emea/") for path, _ in rig.activities)
