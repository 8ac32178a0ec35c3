"""The widget in the browser's language, and in the one that its script tag names."""

from playwright.sync_api import expect

from bots.notices import Wording
from tests.browser.pages import host_page, say
from tests.chat.endpoints.test_widget import new_widget
from tests.support.servers import Server


def test_the_widget_follows_the_browser_unless_its_tag_names_a_language(
    browser, live_beside_browser
):
    live, stages = live_beside_browser, {"stages": [{"name": "commands"}]}
    with (
        Server(lambda exchange: answer(exchange)) as host,
        browser.new_context(locale="ru-RU") as context,
    ):
        bot = new_widget(live, None, stages, allowed_origins=[host.address], max_message_length=22)
        answer, page = host_page(live.address, bot["way_in"]), context.new_page()
        page.goto(host.address)
        page.get_by_role("button", name="Открыть «Чат»").click()
        page.get_by_placeholder("Напишите сообщение…").fill("x" * 23)
        expect(page.get_by_text("Пожалуйста, уложитесь в 22 символа.")).to_be_visible()

        tag = bot["way_in"].replace("<script", '<script data-language="ar"')
        answer = host_page(live.address, tag)
        page.reload()
        expect(page.get_by_role("dialog", name="الدردشة")).to_have_css("direction", "rtl")
        say(page, "/stop")
        expect(page.get_by_role("log")).to_contain_text("لا يوجد ما يمكن إيقافه.")

        live.expect(200, "POST", f"/sessions/{live.all('/sessions')[0]['id']}/takeover", {})
        expect(page.locator(".handoff")).to_contain_text(Wording("ar").text("staff_name"))
