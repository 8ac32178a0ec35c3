"""The Pipeline and DisabledStage models."""

import math
from typing import TYPE_CHECKING, Any

from django.contrib.postgres.fields import ArrayField
from django.core.exceptions import ValidationError
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models

from pipelines.models.choices import ReasoningEffort, ResearchMode, WhenBusy
from pipelines.models.validators import (
    DEFAULT_DELAY,
    clamp_delay,
    validate_extra_body,
    validate_time_zone,
)
from pipelines.office_hours import validate_office_hours
from pipelines.runners import RUNNERS, runner_choices
from pipelines.stages import validate_stages
from providers.models import Provider
from providers.transport.grants import describe_refused_keys, refused_body_keys
from tenants.configuration import InUse
from tenants.constraints import tenant_constraints
from tenants.encryption import EncryptedTextField, LazyEncryptedDictField
from tenants.models import TenantModel
from tenants.outbound import validate_public_url
from tenants.scoping import TenantForeignKey
from tenants.signing import new_signing_secret
from toolbox.registry import validate_tool_names

if TYPE_CHECKING:
    from pipelines.models.fallbacks import Fallback

MAX_TOOLS = 100
MAX_LINKED = 10
MAX_HANDOFF_MINUTES = 30 * 24 * 60

LINKED_MODELS: dict[str, type[TenantModel]] = {}
"""Maps each field that lists ids of a higher app's rows to the model of those rows."""


