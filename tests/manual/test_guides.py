"""Run every command block of the guides in bash, against a real `manyroom serve`."""

import json
import os
import re
import shlex
import shutil
import subprocess
from contextlib import contextmanager

import pytest
import requests

from config.runtime.data_dir import DataDir
from tests.support.database_template import copy_migrated_database
from tests.support.deployment import Deployment
from tests.support.manual import ROOT, example, examples
from tests.support.networks.rigs.telegram import PERSON, TelegramPollingRig
from tests.support.servers import model_error, status, streams
from tests.support.waiting import eventually

pytestmark = pytest.mark.skipif(
    not (os.environ.get("CI") or (shutil.which("curl") and shutil.which("jq"))),
    reason="curl or jq is not installed",
)

START = "getting-started.md"
NOT_RUN = {
    (START, "make run"): "It installs packages. .ci/first-start runs the same two steps.",
    ("guides/ollama.md", "ollama pull"): "It needs Ollama, and downloads a model of 2 GB.",
    ("guides/upgrading.md", "git pull"): "It changes the checkout and installs packages.",
}
NEVER_CONTACTED = {"https://chat.example.com", "https://shop.example.com"}


class Terminal:
    """Runs a guide's blocks. Variables and functions last from one block to the next."""

    def __init__(self, deployment, *stand_ins):
        self.deployment, self.stand_ins = deployment, stand_ins
        self.placeholders = {}
        self._state = deployment.root / f"terminal-{os.urandom(4).hex()}.sh"
        self._state.write_text(f'manyroom() {{ {shlex.join(deployment.command)} "$@"; }}\n')
        self._page, self._blocks_run = START, set()

    @contextmanager
    def following(self, page):
        """On exit, check that every block of the page was run, or is listed in NOT_RUN."""
        self._page = page
        yield
        listed = {example(page, words) for each, words in NOT_RUN if each == page}
        assert {text for _, text in examples(f"docs/{page}")} - self._blocks_run == listed

    def run(self, words, page=None, typed=""):
        """Run the block that contains these words, and return its standard output."""
        save = f"{{ export -p; declare -f; }} > {self._state}"
        result = subprocess.run(
            ["bash", "-c", f"{self._script(words, page)}\n{save}"],
            env=self.deployment.environment,
            cwd=self.deployment.root,
            input=typed,
            capture_output=True,
            text=True,
            start_new_session=True,  # Without a terminal, a password prompt reads `typed`.
        )
        assert result.returncode == 0, result
        return result.stdout

    def json(self, words):
        return json.loads(self.run(words))

    def serve(self, words):
        """Start the deployment with this block, on the deployment's own port."""
        self.deployment.stop()
        command = self.deployment.command
        script = self._script(words).replace("manyroom serve", f'exec {shlex.join(command)} "$@"')
        self.deployment.command = ["bash", "-c", script, "bash"]
        self.deployment.start()
        self.deployment.command = command

    def set_up(self):
        """Define `api`, as the guides tell the reader to."""
        return self.run("KEY=$(jq", START)

    def _script(self, words, page=None):
        block = example(page or self._page, words)
        self._blocks_run.add(block)
        ours = {"~/.local/share/manyroom": str(self.deployment.data_dir)}
        if address := getattr(self.deployment, "address", None):
            ours["http://127.0.0.1:8000"] = address
        for placeholder, value in (ours | self.placeholders).items():
            block = block.replace(placeholder, value)
        allowed = {address, *(server.address for server in self.stand_ins), *NEVER_CONTACTED}
        assert set(re.findall(r"https?://[\w.:-]+", block)) <= allowed, block
        return f"set -aeo pipefail\nsource {self._state}\n{block}"


class StoppedDeployment(Deployment):
    """A deployment with a migrated database, which the guide's own command starts."""

    def __enter__(self):
        with (data_dir := DataDir(self.data_dir)).locked():
            copy_migrated_database(data_dir)
        return self


def test_every_guide_has_a_test():
    followed = re.findall(r'following\("guides/(.+)"\)', (ROOT / __file__).read_text())
    assert set(followed) == {page.name for page in (ROOT / "docs" / "guides").iterdir()}


@pytest.fixture
def terminal(deployment, model):
    """A reader who has followed Getting started, and whose objects are deleted afterwards."""
    api, routes = deployment.api, ("/bots", "/pipelines", "/knowledge-bases", "/providers")
    before = {each["id"] for route in routes for each in api.all(route)}
    terminal = Terminal(deployment, model)
    assert terminal.set_up().splitlines()[0] == "first-bot"
    terminal.placeholders |= {"https://api.openai.com/v1": model.url, "YOUR_OPENAI_KEY": model.key}
    terminal.run("PROVIDER=$(")
    yield terminal
    for route in routes:
        for each in api.all(route):
            if each["id"] not in before:
                api.expect(204, "DELETE", f"{route}/{each['id']}")


