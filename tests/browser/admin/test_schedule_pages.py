"""A schedule is added, run and changed in the admin site."""

from playwright.sync_api import expect

from tests.support.waiting import eventually


def test_a_schedule_is_added_run_and_changed(visit):
    bot, page = visit.api.new_bot(), visit.new_page()
    page.goto("/admin/chat/schedule/add/")
    page.select_option("#id_bot", bot["id"])
    page.fill("#id_chat_id", "7")
    page.fill("#id_prompt", "Post the digest")
    page.fill("#id_cron", "0 9 1 7 *")
    page.get_by_role("button", name="Save", exact=True).click()
    page.get_by_role("link", name="Post the digest").click()
    page.get_by_role("button", name="Run now").click()
    expect(page.get_by_text("It runs as soon as its chat is free.")).to_be_visible()
    eventually(lambda: page.reload() and page.get_by_role("link", name="Replied").count())
    page.fill("#id_cron", "0 9 2 7 *")
    page.get_by_role("button", name="Save", exact=True).click()
    expect(page.get_by_text("0 9 2 7 * (")).to_be_visible()
    page.get_by_role("link", name="Replied").click()
    expect(page.get_by_text("From a schedule")).to_be_visible()