def _between(minimum: int, maximum: int) -> list[Any]:
    return [MinValueValidator(minimum), MaxValueValidator(maximum)]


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
    """The settings that define how a message is answered.

    Each editable field is in the REST API. The admin site shows it after the field above it, unless
    `pipelines.admin.SECTIONS` names it.
    """

    name = models.CharField(max_length=200)
    runner = models.CharField(max_length=50, choices=runner_choices, default="agent")
    runner_settings: "models.JSONField[Any]" = models.JSONField(
        default=dict, blank=True, editable=False
    )
    """The values of each runner's form, as `{RUNNER: {NAME: value}}`, without the secrets."""
    runner_secrets = LazyEncryptedDictField(default=dict, blank=True, editable=False)
    """The secrets of each runner's form, as `{"RUNNER.NAME": value}`."""
    stages: "models.JSONField[Any]" = models.JSONField(default=list, blank=True)
    when_busy = models.CharField(
        max_length=20,
        choices=WhenBusy,
        blank=True,
        help_text="What happens to a message that arrives during a reply. By default, the research "
        "runner rejects it, and other runners queue it.",
    )
    aggregation_enabled = models.BooleanField(
        "join bursts",
        default=False,
        help_text="Answer several messages that arrive close together with one reply.",
    )
    aggregation_delay = models.FloatField(
        "delay",
        default=DEFAULT_DELAY,
        help_text="A burst ends after this many seconds without a message, from 1 to 10.",
    )
    # The database's default is for rows from before this setting, in a database or an archive.
    group_context = models.PositiveSmallIntegerField(
        default=20,
        db_default=0,
        validators=_between(0, 100),
        help_text="In a group, the model sees this many of the latest messages that did not "
        "address the bot. With 0, it sees none.",
    )
    open_to_sessions = models.BooleanField(
        default=False,
        help_text="Other sessions may list, read and write to the chats of this pipeline's bots.",
    )

    # The database's default keeps the command off for a pipeline that predates it.
    human_command = models.BooleanField(
        "the /human command",
        default=True,
        db_default=False,
        help_text="A customer can ask for a person with /human, which needs the commands "
        "stage, or with the widget's button.",
    )
    handoff_on_failure = models.BooleanField(
        "hand over on a failure",
        default=False,
        db_default=False,
        help_text="Ask for a person when the bot fails to answer.",
    )
    office_hours = models.TextField(
        blank=True,
        default="",
        db_default="",
        validators=[validate_office_hours],
        help_text="When people answer. Give one rule on each line, such as “Mon-Fri 09:00-12:00, "
        "13:00-17:00”, “Sat 22:00-02:00” or “closed 2027-12-24 to 2027-12-26”. At other times, a "
        "customer who asks for a person is told when the team is back. Empty means always.",
    )
    office_time_zone = models.CharField(
        max_length=64,
        blank=True,
        default="",
        db_default="",
        validators=[validate_time_zone],
        help_text="The time zone of the office hours, such as Europe/Berlin. Leave this empty to "
        "use the pipeline's time zone.",
    )
    handoff_wait_minutes = models.PositiveIntegerField(
        "longest wait",
        null=True,
        blank=True,
        default=24 * 60,
        db_default=24 * 60,
        validators=_between(1, MAX_HANDOFF_MINUTES),
        help_text="A session that nobody takes goes back to the bot after this many minutes. "
        "Outside office hours, they count from the next opening. Empty means never.",
    )
    takeover_idle_minutes = models.PositiveIntegerField(
        "longest idle takeover",
        null=True,
        blank=True,
        validators=_between(1, MAX_HANDOFF_MINUTES),
        help_text="A session that was taken over goes back to the bot after this many minutes "
        "without a reply or a note from the staff. Empty means never.",
    )

    provider = TenantForeignKey(Provider, models.PROTECT, null=True, blank=True)
    model = models.CharField(
        max_length=200, blank=True, help_text="The model's name at the provider."
    )
    has_fallbacks = models.BooleanField(default=False, editable=False)
    system_prompt = models.TextField(blank=True)
    time_zone = models.CharField(
        max_length=64,
        default="UTC",
        validators=[validate_time_zone],
        help_text="The model is told today's date in this time zone, such as Europe/Berlin.",
    )
    context_tokens = models.PositiveIntegerField(
        default=32_000,
        validators=_between(256, 10_000_000),
        help_text="The context window of the model, or of its smallest fallback.",
    )
    max_reply_tokens = models.PositiveIntegerField(
        null=True,
        blank=True,
        validators=_between(1, 1_000_000),
        help_text="The maximum length of a reply. Leave this empty to use the model's default.",
    )
    summarise = models.BooleanField(
        default=True, help_text="Have the model summarise the turns that no longer fit."
    )
    temperature = models.FloatField(
        null=True,
        blank=True,
        validators=_between(0, 2),
        help_text="From 0 to 2. A higher value gives more varied replies. Leave this empty to use "
        "the model's default.",
    )
    reasoning_effort = models.CharField(
        max_length=20,
        choices=ReasoningEffort,
        blank=True,
        default="",
        help_text="How long the model thinks before it answers. Each model accepts only some of "
        "the values. Leave this empty to use the model's default.",
    )
    extra_body: "models.JSONField[Any]" = models.JSONField(
        default=dict,
        blank=True,
        help_text='A JSON object that is merged into each request to the model, such as {"top_p": '
        "0.9}. It is not secret, so do not put a key in it.",
    )

    transcription_provider = TenantForeignKey(
        Provider,
        models.PROTECT,
        null=True,
        blank=True,
        related_name="+",
        help_text="A server with OpenAI's /audio/transcriptions route. Without one, the model is "
        "told that it cannot hear voice notes.",
    )
    transcription_model = models.CharField(
        max_length=200,
        blank=True,
        default="",
        help_text="The speech-to-text model's name at that provider, such as whisper-1.",
    )

    tools = _tool_names("Built-in names, `SERVER/TOOL` or `SERVER/*`.")
    tools_needing_approval = _tool_names("A person must allow each call of these tools.")
    max_tool_rounds = models.PositiveSmallIntegerField(
        default=10,
        validators=_between(1, 50),
        help_text="After this many rounds of tool calls, the model must answer.",
    )

    knowledge_bases = _linked_ids(
        "The documents to answer from. An agent gets the relevant passages with each question, "
        "unless it has the search_knowledge tool, with which it searches by itself."
    )
    search_engines = _linked_ids("The search engines that research uses to search the web.")
    research_mode = models.CharField(
        "mode", max_length=20, choices=ResearchMode, default=ResearchMode.QUICK
    )
    research_rounds = models.PositiveSmallIntegerField(
        "rounds",
        default=3,
        validators=_between(1, 10),
        help_text="The maximum number of search rounds in deep mode.",
    )
    research_seconds = models.PositiveSmallIntegerField(
        "seconds",
        default=300,
        validators=_between(1, 1200),
        help_text="After this many seconds, research stops searching and starts writing.",
    )
    research_tokens = models.PositiveIntegerField(
        "tokens",
        default=100_000,
        validators=_between(1000, 10_000_000),
        help_text="The token budget for one question. Searching stops early enough to leave "
        "tokens for writing.",
    )
    no_evidence_reply = models.TextField(
        blank=True, help_text="The reply when research finds nothing. It replaces the default text."
    )

    webhook_url = EncryptedTextField("webhook URL", blank=True, validators=[validate_public_url])
    signing_secret = EncryptedTextField(blank=True, editable=False)

    revision = models.PositiveIntegerField(
        default=0, db_default=0, editable=False, help_text="The number of the latest revision."
    )

    unsaved_fallbacks: "list[Fallback] | None" = None
    """If set, these replace the stored fallbacks, and `save_pipeline()` stores them."""
    new_signing_secret = ""
    """Set only when `clean()` has just generated a secret, so that the secret is shown once."""

    class Meta:
        constraints = tenant_constraints(
            refers_to=["provider", "transcription_provider"], target=True
        )

    def __str__(self) -> str:
        return self.name

    @property
    def busy_policy(self) -> str:
        return self.when_busy or getattr(RUNNERS.get(self.runner), "when_busy", WhenBusy.QUEUE)

    @property
    def prompt_tokens(self) -> int:
        """The number of context tokens that are left after reserving room for the reply."""
        return self.context_tokens - (self.max_reply_tokens or min(4096, self.context_tokens // 4))

    def needs_approval(self, tool: str) -> bool:
        server, slash, _ = tool.partition("/")
        return not {tool, f"{server}{slash}*"}.isdisjoint(self.tools_needing_approval)

    def clean(self) -> None:
        self.aggregation_delay = clamp_delay(self.aggregation_delay)
        self.stages = validate_stages(self.stages)
        runner = RUNNERS.get(self.runner)
        problems: dict[str, Any] = {
            name: f"The {self.runner} runner needs a {name.replace('_', ' ')}."
            for name in (runner.needs if runner else ())
            if not self.serializable_value(name)
        }
        problems |= runner.problems_with(self) if runner else {}
        problems |= self._transcription_problems()
        for name, kind in LINKED_MODELS.items():
            ids = set(getattr(self, name))
            if ids and kind.objects.filter(id__in=ids).count() < len(ids):
                problems[name] = "There is no such object in this workspace."
        for name in ("tools", "tools_needing_approval"):
            try:
                validate_tool_names(getattr(self, name))
            except ValidationError as error:
                problems[name] = error
        self.extra_body = {} if self.extra_body is None else self.extra_body
        try:
            validate_extra_body(self.extra_body)
        except ValidationError as error:
            problems["extra_body"] = error
        problems = self._shared_provider_problems() | problems
        if isinstance(self.temperature, float) and math.isnan(self.temperature):
            problems["temperature"] = "The temperature must be a number from 0 to 2."
        if (self.max_reply_tokens or 0) >= (self.context_tokens or math.inf):
            problems["max_reply_tokens"] = (
                "The reply limit must leave room in the context for the question."
            )
        if problems:
            raise ValidationError(problems)
        if self.webhook_url and not self.signing_secret:
            self.signing_secret = self.new_signing_secret = new_signing_secret()

    def _shared_provider_problems(self) -> dict[str, str]:
        problems = {}
        for name, provider in [
            ("model", self.provider),
            ("transcription_model", self.transcription_provider),
        ]:
            if provider and (model := getattr(self, name)):
                problems[name] = provider.problem_with_model(model)
        keys = self.extra_body if isinstance(self.extra_body, dict) else ()
        if self.provider and (refused := refused_body_keys(self.provider, keys)):
            problems["extra_body"] = describe_refused_keys(self.provider, refused)
        return {name: problem for name, problem in problems.items() if problem}

    def _transcription_problems(self) -> dict[str, str]:
        provider = self.transcription_provider
        if provider is None:
            return {}
        if provider.kind == Provider.Kind.ANTHROPIC:
            return {"transcription_provider": "Anthropic's API does not transcribe audio."}
        problem = "A transcription provider needs a transcription model."
        return {} if self.transcription_model else {"transcription_model": problem}


class DisabledStage(TenantModel):
    """The kept settings of a stage that is off, apart from the row that every message loads."""

    pipeline = TenantForeignKey(Pipeline, related_name="disabled_stages")
    name = models.TextField()
    settings: "models.JSONField[Any]" = models.JSONField()

    class Meta:
        constraints = [
            *tenant_constraints(owned_by=["pipeline"]),
            models.UniqueConstraint(
                fields=["workspace", "pipeline", "name"], name="disabledstage_name"
            ),
        ]


def editable_field_names() -> list[str]:
    """Return the names of the pipeline fields that users set, in the model's order."""
    return [
        f.name for f in Pipeline._meta.fields if f.editable and not hasattr(TenantModel, f.name)
    ]


def require_unused(row: TenantModel, field: str) -> None:
    """Raise `InUse` if a pipeline lists the row in `field`. Call this before deleting the row."""
    if pipeline := Pipeline.objects.filter(**{f"{field}__contains": [row.id]}).first():
        raise InUse(f"This {row._meta.verbose_name} is used by the pipeline “{pipeline}”.")
