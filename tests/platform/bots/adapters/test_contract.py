"""The contract that every adapter must meet. Each module in `rigs` lists its fakes in `RIGS`."""

import re
import time
from importlib import import_module
from pkgutil import iter_modules

import pytest

from bots.adapters import ADAPTERS
from bots.notices import NOTICES
from chat.models import Delivery
from tenants.workspaces.placement import move_workspace
from tests.support.networks import rigs
from tests.support.servers import call, streams
from tests.support.services.transcription import TranscriptionServer, recording
from tests.support.waiting import eventually

RIGS = [
    rig
    for module in iter_modules(rigs.__path__)
    for rig in import_module(f"{rigs.__name__}.{module.name}").RIGS
]
WAIT_SECONDS = 0.2
FAMILY = "\N{WOMAN}\u200d\N{WOMAN}\u200d\N{GIRL}"
LONG_REPLY = "\n\n".join(
    [
        *(f"**w{n:03}** is {FAMILY} & <b> in a sentence that goes on." for n in range(50)),
        "```python\n"
        + "\n".join(f"    w{n:03} = a < b & c  # a line of the listing" for n in range(50, 210)),
        "```\n\n@everyone <!channel> [CQ:at,qq=all] @room w210",
    ]
)


@pytest.fixture(params=RIGS, ids=lambda rig: rig.__name__)
def rig(request, live):
    with request.param() as rig:
        yield rig


def words_in(texts):
    return [int(number) for text in texts for number in re.findall(r"w(\d{3})", text)]


def deliveries(api):
    return [(each.status, each.error) for each in api.rows(Delivery)]


def until_delivered(api, count=1):
    eventually(lambda: [status for status, _ in deliveries(api)] == ["delivered"] * count)


def test_every_adapter_that_delivers_has_a_rig():
    assert {rig.adapter for rig in RIGS} == set(ADAPTERS) - {"widget"}


def test_duplicate_forged_and_unknown_events_are_ignored(live, rig):
    rig.connect(live)
    rig.offer(rig.say("one"))
    assert rig.offer_forged(rig.event("forged")) in (None, 401, 403)
    rig.offer(rig.unknown_event())
    rig.say("two")
    until_delivered(live, 2)
    assert rig.heard() == rig.sent == ["one", "two"]
    live.expect(202, "POST", f"/deliveries/{live.all('/deliveries')[0]['id']}/retry")
    eventually(lambda: rig.sent == ["one", "two", "one"])
    if rig.is_network:
        assert rig.connection() == {"status": "connected", "error": "", "error_at": None}


def test_a_persons_reply_arrives_as_it_was_typed(live, rig):
    typed = "2*3*4 is _not_ **234**\n\n# 1. [a](b) `c` <b> &amp; \\*"
    rig.connect(live)
    rig.say("one")
    until_delivered(live)
    path = f"/sessions/{live.all('/sessions')[0]['id']}"
    live.expect(200, "POST", f"{path}/takeover", {})
    live.expect(202, "POST", f"{path}/replies", {"text": typed})
    until_delivered(live, 2)
    assert rig.sent == ["one", typed]


def test_a_button_is_pressed_once_and_can_ask_for_a_person(live, rig, model):
    label, link = "<!here> *A* & B", {"label": "Terms", "url": "https://example.com/terms"}
    buttons = [link, {"label": label, "value": "a"}, {"label": "A person", "value": "/human"}]
    model.script.extend([streams(call("offer_buttons", buttons=buttons)), streams("Sure?")])
    stages = [{"name": "commands"}]
    rig.connect(live, model, tools=["offer_buttons"], stages=stages, human_command=True)
    rig.say("Hello")
    until_delivered(live)
    if not rig.has_links_beside_choices:
        assert rig.sent == [f"Sure?\n\nTerms: {link['url']}"]
        assert [shown for shown, _ in rig.buttons[0]] == [label, "A person"]
    elif rig.has_buttons:
        assert rig.sent == ["Sure?"] and rig.buttons[0][0] == ("Terms", link["url"])
        assert [shown for shown, _ in rig.buttons[0]] == ["Terms", label, "A person"]
    else:
        assert link["url"] in rig.sent[0] and rig.sent[0].endswith("2. A person")

    rig.offer(rig.choose("A person"))  # The network delivers the press twice.
    until_delivered(live, 2)
    (session,) = live.all("/sessions")
    assert (session["handling"], rig.sent[1]) == ("waiting", NOTICES["handoff"].text)
    live.expect(200, "POST", f"/sessions/{session['id']}/takeover", {})
    live.expect(202, "POST", f"/sessions/{session['id']}/replies", {"text": "I am here"})
    until_delivered(live, 3)
    assert rig.sent[2] == "I am here"

    if rig.has_buttons:
        rig.offer(rig.press_event("1-" + "x" * 22))
        until_delivered(live, 4)
        assert rig.sent[3] == NOTICES["stale_button"].text
        assert rig.offer_forged(rig.press_event("forged")) in (None, 401)
        eventually(lambda: len(rig.unacknowledged) == 1)  # The last press was never delivered.
    assert rig.heard() == ["Hello", "A person"] and len(model.questions) == 2


