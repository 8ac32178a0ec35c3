"""Each user sees and enters the admin site's times in their own time zone."""

from datetime import UTC, datetime

from django.utils import timezone

from chat.models import Session
from chat.sessions.serializers import SessionSerializer
from tenants.models import ApiKey
from tests.support.admin_forms import filled_in


def choose(browser, zone):
    return browser.post("/admin/time-zone/", {"time_zone": zone}).status_code


def test_pages_follow_the_setting_or_else_the_browser_and_data_stays_in_utc(tenant):
    tenant.create("/keys", name="Soon", expires_at="2040-01-01T12:00:00Z")
    tenant.create("/keys", name="Never", expires_at="9999-12-31T23:59:59Z")
    browser = tenant.browser("owner")
    for cookie, setting, zone, shown in [
        ("../../etc/passwd", "", "UTC", "12:00"),
        ("Asia/Tokyo", "", "Asia/Tokyo", "21:00"),
        ("Asia/Tokyo", "Asia/Kolkata", "Asia/Kolkata", "17:30"),
    ]:
        browser.cookies["time_zone"] = cookie
        assert choose(browser, setting) == 302
        page = browser.get("/admin/tenants/apikey/").text
        assert f"1 Jan 2040, {shown}" in page and f'data-zone="{zone}"' in page
        assert timezone.get_current_timezone_name() == "UTC"
    assert choose(browser, "Mars/Olympus") == 200
    assert "1 Jan 2040, 12:00" in tenant.browser("owner").get("/admin/tenants/apikey/").text
    assert "2040-01-01T12:00:00Z" in browser.get("/api/v1/keys").text

    tenant.new_session()
    with timezone.override("Asia/Tokyo"):  # An admin action serializes its events like this.
        assert SessionSerializer(tenant.rows(Session)[0]).data["active_at"].endswith("Z")


def test_a_form_is_read_in_the_zone_that_it_was_shown_in(tenant):
    # In Berlin, this is the second 02:30 of the day.
    key = tenant.create("/keys", name="Key", expires_at="2040-10-28T01:30:00Z")["id"]
    browser, url = tenant.browser("owner"), f"/admin/tenants/apikey/{key}/change/"

    def save(**changes):
        choose(browser, "Europe/Berlin")
        data = filled_in(browser, url, **changes)
        choose(browser, "Asia/Tokyo")
        return browser.post(url, data), tenant.rows(ApiKey, id=key)[0].expires_at

    page, expiry = save(name="Renamed")
    assert (page.status_code, expiry) == (302, datetime(2040, 10, 28, 1, 30, tzinfo=UTC))
    for day, time, problem in [
        ("2040-03-25", "02:30", "Europe/Berlin skip this time"),
        ("2040-10-28", "02:15", "Europe/Berlin repeat this time"),
        ("0001-01-01", "00:00", "out of range"),
    ]:
        page, stored = save(expires_at_0=day, expires_at_1=time)
        assert problem in page.text and stored == expiry
    _, expiry = save(expires_at_0="2040-07-01", expires_at_1="12:00")
    assert expiry == datetime(2040, 7, 1, 10, tzinfo=UTC)
