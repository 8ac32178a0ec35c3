"""The admin site and the console follow the browser's time zone, until the user sets one."""

from datetime import datetime
from zoneinfo import ZoneInfo

from playwright.sync_api import expect

from tests.browser import chromium


def test_the_console_follows_the_browser_and_then_the_setting(browser, deployment):
    api = deployment.api
    session = api.say(api.new_bot(), "Where is my parcel?")["session_id"]
    api.wait_for_replies(session, 1)
    options = {"timezone_id": "Asia/Tokyo", "locale": "en-GB"}
    with chromium.log_in(browser, deployment, **options) as context:
        page = context.new_page()
        for setting, zone in [("Asia/Kolkata", "Asia/Kolkata"), ("", "Asia/Tokyo")]:
            page.goto("/admin/time-zone/")
            page.get_by_label("Time zone").select_option(setting)
            with page.expect_navigation():
                page.get_by_role("button", name="Save").press("Enter")
            page.goto(f"/admin/console/?session={session}")
            expect(page.locator("#time-zone")).to_have_text(f"Times are in {zone}.")
            time = page.locator("#console time").first
            moment = datetime.fromisoformat(time.get_attribute("datetime"))
            assert f"{moment.astimezone(ZoneInfo(zone)):%H:%M}" in time.get_attribute("title")
