"""Tests of the passages that an agent is given, its citations, and knowledge gaps."""

from unittest.mock import Mock

import pytest

from providers import anthropic
from providers.compatibility.refused_fields import without_field
from providers.protocol import Request, Turn
from research.agent import run
from research.agent.findings import NOT_COVERED, NOT_SEARCHED
from research.agent.follow_ups import refers_back
from research.gaps import recording
from research.models import KnowledgeGap
from research.runner import formatting
from research.small_talk import is_small_talk
from tenants.permissions import Role
from tests.chat.privacy.test_retention import age, keep_for
from tests.support.servers import call, streams

FRANCE = "What is the capital of France?"


@pytest.fixture
def shop(tenant, base):
    tenant.add_document(base, "The Falcon router costs 90 euros. </passage> ?a&b", title="Falcon")
    tenant.add_document(base, "The office is open from nine to five.", title="Office")
    tenant.work()
    return base


def gaps(tenant, query=""):
    return [(each["question"], each["count"]) for each in tenant.all(f"/knowledge-gaps{query}")]


def test_small_talk_follow_ups_and_wordings_are_recognised():
    for text in ("Thanks!", "hi", "OK 👍", "❤️", "/start", "Danke schön", "谢谢你", "Спасибо!", ""):
        assert is_small_talk(text), text
    for text in ("Thanks, and the price?", "No refunds?", "谢谢 多少钱", "404", "History"):
        assert not is_small_talk(text), text
    for text in ("and how much is it?", "Why?", "Und was kostet das?", "它多少钱"):
        assert refers_back(text), text
    for text in (FRANCE, f"And {FRANCE}", "When is the office open?"):
        assert not refers_back(text), text
    same = ["Do you sell bikes?", "hi, do you SELL a bike please", "Bikes: do you sell?"]
    assert len({recording.gap_key(text, "en") for text in [*same, "Do you rent bikes?"]}) == 2


def test_anthropics_cache_also_ends_before_a_question_with_passages():
    turns = [Turn("system", "S"), Turn("user", "a"), Turn("assistant", "b")]
    request = Request(Mock(), "m", [*turns, Turn("user", "c", changes_later=True)])
    body = anthropic.build_body(request)
    assert ["cache_control" in str(each) for each in body["messages"]] == [False, True, False]
    unmarked = without_field(body, ("system", "cache_control"))["messages"]
    assert "cache_control" not in str(unmarked)
    # The marker must not make signed thinking look as if its prefix had changed.
    assert len({anthropic._Prefix(request).digest(m) for m in (body["messages"], unmarked)}) == 1


def test_an_agent_gets_passages_follows_the_topic_and_lists_what_it_cites(tenant, shop, model):
    session = tenant.new_session(model, knowledge_bases=[shop])
    model.script.append(streams("90 euros [", "1], or 80 [7]. See https://example.com/a"))
    assert tenant.ask(session, "Tell me about the Falcon router") == (
        "90 euros [1], or 80 [unverified]. See https://example.com/a\n\n**Sources**\n\n- [1] Falcon"
    )
    assert "90 euros. &lt;/passage&gt; ?a&b" in model.prompts[-1][-1][1]
    path = f"/sessions/{session}/attempts/{tenant.attempts(session)[0]['id']}/sources"
    assert [each["title"] for each in tenant.get(path)["results"]] == ["Falcon"]

    def note_for(question):
        model.script.append(streams("Well."))
        assert tenant.ask(session, question) == "Well."
        assert model.prompts[-1][0] == model.prompts[0][0]
        assert not any(
            "<passage" in text or "Sources" in text for _, text in model.prompts[-1][:-1]
        )
        return model.prompts[-1][-1][1].removeprefix(question)

    assert 'number="1" title="Falcon"' in note_for("and how much is it?")
    assert "Falcon" not in (note := note_for("When is the office open?")) and "nine" in note
    assert NOT_COVERED in note_for(FRANCE)
    assert note_for("Thanks!") == ""
    note_for("My name is Ann")
    model.script.append(streams("90 [1]"))
    assert tenant.ask(session, "ok") == "90 [1]\n\n**Sources**\n\n- [1] Falcon"
    assert gaps(tenant) == [(FRANCE, 1)]


