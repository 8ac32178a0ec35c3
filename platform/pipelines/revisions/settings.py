"""Convert a pipeline to its settings as JSON, and back. The caller must be in a unit of work.

The settings have the same shape as a pipeline in the REST API, without its id and its secrets.
"""

import json
from copy import copy, deepcopy
from typing import Any

from django.contrib.postgres.fields import ArrayField
from django.core.exceptions import ValidationError
from django.core.serializers.json import DjangoJSONEncoder
from django.db import models

from pipelines.models import (
    MAX_FALLBACKS,
    Fallback,
    Pipeline,
    models_with_fallbacks,
)
from pipelines.revisions import secrets
from pipelines.runner_settings import (
    settings_without_secrets,
    update_runner_settings,
)
from pipelines.stages import STAGES, stage_defaults
from tenants.encryption import ENCRYPTED_FIELDS
from tenants.lib.text import sanitize_json_for_postgres
from tenants.models import TenantModel

Settings = dict[str, Any]

_GROUPS = {
    "aggregation": {name: f"aggregation_{name}" for name in ("enabled", "delay")},
    "research": {
        **{name: f"research_{name}" for name in ("mode", "rounds", "seconds", "tokens")},
        "no_evidence_reply": "no_evidence_reply",
    },
}
"""The objects in which the API nests some fields, as `{OBJECT: {KEY: field name}}`."""


def settings_of(pipeline: Pipeline) -> Settings:
    """Return all of a pipeline's settings, with its fallbacks and stages, but no secret."""
    fallbacks = getattr(pipeline, "unsaved_fallbacks", None)
    if fallbacks is None:
        fallbacks = pipeline.fallbacks.order_by("position") if pipeline.has_fallbacks else []
    flat = {name: getattr(pipeline, f.attname) for name, f in stored_fields(pipeline).items()}
    flat["runner_settings"] = settings_without_secrets(pipeline)
    flat["fallbacks"] = [{"provider": each.provider_id, "model": each.model} for each in fallbacks]
    return _nest(_without_secrets(flat))


def build_pipeline(settings: Settings, base: Pipeline | None = None) -> Pipeline:
    """Return an unsaved, validated pipeline with these settings, or raise `ValidationError`.

    The result has the id and the secrets of `base`, and its value of each omitted setting. `base`
    is not changed. `models_with_fallbacks()` works on the result, as it does on a stored pipeline.
    """
    pipeline, flat = copy(base) if base else Pipeline(), flatten(deepcopy(settings))
    fields = stored_fields(pipeline)
    if unknown := flat.keys() - fields.keys() - {"runner_settings", "fallbacks"}:
        raise ValidationError(dict.fromkeys(sorted(unknown), "A pipeline has no such setting."))
    if sanitize_json_for_postgres(flat) != flat:
        raise ValidationError({"settings": "The settings may not contain null characters."})
    current = models_with_fallbacks(base) if base else []
    kept = flatten(settings_of(pipeline))
    for name in flat.keys() & fields.keys():
        setattr(pipeline, fields[name].attname, _to_python(fields[name], flat[name]))
    pipeline.stages = [
        secrets.fill_stage_secrets(entry, base.stages if base else [])
        for entry in _objects("stages", pipeline.stages)
    ]
    fallbacks = _build_fallbacks(pipeline, flat.get("fallbacks", kept["fallbacks"]))
    pipeline.unsaved_fallbacks, pipeline.has_fallbacks = fallbacks, bool(fallbacks)

    provider_ids = {pipeline.provider_id, *(each.provider_id for each in fallbacks)} - {None}
    pipeline.extra_body = secrets.fill_credentials(
        flat.get("extra_body", kept["extra_body"]),
        base.extra_body if base else {},
        may_keep=provider_ids <= {provider.id for provider, _ in current},
    )
    if not isinstance(changes := flat.get("runner_settings", {}), dict):
        raise ValidationError({"runner_settings": "Give an object."})
    update_runner_settings(pipeline, pipeline.runner, changes)
    pipeline.clean_fields(exclude=["workspace"])
    pipeline.clean()
    return pipeline


