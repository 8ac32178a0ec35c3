"""Run the examples of the reference pages, with only their placeholders filled in."""

import json
import os
import re
import shlex
import shutil
import subprocess
from datetime import date, timedelta
from types import SimpleNamespace

import openai
import pytest
from django.core.management import call_command, get_commands, load_command_class

from tenants.workspaces.deletion import purge_workspace
from tests.chat.endpoints.test_widget import new_widget
from tests.chat.endpoints.test_widget_users import device
from tests.support.data.documents import pdf
from tests.support.manual import PAGES, ROOT, example, examples
from tests.support.servers import Gate, streams
from tests.support.services.search_servers import PageServer
from tests.support.waiting import eventually

needs_curl = pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
PNG = b"\x89PNG\r\n\x1a\n"


def filled(text, values):
    for placeholder, value in values.items():
        text = text.replace(placeholder, value)
    return text


def body_of(text, **values):
    return json.loads(filled(re.sub("^POST .*", "", text), values))


def shape(value):
    if isinstance(value, dict):
        return {name: shape(inner) for name, inner in value.items()}
    return [shape(each) for each in value[:1]] if isinstance(value, list) else type(value)


class Shell:
    """Runs an example one command at a time, so that a response can fill in the next command."""

    def __init__(self, live, folder):
        self.values = {"http://127.0.0.1:8000": live.address}
        self._options = {"cwd": folder, "env": {"PATH": os.environ["PATH"], "KEY": live.key}}

    def answers(self, script):
        commands = re.findall(r"^\S.*(?:\n .*)*", script, re.MULTILINE)
        functions = [each for each in commands if "() {" in each]
        for command in commands[len(functions) :]:
            with self.start("\n".join([*functions, command])) as process:
                answer = json.load(process.stdout)
            assert "error" not in answer or not answer["error"], command
            yield answer

    def start(self, command):
        command = filled(command, self.values)
        assert set(re.findall(r"://([^:/]+)", command)) == {"127.0.0.1"}, "Use loopback only."
        return subprocess.Popen(["bash", "-c", command], stdout=subprocess.PIPE, **self._options)


@pytest.fixture
def shell(live, tmp_path):
    return Shell(live, tmp_path)


@needs_curl
def test_the_api_example_ends_in_a_verified_callback(shell, model, callback):
    shell.values["https://api.openai.com/v1"] = model.url
    shell.values["https://example.com/hook"] = callback.url
    shell.values['"..."'] = json.dumps(model.key)
    requests = []
    callback.default = lambda exchange: requests.append(exchange) or exchange.reply(204)
    answers = shell.answers(example("reference/api.md", "api /providers"))
    for placeholder in ("PROVIDER_ID", "PIPELINE_ID", "BOT_ID"):
        made = next(answers)
        shell.values[placeholder] = made["id"]
    callback.secrets.append(made["signing_secret"])
    assert [each["duplicate"] for each in answers] == [False]

    (taken,) = eventually(lambda: requests)
    assert shape(taken.body) == shape(body_of(example("reference/api.md", '"message.created"')))
    names = {"signing_secret": made["signing_secret"]}
    names["request"] = SimpleNamespace(body=taken.raw, headers=dict(taken.headers))
    exec(example("reference/api.md", "import Webhook"), names)
    assert names["reply"]["text"] == "Re: Hello"


@needs_curl
def test_filling_and_searching_a_knowledge_base(shell, live, tmp_path):
    (tmp_path / "handbook.pdf").write_bytes(pdf("Ask for a refund at the desk."))
    with PageServer() as site:
        site.pages["/faq"] = "<p>Each refund is by card.</p>"
        shell.values["https://example.com"] = site.address
        answers = shell.answers(example("reference/knowledge.md", "api /knowledge-bases"))
        base = shell.values["BASE_ID"] = next(answers)["id"]
        for _ in range(3):
            next(answers)
        eventually(lambda: [each["status"] for each in live.documents(base)] == ["ready"] * 3)
    assert [len(each["results"]) for each in answers] == [3]


