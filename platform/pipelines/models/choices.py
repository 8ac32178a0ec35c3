"""The choices of a pipeline's fields."""

from django.db import models


class ReasoningEffort(models.TextChoices):
    NONE = "none", "None"
    MINIMAL = "minimal", "Minimal"
    LOW = "low", "Low"
    MEDIUM = "medium", "Medium"
    HIGH = "high", "High"
    XHIGH = "xhigh", "Extra high"
    MAX = "max", "Maximum"


class WhenBusy(models.TextChoices):
    QUEUE = "queue", "Queue: the message waits for its turn"
    REJECT = "reject", "Reject: the message is rejected"
    INTERRUPT = "interrupt", "Interrupt: the reply stops, and the message is answered next"
    STEER = "steer", "Steer: the model gets the message after its current tool calls"


class ResearchMode(models.TextChoices):
    QUICK = "quick", "Quick: search once, and answer"
    DEEP = "deep", "Deep: plan, search in rounds, and write a report"
