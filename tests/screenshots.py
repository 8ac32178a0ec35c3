"""Retake the manual's screenshots, on a real deployment that serves a made-up bike shop.

All data is created through the REST API, with a fake model and a fake callback. The exception is
the dashboard's history: each hour's traffic runs now, and its counters are then moved back in time.
So are the times at which the desk's sessions began to wait.
"""

import argparse
import io
import itertools
import json
import random
import re
import sys
import time
from collections import Counter
from contextlib import redirect_stdout
from datetime import UTC
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

from tests.browser import chromium
from tests.browser.pages import send
from tests.support.api import Api, attempt_path
from tests.support.deployment import Deployment
from tests.support.servers import (
    CallbackServer,
    Gate,
    ModelServer,
    call,
    chunk,
    model_error,
    status,
    streams,
)
from tests.support.waiting import eventually

IMAGES = Path(__file__).parent.parent / "docs" / "images"
WIDTH = 1280
DESK_WIDTH = 1440
# The number of messages in each hour of the day, from midnight UTC.
TRAFFIC = (5, 4, 3, 3, 4, 5, 8, 12, 17, 21, 24, 22, 26, 28, 23, 20, 22, 25, 21, 18, 16, 14, 10, 7)
# The number of model calls that fail, by how many hours ago they were made.
MODEL_FAILURES = {21: 1, 14: 1, 9: 2, 8: 3, 3: 1}
QUESTIONS = (
    "Where is my order 4417?",
    "Are you open on Sunday?",
    "My gears skip uphill",
    "Do you ship abroad?",
    "Which lock should I buy?",
    "Can I book a test ride?",
    "My brakes squeak",
    "Do you sell child seats?",
    "Can I pay in instalments?",
    "Is my wheel ready?",
    "Do you rent cargo bikes?",
    "I need a copy of my invoice",
)
DOCUMENTS = {
    "Returns": "Unused helmets can be returned within 30 days, with the receipt.",
    "Service plans": "Basic costs €39, Standard €79 and Full €149. Book online or by phone.",
}
# The customer's question, the reason of the handoff, and the seconds spent waiting.
WAITING = (
    ("I was charged twice for order 4417", "Wants a double payment refunded", 437),
    ("My frame arrived scratched", "Reports damage in transit", 252),
    ("Can you quote for 12 bikes?", "Asks for a business discount", 96),
    ("I want to talk to a person", "Asked for a person", 21),
)
SERVICE_REPLY = """\
For daily commuting, choose the **Standard** service, twice a year.

| Service | What it covers | Price |
|---|---|--:|
| Basic | Safety check, brakes and gears | €39 |
| Standard | Basic, plus chain cleaning and wheel truing | €79 |
| Full | Standard, plus new cables and bearings | €149 |
"""


def model_reply(*parts, tokens_in=640, tokens_out=90):
    """Return a model's behaviour that streams `parts`, and reports realistic token counts."""
    usage = {"choices": [], "usage": {"prompt_tokens": tokens_in, "completion_tokens": tokens_out}}
    end = b"data: %s\n\ndata: [DONE]\n\n" % json.dumps(usage).encode()
    return streams(*parts, chunk(finish_reason="stop"), end, finish=False)


def delay(seconds):
    return lambda exchange: time.sleep(seconds)