def test_getting_started_ends_with_the_models_answer(terminal, model):
    with terminal.following(START):
        accepted = terminal.json('"text": "Hello"')
        assert accepted["session_id"] and accepted["attempt_id"]
        eventually(lambda: terminal.run("(.role)") == "user: Hello\nassistant: Re: Hello\n")
    assert model.prompts == [[("system", "Answer briefly."), ("user", "Hello")]]


def test_the_support_bot_answers_a_visitor_from_the_documents(terminal, deployment, model):
    fact = "We pay a refund within 30 days."
    with terminal.following("guides/support-bot.md"):
        assert "1 indexed" in terminal.run("knowledge add")
        assert terminal.run("search?q=refund").strip() == fact
        session = terminal.json("When do I get my refund?")["session_id"]
        deployment.api.wait_for_replies(session, 1)
        assert fact in terminal.run(".results[-1].text")
        assert terminal.json("-X PATCH")["model"] == "gpt-4o-mini"
        tag = terminal.run("allowed_origins")

    script, bot = re.fullmatch(r'<script .*src="(.+\?bot=(.+))"></script>\n', tag).groups()
    model.script.append(streams("Within 30 days [1]."))
    with requests.Session() as visitor:
        visitor.trust_env, visitor.headers["Origin"] = False, "https://shop.example.com"
        assert visitor.get(script).ok
        widget = f"{deployment.address}/widget/{bot}"
        token = visitor.post(f"{widget}/visitors").json()["token"]
        visitor.headers["Authorization"] = f"Bearer {token}"
        assert visitor.post(f"{widget}/messages", json={"id": "1", "text": "A refund?"}).ok
    (session,) = deployment.api.all(f"/sessions?bot={bot}")
    (reply,) = deployment.api.wait_for_replies(session["id"], 1)
    assert reply.startswith("Within 30 days [1].") and "- [1] Refunds" in reply
    assert fact in json.dumps(model.prompts)


def test_the_telegram_bot_answers_and_then_only_allowed_senders(terminal, deployment):
    with TelegramPollingRig() as rig, terminal.following("guides/telegram.md"):
        # Without this replacement, the bot would connect to the real Telegram.
        assert '{"token": "123456:KEY"}' in example("guides/telegram.md", '"adapter"')
        config = {"token": rig.token, "api_base": rig.server.address}
        terminal.placeholders['{"token": "123456:KEY"}'] = json.dumps(config)
        terminal.stand_ins += (rig.server,)
        terminal.run('"adapter"')
        eventually(lambda: terminal.json(".connection")["status"] == "connected")
        rig.say("Hello")
        eventually(lambda: rig.sent == ["Re: Hello"])

        terminal.placeholders["YOUR_ID"] = terminal.json(".sender")["id"]
        terminal.run("allow_senders")
        rig.say("Let me in", {"id": 43, "type": "private"}, sender=PERSON | {"id": 43})
        rig.say("/help")
        eventually(lambda: len(rig.sent) == 2)
        assert "/reset" in rig.sent[1]
        bot = deployment.api.all("/bots")[-1]["id"]
        (stopped,) = deployment.api.all(f"/messages?bot={bot}&stage=access")
        assert stopped["text"] == "Let me in"
        deployment.api.change(f"/bots/{bot}", enabled=False)


@pytest.fixture
def own_deployment():
    """The doctor would report what other tests have left in the shared deployment."""
    with Deployment() as deployment:
        yield deployment


def test_a_failed_attempt_and_delivery_are_found_and_retried(own_deployment, model, callback):
    api = own_deployment.api
    terminal, bot = Terminal(own_deployment), api.new_bot(model, callback)
    terminal.placeholders["BOT_NAME"] = bot["name"]
    terminal.set_up()
    model.script.append(model_error(401))
    callback.script.extend([callback.take, status(410)])
    api.say(bot, "Hello")
    eventually(lambda: [each["status"] for each in api.all("/deliveries")] == ["delivered"])

    def first_problem():
        terminal.run("LAST=$(")
        lines = [line.split("\t") for line in terminal.run("/trace").splitlines()]
        return next((line for line in lines if line[1] != "done"), None)

    with terminal.following("guides/no-answer.md"):
        state, last = map(json.loads, terminal.run("LAST=$(").splitlines())
        assert (state["enabled"], last["text"]) == (True, "Hello")
        assert last["unanswered"]["stage"] == "runner"
        kind, state, _, detail = first_problem()
        assert (kind, state, "model_unauthorized" in detail) == ("attempt", "failed", True)

        assert terminal.json("(.attempt_id)")["attempt_id"]
        eventually(lambda: api.all("/deliveries?status=failed"))
        assert first_problem()[:2] == ["delivery", "failed"]
        terminal.run("status=failed")
        eventually(lambda: first_problem() is None)
        assert callback.texts[-1] == "Re: Hello"
        assert re.search(r"(?m)^ok +workers", terminal.run("manyroom doctor"))


