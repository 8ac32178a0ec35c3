"""Tests of presets, model settings, and servers' dialects and refusals."""

import json
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from providers.client import stream_chat
from providers.compatibility.refused_fields import find_refused_field
from providers.compatibility.think_tags import ThinkTagParser
from providers.models import Provider
from providers.negotiation import MAX_ADAPTATIONS
from providers.profiles import GENERIC, PROFILES, find_profile
from providers.protocol import ModelError, Reasoning, Request, RetractedText, Text, ToolCall, Turn
from providers.transport.errors import response_error
from tenants.jobs.event_loop import run_on_loop
from tests.support.model_client import ask, provider_for
from tests.support.servers import Gate, chunk, delta, streams
from tests.support.vendors import VENDORS, Call, Reply, VendorServer
from toolbox.protocol import Tool, object_schema


@pytest.fixture
def vendor(tenant):
    """Start a stand-in, whose `settings` are those of a pipeline that uses it."""
    with ExitStack() as stack:

        def start(name, with_profile=True, api_key=None, **changes):
            server = stack.enter_context(VendorServer(name, **changes))
            fields = {"kind": server.kind, "base_url": server.url}
            fields |= {
                "api_key": api_key or server.api_key,
                "profile": server.profile * with_profile,
            }
            server.provider = tenant.create("/providers", name=name, **fields)["id"]
            server.link = {"provider": server.provider, "model": server.model}
            server.settings = {"name": name, **server.link}
            return server

        yield start


def new_session(tenant, server, **settings):
    pipeline = tenant.create("/pipelines", **server.settings, **settings)
    return tenant.create("/sessions", pipeline=pipeline["id"])["id"]


def warnings(tenant, session):
    return [[each["code"] for each in one["warnings"]] for one in tenant.attempts(session)]


def ask_directly(tenant, server, turns=None, **options):
    provider = next(row for row in tenant.rows(Provider) if str(row.id) == server.provider)
    request = Request(provider, server.model, turns or [Turn("user", "Hi")], **options)

    async def collect():
        return [event async for event in stream_chat(request)]

    run_on_loop(collect()).result()
    return [warning.code for warning in request.warnings]


def test_a_profile_gives_a_new_provider_its_address_and_kind(tenant):
    created = tenant.create("/providers", name="P", profile="anthropic")
    assert (created["kind"], created["base_url"]) == ("anthropic", "https://api.anthropic.com")
    own = {"kind": "openai", "base_url": "https://proxy.example.com/v1"}
    assert own.items() <= tenant.create("/providers", name="P", profile="openai", **own).items()
    changed = tenant.change(f"/providers/{created['id']}", profile="groq")
    assert changed["base_url"] == "https://api.anthropic.com"
    for body, cause in [({}, "required"), ({"profile": "azure"}, "YOUR-RESOURCE")]:
        assert cause in str(tenant.refusal(400, "POST", "/providers", {"name": "P", **body}))


def test_only_a_vendors_own_host_is_recognised():
    assert find_profile("", "https://API.deepseek.com/v1") is PROFILES["deepseek"]
    assert find_profile("", "https://mine.openai.azure.com/openai/v1") is PROFILES["azure"]
    assert find_profile("groq", "https://api.deepseek.com") is PROFILES["groq"]
    assert find_profile("", "https://notmistral.ai/api.openai.com") is GENERIC


def test_invalid_model_settings_are_refused_with_the_reason(tenant):
    path = f"/pipelines/{tenant.new_pipeline()['id']}"
    for changes, cause in [
        ({"extra_body": []}, "extra_body"),
        ({"extra_body": {"stream": False, "model": "x"}}, "may not set model, stream"),
        ({"extra_body": {"a": "x" * 17_000}}, "16,384 bytes"),
        ({"extra_body": json.loads('{"a":' * 11 + "1" + "}" * 11)}, "10 levels"),
        ({"temperature": 2.1}, "temperature"),
        ({"temperature": "nan"}, "temperature"),
        ({"reasoning_effort": "some"}, "reasoning_effort"),
    ]:
        assert cause.lower() in str(tenant.refusal(400, "PATCH", path, changes)).lower()


