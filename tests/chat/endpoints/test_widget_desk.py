"""The widget's endpoints for handoffs, buttons, ratings and files."""

import json

from bots.models import Bot
from tests.chat.endpoints.test_widget import Visitor, new_widget, refusal
from tests.chat.endpoints.test_widget_users import user_token

BUTTONS = [{"label": "Yes", "value": "hidden-value"}, {"label": "Terms", "url": "https://a.test/"}]
OFFER = [{"type": "text", "text": "Refund?"}, {"type": "buttons", "buttons": BUTTONS}]


def upload(visitor, content=b"words", name="a.txt"):
    return visitor.ask("POST", "/files", params={"name": name}, data=content)


def test_a_visitor_gets_a_person_presses_a_button_and_rates_the_reply(live):
    bot = new_widget(live)
    visitor, other = Visitor(live, bot), Visitor(live, bot)
    assert [visitor.ask("POST", "/handoff").json() for _ in "12"] == [{"handling": "waiting"}] * 2
    feed, path = visitor.listen(), f"/sessions/{visitor.session}"
    assert (feed.snapshot["handling"], len(feed.snapshot["messages"])) == ("waiting", 1)
    live.create(f"{path}/notes", text="hidden note")
    live.expect(200, "POST", f"{path}/takeover", {"name": "Desk"})
    assert feed.until("handling") == {"type": "handling", "handling": "human", "name": "Desk"}
    live.expect(202, "POST", f"{path}/replies", {"segments": OFFER})
    offer = feed.until("message")["message"]
    assert offer["buttons"][1] == BUTTONS[1]

    press = {"text": "", "button_token": offer["buttons"][0]["token"]}
    assert refusal(other.say(**press)) == (409, "stale_button")
    assert [visitor.say(**press).json()["duplicate"] for _ in "12"] == [False, True]
    assert feed.until("message")["message"]["uses_buttons_of"] == offer["id"]

    rating, comment = f"/messages/{offer['id']}/feedback", "hidden comment"
    assert refusal(other.ask("POST", rating, json={"rating": "up"})) == (404, "not_found")
    assert visitor.ask("POST", rating, json={"rating": "down", "comment": comment}).ok
    assert [each["comment"] for each in live.all("/feedback")] == [comment]
    live.expect(200, "POST", f"{path}/resolve")
    assert feed.until("handling")["handling"] == "resolved"
    snapshot = visitor.listen().snapshot
    assert snapshot["ratings"] == {offer["id"]: {"rating": "down", "has_comment": True}}
    seen = json.dumps([feed.frames, snapshot])
    assert not [word for word in ("hidden", "pressed", "assignee", "reason") if word in seen]
    assert visitor.ask("POST", rating, json={"rating": None}).ok
    assert live.all("/feedback") == []
    live.change(f"/pipelines/{bot['pipeline']}", stages=[{"name": "commands"}])
    assert visitor.say("/reset").ok
    assert visitor.listen().snapshot["stale_buttons"] == [offer["id"]]

    blocking = [{"name": "access", "block_senders": [other.id]}]
    live.change(f"/pipelines/{bot['pipeline']}", stages=blocking)
    assert refusal(other.ask("POST", "/handoff")) == (403, "not_offered")
    live.change(f"/pipelines/{bot['pipeline']}", human_command=False)
    live.change(f"/bots/{bot['id']}", config={"ratings": False})
    assert visitor.ask("GET").json()["handoff"] is False
    for each in ("/handoff", rating):
        assert refusal(visitor.ask("POST", each, json={"rating": "up"})) == (403, "not_offered")


def test_files_are_off_after_an_upgrade_and_then_limited_and_private(live):
    bot = new_widget(live)
    with live.unit():
        row = Bot.objects.get(id=bot["id"])
        row.config = {k: v for k, v in row.config.items() if "file" not in k and k != "uploads"}
        row.save()
    visitor, other, user = (Visitor(live, bot) for _ in range(3))
    user.http.headers["Authorization"] = f"Bearer {user_token(bot)}"
    assert refusal(upload(user)) == (403, "not_offered")
    live.change(f"/bots/{bot['id']}", config={"uploads": "users"})
    assert [upload(each).status_code for each in (visitor, user)] == [403, 201]

    limits = {"max_file_mib": 1, "max_files": 1, "visitor_files_per_hour": 3}
    live.change(f"/bots/{bot['id']}", config={"uploads": "everyone", **limits})
    assert refusal(upload(visitor, b"x" * (2**20 + 1))) == (413, "attachment_too_large")
    assert refusal(upload(visitor, b"")) == (400, "invalid")
    tokens = [upload(visitor, name="../a.txt").json()["token"] for _ in "12"]
    assert refusal(upload(visitor)) == (429, "rate_limited")
    assert refusal(visitor.say(files=tokens)) == (400, "too_many_files")
    assert refusal(other.say(files=tokens[:1])) == (410, "file_expired")
    answers = [visitor.say("", id="1", files=tokens[:1]).json() for _ in "12"]
    assert answers[1] == {**answers[0], "duplicate": True}
    assert refusal(visitor.say(files=tokens[:1])) == (410, "file_expired")
    [file] = visitor.listen().snapshot["messages"][0]["files"]
    assert (file["name"], visitor.ask("GET", f"/files/{file['id']}").text) == ("a.txt", "words")
    assert other.say().ok
    assert refusal(other.ask("GET", f"/files/{file['id']}")) == (404, "not_found")