@pytest.mark.timeout(300)
def test_ollama_answers_as_the_first_provider_and_then_as_an_allowed_address(model):
    model.key = ""  # A local Ollama needs no key.
    with StoppedDeployment(MANYROOM_ALLOWED_PRIVATE_NETWORKS="") as deployment:
        terminal = Terminal(deployment, model)
        terminal.placeholders["http://127.0.0.1:11434"] = model.address

        def first_bots_answer(chat):
            accepted = deployment.api.say({"id": deployment.credentials["bot"]}, "Hi", chat)
            (reply,) = deployment.api.wait_for_replies(accepted["session_id"], 1)
            echo, passages = reply.split("\n<documents>\n")  # The model repeats what it was given.
            assert 'title="First questions"' in passages
            return echo

        with terminal.following("guides/ollama.md"):
            terminal.serve("--model-url")
            terminal.set_up()
            terminal.run("context_tokens")
            api = deployment.api
            assert [each["context_tokens"] for each in api.all("/pipelines")] == [4096]
            (provider,) = api.all("/providers")
            assert (provider["name"], provider["timeout_seconds"]) == ("First provider", 300)
            assert first_bots_answer("one") == "Re: Hi"
            error = api.refusal(400, "POST", "/providers", {"name": "O", "base_url": model.url})
            assert "MANYROOM_ALLOWED_PRIVATE_NETWORKS" in error["message"]

            terminal.serve("MANYROOM_ALLOWED_PRIVATE_NETWORKS")
            assert terminal.json("/test")["ok"] is True
            assert first_bots_answer("two") == "Re: Hi"
    assert {exchange.body["model"] for exchange in model.exchanges} == {"llama3.2"}


def test_a_locked_user_logs_in_with_a_new_password(deployment):
    name, password = "forgetful", "a new and long password"
    with deployment.database() as database:
        database.execute(
            "INSERT INTO auth_user (username, password, is_superuser, is_staff, is_active,"
            " first_name, last_name, email, date_joined)"
            " VALUES (%s, '!', true, true, true, '', '', '', now())",
            [name],
        )

    def logs_in():
        with requests.Session() as browser:
            browser.trust_env, url = False, f"{deployment.address}/admin/login/"
            form = {"username": name, "password": password}
            form["csrfmiddlewaretoken"] = browser.get(url).cookies["csrftoken"]
            return browser.post(url, form, allow_redirects=False).status_code == 302

    terminal = Terminal(deployment)
    terminal.placeholders[" admin"] = f" {name}"
    assert not any(logs_in() for _ in range(5))
    with terminal.following("guides/forgotten-password.md"):
        terminal.run("changepassword", typed=f"{password}\n{password}\n")
        assert not logs_in()
        terminal.run("axes_reset_username")
    assert logs_in()


@pytest.mark.timeout(600)
def test_a_deployment_goes_to_production_and_is_upgraded_and_rolled_back():
    with StoppedDeployment() as deployment:
        terminal, root = Terminal(deployment), deployment.root
        terminal.placeholders["/srv/manyroom"] = str(root)
        with terminal.following("guides/production.md"):
            terminal.run("umask")
            assert (root / "settings.env").stat().st_mode & 0o777 == 0o600
            terminal.run("set -a")
            terminal.serve("manyroom serve")
            assert "https://chat.example.com/" in terminal.run("workspace create")
            checks = terminal.run("manyroom doctor")
            assert re.search(r"(?m)^ok +https", checks) and "WRONG" not in checks
            assert re.search(r'manyroom_workspaces{cell="default"} 2\b', checks)
            assert "2 workspaces" in terminal.run("manyroom backup")

        before = deployment.api.new_session()
        deployment.api.send(before, "Before")
        with terminal.following("guides/upgrading.md"):
            deployment.stop()
            terminal.run("manyroom backup")
            assert "No migrations to apply" in terminal.run("manyroom migrate")
            terminal.serve("manyroom serve")
            assert re.search(r"(?m)^ok +migrations", terminal.run("manyroom doctor"))
            assert deployment.api.wait_for_replies(before, 1) == ["Before"]
            deployment.api.new_session()

            deployment.stop()
            terminal.run("manyroom restore")
            terminal.serve("manyroom serve")
            assert [each["id"] for each in deployment.api.all("/sessions")] == [before]
