import math
from typing import Any

from django.core.exceptions import ValidationError
from django.db import models

from pipelines.runners import RUNNERS, runner_choices
from providers.models import Provider
from tenants.constraints import tenant_constraints
from tenants.models import TenantModel
from tenants.scoping import TenantForeignKey

DEFAULT_DELAY, SHORTEST_DELAY, LONGEST_DELAY = 1.5, 1.0, 10.0


def usable_delay(value: Any) -> float:
    """An aggregation delay brought into range. Whatever is no number gives the default."""
    try:
        seconds = float(str(value))
    except ValueError:
        return DEFAULT_DELAY
    if math.isnan(seconds):
        return DEFAULT_DELAY
    return min(max(seconds, SHORTEST_DELAY), LONGEST_DELAY)


class WhenBusy(models.TextChoices):
    QUEUE = "queue", "Queue: it waits its turn"
    REJECT = "reject", "Reject: it is refused"
    INTERRUPT = "interrupt", "Interrupt: the reply stops, and it is answered next"


class Pipeline(TenantModel):
    """How a message is answered."""

    name = models.CharField(max_length=200)
    runner = models.CharField(max_length=50, choices=runner_choices, default="agent")
    provider = TenantForeignKey(Provider, models.PROTECT, null=True, blank=True)
    model = models.CharField(max_length=200, blank=True, help_text="The provider's name for it.")
    system_prompt = models.TextField(blank=True)
    when_busy = models.CharField(
        max_length=20,
        choices=WhenBusy,
        default=WhenBusy.QUEUE,
        help_text="What becomes of a message that arrives during a reply.",
    )
    aggregation_enabled = models.BooleanField(
        "join bursts", default=False, help_text="Answer a quick run of messages once, as a whole."
    )
    aggregation_delay = models.FloatField(
        "delay", default=DEFAULT_DELAY, help_text="Seconds of quiet that end a burst, from 1 to 10."
    )

    class Meta:
        constraints = tenant_constraints(refers_to=["provider"], target=True)

    def __str__(self) -> str:
        return self.name

    def clean(self) -> None:
        self.aggregation_delay = usable_delay(self.aggregation_delay)
        if self.runner in RUNNERS and RUNNERS[self.runner].needs_model:
            given = {"provider": self.provider_id, "model": self.model}
            if missing := [name for name, value in given.items() if not value]:
                raise ValidationError(
                    {name: f"The {self.runner} runner needs a {name}." for name in missing}
                )