@needs_curl
def test_sending_an_image_and_a_message_to_a_peer(shell, live, tmp_path):
    (tmp_path / "chart.png").write_bytes(PNG)
    (upload,) = shell.answers(example("reference/sessions.md", "chart.png"))
    session, peer = live.new_session(), live.new_session()
    live.send(
        session, **body_of(example("reference/sessions.md", '"segments"'), **{"…": upload["id"]})
    )
    assert live.messages(session)[0]["segments"][1]["attachment_id"] == upload["id"]

    shell.values |= {"SESSION_ID": session, "nojizu": live.handle(peer)}
    list(shell.answers(example("reference/session-messages.md", "peer-messages")))
    assert "Please review this." in live.transcript(peer)[0]


@needs_curl
def test_frames_over_a_websocket_and_as_server_sent_events(shell, live, model):
    model.default = streams("and so on", Gate())
    session = shell.values["SESSION_ID"] = live.new_session(model)
    send, cancel, retry, ping = example("reference/live.md", '"message.send"').splitlines()
    with live.socket(session) as reader:
        attempt = reader.ask(send)["data"]["attempt_id"]
        reader.until_text("and so on")
        delta = next(each for each in reader.frames if each["type"] == "attempt.delta")
        assert shape(delta) == shape(body_of(example("reference/live.md", '"attempt.delta"')))
        assert reader.ask(cancel.replace("…", attempt))["data"]["cancelled"]
        assert reader.ask(ping)["type"] == "ack"
        with shell.start(example("reference/live.md", "text/event-stream")) as curl:
            assert b"event: attempt.cancelled\n" in curl.stdout
            curl.kill()
        model.default = streams("Done")
        assert reader.ask(retry.replace("…", attempt))["data"]["attempt_id"] != attempt
        assert live.wait_for_replies(session, 1) == ["Done"]


def test_openais_client(live):
    live.change(f"/bots/{live.new_bot()['id']}", name="support")
    code = example("reference/networks/openai.md", "openai.OpenAI")
    exec(filled(code, {"http://127.0.0.1:8000": live.address}), {"openai": openai, "KEY": live.key})
    assert live.transcript(live.all("/sessions")[0]["id"]) == ["Hello", "Hello"]


def test_a_signed_token_a_senders_attributes_and_a_prompts_variables(live, model):
    prompt = example("reference/contacts.md", "{{ contact.name }}")
    bot = new_widget(live, model, {"system_prompt": prompt})
    names = {"signing_secret": bot["signing_secret"]}
    exec(example("reference/networks/widget.md", "jwt.encode"), names)
    assert device(live, bot, names["token"]).say().status_code == 202
    message = body_of(example("reference/contacts.md", '"sender"'))
    live.expect(202, "POST", f"/bots/{bot['id']}/messages", message)
    eventually(lambda: len(model.prompts) == 2)
    assert all('"Ada", whose plan is "pro"' in each[0][1] for each in model.prompts)


@pytest.mark.parametrize("network", ["discord", "telegram"])
def test_a_networks_bot(tenant, network):
    pipeline = tenant.new_pipeline()["id"]
    body = body_of(example(f"reference/networks/{network}.md", '"adapter"'), PIPELINE_ID=pipeline)
    assert tenant.create("/bots", **body, enabled=False)["adapter"] == network


