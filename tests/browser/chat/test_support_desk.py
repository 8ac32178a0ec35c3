"""The whole support desk: a visitor in the widget, two members in the console, and a subscriber."""

from contextlib import ExitStack

from playwright.sync_api import expect

from bots.notices import NOTICES
from tests.browser.pages import host_page, say, send
from tests.chat.endpoints.test_widget import new_widget
from tests.support.servers import Server
from tests.support.waiting import eventually

ANNOUNCED = NOTICES["handoff"].text
EVENTS = ["session.created", "message.created", "handoff.requested", "session.resolved"]


def test_a_visitor_gets_one_person_and_then_the_bot_again(
    browser, live_beside_browser, model, callback
):
    live, errors, received = live_beside_browser, [], []

    def subscriber(exchange):
        """The server calls this only for a request that `standardwebhooks` has verified."""
        received.append((exchange.body["type"], exchange.body["data"].get("text")))
        callback.take(exchange)

    def new_page(cookies=()):
        context = stack.enter_context(browser.new_context(base_url=live.address))
        context.add_cookies(
            [{"name": c.key, "value": c.value, "url": live.address} for c in cookies]
        )
        context.on("weberror", lambda error: errors.append(error.error.stack))
        return context.new_page()

    callback.default = subscriber
    webhook = live.create("/webhooks", url=callback.url, events=EVENTS)
    callback.secrets.append(webhook["signing_secret"])
    with Server(lambda exchange: answer(exchange)) as host, ExitStack() as stack:
        bot = new_widget(live, model, allowed_origins=[host.address])
        answer, visitor = host_page(live.address, bot["way_in"]), new_page()
        visitor.goto(host.address)
        visitor.get_by_role("button", name="Open Chat").click()
        panel, state = visitor.get_by_role("dialog"), visitor.locator(".handoff [aria-live]")
        say(visitor, "Where is my parcel?")
        expect(visitor.get_by_role("button", name="Bad reply")).to_be_visible()
        visitor.get_by_role("button", name="Talk to a person").click()
        expect(panel).to_contain_text(ANNOUNCED)
        say(visitor, "It is order 12.")
        expect(visitor.locator(".user:not(.unsent)")).to_have_count(2)

        # Both members have pressed the button before either request reaches the server.
        members, held = [live.browser("operator") for _ in range(2)], []
        desks = [new_page(member.cookies.values()) for member in members]
        for desk in desks:
            desk.goto("/admin/console/")
            expect(desk.locator("[data-queue=waiting]")).to_have_text("1")
            desk.locator("#session-list a").click()
            expect(desk.locator(".turn").last).to_contain_text("It is order 12.")
            desk.route("**/takeover", lambda route: held.append(route), times=1)
            desk.locator("#takeover").click()
        eventually(lambda: visitor.evaluate("true") and len(held) == 2)
        for route in held:
            route.continue_()
        assignee = eventually(lambda: live.all("/sessions")[0]["assignee"])
        won = [member.user.id for member in members].index(assignee)
        winner, loser, name = desks[won], desks[1 - won], members[won].user.username
        expect(winner.locator("#handler")).to_have_text("Assigned to you")
        expect(loser.locator("#alert")).to_contain_text(f"{name} took this session first")

        winner.locator("#text").focus()
        send(winner, "It arrives on Monday.")
        expect(panel).to_contain_text("It arrives on Monday.")
        winner.get_by_role("button", name="Resolve").click()
        expect(loser.locator("#handler")).to_have_text("Resolved")
        expect(state).to_contain_text("Resolved.")
        say(visitor, "Thank you")
        expect(visitor.locator(".bubble").last).to_contain_text("Re: ")
        expect(visitor.locator(".bubble").last).to_contain_text("Thank you")

    eventually(lambda: len(received) >= 10)
    assert received == [
        ("session.created", None),
        ("message.created", "Where is my parcel?"),
        ("message.created", "Re: Where is my parcel?"),
        ("handoff.requested", None),
        ("message.created", ANNOUNCED),
        ("message.created", "It is order 12."),
        ("message.created", "It arrives on Monday."),
        ("session.resolved", None),
        ("message.created", "Thank you"),
        ("message.created", "Re: Thank you"),
    ]
    assert (len(set(callback.tries)), len(model.prompts), errors) == (10, 2, [])
