"""The questions that the knowledge bases did not cover."""

from django.db import models

from chat.models import Attempt
from tenants.constraints import tenant_constraints
from tenants.models import TenantModel
from tenants.scoping import TenantForeignKey

MAX_QUESTION_LENGTH = 500


class KnowledgeGap(TenantModel):
    """One asking of an uncovered question. It has a user's words, so it goes with its attempt."""

    attempt = TenantForeignKey(Attempt, related_name="+")
    key = models.UUIDField(editable=False)
    """A digest that all wordings of a question share. Rows are grouped by it when listed."""
    question = models.CharField(max_length=MAX_QUESTION_LENGTH)

    class Meta:
        constraints = [
            *tenant_constraints(owned_by=["attempt"]),
            models.UniqueConstraint(fields=["workspace", "attempt"], name="one_knowledge_gap"),
        ]
        indexes = [
            models.Index(fields=["workspace", "key", "created_at"], name="knowledge_gap_group")
        ]

    def __str__(self) -> str:
        return self.question
