"""The model for the facts that a bot keeps about a contact."""

from django.db import models

from chat.models.contacts import Contact
from chat.models.messages import Message
from chat.models.sessions import Session
from tenants.constraints import tenant_constraints
from tenants.models import TenantModel
from tenants.scoping import TenantForeignKey

MAX_FACT_LENGTH = 500
MAX_FACTS = 100


class Memory(TenantModel):
    """One fact about a contact. Staff's facts have no session and no message."""

    contact = TenantForeignKey(Contact, related_name="+")
    session = TenantForeignKey(Session, null=True, related_name="+")
    # This key does not cascade, because a retry moves the fact to a copy that is not stored yet.
    message = TenantForeignKey(Message, null=True, related_name="+")
    text = models.CharField(max_length=MAX_FACT_LENGTH)
    is_private = models.BooleanField(default=True)
    """False if it was learned in a shared session, or from a sender who was not verified."""

    class Meta:
        verbose_name_plural = "memories"
        constraints = tenant_constraints(owned_by=["contact", "session"], refers_to=["message"])
        indexes = [
            models.Index(fields=["workspace", "contact", "created_at"], name="memory_listing"),
            models.Index(fields=["workspace", "session"], name="memory_session"),
            models.Index(fields=["workspace", "message", "created_at"], name="memory_message"),
        ]

    def __str__(self) -> str:
        return f"Memory {self.short_id}"

    @property
    def short_id(self) -> str:
        """The id by which a model names the fact."""
        return self.id.hex[:8]
