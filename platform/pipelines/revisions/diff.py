"""Describe the differences between two revisions in the admin site's words."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Any

from django.forms.utils import pretty_name
from django.utils.text import capfirst

from pipelines.models import LINKED_MODELS, Pipeline
from pipelines.revisions.models import PipelineRevision
from pipelines.revisions.recording import names_in
from pipelines.revisions.secrets import stage_fields
from pipelines.revisions.settings import Settings, flatten, stored_fields, upgrade_settings
from pipelines.runner_settings import setting_fields
from pipelines.stages import STAGES

CONTEXT_LINES = 2
MAX_COMPARISONS = 1_000_000
"""Comparing takes quadratic time, so a larger changed block is shown as replaced whole."""

# Chinese and Japanese have no spaces, so each of their characters counts as a word.
_WORD = re.compile(r"[^\W\u3040-\u9fff]+|[^\S\n]+|.", re.DOTALL)

Part = tuple[str, str]
"""A run of text, after its kind: `same`, `removed`, `added` or `skipped`."""


@dataclass(frozen=True, slots=True)
class Difference:
    label: str
    parts: list[Part]
    is_text: bool
    """Whether `parts` is one text with its changes, and not the old value and then the new."""


def compare_revisions(old: PipelineRevision | None, new: PipelineRevision) -> list[Difference]:
    """Return what changed from `old` to `new`. Without `old`, compare with the defaults."""
    pair = [upgrade_settings(old.settings if old else {}), upgrade_settings(new.settings)]
    names = (old.names if old else {}) | new.names | names_in(pair[0]) | names_in(pair[1])
    before, after = ({key: rest for key, *rest in _describe(each, names)} for each in pair)
    differences = []
    for key, (label, _, _) in (after | before).items():
        (_, was, old_text), (_, now, new_text) = (
            each.get(key, ("", None, "")) for each in (before, after)
        )
        if was == now or not (old_text or new_text):
            continue
        is_text = key in ("system_prompt", "no_evidence_reply") or "\n" in old_text + new_text
        values = [("removed", old_text or "(empty)"), ("added", new_text or "(empty)")]
        parts = compare_texts(old_text, new_text) if is_text else values
        differences.append(Difference(label, parts, is_text))
    return differences


def compare_texts(old: str, new: str) -> list[Part]:
    """Compare line by line, and word by word within changed lines. Skip long unchanged runs."""
    parts: list[Part] = []
    lines = (text.replace("\r\n", "\n").splitlines(keepends=True) for text in (old, new))
    for is_same, removed, added in _blocks(*lines):
        if not is_same:
            words = (_WORD.findall("".join(each)) for each in (removed, added))
            for are_same, gone, come in _blocks(*words):
                runs = [("same", gone)] if are_same else [("removed", gone), ("added", come)]
                parts += [(kind, "".join(run)) for kind, run in runs if run]
        elif (hidden := len(added) - 2 * CONTEXT_LINES) > 1:
            parts += [
                ("same", "".join(added[:CONTEXT_LINES])),
                ("skipped", f"{hidden:,} unchanged lines"),
                ("same", "".join(added[-CONTEXT_LINES:])),
            ]
        else:
            parts.append(("same", "".join(added)))
    return parts


def _blocks(old: list[str], new: list[str]) -> Iterator[tuple[bool, list[str], list[str]]]:
    if len(old) * len(new) > MAX_COMPARISONS:
        yield old == new, old, new
        return
    for tag, start, end, new_start, new_end in SequenceMatcher(None, old, new).get_opcodes():
        yield tag == "equal", old[start:end], new[new_start:new_end]


def _describe(settings: Settings, names: dict[str, str]) -> Iterator[tuple[str, str, Any, str]]:
    """Yield each setting's key, label, value, and value as text."""

    def name_of(row_id: str) -> str:
        return str(names.get(row_id, f"(deleted, {row_id})"))

    flat = flatten(settings)
    for name, field in stored_fields(Pipeline).items():
        value, label = flat[name], str(field.verbose_name)
        if name == "stages":
            yield from _describe_stages(value)
            continue
        if name.startswith(("research_", "aggregation_delay")):
            label = pretty_name(name)
        if field.is_relation or name in LINKED_MODELS:
            ids = [value] if field.is_relation else value
            text = ", ".join(name_of(each) for each in ids if each)
        else:
            text = _as_text(value, field.choices)
        yield name, str(capfirst(label)), value, text
    fallbacks = [f"{each['model']} at {name_of(each['provider'])}" for each in flat["fallbacks"]]
    yield "fallbacks", "Fallback models", flat["fallbacks"], ", ".join(fallbacks)
    runner = flat["runner"]
    yield from _describe_form(f"Runner {runner}", flat["runner_settings"], setting_fields(runner))


def _describe_stages(stages: list[Settings]) -> Iterator[tuple[str, str, Any, str]]:
    order = [each["name"] for each in stages]
    labels = [str(STAGES[name].label) if name in STAGES else name for name in order]
    yield "stages", "Stages, in order", order, ", ".join(labels)
    for label, entry in zip(labels, stages, strict=True):
        values = {key: value for key, value in entry.items() if key != "name"}
        yield from _describe_form(label, values, stage_fields(entry["name"]))


def _describe_form(
    owner: str, values: Settings, fields: dict[str, Any]
) -> Iterator[tuple[str, str, Any, str]]:
    for name, value in values.items():
        field = fields.get(name)
        label = f"{owner}: {getattr(field, 'label', None) or pretty_name(name)}"
        yield f"{owner}.{name}", label, value, _as_text(value, getattr(field, "choices", None))


def _as_text(value: Any, choices: Any) -> str:
    if value in (None, "", [], {}):
        return ""
    if isinstance(value, bool):
        return "On" if value else "Off"
    if isinstance(value, dict):
        return json.dumps(value, indent=2, ensure_ascii=False, sort_keys=True)
    if isinstance(value, list):
        return ", ".join(_as_text(each, choices) for each in value)
    return str(next((label for key, label in choices or () if key == value), value))