@pytest.mark.parametrize("name", VENDORS)
def test_every_server_uses_a_tool_and_obeys_the_reply_limit(tenant, vendor, scratch_base, name):
    server = vendor(name)
    session = new_session(tenant, server, tools=["list_files"], max_reply_tokens=20)
    server.replies += [Reply(reasoning="I look.", calls=[Call("list_files")])]
    server.replies += [Reply("None.", reasoning="I saw."), Reply("word " * 500, reasoning="Hm.")]
    assert tenant.ask(session) == "None."
    refused = len(server.rejections)
    assert refused == {"openai": 1, "azure": 1, "openai_responses_only": 1, "unknown": 2}.get(
        name, 0
    )
    assert tenant.ask(session).split() == ["word"] * 19  # The reasoning costs one token.
    first, second = tenant.attempts(session)
    assert (first["warnings"], first["finish_reason"], second["finish_reason"]) == (
        [],
        "stop",
        "length",
    )
    assert min(first["usage"]["input_tokens"], first["usage"]["output_tokens"]) > 0
    assert len(server.rejections) == refused


@pytest.mark.parametrize("name", ["ollama", "openai", "mistral", "deepseek"])
def test_a_server_without_a_profile_is_limited_too(tenant, vendor, scratch_base, name):
    server = vendor(name, with_profile=False)
    tools = ["list_files"] * (name == "deepseek")
    session = new_session(tenant, server, max_reply_tokens=20, tools=tools)
    server.default = "word " * 500
    assert [len(tenant.ask(session).split()) for _ in range(2)] == [20, 20]
    assert len(server.prompts[-1].turns) == 3
    assert "setting_dropped" not in str(warnings(tenant, session))


def test_a_refused_limit_is_renamed_and_only_then_dropped(tenant, vendor):
    server = vendor("vllm", refused_fields=("max_tokens",))
    assert (ask_directly(tenant, server, max_tokens=20), server.prompts[-1].limit) == ([], 20)
    server.configure(refused_fields=("max_tokens", "max_completion_tokens"))
    assert ask_directly(tenant, server, max_tokens=20) == ["setting_dropped"]


def test_a_pipelines_settings_reach_the_server(tenant, vendor):
    server = vendor("deepseek")
    extra = {"top_p": 0.5, "stream_options": {"other": 1}}
    settings = {"temperature": 0, "reasoning_effort": "none", "extra_body": extra}
    session = new_session(tenant, server, **settings)
    tenant.ask(session)
    expected = {"temperature": 0, "thinking": {"type": "disabled"}, "top_p": 0.5}
    expected["stream_options"] = {"include_usage": True, "other": 1}
    assert expected.items() <= server.requests[0].items()
    assert warnings(tenant, session) == [[]]


@pytest.mark.parametrize(
    ("name", "setting", "label"),
    [
        ("openai", {"temperature": 0.2}, "the temperature"),
        ("anthropic", {"temperature": 0.2}, "the temperature"),
        ("openai_responses", {"reasoning_effort": "minimal"}, "the reasoning effort"),
        ("groq", {"reasoning_effort": "max"}, "the reasoning effort"),
        ("ollama", {"reasoning_effort": "minimal"}, "the reasoning effort"),
        ("gemini", {"extra_body": {"store": True}}, "“store”"),
        ("mistral", {"extra_body": {"user": "u", "top_p": 1}}, "“user”"),
    ],
)
def test_a_refused_setting_is_a_warning_on_each_attempt(tenant, vendor, name, setting, label):
    server = vendor(name)
    session = new_session(tenant, server, **setting)
    assert [tenant.ask(session, text) for text in "ab"] == ["Re: a", "Re: b"]
    for attempt in tenant.attempts(session):
        (warning,) = attempt["warnings"]
        assert label in warning["message"]
    assert len(server.rejections) <= 1


def test_a_proxy_without_responses_shows_why_the_request_went_there(tenant, vendor):
    server = vendor("openai", protocols=("chat_completions",))
    with pytest.raises(ModelError, match=r"Function tools .* then sent to /responses\. .* 404"):
        ask_directly(tenant, server, tools=[Tool("add", "Add.", object_schema(), None)])


