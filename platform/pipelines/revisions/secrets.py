"""Keep secrets out of a pipeline's JSON settings, and put the current ones back in."""

import re
from collections.abc import Iterator
from typing import Any

from django import forms
from django.core.exceptions import ValidationError

from pipelines.models import Pipeline
from pipelines.runner_settings import get_runner_settings, setting_fields
from pipelines.settings_forms import SecretField, require_secrets_again
from pipelines.stages import STAGES, stage_defaults

HIDDEN = "[hidden]"
"""This replaces a value of the extra body whose key names a credential."""

_CREDENTIAL = re.compile(
    r"((api|access|secret|private)[_-]?key|secret|password|authorization|credentials?"
    r"|(^|api|auth|access|bearer|session|refresh)[_-]?token)$",
    re.IGNORECASE,
)


def stage_fields(name: str) -> dict[str, forms.Field]:
    return STAGES[name].settings_form.base_fields if name in STAGES else {}


def without_secrets(values: dict[str, Any], fields: dict[str, forms.Field]) -> dict[str, Any]:
    return {k: v for k, v in values.items() if not isinstance(fields.get(k), SecretField)}


def hide_credentials(value: Any) -> Any:
    """Return a copy of an extra body without the keys that people put there against advice."""
    if isinstance(value, list):
        return [hide_credentials(each) for each in value]
    if not isinstance(value, dict):
        return value
    return {k: HIDDEN if _is_credential(k, v) else hide_credentials(v) for k, v in value.items()}


def fill_credentials(value: Any, current: Any, *, may_keep: bool) -> Any:
    """Replace each hidden value with the current one, or leave it out if there is none."""
    if isinstance(value, list):
        items = dict(enumerate(current)) if isinstance(current, list) else {}
        return [fill_credentials(v, items.get(i), may_keep=may_keep) for i, v in enumerate(value)]
    if not isinstance(value, dict):
        return value
    current, filled = current if isinstance(current, dict) else {}, {}
    for key, each in value.items():
        if each != HIDDEN:
            filled[key] = fill_credentials(each, current.get(key), may_keep=may_keep)
        elif key in current:
            if not may_keep:
                problem = f"“{key}” would be sent to another provider. Remove it first."
                raise ValidationError({"extra_body": problem})
            filled[key] = current[key]
    return filled


def fill_stage_secrets(entry: dict[str, Any], current: list[dict[str, Any]]) -> dict[str, Any]:
    """Add a stage's current secrets to its settings, unless they name another server."""
    name = str(entry.get("name"))
    if name not in STAGES:
        return entry
    fields, old = stage_fields(name), next((e for e in current if e["name"] == name), {})
    require_secrets_again(fields, old, stage_defaults(name) | entry, entry, f"stages.{name}")
    return {k: v for k, v in old.items() if isinstance(fields.get(k), SecretField)} | entry


def secrets_of(pipeline: Pipeline) -> dict[str, Any]:
    """Return the values that a revision leaves out, by name, to find which of them changed."""
    found = {"webhook_url": pipeline.webhook_url, "signing_secret": pipeline.signing_secret}
    for runner in {key.rpartition(".")[0] for key in pipeline.runner_secrets}:
        values = get_runner_settings(pipeline, runner)
        for name in values.keys() - without_secrets(values, setting_fields(runner)).keys():
            found[f"runner_settings.{runner}.{name}"] = values[name]
    for entry in pipeline.stages:
        for name in entry.keys() - without_secrets(entry, stage_fields(entry["name"])).keys():
            found[f"stages.{entry['name']}.{name}"] = entry[name]
    found |= _credentials(pipeline.extra_body, "extra_body")
    return {name: value for name, value in found.items() if value}


def _credentials(value: Any, path: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict | list):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            if _is_credential(str(key), each):
                yield f"{path}.{key}", each
            else:
                yield from _credentials(each, f"{path}.{key}")


def _is_credential(key: str, value: Any) -> bool:
    return isinstance(value, str) and bool(value and _CREDENTIAL.search(key))
