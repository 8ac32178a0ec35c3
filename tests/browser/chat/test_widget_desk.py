"""The widget's newer controls, used by keyboard, with axe-core's checks in each state."""

import io

from axe_playwright_python.sync_playwright import Axe
from PIL import Image
from playwright.sync_api import expect

from tests.browser.pages import PASTE_OR_DROP_FILE, host_page, say
from tests.chat.endpoints.test_widget import new_widget
from tests.chat.endpoints.test_widget_desk import OFFER
from tests.chat.endpoints.test_widget_users import user_token
from tests.support.servers import Server

FOCUSED = "document.querySelector('manyroom-widget').shadowRoot.activeElement"
OPEN_BEFORE_LOADING = """if (!sessionStorage.asked) window.manyroomWidget = [["open"]];
sessionStorage.asked = true"""


def check(page, name):
    violations = Axe().run(page, context="manyroom-widget").response["violations"]
    assert [(each["id"], each["nodes"][0]["html"]) for each in violations] == [], name


def press(page, name, key="Shift+Tab"):
    """Move the focus to a control with the keyboard alone, and press it."""
    for _ in range(20):
        if page.evaluate(f"{FOCUSED}?.ariaLabel ?? {FOCUSED}?.textContent") == name:
            return page.keyboard.press("Enter")
        page.keyboard.press(key)
    raise AssertionError(f"The keyboard does not reach {name}.")


def test_a_visitor_uses_the_desk_by_keyboard(browser, live_beside_browser, model):
    live, errors, picture = live_beside_browser, [], io.BytesIO()
    Image.new("RGB", (300, 90), "teal").save(picture, "PNG")
    with Server(lambda exchange: answer(exchange)) as host, browser.new_context() as context:
        config = {"uploads": "everyone", "max_file_mib": 1, "suggested_questions": ["Prices?"]}
        bot = new_widget(live, model, allowed_origins=[host.address], position="left", **config)
        answer, page = host_page(live.address, bot["way_in"]), context.new_page()
        context.on("weberror", lambda error: errors.append(error.error.stack))
        page.add_init_script(OPEN_BEFORE_LOADING)
        page.goto(host.address)
        box, panel = page.get_by_role("textbox", name="Message"), page.get_by_role("dialog")
        expect(box).to_be_focused()
        assert panel.bounding_box()["x"] == 20
        check(page, "new")
        press(page, "Prices?")
        expect(page.get_by_role("button", name="Bad reply")).to_be_visible()

        press(page, "Bad reply")
        expect(page.get_by_role("button", name="Add a comment")).to_be_visible()
        press(page, "Add a comment", "Tab")
        page.keyboard.insert_text("Too short")
        check(page, "comment")
        press(page, "Send", "Tab")
        expect(page.get_by_role("button", name="Bad reply", pressed=True)).to_be_focused()

        # Unsent files and text, and the rating, survive a reload.
        with page.expect_file_chooser() as chooser:
            press(page, "Attach files", "Tab")
        files = {"cat.png": picture.getvalue(), "big.png": bytes(2**20 + 1)}
        chooser.value.set_files(
            [{"name": name, "mimeType": "image/png", "buffer": files[name]} for name in files]
        )
        for kind in ("paste", "drop"):
            box.evaluate(PASTE_OR_DROP_FILE, kind)
        states = ["Attached", "The file is larger than 1 MB.", "Attached", "Attached"]
        expect(page.locator(".upload .state")).to_have_text(states)
        page.keyboard.insert_text("Look")
        page.keyboard.press("Enter")
        expect(panel).to_contain_text("A file is not uploaded.")
        check(page, "files")
        press(page, "Remove big.png")
        page.reload()
        expect(panel).to_contain_text("Thank you for your comment.")
        box.press("Enter")
        expect(page.get_by_role("button", name="Download")).to_have_count(3)
        expect(page.get_by_role("button", name="Bad reply")).to_have_count(2)
        page.get_by_role("button", name="Download cat.png").focus()
        expect(page.locator("canvas")).to_be_visible()

        press(page, "Talk to a person", "Tab")
        state = page.locator(".handoff [aria-live=polite]")
        expect(state).to_have_text("Waiting for a person…")
        expect(box).to_be_focused()
        check(page, "waiting")
        page.keyboard.press("Escape")
        expect(page.get_by_role("button", name="Open Chat")).to_be_focused()
        path = f"/sessions/{live.all('/sessions')[0]['id']}"
        live.expect(200, "POST", f"{path}/takeover", {"name": "Desk"})
        live.expect(202, "POST", f"{path}/replies", {"segments": OFFER})
        expect(page.locator(".root > [aria-live]")).to_have_text("Open Chat, new message")
        page.reload()
        expect(page.locator(".badge")).to_have_text("1")
        check(page, "unread")

        page.set_viewport_size({"width": 360, "height": 700})
        page.evaluate("manyroomWidget.open()")
        expect(state).to_have_text("You are talking to Desk.")
        expect(page.get_by_role("link", name="Terms")).to_have_attribute("href", "https://a.test/")
        check(page, "human")
        press(page, "Yes")
        expect(page.get_by_role("button", name="Yes")).to_be_disabled()
        expect(page.locator(".user:not(.unsent) .bubble").last).to_have_text("Yes")
        live.expect(202, "POST", f"{path}/replies", {"segments": OFFER})
        live.expect(200, "POST", f"{path}/resolve")
        expect(state).to_contain_text("Resolved.")
        page.emulate_media(color_scheme="dark")
        check(page, "resolved")

        live.change(f"/pipelines/{bot['pipeline']}", stages=[{"name": "commands"}])
        say(page, "/reset")
        expect(page.locator(".notice")).to_have_count(2)
        press(page, "Yes")
        expect(panel).to_contain_text("These buttons no longer work.")

        page.emulate_media(color_scheme="light")
        answer = host_page(live.address, bot["way_in"].replace("src=", 'data-language="ar" src='))
        page.reload()
        expect(panel).to_have_css("direction", "rtl")
        expect(page.locator(".choice:disabled")).to_have_count(2)
        check(page, "arabic")

        page.evaluate("(token) => manyroomWidget.identify(token)", user_token(bot))
        expect(page.locator(".user")).to_have_count(0)
        page.evaluate("manyroomWidget.reset()")
        expect(panel).to_be_hidden()
        assert page.evaluate("Object.keys({ ...localStorage, ...sessionStorage })") == ["asked"]
        page.evaluate("manyroomWidget.open()")
        expect(page.get_by_role("button", name="Prices?")).to_be_visible()
        page.evaluate("manyroomWidget.push(['close'])")
        expect(panel).to_be_hidden()
        assert errors == []
