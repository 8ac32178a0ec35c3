"""The request queue absorbs a burst, sheds a lasting overload, and serves callers in turn."""

import asyncio
from types import SimpleNamespace

import pytest

from tenants.errors import Overloaded
from tenants.lib.web import request_queue
from tenants.lib.web.request_queue import Caller, RequestQueue

LOUD, QUIET, CANCEL = Caller("loud"), Caller("quiet"), Caller("loud", is_essential=True)


class Requests:
    """A queue with one slot, which is taken, on a clock that only the test moves."""

    def __init__(self, runner):
        self.now, self.outcomes, self.tasks, self._runner = 0, [], [], runner
        self.queue = RequestQueue(1, 1)

    async def _request(self, caller):
        try:
            await self.queue.acquire(caller)
            self.outcomes.append(caller)
        except Overloaded:
            self.outcomes.append("refused")

    def step(self, seconds=0, arrive=(), release=None):
        """Move the clock and apply the changes. Return the requests that were answered."""

        async def run():
            self.now += seconds
            self.tasks += [asyncio.create_task(self._request(caller)) for caller in arrive]
            if release:
                self.queue.release(release)
            await asyncio.sleep(0)
            self.queue.shed(self.now)
            await asyncio.sleep(0)

        self.outcomes = []
        self._runner.run(run())
        return self.outcomes


@pytest.fixture
def requests(settings, monkeypatch):
    settings.REQUEST_BURST = 3
    with asyncio.Runner() as runner:
        requests = Requests(runner)
        monkeypatch.setattr(request_queue, "time", SimpleNamespace(monotonic=lambda: requests.now))
        assert requests.step(arrive=[LOUD]) == [LOUD]
        yield requests


def test_a_burst_waits_however_slowly_it_arrives_until_the_longest_wait(requests):
    assert [requests.step(5, [LOUD]) for _ in range(3)] == [[], [], []]
    assert requests.step(50) == ["refused"]
    assert requests.step(release=LOUD) == [LOUD]


def test_a_larger_burst_waits_if_it_has_stopped_and_only_its_excess_is_refused(requests):
    assert requests.step(arrive=[LOUD] * 13 + [QUIET]) == ["refused"]
    assert requests.step(10) == []


def test_a_lasting_overload_is_shed_until_it_ends_but_essential_requests_are_not(requests):
    assert requests.step(arrive=[CANCEL, LOUD, LOUD, LOUD]) == []
    assert requests.step(1, [LOUD]) == ["refused"] * 3
    assert requests.step(1) == ["refused"]
    assert requests.step(4, [LOUD]) == requests.step(10) == []
    assert requests.step(release=LOUD) == [CANCEL]


def test_callers_take_turns_and_a_cancelled_request_keeps_no_slot(requests):
    requests.step(arrive=[LOUD, LOUD, LOUD, QUIET])
    requests.tasks[1].cancel()
    assert requests.step(release=LOUD) == [QUIET]
    assert requests.step(release=QUIET) == requests.step(release=LOUD) == [LOUD]
    assert (requests.step(release=LOUD, arrive=[QUIET]), requests.queue.waiting) == ([QUIET], 0)
