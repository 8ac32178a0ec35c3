"""The model for ratings of replies."""

from django.db import models

from chat.models.messages import Message
from chat.models.sessions import MAX_ID_LENGTH, Session
from tenants.constraints import tenant_constraints
from tenants.models import TenantModel
from tenants.scoping import TenantForeignKey
from tenants.unit_of_work import database_now


class Feedback(TenantModel):
    """One person's rating of one reply. It changes only while its session is locked."""

    class Rating(models.TextChoices):
        UP = "up", "Good"
        DOWN = "down", "Bad"

    session = TenantForeignKey(Session, related_name="+")
    message = TenantForeignKey(Message, related_name="ratings")
    sender_id = models.CharField(max_length=MAX_ID_LENGTH, blank=True)
    """Who rated: an end user's id, a member's `Actor.tag`, or empty if a key named nobody."""
    rating = models.CharField(max_length=10, choices=Rating)
    comment = models.TextField(blank=True)
    rated_at = models.DateTimeField(default=database_now)
    """When the rating or its comment was last changed."""

    class Meta:
        verbose_name = "rating"
        constraints = [
            *tenant_constraints(owned_by=["session", "message"]),
            models.UniqueConstraint(
                fields=["workspace", "message", "sender_id"], name="one_rating_per_rater"
            ),
        ]
        indexes = [
            models.Index(fields=["workspace", "rated_at", "rating"], name="feedback_listing"),
            models.Index(fields=["workspace", "session"], name="feedback_session"),
            models.Index(fields=["workspace", "sender_id"], name="feedback_sender"),
        ]

    def __str__(self) -> str:
        return f"Rating {self.id.hex[:8]}"