class Shop:
    """A workspace with three bots, a knowledge base and quotas."""

    def __init__(self, deployment, model, callback):
        self.deployment, self.model, self.callback = deployment, model, callback
        created = json.loads(self._command("create", "bike-shop", "--name", "Bike shop", "--json"))
        quotas = ("--monthly-tokens", "1000000", "--backlog", "500", "--concurrent-attempts", "50")
        self._command("quotas", "bike-shop", *quotas, "--stored-bytes", str(2**30))
        self.workspace_id = created["id"]
        self.api = api = Api(created["api_key"], deployment.address)
        self.customers = itertools.count(1001)
        self.sent = Counter()  # The number of messages, by bot id.

        base = api.create("/knowledge-bases", name="Shop policies")["id"]
        for title, text in DOCUMENTS.items():
            api.add_document(base, text, title=title)
        eventually(lambda: all(each["status"] == "ready" for each in api.documents(base)))
        self.pipeline_settings = {
            "runner": "agent",
            "provider": api.new_provider(model),
            "model": "local-8b",
            "knowledge_bases": [base],
            "tools": ["search_knowledge", "write_file", "request_human"],
            "tools_needing_approval": ["write_file"],
        }
        self.support = self._add_bot("Support", "Help desk")
        self.workshop = self._add_bot("Workshop", "Repair desk")
        self.orders = self._add_bot("Orders", "Order desk", callback_url=callback.url)
        callback.secrets.append(self.orders["signing_secret"])

    def _command(self, *arguments):
        result = self.deployment.run("workspace", *arguments)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def _add_bot(self, name, pipeline_name, **config):
        pipeline = self.api.create("/pipelines", name=pipeline_name, **self.pipeline_settings)["id"]
        return self.api.create("/bots", name=name, adapter="http", pipeline=pipeline, config=config)

    def ask(self, bot, text, customer=None, **sender):
        self.sent[bot["id"]] += 1
        customer = str(customer or next(self.customers))
        body = {
            "chat": {"type": "person", "id": customer},
            "sender": {"id": customer, "name": f"Customer {customer}", **sender},
            "text": text,
        }
        return self.api.expect(202, "POST", f"/bots/{bot['id']}/messages", body)

    def wait_until_finished(self, accepted):
        eventually(lambda: self.api.get(attempt_path(accepted))["finished_at"], 120)

    def add_history(self):
        """Run a day's traffic, one hour at a time."""
        rng, questions = random.Random(0), itertools.cycle(QUESTIONS)
        bots = itertools.cycle([self.support, self.orders, self.support, self.workshop])
        with self.deployment.database("postgres") as database:
            (first_hour,) = database.execute("SELECT date_trunc('hour', now(), 'UTC')").fetchone()
            for hours_ago in reversed(range(24)):
                count = TRAFFIC[(first_hour.astimezone(UTC).hour - hours_ago) % 24]
                for _ in range(MODEL_FAILURES.get(hours_ago, 0)):
                    self.model.script.append(model_error(400, "The model is not loaded."))
                    self.wait_until_finished(self.ask(self.support, next(questions)))
                self.model.script.extend(
                    model_reply(
                        delay(rng.triangular(0.6, 2.4, 0.8)),
                        "Thank you for asking. Here is what I found.",
                        tokens_in=rng.randint(500, 1100),
                        tokens_out=rng.randint(80, 260),
                    )
                    for _ in range(count)
                )
                for accepted in [self.ask(next(bots), next(questions)) for _ in range(count)]:
                    self.wait_until_finished(accepted)
                database.execute(
                    "UPDATE chat_activity SET hour = hour - make_interval(hours => %s)"
                    " WHERE hour >= %s",
                    [hours_ago, first_hour],
                )

    def add_failing_delivery(self):
        """Return the id of a message whose reply the bot's callback keeps rejecting."""
        eventually(lambda: len(self.callback.taken) == self.sent[self.orders["id"]])
        pipeline = f"/pipelines/{self.orders['pipeline']}"
        self.api.change(pipeline, aggregation={"enabled": True, "delay": 1.5})
        self.callback.default = status(503)
        self.model.script += [
            model_reply(delay(0.4), call("search_knowledge", query="return helmet")),
            model_reply(delay(0.7), "Yes. Bring it back unused within 30 days, with the receipt."),
        ]
        tries, customer = len(self.callback.tries), next(self.customers)
        self.ask(self.orders, "My helmet is too small", customer)
        accepted = self.ask(self.orders, "Can I return it?", customer)
        eventually(lambda: len(self.callback.tries) >= tries + 3, 120)
        return accepted["message_id"]

    def add_pending_approval(self):
        booking = call("write_file", path="booking.txt", content="Puncture repair, Friday")
        self.model.script.append(model_reply(booking))
        self.ask(self.workshop, "Book a repair for Friday")
        eventually(lambda: self.api.all("/approvals"))

    def add_waiting_sessions(self):
        for question, reason, seconds in WAITING:
            self.model.script.append(model_reply(call("request_human", reason=reason)))
            accepted = self.ask(self.support, question)
            self.wait_until_finished(accepted)
            with self.deployment.database("postgres") as database:
                database.execute(
                    "UPDATE chat_session SET waiting_since = now() - make_interval(secs => %s)"
                    " WHERE id = %s",
                    [seconds, accepted["session_id"]],
                )

    def add_session_to_answer(self):
        """Return the id of a waiting session whose contact has attributes."""
        reason = "The motor cuts out; may be a warranty case"
        self.model.script.append(model_reply(call("request_human", reason=reason)))
        attributes = {"plan": "Standard service", "bike": "City e-bike", "last_order": "4302"}
        accepted = self.ask(self.support, "My e-bike's motor cuts out", attributes=attributes)
        self.wait_until_finished(accepted)
        return accepted["session_id"]

    def add_streaming_session(self):
        """Return the id of a session whose second reply has stopped in mid-stream."""
        session = self.api.create("/sessions", pipeline=self.support["pipeline"])["id"]
        self.model.script += [
            model_reply(call("search_knowledge", query="service plans")),
            model_reply(SERVICE_REPLY),
            model_reply("Yes. Bring the bike in **before 10:00**, and it will be ready by", Gate()),
        ]
        self.wait_until_finished(self.api.send(session, "Which service do I need?"))
        self.api.send(session, "Can you do it on the same day?")
        return session


