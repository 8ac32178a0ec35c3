"""The PipelineRevision model."""

from typing import Any

from django.contrib.postgres.fields import ArrayField
from django.db import models

from pipelines.models import Pipeline
from tenants.constraints import tenant_constraints
from tenants.models import TenantModel
from tenants.scoping import TenantForeignKey


class PipelineRevision(TenantModel):
    """A pipeline's settings after one change. A trigger in PostgreSQL refuses every update."""

    class AuthorType(models.TextChoices):
        MEMBER = "member"
        KEY = "key", "API key"
        OPERATOR = "operator"
        SYSTEM = "system"

    pipeline = TenantForeignKey(Pipeline, related_name="revisions")
    number = models.PositiveIntegerField(help_text="It counts from 1 for each pipeline.")
    settings: "models.JSONField[Any]" = models.JSONField()
    names: "models.JSONField[Any]" = models.JSONField(default=dict)
    """The name of each row that the settings refer to, by id, since the row may be deleted."""
    changed_secrets = ArrayField(
        models.TextField(),
        default=list,
        help_text="The names of the secrets that changed. Their values are not kept.",
    )
    restored_from = models.PositiveIntegerField(
        null=True, help_text="The number of the revision that this one restored."
    )
    author_type = models.CharField(max_length=20, choices=AuthorType, default=AuthorType.SYSTEM)
    author_id = models.CharField(max_length=36, blank=True)
    author_name = models.CharField(max_length=200, blank=True)

    class Meta:
        constraints = [
            *tenant_constraints(owned_by=["pipeline"]),
            models.UniqueConstraint(
                fields=["workspace", "pipeline", "number"], name="pipelinerevision_number"
            ),
        ]

    def __str__(self) -> str:
        return f"Revision {self.number}"

    @property
    def author(self) -> str:
        kind = self.get_author_type_display()
        return f"{self.author_name} ({kind})" if self.author_name else kind
