"""The desk's figures on the dashboard and in the API."""

from datetime import timedelta

from django.db.models import F

from chat.models import Attempt, Handoff, Session
from chat.usage import desk
from tenants.queries.cross_workspace import find_waiting_sessions


def test_the_figures_count_what_happened_in_the_period(tenant, stranger, monkeypatch):
    bot, browser = tenant.new_bot(), tenant.browser("viewer")
    assert browser.get("/admin/").text.count("<b>No data</b>") == 3
    sessions = {chat: tenant.say(bot, "hi", chat=chat)["session_id"] for chat in "abcdef"}
    tenant.work()
    for chat in "bcd":
        tenant.request("POST", f"/sessions/{sessions[chat]}/handoff", {"reason": "Help"})
    for chat, seconds in {"b": 60, "c": 180}.items():
        tenant.expect(200, "POST", f"/sessions/{sessions[chat]}/takeover", {})
        tenant.expect(202, "POST", f"/sessions/{sessions[chat]}/replies", {"text": "Hello"})
        with tenant.unit():
            asked_at = F("first_reply_at") - timedelta(seconds=seconds)
            Handoff.objects.filter(session=sessions[chat]).update(created_at=asked_at)
    with tenant.unit():
        Attempt.objects.filter(session=sessions["e"]).update(status="failed")
        Session.objects.filter(id=sessions["f"]).update(active_at=F("active_at") - timedelta(2))
    reply = next(each for each in tenant.messages(sessions["a"]) if each["role"] == "assistant")
    for rater, rating in enumerate(["up", "up", "up", "down"]):
        path = f"/sessions/{sessions['a']}/messages/{reply['id']}/feedback"
        tenant.create(path, rating=rating, sender_id=str(rater))

    day = tenant.get("/activity")
    assert day["desk"] == {
        "since": day["total"]["start"],
        "conversations": 5,
        "settled_by_bot": 1,
        "settled_share": 0.2,
        "handoffs": 3,
        "answered_handoffs": 2,
        "median_first_reply_seconds": 120,
        "ratings": 4,
        "good_ratings": 3,
        "good_share": 0.75,
        "waiting_sessions": 1,
    }
    assert tenant.get("/activity?period=week")["desk"]["settled_by_bot"] == 2
    page = browser.get("/admin/").text
    assert "<b>20%</b>" in page and "<b>75%</b>" in page
    empty = stranger.get("/activity")["desk"]
    assert empty["settled_share"] is empty["median_first_reply_seconds"] is None
    waiting = find_waiting_sessions()
    assert waiting[tenant.slug][0] == 1 and stranger.slug not in waiting

    monkeypatch.setattr(desk, "MAX_ROWS", 1)
    capped = tenant.get("/activity")["desk"]
    assert (capped["ratings"], capped["handoffs"]) == (2, 0)
    assert "cover only the time since" in browser.get("/admin/").text