def test_rules_stages_and_an_outbound_message(tenant):
    bot = tenant.new_bot(**body_of(example("reference/stages.md", '"stages"')))
    rules = body_of(
        example("reference/stages.md", '"rules"'), PIPELINE_ID=tenant.new_pipeline()["id"]
    )
    tenant.change(f"/bots/{bot['id']}", **rules)
    chats = [("spammer", "person", "hi"), ("g", "group", "hi"), ("h", "group", "ai hi")]
    chats.append(("i", "group", "bug here"))
    said = [tenant.say(bot, text, chat, chat_type=kind) for chat, kind, text in chats]
    assert [bool(each["attempt_id"]) for each in said] == [False, False, True, True]

    tenant.say(bot, "Where is my order?")
    later = {"2027-01-04": str(date.today() + timedelta(days=3))}
    outbound = body_of(example("reference/takeover.md", "outbound-messages"), **later)
    made = tenant.expect(202, "POST", f"/bots/{bot['id']}/outbound-messages", outbound)
    assert made["status"] == "scheduled"


def test_a_research_pipeline_an_mcp_server_and_an_http_tool(tenant, model):
    ids = {"BASE_ID": tenant.create("/knowledge-bases", name="B")["id"]}
    engine = {"name": "E", "kind": "searxng", "base_url": model.address}
    ids["ENGINE_ID"] = tenant.create("/search-engines", **engine)["id"]
    body = body_of(
        example("reference/research.md", "/pipelines"),
        PROVIDER_ID=tenant.new_provider(model),
        **ids,
    )
    assert tenant.create("/pipelines", **body)["research"]["mode"] == "deep"
    assert (
        tenant.create("/mcp-servers", **body_of(example("reference/tools.md", '"token"')))["name"]
        == "wiki"
    )
    tool = tenant.create("/http-tools", **body_of(example("reference/tools.md", '"headers"')))
    assert tool["header_names"] == ["Authorization"]


def test_the_turn_that_a_webhook_runner_posts(tenant, callback):
    pipeline, turns = tenant.new_pipeline(runner="webhook", webhook_url=callback.url), []
    callback.secrets.append(pipeline["signing_secret"])
    callback.default = lambda each: turns.append(each.body) or each.reply(200, {"text": "Sun"})
    bot = tenant.create("/bots", name="B", pipeline=pipeline["id"])
    for text in ("Today?", "And tomorrow?"):
        tenant.say(bot, text)
    tenant.work()
    shown = body_of(example("reference/pipelines.md", "turn.requested"))
    assert (turns[1]["type"], shape(turns[1]["data"])) == (shown["type"], shape(shown["data"]))


def test_a_folder_into_a_knowledge_base_then_export_and_import(tenant, tmp_path, monkeypatch):
    def manyroom(page, words):
        line = re.sub(r"\[.*?\]", "", example(page, words))
        call_command(*shlex.split(re.sub("acme|WORKSPACE", tenant.slug, line))[1:])

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MANYROOM_ARCHIVE_PASSPHRASE", "a long enough passphrase")
    (tmp_path / "handbook").mkdir()
    (tmp_path / "handbook" / "refunds.md").write_text("Refunds take 30 days.")
    manyroom("reference/knowledge.md", "knowledge add")
    manyroom("reference/data.md", "workspace export")
    purge_workspace(tenant.workspace.id)
    manyroom("reference/data.md", "workspace import")
    (base,) = tenant.all("/knowledge-bases")
    assert [each["name"] for each in tenant.documents(base["id"])] == ["refunds.md"]


def test_every_command_line_parses():
    scripts = [text for page in PAGES for language, text in examples(page) if language == "sh"]
    joined = "\n".join(scripts).replace("\\\n", "")  # A backslash continues a line.
    lines = re.findall(r"(?<![\w/.])manyroom (\w.*)", joined)
    for line in set(lines) - {"doctor"}:  # The doctor is not a Django command. The guides run it.
        plain = re.sub(r"[][]| > \S+", "", line)  # The shell handles a redirection.
        name, *arguments = shlex.split(plain, comments=True)
        command = load_command_class(get_commands()[name], name)
        command.create_parser("manyroom", name).parse_args(arguments)
    targets = set(re.findall(r"\bmake ([\w-]+)", "\n".join(scripts)))
    assert targets <= set(re.findall(r"(?m)^([\w-]+):", (ROOT / "Makefile").read_text()))
    assert lines and targets
