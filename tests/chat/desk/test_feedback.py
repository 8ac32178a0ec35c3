"""Ratings of replies."""

from functools import partial

from chat.desk.feedback import rate_message
from chat.models import Feedback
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

    refused = partial(tenant.expect, method="POST")
    assert refused(409, path=question, body={"rating": "up"})["error"]["code"] == "not_a_reply"
    for body in ({}, {"rating": "fine"}, {"rating": "up", "comment": "x" * 2001}):
        refused(400, path=reply, body=body)
