"""Save a pipeline. The caller must be in a unit of work."""

import json
from typing import Any

from django.core.serializers.json import DjangoJSONEncoder

from pipelines.models import Pipeline
from pipelines.stages import settings_without_defaults
from tenants.configuration import replace_list, save_configuration
from tenants.lib.text import sanitize_json_for_postgres


def save_pipeline(
    pipeline: Pipeline, disabled_settings: dict[str, dict[str, Any]] | None = None
) -> None:
    """Save a pipeline, and keep the settings of each stage that it no longer has.

    `disabled_settings` has newer settings for such stages, by name. They are validated only when
    their stage is switched on again. The revision is recorded when the unit of work commits.
    """
    stored = Pipeline.objects.filter(id=pipeline.id).values_list("stages", flat=True).first() or []
    save_configuration(pipeline)
    if pipeline.unsaved_fallbacks is not None:
        replace_list(pipeline, "fallbacks", pipeline.unsaved_fallbacks)
        pipeline.unsaved_fallbacks = None
    latest = {entry["name"]: entry for entry in stored} | (disabled_settings or {})
    enabled = {entry["name"] for entry in pipeline.stages}
    pipeline.disabled_stages.filter(name__in=enabled | latest.keys()).delete()
    for name in latest.keys() - enabled:
        if settings := settings_without_defaults(name, latest[name]):
            as_json = json.loads(json.dumps(settings, cls=DjangoJSONEncoder))
            pipeline.disabled_stages.create(name=name, settings=sanitize_json_for_postgres(as_json))