def without_auto_refresh(route):
    response = route.fetch()
    route.fulfill(
        response=response, body=re.sub(r'<meta http-equiv="refresh".*?>', "", response.text())
    )


def save(page, path, content=None):
    """Save a screenshot. If `content` is a selector, the window ends just below that element."""
    page.evaluate("document.fonts.ready")
    if content:
        box = page.locator(content).bounding_box()
        page.set_viewport_size({"width": WIDTH, "height": round(box["y"] + box["height"]) + 20})
    page.screenshot(path=path, animations="disabled")
    print(f"Saved {path}", file=sys.stderr)


def answer_at_the_desk(page, shop):
    """Take a session over, leave a note and reply with buttons, while others wait."""
    shop.add_waiting_sessions()
    page.set_viewport_size({"width": DESK_WIDTH, "height": 800})
    page.goto(f"/admin/console/?session={shop.add_session_to_answer()}")
    page.locator("#queues").get_by_text("Waiting").click()
    page.locator("#takeover").click()
    expect(page.locator("#handler")).to_have_text("Assigned to you")
    page.get_by_role("button", name="Private note").click()
    page.keyboard.type("Bought in March, so it is under warranty. Check the speed sensor first.\n")
    expect(page.locator(".private-note")).to_be_visible()
    page.get_by_role("button", name="Reply", exact=True).click()
    page.get_by_label("Edit buttons").click()
    page.locator("#button-lines").fill("Tuesday morning\nThursday afternoon")
    page.get_by_role("button", name="Save").click()
    send(page, "The warranty covers that. When can you bring the bike in?")
    expect(page.locator(".turn .offered")).to_be_visible()
    expect(page.locator("#session-list a")).to_have_count(len(WAITING))
    expect(page.locator("#contact")).to_contain_text("City e-bike")
    page.mouse.move(0, 0)


def take_screenshots(browser, shop, folder, only_console):
    if not only_console:
        shop.add_history()
        message_id = shop.add_failing_delivery()
    shop.add_pending_approval()
    session_id = shop.add_streaming_session()

    viewport = {"width": WIDTH, "height": 800}
    context = chromium.log_in(
        browser, shop.deployment, viewport=viewport, locale="en-GB", timezone_id="UTC"
    )
    page = context.new_page()
    page.goto(f"/admin/tenants/workspace/{shop.workspace_id}/enter/")

    page.goto(f"/admin/console/?session={session_id}")
    expect(page.locator('#connection[data-state="live"]')).to_be_visible()
    expect(page.locator(".reply").last).to_contain_text("will be ready")
    expect(page.locator("#session-list [aria-current]")).to_be_visible()
    page.locator(".steps").evaluate("(details) => (details.open = true)")
    save(page, folder / "console.png")

    answer_at_the_desk(page, shop)
    save(page, folder / "desk.png")
    if only_console:
        return

    page.set_viewport_size(viewport)
    page.goto("/admin/")
    page.wait_for_function("Object.keys(Chart.instances).length > 0")
    save(page, folder / "dashboard.png", ".mr-page")

    page.route("**/admin/trace/**", without_auto_refresh)
    page.goto(f"/admin/trace/{message_id}/")
    expect(page.locator(".mr-failed")).to_be_visible()
    save(page, folder / "trace.png", ".mr-page")


def main():
    parser = argparse.ArgumentParser(prog="make screenshots", description=__doc__)
    parser.add_argument("--output", type=Path, default=IMAGES, help="the folder for the images")
    parser.add_argument(
        "--only-console", action="store_true", help="take only the console and the desk (quick)"
    )
    options = parser.parse_args()
    executable = chromium.find_executable() or sys.exit(chromium.NOT_FOUND)
    expect.set_options(timeout=30_000)
    if not options.only_console:
        print("Running a day's traffic. This takes a few minutes.", file=sys.stderr)
    with (
        redirect_stdout(io.StringIO()),  # A deployment prints its whole log when it stops.
        ModelServer() as model,
        CallbackServer() as callback,
        Deployment() as deployment,
        sync_playwright() as playwright,
    ):
        browser = playwright.chromium.launch(executable_path=executable, args=chromium.FLAGS)
        take_screenshots(
            browser, Shop(deployment, model, callback), options.output, options.only_console
        )


if __name__ == "__main__":
    main()