def test_the_model_sees_what_a_group_message_replies_to(live, rig, model):
    if not rig.has_groups:
        pytest.skip("This network has no groups.")
    model.default = streams("It means good morning.")
    rig.connect(live, model, stages=[{"name": "trigger"}], group_context=0)
    rig.offer(greeting := rig.group_event("Bom dia", "Ada"))
    rig.offer(rig.group_event("translate this", "Ben", mention=True, reply_to=greeting))
    until_delivered(live)
    rig.offer(rig.group_event("are you sure", "Cy", reply_to=rig.last_reply()))
    until_delivered(live, 2)
    first, second = model.questions
    assert "[Replying to Ada]\n> Bom dia\n" in first and first.endswith("translate this")
    assert "\n> It means good morning.\n" in second and second.endswith("are you sure")


def test_the_model_sees_the_groups_unaddressed_messages(live, rig, model):
    if not rig.has_groups:
        pytest.skip("This network has no groups.")
    rig.connect(live, model, stages=[{"name": "trigger"}])
    rig.offer(rig.group_event("We meet in room 12", "Ada"))
    rig.offer(rig.group_event("which room", "Ben", mention=True))
    until_delivered(live)
    (question,) = model.questions
    assert question.endswith("\n> Ada: We meet in room 12\n\nBen: which room")


def test_the_model_reads_a_file_and_a_voice_note(live, rig, model):
    with TranscriptionServer() as whisper:
        rig.connect(live, model, **whisper.settings(live))
        rig.offer(rig.file_event("What is the total", "note.txt", b"The total is 42 euros."))
        until_delivered(live)
        rig.offer(rig.voice_event(recording("Book a room")))
        until_delivered(live, 2)
    about_file, spoken = model.questions
    assert "What is the total" in about_file and "The total is 42 euros." in about_file
    assert "[transcribed audio] Book a room" in spoken


def test_a_long_reply_arrives_complete_after_a_429(live, rig, model, monkeypatch):
    monkeypatch.setattr("chat.outbound.outbox.MAX_BACKOFF_SECONDS", 0)  # Only the 429 delays it.
    model.default = streams(LONG_REPLY)
    assert len(LONG_REPLY) > 9000
    rig.connect(live, model)
    asked_to_wait = []
    if refusal := rig.too_many_requests(WAIT_SECONDS):
        rig.script.append(lambda exchange: (asked_to_wait.append(time.time()), refusal(exchange)))
    rig.say("Tell me everything.")
    eventually(lambda: rig.sent)
    assert not refusal or time.time() - asked_to_wait[0] >= WAIT_SECONDS
    until_delivered(live)
    assert words_in(rig.sent) == list(range(211))
    assert "".join(rig.sent).count(FAMILY) == 50


def test_a_restart_during_delivery_continues_with_the_unfinished_part(live, rig, model):
    def cut_off(exchange):
        move_workspace(live.workspace, live.slug)  # Like a crash, a move invalidates the lease.
        raise ConnectionResetError

    has_long_messages = rig.is_network and ADAPTERS[rig.adapter].dialect.limit > len(LONG_REPLY)
    times = 3 if has_long_messages else 1
    model.default = streams(LONG_REPLY * times)
    rig.connect(live, model)
    rig.script.extend([None, cut_off] if rig.is_network and rig.splits_replies else [cut_off])
    rig.say("Tell me everything.")
    eventually(lambda: live.hurry() or deliveries(live) == [("delivered", "")])
    assert not rig.script
    assert words_in(rig.sent) == list(range(211)) * times


def test_a_revoked_token_fails_permanently_with_an_error_that_omits_the_token(live, rig, model):
    model.default = streams(lambda exchange: rig.revoke() or "Too late.")
    rig.connect(live, model)
    rig.say("Hello")
    ((_, error),) = eventually(lambda: [each for each in deliveries(live) if each[0] == "failed"])
    assert rig.sent == [] and error
    shown = str([error, live.get(f"/bots/{rig.bot['id']}"), live.all("/audit-log")])
    assert not [
        v for k, v in rig.config().items() if re.search("token|secret|password", k) and v in shown
    ]
    if rig.is_network:
        assert rig.connection()["error"]
    if rig.adapter not in ("http", "onebot"):  # Their rigs do not reject a credential.
        assert re.search("(token|password|secret) is not valid|outbound secret", error)
