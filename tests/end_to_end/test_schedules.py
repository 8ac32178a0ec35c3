"""Schedules fire exactly once in a real deployment."""

from datetime import UTC, datetime, timedelta

from tests.end_to_end.test_moves import worker_for
from tests.support.api import Api
from tests.support.waiting import eventually

COUNT = 30


def test_each_fires_once_despite_a_kill_a_move_and_two_schedulers(deployment, callback):
    control = Api(deployment.run("operator_key", "Test").stdout.strip(), deployment.address)
    key = control.create("/operator/workspaces", slug="scheduling")["api_key"]
    api, second_scheduler = Api(key, deployment.address), deployment.spawn("scheduler")
    bot, prompts = api.new_bot(callback=callback), [f"p{number}" for number in range(COUNT)]

    def move_to(cell):
        control.expect(200, "POST", "/operator/workspaces/scheduling/move", {"cell": cell})

    def fired():
        return sum(len(each["runs"]) for each in api.all("/schedules"))

    def plan(prompts):
        for prompt in prompts:
            soon, chat = datetime.now(UTC) + timedelta(seconds=2), {"type": "person", "id": prompt}
            api.create("/schedules", bot=bot["id"], chat=chat, prompt=prompt, run_at=str(soon))

    try:
        with worker_for(deployment, "later"):
            plan(prompts[: COUNT // 2])
            eventually(fired, 60)
            deployment.kill_and_await("worker", "scheduler")
            eventually(lambda: ("later", 1, 0) in control.cells(), 60)
            plan(prompts[COUNT // 2 :])
            eventually(lambda: fired() > COUNT // 2, 60)
            move_to("later")
            eventually(lambda: len(set(callback.texts)) == COUNT, 60)
            move_to("default")
    finally:
        second_scheduler.terminate()
        second_scheduler.wait(60)

    for each in api.all("/schedules"):
        assert (each["status"], [run["outcome"] for run in each["runs"]]) == (
            "finished",
            ["replied"],
        )
        assert api.replies(each["session_id"]) == [each["prompt"]]
    assert len(set(callback.tries)) == COUNT
