"""The client's Stop, against a real server whose answers the test holds back."""

import pytest

from tests.support.servers import Gate, streams


@pytest.fixture
def gate(model):
    gate = Gate()
    model.script.append(streams("So far", gate, " and the rest"))
    return gate


@pytest.fixture
def tab(visit, gate):
    """In the middle of a reply."""
    tab = visit.tab().connect()
    tab.attempt = tab.run("live.send('first')")["attempt_id"]
    tab.until_draft("So far")
    return tab


def test_with_no_active_attempt_stop_sends_nothing(visit):
    tab = visit.tab().connect()
    assert tab.run("live.stop()") == "idle"
    tab.run("live.send('hi')")
    tab.until("live.messages.size === 2 && !live.busy")
    assert tab.run("live.stop()") == "idle"
    assert (visit.posts_to("/cancel"), tab.run("notices")) == ([], [])


def test_a_granted_stop_stays_busy_until_the_terminal_event(visit, tab):
    tab.hold_frames()
    assert tab.run("live.stop()") == "stopping"
    assert len(visit.posts_to(f"{visit.path}/attempts/{tab.attempt}/cancel")) == 1
    tab.until_here(lambda: any("attempt.cancelled" in frame for frame in tab.held))
    assert tab.run("[live.activeAttemptId, live.turns[0].draft]") == [tab.attempt, "So far"]

    tab.release_frames()
    tab.until("!live.busy")
    [turn] = tab.run("live.turns")
    assert (turn["attempt"]["status"], turn["draft"]) == ("cancelled", "")
    assert (turn["messages"][1]["text"], turn["messages"][1]["partial"]) == ("So far", True)
    assert tab.run("notices") == []


def test_a_stop_that_comes_too_late_clears_busy_and_says_so(visit, tab, gate):
    tab.hold_frames()
    gate.open()
    visit.wait_until_idle()
    assert tab.run("live.busy")
    assert tab.run("live.stop()") == "ended"
    assert tab.run("[live.busy, notices]") == [False, ["That reply was no longer active."]]

    tab.release_frames()
    tab.until("live.turns[0].attempt.status === 'completed'")
    assert tab.transcript == [["first", "So far and the rest"]]


def test_a_stop_lost_on_the_network_keeps_the_attempt_active(tab, gate):
    tab.page.route("**/cancel", lambda route: route.abort())
    assert tab.run("live.stop()") == "failed"
    assert tab.run("[live.activeAttemptId, notices]") == [tab.attempt, []]

    gate.open()
    tab.until("!live.busy")
    assert tab.transcript == [["first", "So far and the rest"]]


@pytest.mark.parametrize("granted", [False, True])
def test_a_late_answer_to_stop_leaves_a_newer_attempt_alone(visit, model, tab, gate, granted):
    middle, end = Gate(), Gate()
    model.script.append(streams("New", middle, " text", end))
    held = tab.hold_requests("**/cancel")
    tab.run("void (window.stopping = live.stop())")
    [route] = tab.until_here(lambda: held)
    if not granted:
        gate.open()
        visit.wait_until_idle()
    answer = route.fetch()
    assert answer.json() == {"cancelled": granted, "attempt_id": tab.attempt}
    visit.wait_until_idle()
    newer = visit.say("second")["attempt_id"]
    tab.until_draft("New")

    route.fulfill(response=answer)
    assert tab.run("stopping") == "superseded"
    assert tab.run("[live.activeAttemptId, live.turns[1].draft, notices]") == [newer, "New", []]
    middle.open()
    tab.until_draft("New text")
    end.open()