def test_a_refused_value_does_not_rule_out_another(tenant, vendor):
    server = vendor("groq")
    assert ask_directly(tenant, server, reasoning_effort="max") == ["setting_dropped"]
    assert ask_directly(tenant, server, reasoning_effort="low") == []
    assert server.prompts[-1].reasoning_effort == "low"


def test_a_server_that_refuses_everything_is_asked_a_bounded_number_of_times(tenant, vendor):
    extra = {f"key_{number}": 1 for number in range(30)}
    server = vendor("vllm", refused_fields=tuple(extra))
    session = new_session(tenant, server, extra_body=extra)
    tenant.ask(session)
    assert (tenant.statuses(session), len(server.rejections)) == (["failed"], MAX_ADAPTATIONS + 1)


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        ("Unexpected role 'user' after role 'tool'", None),
        ("Invalid `signature` in `thinking` block", None),
        ({"detail": [{"loc": ["body", "n"], "msg": "Invalid", "input": "temperature"}]}, None),
        ("'max_tokens' is not supported. Set temperature instead.", ("max_tokens",)),
        ("`temperature` may only be set to 1 when thinking is enabled.", ("temperature",)),
        ({"detail": [{"loc": ["body", "user"], "msg": "Input should be null"}]}, ("user",)),
        ("property 'user' is unsupported", ("user",)),
        ('"thinking.type.enabled" is not supported for this model.', ("thinking", "type")),
        ("property 'reasoning_content' is unsupported", ("messages", "reasoning_content")),
    ],
)
def test_only_a_field_that_the_error_refuses_is_found(error, expected):
    paths = [("user",), ("thinking",), ("thinking", "type"), ("temperature",), ("max_tokens",)]
    paths.append(("messages", "reasoning_content"))
    body = json.dumps({"error": {"message": error}}).encode()
    refusal = response_error(400, body, SimpleNamespace(is_shared=False, api_key=""))
    assert find_refused_field(refusal.server_message, paths) == expected


@pytest.mark.parametrize(
    ("name", "with_profile", "changes", "enforced"),
    [
        ("groq", True, {}, "json_schema"),
        ("deepseek", True, {}, "json_object"),
        ("deepseek", False, {}, "json_object"),
        ("vllm", True, {"refused_fields": ("response_format",)}, None),
    ],
)
def test_a_response_format_falls_back_to_the_prompt(
    tenant, vendor, name, with_profile, changes, enforced
):
    server = vendor(name, with_profile, **changes)
    wanted = {"type": "json_schema", "json_schema": {"name": "a", "schema": object_schema(city="")}}
    codes, is_weaker = (
        ask_directly(tenant, server, response_format=wanted),
        enforced != "json_schema",
    )
    assert (server.prompts[0].response_format, codes) == (
        enforced,
        ["format_not_enforced"] * is_weaker,
    )
    assert ("city" in server.prompts[0].system) == is_weaker


@pytest.mark.parametrize("with_profile", [True, False])
@pytest.mark.parametrize("name", ["mistral", "gemini", "deepseek"])
def test_another_models_tool_call_is_accepted(tenant, vendor, name, with_profile):
    server, made = vendor(name, with_profile), ToolCall("toolu_01-long", "add", "{}")
    turns = [
        Turn("user", "Hi"),
        Turn("assistant", "", calls=(made,)),
        Turn("tool", "1", call_id=made.id),
    ]
    assert (
        ask_directly(tenant, server, turns, tools=[Tool("add", "Add.", object_schema(), None)])
        == []
    )
    assert server.prompts[0].turns[-1].text == "1"
    assert bool(server.rejections) != with_profile


def test_openrouters_reasoning_goes_back_in_whole_blocks(tenant, vendor, scratch_base):
    server = vendor("openrouter")
    server.replies.append(Reply(reasoning="I look.", calls=[Call("list_files")]))
    tenant.ask(new_session(tenant, server, tools=["list_files"]))
    text, encrypted = server.requests[1]["messages"][2]["reasoning_details"]
    assert (text["text"], encrypted["type"]) == ("I look.", "reasoning.encrypted")


