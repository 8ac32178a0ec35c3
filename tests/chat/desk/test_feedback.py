"""Ratings of replies."""

from datetime import timedelta
from functools import partial

from chat.desk.feedback import rate_message
from chat.models import Event, Feedback, Message
from chat.privacy.retention import start_new_retentions
from tests.chat.sessions.test_replay import assert_catches_up, snapshot
from tests.support.races import run_concurrently


def answered(tenant, bot, **message):
    """Return the session's id, and the feedback paths of a question and of its reply."""
    session = tenant.say(bot, "Where is my parcel?", **message)["session_id"]
    tenant.work()
    by_role = {each["role"]: each["id"] for each in tenant.messages(session)}
    path = f"/sessions/{session}/messages/{{}}/feedback".format
    return session, path(by_role["user"]), path(by_role["assistant"])


def logged(tenant, session):
    events = [each for each in tenant.events(session) if each["type"] == "feedback.created"]
    return [(each["data"]["rating"], each["data"]["comment"]) for each in events]


def test_each_rater_has_one_rating_that_can_be_changed_and_withdrawn(tenant):
    session, question, reply = answered(tenant, tenant.new_bot())
    attentive, absent = snapshot(tenant, session), snapshot(tenant, session)
    first = tenant.create(reply, rating="down", comment="Wrong parcel")
    assert tenant.create(reply, rating="down", comment="Wrong parcel") == first
    assert tenant.create(reply, rating="down") == first
    assert tenant.create(reply, rating="up")["id"] == first["id"]
    assert logged(tenant, session) == [("down", "Wrong parcel"), ("up", None)]

    def rate_as_ann():
        with tenant.unit():
            rate_message(session, first["message_id"], "down", "Rude", "ann")

    run_concurrently(rate_as_ann, rate_as_ann)
    assert len(tenant.rows(Feedback)) == 2
    assert_catches_up(tenant, session, attentive)
    for query, expected in {
        "rating=down": ["ann"],
        "has_comment=false": [None],
        f"session={session}&sender_id=ann": ["ann"],
        "before=2020-01-01T00:00:00Z": [],
    }.items():
        assert [each["sender_id"] for each in tenant.all(f"/feedback?{query}")] == expected

    for _ in range(2):
        tenant.expect(204, "DELETE", reply)
    assert logged(tenant, session) == [("down", "Rude")]
    for client in (attentive, absent):
        assert_catches_up(tenant, session, client)

    refused = partial(tenant.expect, method="POST")
    assert refused(409, path=question, body={"rating": "up"})["error"]["code"] == "not_a_reply"
    for body in ({}, {"rating": "fine"}, {"rating": "up", "comment": "x" * 2001}):
        refused(400, path=reply, body=body)


def test_a_send_only_key_rates_in_its_own_bot_and_reads_nothing(tenant):
    bot = tenant.new_bot()
    *_, reply = answered(tenant, bot)
    *_, foreign = answered(tenant, tenant.new_bot())
    tenant.create(reply, rating="down", comment="Private", sender_id="7")
    adapter = tenant.with_key(bot=bot["id"], scopes=["messages:send"])
    assert adapter.create(reply, rating="down", sender_id="7")["comment"] is None
    assert tenant.all("/feedback")[0]["comment"] == "Private"
    adapter.expect(404, "POST", foreign, {"rating": "up"})
    adapter.expect(403, "GET", "/feedback")
    adapter.expect(204, "DELETE", f"{reply}?sender_id=7")
    assert tenant.all("/feedback") == []


def test_a_rating_is_listed_and_traced_until_its_rater_or_reply_is_deleted(tenant):
    session, _, reply = answered(tenant, tenant.new_bot())
    tenant.create(reply, rating="down", comment="<b>Wrong</b>", sender_id="ann")
    tenant.create(reply, rating="up", comment="Lovely", sender_id="bob")
    message = tenant.get(reply.removesuffix("/feedback"))
    assert message["feedback"] == {"up": 1, "down": 1}

    browser = tenant.browser("viewer")
    page = browser.get("/admin/chat/feedback/")
    (row,) = page.context["cl"].result_list
    assert row.asked == "Where is my parcel?" and "&lt;b&gt;Wrong" in page.text
    assert "Lovely" in browser.get("/admin/chat/feedback/?rating=up").text
    assert "Rated bad by ann" in browser.get(f"/admin/chat/feedback/{row.id}/change/").text

    tenant.request("POST", "/erasures", {"sender_id": "ann"})
    assert [each.sender_id for each in tenant.rows(Feedback)] == ["bob"]
    assert logged(tenant, session) == [("up", "Lovely")]
    tenant.delete({"session_id": session, "attempt_id": message["attempt_id"]})
    assert (tenant.rows(Feedback), logged(tenant, session)) == ([], [])


def test_a_new_rating_expires_with_its_old_reply(tenant):
    session, _, reply = answered(tenant, tenant.new_bot())
    with tenant.unit() as unit:
        for kind in (Event, Message):
            kind.objects.update(created_at=unit.now - timedelta(days=3))
    tenant.create(reply, rating="down", comment="Wrong")
    tenant.change("/workspace", retention_days=1)
    start_new_retentions()
    tenant.work(times=5)
    assert (tenant.rows(Feedback), logged(tenant, session)) == ([], [])
