"""The model for contacts."""

from django.db import models

from bots.models import Bot
from chat.models.sessions import MAX_ID_LENGTH
from tenants.constraints import tenant_constraints
from tenants.models import TenantModel
from tenants.scoping import TenantForeignKey
from tenants.unit_of_work import database_now


class Contact(TenantModel):
    """One person on one bot. Their messages are those whose `sender_id` is `external_id`."""

    bot = TenantForeignKey(Bot, related_name="+")
    external_id = models.CharField(max_length=MAX_ID_LENGTH)
    name = models.CharField(max_length=MAX_ID_LENGTH, blank=True)
    attributes: "models.JSONField[dict[str, str]]" = models.JSONField(default=dict, blank=True)
    verified = models.BooleanField(default=False)
    """Whether a network, an API key or a signed token vouched for the latest message's sender."""
    active_at = models.DateTimeField(default=database_now)
    """When the person last wrote, to within an hour, or when the contact was last changed."""
    memory_cleared_at = models.DateTimeField(null=True, editable=False)
    """No fact is taken from a message before this time. /forget sets it, and a retry moves it."""

    class Meta:
        constraints = [
            *tenant_constraints(owned_by=["bot"], target=True),
            models.UniqueConstraint(
                fields=["workspace", "external_id", "bot"], name="one_contact_per_person"
            ),
        ]
        indexes = [
            models.Index(fields=["workspace", "created_at"], name="contact_listing"),
            models.Index(fields=["workspace", "active_at"], name="contact_activity"),
        ]

    def __str__(self) -> str:
        return self.name or self.external_id
