"""A bot remembers a fact, and staff correct it on the contact's page."""

from playwright.sync_api import expect

from tests.support.servers import call, streams


def test_staff_correct_add_and_delete_facts(visit, model):
    api, fact = visit.api, "Is allergic to <b>peanuts</b>, and orders for a family of four."
    bot = api.new_bot(model, tools=["remember", "forget"])
    model.script.append(streams(call("remember", fact=fact)))
    session = api.say(bot, "No peanuts, please")["session_id"]
    api.wait_for_replies(session, 1)
    (contact,) = api.all(f"/contacts?bot={bot['id']}")

    page = visit.new_page()
    page.goto(f"/admin/chat/contact/{contact['id']}/change/")
    expect(page.get_by_label("Fact 1")).to_have_value(fact)
    page.get_by_label("Fact 1").fill("Is allergic to walnuts.")
    page.get_by_role("button", name="Correct").click()
    expect(page.get_by_text("The fact was corrected.")).to_be_visible()
    page.get_by_label("A new fact").fill(fact)
    page.get_by_role("button", name="Add fact").click()
    expect(page.get_by_label("Fact 2")).to_be_visible()
    page.locator("#memory").get_by_role("button", name="Delete").first.click()
    expect(page.get_by_text("The fact was deleted.")).to_be_visible()

    api.say(bot, "What may I eat?")
    api.wait_for_replies(session, 2)
    assert ("walnuts" in model.questions[-1], "peanuts" in model.questions[-1]) == (True, False)
