"""The JavaScript client keeps a correct transcript, whatever happens to its connection."""

from playwright.sync_api import expect

from tests.support.manual import example
from tests.support.servers import Gate, call, hang_up, streams


def test_two_tabs_both_get_the_whole_reply(visit, model):
    gate = Gate()
    model.script.append(streams("One 😀", gate, " two"))
    early = visit.tab().connect()
    early.run("live.send('hi')")
    early.until_draft("One 😀")
    late = visit.tab().connect()
    late.until_draft("One 😀")
    assert late.run("live.busy")
    gate.open()
    for tab in (early, late):
        tab.until("!live.busy")
        assert tab.transcript == [["hi", "One 😀 two"]]


def test_a_reconnect_in_mid_stream_ends_with_the_exact_text(visit, model):
    lost, after, end = Gate(), Gate(), Gate()
    model.script.append(streams("😀 é 𝄞", lost, " 👩‍🔬 lost", after, " 🎉 found", end))
    tab = visit.tab().connect()
    visit.say("hi")
    tab.until_draft("😀 é 𝄞")
    tab.hold_frames()
    lost.open()
    tab.poll(lambda: any("lost" in frame for frame in tab.held))
    cursor = visit.api.get(visit.path)["last_seq"]
    tab.disconnect()
    tab.until_draft("😀 é 𝄞 👩‍🔬 lost")
    assert f"after={cursor}&" in tab.sockets[1].url
    after.open()
    tab.until_draft("😀 é 𝄞 👩‍🔬 lost 🎉 found")

    # This server only appends within a connection, but the protocol lets a delta overwrite.
    attempt = tab.run("live.activeAttemptId")
    data = f'{{"attempt_id": "{attempt}", "offset": 5, "text": "!"}}'
    tab.sockets[1].send(f'{{"type": "attempt.delta", "data": {data}}}')
    tab.until_draft("😀 é 𝄞!")
    end.open()
    tab.until("!live.busy")
    assert tab.transcript == [["hi", "😀 é 𝄞 👩‍🔬 lost 🎉 found"]]


def test_a_silent_connection_is_replaced(visit):
    tab = visit.tab().connect(silenceMs=1000)
    tab.hold_frames()
    tab.poll(lambda: len(tab.sockets) > 1)


def test_a_restart_discards_the_streamed_text(visit, model):
    broken, second = Gate(), Gate()
    model.script.extend([streams("False start", broken, hang_up), streams(second, "Better")])
    tab = visit.tab().connect()
    visit.say("hi")
    tab.until_draft("False start")
    broken.open()
    tab.until("live.turns[0].attempt.steps.length === 1")
    assert tab.run("live.turns[0].draft") == ""
    second.open()


def test_a_reset_takes_a_new_snapshot(visit):
    tab = visit.tab()

    def with_invalid_cursor(route):
        route.fulfill(json={**route.fetch().json(), "last_seq": 999, "title": "Stale"})

    tab.page.route(f"**{visit.path}", with_invalid_cursor, times=1)
    tab.start().poll(lambda: len(tab.sockets) == 2)
    assert ["after=999&" in socket.url for socket in tab.sockets] == [True, False]
    assert tab.run("live.session.title") == ""
    visit.say("hi")
    tab.until("live.messages.size === 2")


def test_pages_that_are_newer_than_the_cursor_cause_no_duplicates(visit):
    to_delete = visit.say("doomed")["attempt_id"]
    visit.wait_until_idle()
    tab = visit.tab()
    held = tab.hold_requests(f"**{visit.path}")
    [route] = tab.start().poll(lambda: held)
    early = route.fetch()
    visit.say("kept")
    visit.wait_until_idle()
    visit.api.expect(204, "DELETE", f"{visit.path}/attempts/{to_delete}")
    route.fulfill(response=early)

    fresh = visit.api.get(visit.path)
    tab.until(f"live.session?.last_seq === {fresh['last_seq']}")
    assert tab.run("live.session") == {**fresh, "active_at": early.json()["active_at"]}
    assert tab.run("live.turns.flatMap((turn) => turn.messages)") == visit.api.messages(fresh["id"])
    assert tab.run("[...live.attempts.values()]") == visit.api.attempts(fresh["id"])


def test_an_older_page_does_not_restore_messages_deleted_while_it_loaded(visit):
    attempts = []
    for text in "abc":
        attempts.append(visit.say(text)["attempt_id"])
        visit.wait_until_idle()
    tab = visit.tab().connect(pageSize=2)
    assert tab.transcript == [["c", "Re: c"]]
    held = tab.hold_requests("**/messages?*")
    tab.run("void (window.loading = live.loadOlder())")
    [route] = tab.poll(lambda: held)
    stale = route.fetch()
    tab.run("(id) => live.deleteAttempt(id)", attempts[1])
    tab.until("live.session.message_count === 4")
    route.fulfill(response=stale)
    tab.run("loading.then(() => live.loadOlder())")
    assert tab.transcript == [["a", "Re: a"], ["c", "Re: c"]]
    assert not tab.run("live.hasOlder")


