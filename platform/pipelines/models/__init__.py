"""The tables of pipelines. Other modules and the migrations import them from here."""

from pipelines.models.choices import ReasoningEffort, ResearchMode, WhenBusy
from pipelines.models.fallbacks import MAX_FALLBACKS, Fallback, models_with_fallbacks
from pipelines.models.pipeline import (
    LINKED_MODELS,
    MAX_HANDOFF_MINUTES,
    MAX_LINKED,
    MAX_TOOLS,
    DisabledStage,
    Pipeline,
    editable_field_names,
    require_unused,
)
from pipelines.models.validators import (
    DEFAULT_DELAY,
    MAX_DELAY,
    MAX_EXTRA_BODY_BYTES,
    MAX_EXTRA_BODY_DEPTH,
    MIN_DELAY,
    clamp_delay,
    validate_extra_body,
    validate_time_zone,
)
from tenants.lib.time_zones import time_zone_names

__all__ = [
    "DEFAULT_DELAY",
    "LINKED_MODELS",
    "MAX_DELAY",
    "MAX_EXTRA_BODY_BYTES",
    "MAX_EXTRA_BODY_DEPTH",
    "MAX_FALLBACKS",
    "MAX_HANDOFF_MINUTES",
    "MAX_LINKED",
    "MAX_TOOLS",
    "MIN_DELAY",
    "DisabledStage",
    "Fallback",
    "Pipeline",
    "ReasoningEffort",
    "ResearchMode",
    "WhenBusy",
    "clamp_delay",
    "editable_field_names",
    "models_with_fallbacks",
    "require_unused",
    "time_zone_names",
    "validate_extra_body",
    "validate_time_zone",
]