def upgrade_settings(settings: Settings) -> Settings:
    """Return stored settings as this release would write them.

    A setting that was added since gets the value that existing pipelines got. One that was
    removed, or that has become a secret, is left out.
    """
    old = flatten(settings)
    flat = {
        name: old[name] if name in old else _value_after_upgrade(field)
        for name, field in stored_fields(Pipeline).items()
    }
    runner = flat["runner"]
    holder = Pipeline(runner=runner, runner_settings={runner: old.get("runner_settings", {})})
    flat["runner_settings"] = settings_without_secrets(holder)
    flat["fallbacks"] = [
        {"provider": each["provider"], "model": each["model"]} for each in old.get("fallbacks", [])
    ]
    return _nest(_without_secrets(flat))


def stored_fields(model: Any) -> dict[str, "models.Field[Any, Any]"]:
    """Return the pipeline fields that a revision stores, by name."""
    return {
        field.name: field
        for field in model._meta.fields
        if field.editable
        and not (hasattr(TenantModel, field.name) or isinstance(field, ENCRYPTED_FIELDS))
    }


def flatten(settings: Settings) -> Settings:
    """Return the settings by field name, without the API's nesting."""
    flat = {name: value for name, value in settings.items() if name not in _GROUPS}
    for group, names in _GROUPS.items():
        if not isinstance(values := settings.get(group, {}), dict):
            raise ValidationError({group: "Give an object."})
        flat |= {names.get(key, f"{group}.{key}"): value for key, value in values.items()}
    return flat


def _nest(flat: Settings) -> Settings:
    for group, names in _GROUPS.items():
        flat[group] = {key: flat.pop(name) for key, name in names.items() if name in flat}
    return dict(json.loads(json.dumps(flat, cls=DjangoJSONEncoder)))


def _without_secrets(flat: Settings) -> Settings:
    return flat | {
        "stages": [_complete_stage(entry) for entry in flat["stages"]],
        "extra_body": secrets.hide_credentials(flat["extra_body"]),
    }


def _complete_stage(entry: Settings) -> Settings:
    if (name := entry["name"]) not in STAGES:
        return entry
    values = {key: entry.get(key, default) for key, default in stage_defaults(name).items()}
    return {"name": name, **secrets.without_secrets(values, secrets.stage_fields(name))}


def _value_after_upgrade(field: Any) -> Any:
    is_constant = field.has_db_default() and not hasattr(field.db_default, "resolve_expression")
    return field.db_default if is_constant else field.get_default()


def _to_python(field: Any, value: Any) -> Any:
    """Convert a JSON value for a field, and reject a type that the field would coerce."""
    try:
        if isinstance(field, models.JSONField) or (value is None and field.null):
            return value
        if isinstance(field, ArrayField):
            if not isinstance(value, list) or not all(isinstance(each, str) for each in value):
                raise ValidationError("Give a list of strings.")
            return [field.base_field.to_python(each) for each in value]
        expected: tuple[str, tuple[type, ...]] = ("a string", (str,))
        if isinstance(field, models.BooleanField):
            expected = ("true or false", (bool,))
        elif isinstance(field, models.IntegerField):
            expected = ("a whole number", (int,))
        elif isinstance(field, models.FloatField):
            expected = ("a number", (int, float))
        if type(value) not in expected[1]:
            raise ValidationError(f"Give {expected[0]}.")
        return field.to_python(value)
    except ValidationError as error:
        raise ValidationError({field.name: error.messages}) from None


def _objects(name: str, value: Any) -> list[Settings]:
    if not isinstance(value, list) or not all(isinstance(each, dict) for each in value):
        raise ValidationError({name: "Give a list of objects."})
    return value


def _build_fallbacks(pipeline: Pipeline, entries: Any) -> list[Fallback]:
    if len(_objects("fallbacks", entries)) > MAX_FALLBACKS:
        raise ValidationError({"fallbacks": f"Give at most {MAX_FALLBACKS} fallbacks."})
    fallbacks = []
    for index, entry in enumerate(entries):
        try:
            fallback = Fallback(
                pipeline=pipeline,
                position=index + 1,
                provider_id=_to_python(Fallback.provider.field, entry.get("provider")),
                model=_to_python(Fallback.model.field, entry.get("model")),
            )
            fallback.clean_fields(exclude=["workspace", "pipeline"])
            fallback.clean()
        except ValidationError as error:
            raise ValidationError({f"fallbacks.{index}": error.messages}) from None
        fallbacks.append(fallback)
    return fallbacks