@pytest.mark.parametrize(
    ("reason", "expected"),
    [
        (None, "stop"),
        ("eos", "stop"),
        ("max_tokens", "length"),
        ("model_length", "length"),
        ("content_filter", "content_filter"),
        ("SAFETY", "content_filter"),
    ],
)
def test_finish_reasons_are_normalised_and_missing_usage_is_estimated(
    tenant, model, reason, expected
):
    parts = [delta(content=[{"type": "text", "text": "The steps are: first,"}])]
    model.script.append(
        streams(*parts, chunk(finish_reason=reason), b"data: [DONE]\n\n", finish=False)
    )
    session = tenant.new_session(model)
    assert tenant.ask(session) == "The steps are: first,"
    (attempt,) = tenant.attempts(session)
    assert (attempt["finish_reason"], attempt["usage"]["output_tokens"]) == (expected, 6)
    assert attempt["usage"]["input_tokens"] > 0


@pytest.mark.parametrize(
    "reason", ["insufficient_system_resource", "function_call_filter: MALFORMED_FUNCTION_CALL"]
)
def test_a_finish_reason_that_reports_a_failure_is_retried(tenant, model, reason):
    model.script.append(streams("Half", chunk(finish_reason=reason)))
    assert tenant.ask(tenant.new_session(model), "hi") == "Re: hi"


def test_reasoning_that_only_the_total_includes_counts_as_output(model):
    counts = {"prompt_tokens": 21, "completion_tokens": 2, "total_tokens": 83}
    last = {"choices": [{"finish_reason": "stop"}], "usage": counts}
    model.script.append(streams("Yes", f"data: {json.dumps(last)}\n\n".encode(), finish=False))
    usage = ask(provider_for(model)).usage
    assert (usage.input_tokens, usage.output_tokens, usage.estimated) == (21, 62, False)


def test_reasoning_before_a_lone_closing_tag_restarts_only_the_first_draft(
    tenant, model, monkeypatch
):
    session, shown = tenant.new_session(model), Gate()
    monkeypatch.setattr("chat.attempts.streaming.publish", lambda *_, **__: shown.open())
    model.default = streams("Let me ", shown, "see\n</th", "ink>\n\n", "Yes")
    assert [tenant.ask(session) for _ in range(2)] == ["Yes", "Yes"]
    kinds = [[step["kind"] for step in each["steps"]] for each in tenant.attempts(session)]
    assert kinds == [["restart", "reasoning"], ["reasoning"]]
    assert "Let me" not in str(model.exchanges[-1].body)
    model.default = streams("No ", "thought")
    assert tenant.ask(session) == "No thought"


def test_held_text_that_is_cut_before_its_closing_tag_is_reasoning():
    tags = ThinkTagParser(starts_in_thought=True)
    assert tags.feed("Let me") + tags.end(was_cut=True) == [Reasoning("Let me")]


@given(st.sets(st.integers(0, 50)), st.booleans())
def test_a_lone_tag_is_told_from_a_mention_across_chunk_boundaries(cuts, starts_in_thought):
    mentions = [
        "Use `</think>` here",
        "The tag </think> ends",
        "```\n</think>\n```",
        "a <think>b</think>",
    ]
    for whole, expected in {
        "a < b\n</think>\n\nYes </think>": ("a < b\n", "Yes </think>"),
        "</think>Yes": ("", "Yes"),
        "Hmm</think>": ("Hmm", ""),
        "<thought>Hmm</thought>Yes": ("Hmm", "Yes"),
        "Ends in </thi": ("", "Ends in </thi"),
        **{text: ("", text) for text in mentions},
    }.items():
        tags, edges = ThinkTagParser(starts_in_thought=starts_in_thought), [0, *sorted(cuts), None]
        pieces = [p for at, a in enumerate(edges[:-1]) for p in tags.feed(whole[a : edges[at + 1]])]
        thought = text = ""
        for piece in pieces + tags.end():
            thought += piece.text * isinstance(piece, Reasoning)
            text += piece.text * isinstance(piece, Text)
            text *= not isinstance(piece, RetractedText)
        assert (thought, text) == expected
