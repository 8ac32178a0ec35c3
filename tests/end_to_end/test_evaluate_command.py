"""`manyroom evaluate` as CI runs it, against the real processes."""

import json

from tests.support.servers import streams


def test_the_exit_status_says_whether_a_change_passes(deployment, model, tmp_path):
    api = deployment.new_workspace()
    stages = [{"name": "rate_limit"}, {"name": "access", "allow_senders": ["kim"]}]
    pipeline = api.new_pipeline(model, stages=stages)
    set_id = api.create("/test-sets", name="Basics", pipeline=pipeline["id"])["id"]
    checks = [{"type": "contains", "value": "price"}]
    api.create(f"/test-sets/{set_id}/cases", question="Price?", checks=checks)
    passed = deployment.run("evaluate", api.slug, "basics")
    assert (passed.returncode, "1 passed" in passed.stdout) == (0, True), passed

    model.script.append(streams("No idea."))
    (changes := tmp_path / "changes.json").write_text(json.dumps({"system_prompt": "Bad."}))
    failed = deployment.run("evaluate", api.slug, "basics", "--changes", str(changes))
    assert (failed.returncode, "FAILED case 1: Price?" in failed.stdout) == (1, True), failed
    assert model.prompts[1][0] == ("system", "Bad.")
