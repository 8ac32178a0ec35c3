"""Tests of reading and writing a configuration file's text."""

import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from config.declarative.dumping import printable
from config.declarative.errors import InvalidFile
from config.declarative.reading import read_file
from config.declarative.syntax import to_yaml

PIPELINE = "pipelines:\n  P:\n    runner: echo\n"
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(30))


def pipeline(text, **variables):
    return read_file(text, variables, {}).entries["pipelines"][0].values


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        (PIPELINE + "\tmodel: sk-hidden", 4, "not valid YAML"),
        (f"```yaml\n{PIPELINE}```", 1, "code fence"),
        (PIPELINE + "    model:\xa0m\n    summarise: true", 5, "no-break space on line 4"),
        (PIPELINE + "    modle: m", 4, "Did you mean “model”"),
        (PIPELINE + "    runner: agent", 4, "already on line 3"),
        (PIPELINE + "    summarise: maybe", 4, "true or false"),
        (PIPELINE + "    context_tokens: 1.000", 4, "whole number"),
        (PIPELINE + "    tools: fetch_url", 4, "Give a list"),
        (PIPELINE + "    model: [m]", 4, "Give one value"),
        (PIPELINE + "    fallbacks:\n      - model: m", 5, "provider: This setting is required"),
        (PIPELINE + "    stages:\n      - name: trigger\n        prefix: a", 6, "“prefixes”"),
        (PIPELINE + "    extra_body:\n      a: no", 5, 'write "no"'),
        (PIPELINE + "    extra_body:\n      a: 1.10", 5, 'write "1.10"'),
        (PIPELINE + "    extra_body:\n      a: 8:30", 5, 'write "8:30"'),
        (PIPELINE + "    system_prompt: |\n      a\n      ${who}", 6, "“who” has no value"),
        (PIPELINE + "    model: ${a b}", 4, "for a literal"),
        (PIPELINE + "    model: ${env:HOME}", 4, "not secret"),
        (PIPELINE + '    model: "\\0"', 4, "null character"),
        (PIPELINE + "    model: !!python/name:os.getcwd", 4, "tags are not supported"),
        (PIPELINE + "    model: *sk-hidden", 4, "no anchor"),
        (PIPELINE + "---\nbots: {}", 5, "one YAML document"),
        (PIPELINE + "variables:\n  spare: x", 5, "does not use the variable “spare”"),
        (PIPELINE + "bot: {}", 4, "Did you mean “bots”"),
        ("providers:\n  P:\n    api_key: sk-hidden", 3, "does not belong in the file"),
        ("providers:\n  P: {api_key:sk-hidden}", 2, "no setting “api_key”"),
        ("a: &a [*a]", 1, "no anchor"),
        pytest.param("a: " + "[" * 40 + "]" * 40, 1, "nested 32", id="deep"),
        pytest.param(BOMB, 14, "too large", id="aliases"),
        pytest.param("#" * 1_000_001, None, "at most", id="long"),
        ("# Nothing\n", None, "empty"),
        (b"bots:\n  caf\xe9: {}", 2, "UTF-8"),
    ],
)
def test_a_mistake_is_reported_with_its_line(text, line, words):
    with pytest.raises(InvalidFile) as caught:
        read_file(text, {}, {})
    (problem,) = caught.value.problems
    assert problem.line == line
    assert words in problem.message
    assert "sk-hidden" not in problem.message


def test_a_text_setting_keeps_what_yaml_would_convert():
    for text in ("no", "08:00", "8:30", "1.10", "007", "2027-01-02", "1e3", "true"):
        assert pipeline(f"{PIPELINE}    model: {text}")["model"] == text


def test_windows_files_are_read_like_any_other():
    text = PIPELINE + "    system_prompt: |\n      Grüße\n      b\n"
    for encoding in ("utf-8-sig", "utf-16"):
        assert pipeline(text.replace("\n", "\r\n").encode(encoding)) == pipeline(text)


def test_a_variable_stays_text_and_leaves_the_prompts_own_syntax_alone():
    text = PIPELINE + (
        "    system_prompt: ${a} {{ contact.name }} $5 $${b} $$${c} ${{ contact.name }}\n"
        "    temperature: ${c}\n"
        "    extra_body:\n      user: ${c}\n"
        "variables: {a: unused, c: 1.10}"
    )
    values = pipeline(text, a="x\nbots: [${c}")
    expected = "x\nbots: [${c} {{ contact.name }} $5 ${b} $1.10 ${{ contact.name }}"
    assert values["system_prompt"] == expected
    assert (values["temperature"], values["extra_body"]) == (1.1, {"user": "1.10"})
    with pytest.raises(InvalidFile, match="does not use the variable “typo”"):
        pipeline(text, typo="x")


PIECES = [*"${}\n\t\r :#-'\"é😀\x85\u2028", "a", "no", "1.10", "1e3", "null", "env:", "...", "<<"]
texts = st.lists(st.sampled_from(PIECES), max_size=8).map("".join)


@settings(max_examples=150)
@given(texts, texts)
def test_any_text_survives_a_dump(prompt, other):
    values = {"system_prompt": prompt, "extra_body": {other: [other, 1e-7, 10.0, None, prompt]}}
    text = to_yaml({"pipelines": {"P": printable(values, (), None)}})
    assert pipeline(text + "\nbots: {}").items() >= values.items()


def test_the_manuals_example_is_read():
    page = (Path(__file__).parents[3] / "docs/reference/configuration.md").read_text()
    values = pipeline(re.search("```yaml\n(.*?)```", page, re.S)[1], company="Acme")
    assert values["system_prompt"].startswith("You answer the customers of Acme.")
