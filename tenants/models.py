import uuid
from typing import ClassVar, Self

from django.core.validators import RegexValidator
from django.db import models
from django.db.models.functions import Now

from tenants.constraints import OpenToLookups, tenant_constraints
from tenants.scoping import TenantManager
from tenants.unit_of_work import current_workspace_id, database_now

DEFAULT_CELL = "default"

validate_short_name = RegexValidator(
    r"\A[a-z0-9][a-z0-9_-]{0,62}\Z",
    "Use up to 63 lower-case letters, digits, hyphens and underscores, "
    "starting with a letter or digit.",
)


class Workspace(models.Model):
    """A tenant. `cell`, `state` and `generation` are its placement."""

    class State(models.TextChoices):
        ACTIVE = "active"
        SUSPENDED = "suspended"

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    slug = models.CharField(max_length=63, unique=True, validators=[validate_short_name])
    name = models.CharField(max_length=200, blank=True)
    cell = models.CharField(max_length=63, default=DEFAULT_CELL, validators=[validate_short_name])
    state = models.CharField(max_length=20, choices=State, default=State.ACTIVE)
    generation = models.PositiveBigIntegerField(default=1, editable=False)
    created_at = models.DateTimeField(db_default=Now(), editable=False)

    class Meta:
        ordering = ["slug"]

    def __str__(self) -> str:
        return self.name or self.slug


class Heartbeat(models.Model):
    """The last sign of life from one worker or scheduler process."""

    class Role(models.TextChoices):
        WORKER = "worker"
        SCHEDULER = "scheduler"

    id = models.UUIDField(primary_key=True)
    role = models.CharField(max_length=20, choices=Role)
    cell = models.CharField(max_length=63, blank=True)
    seen_at = models.DateTimeField()


class TenantModel(models.Model):
    """A row of one workspace. Its `Meta.constraints` must include `tenant_constraints()`."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    # No key of its own: on busy tables, every insert would share-lock the workspace's row.
    workspace = models.ForeignKey(
        Workspace,
        models.DO_NOTHING,
        default=current_workspace_id,
        db_constraint=False,
        db_index=False,
        editable=False,
        related_name="+",
    )
    created_at = models.DateTimeField(default=database_now, editable=False)

    objects: ClassVar[models.Manager[Self]] = TenantManager()

    class Meta:
        abstract = True


class ApiKey(TenantModel):
    name = models.CharField(max_length=200)
    prefix = models.CharField(max_length=12, editable=False, help_text="How the key begins.")
    digest = models.CharField(max_length=64, editable=False)

    class Meta:
        verbose_name = "API key"
        constraints = [
            *tenant_constraints(),
            OpenToLookups(name="apikey_lookups", where="true"),
            models.UniqueConstraint(fields=["digest", "workspace"], name="apikey_digest"),
        ]
        indexes = [models.Index(fields=["workspace", "created_at"], name="apikey_listing")]

    def __str__(self) -> str:
        return self.name