def test_a_send_whose_response_is_lost_is_stored_once(visit):
    tab = visit.tab().connect()
    tab.page.route("**/messages", lambda route: route.fetch() and route.abort(), times=1)
    assert tab.run("live.send('once')")["duplicate"]
    assert visit.api.wait_for_replies(visit.session, 1) == ["Re: once"]
    assert visit.api.get(visit.path)["message_count"] == 2


def test_a_refused_send_waits_for_as_long_as_the_server_asks(visit):
    tab = visit.tab().connect()
    refusal = {"status": 503, "headers": {"Retry-After": "600"}, "json": {}}
    tab.page.route("**/messages", lambda route: route.fulfill(**refusal), times=1)
    longest_wait = tab.run("""async () => {
        const waits = [], original = window.setTimeout;
        window.setTimeout = (run, ms) => (waits.push(ms), original(run, ms < 600_000 ? ms : 0));
        await live.send("later");
        return Math.max(...waits);
    }""")
    assert longest_wait >= 600_000
    assert visit.api.wait_for_replies(visit.session, 1) == ["Re: later"]


def test_a_key_connects_with_new_tickets_until_it_is_revoked(anonymous_visit):
    visit = anonymous_visit
    key = visit.api.create("/keys", name="Browser")
    tab = visit.tab().connect(key=key["api_key"])
    tab.disconnect()
    tab.run("""async () => {
        window.stored = await client.upload(new File(["bytes"], "notes.txt"));
        await live.send("hi", { attachments: [stored] });
    }""")
    tab.until("live.messages.size === 2")
    assert tab.run("client.download(stored.id).then((blob) => blob.text())") == "bytes"
    assert len(visit.posts_to("/tickets")) == len(tab.sockets) == 2
    assert not any(key["api_key"] in each.url for each in [*tab.sockets, *visit.requests])

    visit.api.expect(204, "DELETE", f"/keys/{key['id']}")
    tab.until("live.connection === 'closed'")
    assert (tab.run("live.error.status"), len(tab.sockets)) == (401, 2)


def test_a_rejected_handshake_gets_its_error_from_the_rest_api(visit):
    tab = visit.tab().connect()
    tab.page.route_web_socket("**/ws/**", lambda socket: socket.close(code=1002, reason="refused"))
    tab.disconnect()
    visit.api.expect(204, "DELETE", visit.path)
    tab.until("live.connection === 'closed'")
    assert tab.run("[live.error.status, live.error.code]") == [404, "not_found"]


def test_the_manuals_example_shows_a_reply(visit):
    page = visit.new_page()
    page.goto("/healthz")
    page.set_content('<pre id="output"></pre><button id="stopButton"></button>')
    names = f"const csrfToken = document.cookie.split('=')[1], pipelineId = '{visit.pipeline}';\n"
    page.add_script_tag(
        type="module", content=names + example("reference/client.md", "new Manyroom")
    )
    expect(page.locator("#output")).to_have_text("Hello!\nRe: Hello!")
    expect(page.locator("#stopButton")).to_be_hidden()


def test_the_client_exports_its_documented_names(visit):
    tab = visit.tab()
    exports = tab.run("import('/static/manyroom/client.js').then(Object.keys)")
    assert exports == ["LiveSession", "Manyroom", "ManyroomError", "newId"]
    describe = """async (status) => {
        const { ManyroomError } = await import("/static/manyroom/client.js");
        const error = new ManyroomError(status, { code: "c", message: "m", field: "f" });
        return [error.retryable, error.passing, error.details];
    }"""
    assert tab.run(describe, 503) == [True, True, {"field": "f"}]
    assert tab.run(describe, 400) == [False, False, {"field": "f"}]


def test_a_button_is_pressed_by_the_client_and_by_a_websocket_frame(visit, model):
    visit.api.change(f"/pipelines/{visit.pipeline}", tools=["offer_buttons"])
    offer = streams(call("offer_buttons", buttons=[{"label": "Yes"}, {"label": "No"}]))
    model.script.extend([offer, streams("Sure?"), offer, streams("Really?")])
    tab = visit.tab().connect()

    def buttons_of_turn(number):
        tab.until(f"live.turns[{number - 1}]?.messages.length === 2 && !live.busy")
        return tab.run("live.turns.at(-1).messages.at(-1).segments.at(-1).buttons")

    visit.say("hi")
    yes, no = buttons_of_turn(1)
    assert tab.run("button => live.press(button)", yes)["duplicate"] is False
    assert tab.run("button => live.press(button).catch(e => e.code)", no) == "stale_button"
    frame = {"type": "message.send", "data": {"button_token": buttons_of_turn(2)[1]["token"]}}
    send = """async (frame) => {
      const socket = new WebSocket(await client.socketUrl(live.id, 0));
      socket.onopen = () => socket.send(JSON.stringify(frame));
    }"""
    tab.run(send, frame)
    tab.until("live.turns[2]?.messages.length === 2")
    assert tab.transcript == [["hi", "Sure?"], ["Yes", "Really?"], ["No", "Re: No"]]