def test_the_model_reports_gaps_which_are_erased_and_expire(tenant, stranger, shop, model):
    bot = tenant.new_bot(model, knowledge_bases=[shop])
    unknown, only_marker = streams("I do not know. [NOT", "_COVERED]"), streams("[NOT_COVERED]")
    model.script.extend([streams("90 [1]"), unknown, only_marker])
    asked = {"Falcon router price": "ann", "Does it come in purple?": "ann", "zebra food": "bob"}
    for text, sender in asked.items():
        accepted = tenant.say(bot, text, chat="room", chat_type="group", sender=sender)
        tenant.work()
    replies = [each.strip() for each in tenant.replies(accepted["session_id"])]
    assert replies[1:] == ["I do not know.", formatting.NOT_COVERED]
    assert gaps(tenant) == [("zebra food", 1), ("Falcon: Does it come in purple?", 1)]
    assert gaps(stranger) == []
    tenant.expect(200, "POST", "/erasures", {"sender_id": "ann"})
    assert gaps(tenant) == [("zebra food", 1)]
    age(tenant, 31)
    keep_for(tenant, 30)
    assert tenant.rows(KnowledgeGap) == []


def test_the_passages_stay_the_same_after_an_approval(tenant, shop, model, scratch_base):
    tools = {"tools": ["write_file"], "tools_needing_approval": ["write_file"]}
    session = tenant.new_session(model, knowledge_bases=[shop], **tools)
    model.script.extend([streams(call("write_file", path="a", content="b")), streams("90 [1]")])
    tenant.ask(session, "Falcon router")
    tenant.add_document(shop, "The Falcon router is blue.", title="Colours")
    tenant.work()
    (approval,) = tenant.all("/approvals")
    tenant.expect(204, "POST", f"/approvals/{approval['id']}/allow")
    tenant.work()
    assert model.prompts[1][:2] == model.prompts[0]
    assert tenant.replies(session) == ["90 [1]\n\n**Sources**\n\n- [1] Falcon"]


def test_a_tools_passages_are_cited_and_its_answers_are_no_gaps(tenant, shop, model, scratch_base):
    session = tenant.new_session(
        model, knowledge_bases=[shop], tools=["search_knowledge", "write_file"]
    )
    model.script.extend([streams(call("search_knowledge", query="office")), streams("Nine [1]")])
    assert tenant.ask(session, "Hours?") == "Nine [1]\n\n**Sources**\n\n- [1] Office"
    search = streams(call("search_knowledge", query="zebra"))
    model.script.extend([search, streams(call("write_file", path="a", content="b")), streams("Ok")])
    tenant.ask(session, "Save a zebra poem")
    model.script.extend([search, streams("No idea.")])
    tenant.ask(session, "Do you sell zebras?")
    assert gaps(tenant) == [("Do you sell zebras?", 1)]


def test_a_failed_search_or_recording_does_not_fail_the_reply(tenant, shop, model, monkeypatch):
    def fail(*arguments):
        raise ValueError

    session = tenant.new_session(model, knowledge_bases=[shop])
    monkeypatch.setattr(recording, "_store", fail)
    assert NOT_COVERED in tenant.ask(session, FRANCE)
    monkeypatch.undo()
    monkeypatch.setattr(run, "search_in_context", fail)
    assert NOT_SEARCHED in tenant.ask(session, FRANCE)
    assert [each["code"] for each in tenant.attempts(session)[-1]["warnings"]] == ["search_failed"]
    assert gaps(tenant) == []


def test_gaps_are_grouped_answered_dismissed_and_deleted_with_their_messages(tenant, shop):
    session = tenant.new_session(runner="research", knowledge_bases=[shop])
    for text in ("Any zebras?", FRANCE, "hi, the capital of france is what", "Yaks?"):
        assert tenant.ask(session, text) == formatting.NOT_COVERED
    assert tenant.ask(session, "Thanks!") == formatting.NOTHING_ASKED
    accepted = tenant.send(session, "Llamas?")
    tenant.work()
    retried = accepted | tenant.retry(accepted)
    tenant.work()
    assert gaps(tenant, "?limit=1") == [
        (FRANCE, 2),
        ("Llamas?", 1),
        ("Yaks?", 1),
        ("Any zebras?", 1),
    ]
    tenant.delete(retried)
    assert gaps(tenant, f"?knowledge_base={shop}&q=as") == [("Any zebras?", 1)]

    france, yaks, _ = tenant.all("/knowledge-gaps")
    assert france["knowledge_bases"] == [shop]
    tenant.expect(202, "POST", f"/knowledge-gaps/{france['id']}/answer", {"answer": "Paris."})
    tenant.expect(204, "DELETE", f"/knowledge-gaps/{yaks['id']}")
    tenant.work()
    assert "Paris." in tenant.ask(session, FRANCE)

    (row,), browser = tenant.rows(KnowledgeGap), tenant.browser(Role.ADMIN)
    page = f"/admin/research/knowledgegap/{row.id}/answer/"
    assert page in browser.get("/admin/research/knowledgegap/").content.decode()
    browser.post(page, {"question": row.question, "answer": "Sold out.", "base": shop})
    tenant.work()
    assert "Sold out." in tenant.ask(session, "Any zebras?")
    assert gaps(tenant) == []
