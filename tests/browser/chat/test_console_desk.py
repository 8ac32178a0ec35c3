"""Two members and a viewer at the support desk."""

from contextlib import ExitStack

from playwright.sync_api import expect

from tests.browser.pages import send
from tests.support.waiting import eventually

RECORD_NOTIFICATIONS = """window.shown = [];
window.Notification = class {
    static permission = "default";
    static requestPermission = async () => (Notification.permission = "granted");
    constructor(heading) { shown.push(heading); }
};"""
POLL_NOW = "dispatchEvent(new Event('online'))"


def test_a_session_is_taken_lost_annotated_answered_and_resolved(browser, live_beside_browser):
    live, errors = live_beside_browser, []
    bot = live.new_bot()
    session = live.say(bot, "hi")["session_id"]
    live.wait_for_replies(session, 1)
    path = f"/sessions/{session}"
    first, second = live.browser("operator"), live.browser("operator")

    def open_desk(member):
        context = stack.enter_context(browser.new_context(base_url=live.address))
        cookies = member.cookies.values()
        context.add_cookies(
            [{"name": c.key, "value": c.value, "url": live.address} for c in cookies]
        )
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error.stack))
        page.add_init_script(RECORD_NOTIFICATIONS)
        page.goto("/admin/console/")
        expect(page.locator("[data-queue=all]")).to_have_text("1")
        return page

    with ExitStack() as stack:
        page = open_desk(first)
        page.get_by_label("Browser notifications").click()
        live.expect(200, "POST", f"{path}/handoff", {"reason": "A <b>refund</b>"})
        page.evaluate(POLL_NOW)
        row = page.locator("#session-list a")
        expect(row.locator(".reason")).to_have_text("A <b>refund</b>")
        assert page.evaluate("[shown, document.title.slice(0, 3)]") == [
            ["A customer is waiting"],
            "(1)",
        ]
        expect(row).to_contain_text("Unread")
        row.press("Enter")
        expect(row).not_to_contain_text("Unread")

        # The colleague wins while this page's request is on its way.
        def lose(route):
            second.post(f"/api/v1{path}/takeover", {}, "application/json")
            route.continue_()

        page.route("**/takeover", lose, times=1)
        page.locator("#takeover").press("Enter")
        name = second.user.username
        expect(page.locator("#alert")).to_contain_text(f"{name} took this session first")
        expect(page.locator("#handler")).to_have_text(f"Assigned to {name}")
        page.locator("#takeover").click()
        question = page.get_by_role("alertdialog")
        expect(question).to_contain_text(f"{name} has this session")
        assert live.get(path)["assignee"] == second.user.id
        question.get_by_role("button", name="Take over").click()
        expect(page.locator("#handler")).to_have_text("Assigned to you")

        expect(page.get_by_role("button", name="Retry")).to_have_count(0)
        page.locator("#text").fill("Shall I refund it?")
        second.post(f"/api/v1{path}/takeover", {"force": True}, "application/json")
        expect(page.locator("#alert")).to_contain_text("has this session now. Your draft is kept")
        page.get_by_role("button", name="Private note").click()
        page.route("**/notes", lambda route: route.fetch() and route.abort(), times=1)
        page.keyboard.type("Second refund\n")
        expect(page.locator("#alert")).to_contain_text("may not have been saved")
        page.keyboard.press("Enter")
        expect(page.locator("#note-text")).to_have_value("")
        assert len(live.all(f"{path}/notes")) == 1
        expect(page.locator(".private-note p")).to_have_text("Second refund")
        page.locator("#assign").click()
        page.locator("#assignee").select_option(str(first.user.id))
        page.locator("#assign-dialog [type=submit]").press("Enter")
        question.get_by_role("button", name="Assign").click()
        expect(page.locator("#handler")).to_have_text("Assigned to you")
        page.get_by_role("button", name="Reply", exact=True).click()
        page.get_by_label("Edit buttons").click()
        page.locator("#button-lines").fill("Yes | refund\nTerms | https://example.com/terms")
        page.get_by_role("button", name="Save").click()
        send(page, "")
        expect(page.locator(".turn .offered li")).to_contain_text(["Yes", "Terms"])
        reply = live.messages(session)[-1]
        assert reply["text"] == "Shall I refund it?"
        assert "Second refund" not in str(live.messages(session))
        token = reply["segments"][1]["buttons"][0]["token"]
        live.expect(202, "POST", f"{path}/messages", {"button_token": token})
        live.create(f"{path}/messages/{reply['id']}/feedback", rating="up", comment="Quick")
        expect(page.locator(".pressed")).to_contain_text("Pressed a button: refund")
        expect(page.locator(".ratings")).to_contain_text("Rated goodQuick")

        address = page.url
        page.evaluate("history.pushState(null, '', '?'); dispatchEvent(new Event('popstate'))")
        live.say(bot, "Thanks")
        page.evaluate(POLL_NOW)
        eventually(lambda: "New message" in page.evaluate("shown"))
        page.go_back()
        expect(page).to_have_url(address)

        watcher = open_desk(live.browser("viewer"))
        watcher.locator("#session-list a").click()
        expect(watcher.locator("#handler")).to_have_text(f"Assigned to {first.user.username}")
        expect(watcher.locator(".private-note")).to_be_visible()
        controls = "#handling button, footer form, #modes, .private-note button"
        expect(watcher.locator(controls).locator("visible=true")).to_have_count(0)

        page.get_by_role("button", name="Resolve").click()
        expect(watcher.locator("#handler")).to_have_text("Resolved")
        expect(page.get_by_role("button", name="Retry")).to_have_count(1)
        live.expect(204, "DELETE", f"/members/{first.member_id}")
        page.evaluate(POLL_NOW)
        expect(page.locator("#feed-problem")).to_contain_text("The queues have stopped")
        expect(row).to_have_count(0)
    assert errors == []
