"""Creating, changing, listing, searching and deleting sessions."""

from functools import partial

import pytest
from django.apps import apps

from chat.models import Activity, Contact, DailyCost, DailyUsage
from tests.support.races import run_concurrently
from tests.support.servers import Gate, streams
from tests.support.tenant import finish_running_work
from tests.support.waiting import eventually


def test_a_session_can_be_created_renamed_archived_and_restored(tenant):
    created = tenant.create("/sessions", pipeline=tenant.new_pipeline()["id"], title="Plans")
    path = f"/sessions/{created['id']}"
    assert (created["status"], created["message_count"], created["active_attempt_id"]) == (
        "active",
        0,
        None,
    )
    assert created["handle"]["color_slot"] in range(8)
    assert created["handle"]["id"] != created["id"]
    assert tenant.change(path, title="Trips")["handle"] == created["handle"]
    tenant.change(path, status="archived")
    assert [each["title"] for each in tenant.all("/sessions?status=archived")] == ["Trips"]
    assert tenant.refusal(409, "PATCH", path, {"title": "No"})["code"] == "session_archived"
    tenant.change(path, status="active")
    assert [event["data"] for event in tenant.events(created["id"])] == [
        {"session_id": created["id"], **change}
        for change in ({"title": "Trips"}, {"status": "archived"}, {"status": "active"})
    ]


def test_another_workspaces_pipeline_is_unknown(tenant, stranger):
    error = tenant.refusal(400, "POST", "/sessions", {"pipeline": stranger.new_pipeline()["id"]})
    assert error["field"] == "pipeline"


def test_two_sessions_never_get_the_same_handle(tenant, monkeypatch):
    monkeypatch.setattr("chat.sessions.actions.new_handle_name", lambda syllables: "la" * syllables)
    for _ in range(2):
        tenant.new_session()
    assert [each["handle"]["name"] for each in tenant.all("/sessions")] == ["lalala", "lalalala"]


@pytest.mark.parametrize(
    ("question", "title"), [(" Why\n is it? ", "Why is it?"), ("x" * 99, "x" * 59 + "…")]
)
def test_the_first_question_gives_the_title(tenant, question, title):
    session = tenant.new_session()
    tenant.send(session, "Some background", respond=False)
    for text in (question, "Another"):
        tenant.send(session, text)
    assert tenant.get(f"/sessions/{session}")["title"] == title


def test_a_message_with_respond_false_enters_the_history(tenant, model):
    session = tenant.new_session(model)
    assert tenant.send(session, "Note this", respond=False)["attempt_id"] is None
    tenant.send(session, "Now answer")
    tenant.work()
    assert model.prompts == [[("user", "Note this\n\nNow answer")]]


def test_a_repeated_id_is_a_duplicate_even_after_its_message_was_deleted(tenant):
    session = tenant.new_session()
    first = tenant.send(session, "hi", id="1")
    tenant.work()
    tenant.delete(first)
    assert tenant.send(session, "hi", id="1") == first | {"attempt_id": None, "duplicate": True}
    assert tenant.transcript(session) == []


def test_messages_are_paged_from_either_end(tenant):
    session = tenant.new_session()
    for text in "abcde":
        tenant.send(session, text, respond=False)
    for order, texts in [("oldest", "abcde"), ("newest", "edcba")]:
        rows = tenant.all(f"/sessions/{session}/messages?limit=2&order={order}")
        assert "".join(row["text"] for row in rows) == texts


def test_sessions_can_be_listed_by_their_last_activity(tenant):
    older, newer = tenant.new_session(), tenant.new_session()
    tenant.send(older, "hi")
    listed = tenant.all("/sessions?sort=activity&order=newest")
    assert [each["id"] for each in listed] == [older, newer]
    assert tenant.refusal(400, "GET", "/sessions?sort=size")["field"] == "sort"


def test_deleting_a_session_stops_its_attempt_and_leaves_its_usage_and_contact(
    tenant, model, callback
):
    bot, gate = tenant.new_bot(model, callback), Gate()
    tenant.say(bot, "answered", id="1")
    tenant.work()
    model.script.append(streams(gate))
    tenant.say(bot, "running")
    session = tenant.say(bot, "waiting")["session_id"]
    tenant.start_work()
    eventually(lambda: gate.arrivals)

    tenant.expect(204, "DELETE", f"/sessions/{session}")
    eventually(lambda: gate.hang_ups)
    finish_running_work()
    kept = filter(tenant.rows, apps.get_app_config("chat").get_models())
    assert set(kept) - {DailyCost} == {Activity, Contact, DailyUsage}
    tenant.expect(404, "DELETE", f"/sessions/{session}")


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ("RAIN spain", ["The rain in Spain"]),
        ("rain", ["The rain in Spain", "100% rain"]),
        ("%25", ["100% rain"]),
        ("ÜBER", ["über 東京の天気"]),
        ("天気", ["über 東京の天気"]),
        ("snow", []),
    ],
)
def test_search_finds_every_word_in_this_workspace_only(tenant, stranger, query, found):
    stranger.send(stranger.new_session(), "rain and snow in Spain", respond=False)
    session = tenant.new_session()
    for text in ("The rain in Spain", "100% rain", "über 東京の天気"):
        tenant.send(session, text, respond=False)
    assert [row["text"] for row in tenant.all(f"/messages?q={query}")] == found


def test_a_session_whose_pipeline_was_deleted_rejects_messages_until_it_gets_another(tenant):
    session = tenant.new_session()
    path = f"/sessions/{session}"
    tenant.expect(204, "DELETE", f"/pipelines/{tenant.get(path)['pipeline']}")
    assert tenant.refusal(409, "POST", f"{path}/messages", {"text": "a"})["code"] == "no_pipeline"
    tenant.change(path, pipeline=tenant.new_pipeline()["id"])
    tenant.send(session, "a")
    tenant.work()
    assert tenant.replies(session) == ["a"]


def test_a_time_that_the_database_cannot_store_is_rejected(tenant):
    error = tenant.refusal(400, "GET", "/messages?since=2020-01-01T00:00:00%2B20:00")
    assert "offset" in error["message"]


def test_a_repeated_request_with_a_key_creates_one_session(tenant):
    create = partial(tenant.create, "/sessions", pipeline=tenant.new_pipeline()["id"])
    first, second = run_concurrently(*[partial(create, idempotency_key="a")] * 2)
    assert first == second
    create(idempotency_key="b")
    create(idempotency_key="a", title="Another")
    assert len(tenant.all("/sessions")) == 3
