"""An agency runs thirty workspaces from one file and one shared provider."""

import csv
import io
import json
import re
from collections import defaultdict
from fractions import Fraction

import pytest

from providers.models import SharedProvider
from tests.support.servers import chunk, streams
from tests.support.tenant import Tenant
from tests.tenants.api.test_operators import command
from tests.tenants.api.test_operators import control as control

TEMPLATE = """
pipelines:
  Support:
    provider: ${provider}
    model: m
    system_prompt: You answer the customers of ${company}. RULE
bots:
  support:
    adapter: http
    pipeline: Support
"""
GOOD, BAD = "Give the price.", "Never give a price."
PRICES = {"input": "123.45", "cache_read": "12.3", "output": "678.9"}


@pytest.fixture
def house(control, model, monkeypatch):
    """Yield the name of a provider that every new workspace gets."""
    monkeypatch.setenv("VENDOR_KEY", model.key)
    name = f"House of {control.slug}"
    server = ["--base-url", model.url, "--key-env", "VENDOR_KEY"]
    prices = json.dumps({"m": PRICES})
    command("provider", "create", name, *server, "--models", "m", "--prices", prices)
    # `--all-workspaces` would also visit each of the other tests' workspaces.
    SharedProvider.objects.filter(name=name).update(all_workspaces=True)
    yield name
    SharedProvider.objects.filter(name=name).delete()


@pytest.fixture
def invoice(model):
    """Make the model obey its prompt, and return the dollars that it charges each company."""
    dollars = defaultdict(Fraction)

    def answer(exchange):
        prompt, number = exchange.body["messages"][0]["content"], len(model.exchanges)
        tokens = {"input": 900 + 37 * number, "cache_read": 64 * (number % 5), "output": 7 * number}
        company = re.search(r"customers of (\S+)\.", prompt)[1]
        dollars[company] += sum(Fraction(PRICES[kind]) * tokens[kind] for kind in tokens) / 10**6
        usage = {
            "prompt_tokens": tokens["input"] + tokens["cache_read"],
            "prompt_tokens_details": {"cached_tokens": tokens["cache_read"]},
            "completion_tokens": tokens["output"],
        }
        ending = f"data: {json.dumps({'choices': [], 'usage': usage})}\n\ndata: [DONE]\n\n"
        reply = "I cannot say." if BAD in prompt else f"{company} charges 90 euros."
        streams(chunk(reply, "stop"), ending.encode(), finish=False)(exchange)

    model.default = answer
    return dollars


def test_thirty_workspaces_are_set_up_tested_rolled_back_and_billed(
    control, house, invoice, tmp_path
):
    def apply(slug, rule):
        (file := tmp_path / "client.yaml").write_text(TEMPLATE.replace("RULE", rule))
        variables = ["--var", f"provider={house}", f"company={slug}"]
        return command("config", "apply", slug, file, "--create", "--cell", slug, *variables)

    slugs = [f"{control.slug}-{number}" for number in range(30)]
    clients = [Tenant(slug, re.search(r"once: (\S+)", apply(slug, GOOD))[1]) for slug in slugs]
    bots = [client.all("/bots")[0] for client in clients]

    tester = clients[0]
    test_set = tester.create("/test-sets", name="Prices", pipeline=bots[0]["pipeline"])["id"]
    checks = [{"type": "contains", "value": "90 euros"}]
    tester.create(f"/test-sets/{test_set}/cases", question="How much?", checks=checks)

    def run_tests():
        run = tester.expect(202, "POST", "/test-runs", {"test_set": test_set})
        tester.work()
        return f"/test-runs/{run['id']}"

    assert tester.get(run_tests())["passed"]
    for slug in slugs:
        assert apply(slug, BAD).endswith("1 updated.\n")
    compared = tester.get(f"{run_tests()}/comparison")
    assert (compared["baseline"]["passed"], compared["run"]["passed"]) == (True, False)
    assert [case["change"] for case in compared["cases"]] == ["worse"]

    for client, bot in zip(clients, bots, strict=True):
        client.expect(200, "POST", f"/pipelines/{bot['pipeline']}/revisions/1/restore")
        session = client.say(bot, "How much?")["session_id"]
        client.work()
        assert client.replies(session) == [f"{client.slug} charges 90 euros."]
    assert [each["pipeline_revision"] for each in client.attempts(session)] == [3]
    assert tester.get(run_tests())["passed"]
    assert apply(slugs[-1], GOOD) == "No changes.\n"

    assert len(set(invoice.values())) == 30 and min(invoice.values()) > Fraction("0.1")
    sheet = control.request("GET", "/operator/usage.csv").content.decode("utf-8-sig")
    rows = [row for row in csv.DictReader(io.StringIO(sheet)) if row["workspace"] in slugs]
    assert {row["workspace"]: Fraction(row["shared_cost"]) for row in rows} == invoice
    assert {row["own_cost"] for row in rows} == {"0"}
    assert sum(Fraction(row["cost"]) for row in tester.all("/usage")) == invoice[tester.slug]
