import math
from typing import Any

from django.contrib.postgres.fields import ArrayField
from django.core.exceptions import ValidationError
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models

from pipelines.runners import RUNNERS, runner_choices
from pipelines.stages import checked_stages
from providers.models import Provider
from tenants.configuration import InUse
from tenants.constraints import tenant_constraints
from tenants.encryption import EncryptedTextField
from tenants.models import TenantModel
from tenants.outbound import validate_public_url
from tenants.scoping import TenantForeignKey
from tenants.signing import new_signing_secret
from toolbox.registry import check_names

DEFAULT_DELAY, SHORTEST_DELAY, LONGEST_DELAY = 1.5, 1.0, 10.0
MAX_TOOLS = 100
MAX_FALLBACKS = 5
MAX_LINKED = 10

LINKED: dict[str, type[TenantModel]] = {}
"""For each field that lists ids of an upper app's rows, their model."""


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
    STEER = "steer", "Steer: the model gets it after its current tool calls"


class ResearchMode(models.TextChoices):
    QUICK = "quick", "Quick: search once, and answer"
    DEEP = "deep", "Deep: plan, search in rounds, and write a report"


def _between(least: int, most: int) -> list[Any]:
    return [MinValueValidator(least), MaxValueValidator(most)]


def _tool_names(help_text: str) -> Any:
    return ArrayField(
        models.CharField(max_length=200),
        size=MAX_TOOLS,
        default=list,
        blank=True,
        help_text=help_text,
    )


def _linked_ids(help_text: str) -> Any:
    return ArrayField(
        models.UUIDField(), size=MAX_LINKED, default=list, blank=True, help_text=help_text
    )


class Pipeline(TenantModel):
    """How a message is answered."""

    name = models.CharField(max_length=200)
    runner = models.CharField(max_length=50, choices=runner_choices, default="agent")
    stages: "models.JSONField[Any]" = models.JSONField(default=list, blank=True)
    when_busy = models.CharField(
        max_length=20,
        choices=WhenBusy,
        blank=True,
        help_text="What becomes of a message that arrives during a reply. Unless you choose, "
        "research rejects it, and other runners queue it.",
    )
    aggregation_enabled = models.BooleanField(
        "join bursts", default=False, help_text="Answer a quick run of messages once, as a whole."
    )
    aggregation_delay = models.FloatField(
        "delay", default=DEFAULT_DELAY, help_text="Seconds of quiet that end a burst, from 1 to 10."
    )
    open_to_sessions = models.BooleanField(
        default=False, help_text="Other sessions may list, read and write to its bots' chats."
    )

    provider = TenantForeignKey(Provider, models.PROTECT, null=True, blank=True)
    model = models.CharField(max_length=200, blank=True, help_text="The provider's name for it.")
    has_fallbacks = models.BooleanField(default=False, editable=False)
    system_prompt = models.TextField(blank=True)
    context_tokens = models.PositiveIntegerField(
        default=32_000,
        validators=_between(256, 10_000_000),
        help_text="The context window of the model, or of its smallest fallback.",
    )
    max_reply_tokens = models.PositiveIntegerField(
        null=True,
        blank=True,
        validators=_between(1, 1_000_000),
        help_text="The longest reply. Empty leaves it to the model.",
    )
    summarise = models.BooleanField(
        default=True, help_text="Have the model summarise the turns that no longer fit."
    )

    tools = _tool_names("Built-in names, `SERVER/TOOL` or `SERVER/*`.")
    tools_needing_approval = _tool_names("A person must allow each call of these.")
    max_tool_rounds = models.PositiveSmallIntegerField(
        default=10, validators=_between(1, 50), help_text="After these, the model must answer."
    )

    knowledge_bases = _linked_ids("For research, and for the tool search_knowledge.")
    search_engines = _linked_ids("With which research searches the web.")
    research_mode = models.CharField(
        "mode", max_length=20, choices=ResearchMode, default=ResearchMode.QUICK
    )
    research_rounds = models.PositiveSmallIntegerField(
        "rounds", default=3, validators=_between(1, 10), help_text="Of searching, in deep mode."
    )
    research_seconds = models.PositiveSmallIntegerField(
        "seconds",
        default=300,
        validators=_between(1, 1200),
        help_text="After these, searching ends and writing begins.",
    )
    research_tokens = models.PositiveIntegerField(
        "tokens",
        default=100_000,
        validators=_between(1000, 10_000_000),
        help_text="What one question may cost. Searching ends in time to leave some for writing.",
    )
    no_evidence_reply = models.TextField(
        blank=True, help_text="What research says if it finds nothing, in place of the usual words."
    )

    webhook_url = EncryptedTextField("webhook URL", blank=True, validators=[validate_public_url])
    signing_secret = EncryptedTextField(blank=True, editable=False)

    new_signing_secret = ""
    """Set when `clean()` has just made one, which is the only time that it is shown."""

    class Meta:
        constraints = tenant_constraints(refers_to=["provider"], target=True)

    def __str__(self) -> str:
        return self.name

    @property
    def busy_policy(self) -> str:
        return self.when_busy or getattr(RUNNERS.get(self.runner), "when_busy", WhenBusy.QUEUE)

    @property
    def prompt_tokens(self) -> int:
        """What is left of the context once the reply has its room."""
        return self.context_tokens - (self.max_reply_tokens or min(4096, self.context_tokens // 4))

    def needs_approval(self, tool: str) -> bool:
        return not {tool, f"{tool.partition('/')[0]}/*"}.isdisjoint(self.tools_needing_approval)

    def clean(self) -> None:
        self.aggregation_delay = usable_delay(self.aggregation_delay)
        self.stages = checked_stages(self.stages)
        runner = RUNNERS.get(self.runner)
        problems: dict[str, Any] = {
            name: f"The {self.runner} runner needs a {name.replace('_', ' ')}."
            for name in (runner.needs if runner else ())
            if not self.serializable_value(name)
        }
        problems |= runner.problems_with(self) if runner else {}
        for name, kind in LINKED.items():
            ids = set(getattr(self, name))
            if ids and kind.objects.filter(id__in=ids).count() < len(ids):
                problems[name] = "There is no such object in this workspace."
        for name in ("tools", "tools_needing_approval"):
            try:
                check_names(getattr(self, name))
            except ValidationError as error:
                problems[name] = error
        if (self.max_reply_tokens or 0) >= (self.context_tokens or math.inf):
            problems["max_reply_tokens"] = "It must leave some of the context for the question."
        if problems:
            raise ValidationError(problems)
        if self.webhook_url and not self.signing_secret:
            self.signing_secret = self.new_signing_secret = new_signing_secret()


class Fallback(TenantModel):
    """A model to ask when those before it have failed."""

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


def models_of(pipeline: Pipeline) -> list[tuple[Provider, str]]:
    """The pipeline's model, and then its fallbacks."""
    fallbacks = pipeline.fallbacks.select_related("provider") if pipeline.has_fallbacks else ()
    return [(each.provider, each.model) for each in (pipeline, *fallbacks) if each.provider]


def require_unused(row: TenantModel, field: str) -> None:
    """Before deleting one of the `LINKED` rows."""
    if pipeline := Pipeline.objects.filter(**{f"{field}__contains": [row.id]}).first():
        raise InUse(f"This {row._meta.verbose_name} is used by the pipeline “{pipeline}”.")
