"""A webhook is added and tested in the admin site."""

from playwright.sync_api import expect

from tests.support.waiting import eventually


def test_a_webhook_is_added_tested_and_shown_as_failing(visit, callback):
    page = visit.new_page()
    page.goto("/admin/chat/webhook/add/")
    page.fill("#id_url", callback.url)
    page.get_by_label("message.created").check()
    page.get_by_role("button", name="Save", exact=True).click()
    page.get_by_role("link", name="Continue to the webhook").click()
    # The receiver does not know the secret, so it answers 401.
    page.get_by_role("button", name="Send a test event").click()
    expect(page.get_by_text("A test event is queued")).to_be_visible()
    eventually(lambda: page.reload() and page.get_by_text("answered 401").count())
    page.goto("/admin/")
    expect(page.get_by_text("has been failing")).to_be_visible()
    page.get_by_role("link", name="See the log").click()
    page.get_by_role("link", name="webhook.test").last.click()
    expect(page.get_by_text('"type": "webhook.test"')).to_be_visible()
