"""The models that a pipeline falls back on."""

from collections.abc import Iterable

from django.core.exceptions import ValidationError
from django.db import models

from pipelines.models.pipeline import Pipeline
from providers.models import Provider
from tenants.constraints import tenant_constraints
from tenants.models import TenantModel
from tenants.scoping import TenantForeignKey

MAX_FALLBACKS = 5


class Fallback(TenantModel):
    """A model to use when the pipeline's own model and all earlier fallbacks have failed."""

    pipeline = TenantForeignKey(Pipeline, related_name="fallbacks")
    position = models.PositiveSmallIntegerField("order", default=1)
    provider = TenantForeignKey(Provider, models.PROTECT, related_name="+")
    model = models.CharField(max_length=200)

    class Meta:
        ordering = ["position"]
        constraints = tenant_constraints(owned_by=["pipeline"], refers_to=["provider"])
        indexes = [models.Index(fields=["workspace", "pipeline"], name="fallback_pipeline")]

    def __str__(self) -> str:
        return f"{self.model}, for {self.pipeline}"

    def clean(self) -> None:
        provider = getattr(self, "provider", None)  # A form may have left it out.
        if provider and self.model and (problem := provider.problem_with_model(self.model)):
            raise ValidationError({"model": problem})


def models_with_fallbacks(pipeline: Pipeline) -> list[tuple[Provider, str]]:
    """Return the pipeline's model and then its fallbacks, as (provider, model name) pairs."""
    fallbacks: Iterable[Fallback] | None = pipeline.unsaved_fallbacks
    if fallbacks is None:
        fallbacks = pipeline.fallbacks.select_related("provider") if pipeline.has_fallbacks else ()
    rows: list[Pipeline | Fallback] = [pipeline, *fallbacks]
    return [(each.provider, each.model) for each in rows if each.provider]
