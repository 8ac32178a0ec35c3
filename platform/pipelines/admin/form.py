"""The admin form for a pipeline, which shows its lists and JSON settings as ordinary fields."""

from typing import Any
from uuid import UUID

from django import forms
from django.core.exceptions import ValidationError
from django.utils.html import format_html
from unfold import widgets

from pipelines.admin.stages import StagesForm, stage_fields
from pipelines.admin.tools import TOOL_LISTS as TOOL_LISTS
from pipelines.admin.tools import ToolsForm, checkboxes, tool_fields
from pipelines.models import (
    DEFAULT_DELAY,
    LINKED_MODELS,
    MAX_DELAY,
    MIN_DELAY,
    Pipeline,
    ReasoningEffort,
    WhenBusy,
    time_zone_names,
)
from pipelines.runner_settings import (
    get_runner_settings,
    setting_fields,
    settings_without_secrets,
    update_runner_settings,
)
from pipelines.runners import RUNNERS
from pipelines.settings_forms import SecretField, admin_field
from pipelines.stages import STAGES
from tenants.admin_base.current_workspace import admin_url
from tenants.admin_base.setup import mark_as_stored, secret_widget
from toolbox.mcp.servers import ToolListing


def runner_input_name(runner: str, setting: str) -> str:
    return f"runner_{runner}__{setting}"


def runner_fields() -> dict[str, forms.Field]:
    """Return the form fields of every runner's settings. Only the chosen runner's are saved."""
    fields = {}
    for runner in RUNNERS:
        for name, setting in setting_fields(runner).items():
            field = fields[runner_input_name(runner, name)] = admin_field(setting, name)
            if isinstance(field, SecretField):
                field.widget = secret_widget()
    return fields


class PipelineForm(StagesForm, ToolsForm):
    webhook_url = forms.CharField(
        label="Webhook URL",
        required=False,
        widget=widgets.UnfoldAdminTextInputWidget,
        help_text="Each turn is posted to this URL with a signature. The response is the reply.",
    )
    when_busy = forms.ChoiceField(
        choices=[("", "The runner's default"), *WhenBusy.choices],
        required=False,
        widget=widgets.UnfoldAdminSelectWidget,
        help_text=Pipeline.when_busy.field.help_text,
    )
    reasoning_effort = forms.ChoiceField(
        choices=[("", "The model's default"), *ReasoningEffort.choices],
        required=False,
        widget=widgets.UnfoldAdminSelectWidget,
        help_text="How long the model thinks. Each model accepts only some of the values.",
    )
    time_zone = forms.ChoiceField(
        choices=lambda: [(name, name) for name in time_zone_names()],
        required=False,
        initial="UTC",
        widget=widgets.UnfoldAdminSelectWidget,
        help_text="The model is told today's date in this time zone.",
    )
    office_time_zone = forms.ChoiceField(
        choices=lambda: [("", "The pipeline's time zone"), *((n, n) for n in time_zone_names())],
        required=False,
        widget=widgets.UnfoldAdminSelectWidget,
        help_text="The time zone of the office hours.",
    )
    aggregation_delay = forms.FloatField(
        label="Pause that ends a burst",
        min_value=MIN_DELAY,
        max_value=MAX_DELAY,
        widget=widgets.UnfoldAdminDecimalFieldWidget,
        help_text="In seconds, from 1 to 10.",
        initial=DEFAULT_DELAY,
    )

    class Meta:
        labels = {
            "max_reply_tokens": "Longest reply, in tokens",
            "context_tokens": "Context, in tokens",
            "handoff_wait_minutes": "Longest wait, in minutes",
            "takeover_idle_minutes": "Longest idle takeover, in minutes",
            "max_tool_rounds": "Maximum rounds of tool calls",
        }
        help_texts = {
            "name": "A name of your choice for this pipeline.",
            "runner": "The runner produces the replies.",
            "provider": "The server that runs the model.",
            "model": "The model's name at the provider. The provider's models are suggested.",
            "system_prompt": "The model's role, and how it should answer. It may hold "
            "{{ contact.name }}, {{ contact.external_id }}, {{ contact.attributes.KEY }}, "
            "{{ date }} and {{ time }}.",
            "max_reply_tokens": "Leave this empty to use the model's default.",
            "research_mode": "Without a model, only quick research works. It quotes its sources.",
        }
        widgets = {
            "system_prompt": widgets.UnfoldAdminTextareaWidget({"rows": 5}),
            "office_hours": widgets.UnfoldAdminTextareaWidget(
                {"rows": 3, "placeholder": "Mon-Fri 09:00-17:00"}
            ),
            "extra_body": widgets.UnfoldAdminTextareaWidget({"rows": 3}),
            "no_evidence_reply": widgets.UnfoldAdminTextareaWidget({"rows": 2}),
        }

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for runner in RUNNERS:
            shown = settings_without_secrets(self.instance, runner)
            for name, value in get_runner_settings(self.instance, runner).items():
                key = runner_input_name(runner, name)
                if name in shown:
                    self.initial[key] = value
                elif value and key in self.fields:
                    mark_as_stored(self.fields[key])
        if "group_context" in self.fields:
            self.fields["group_context"].required = False

    # A script that posts the form of an earlier release lacks the next two fields.
    def clean_group_context(self) -> int:
        count = self.cleaned_data["group_context"]
        return int(self.instance.group_context if count is None else count)

    def clean_time_zone(self) -> str:
        return str(self.cleaned_data["time_zone"] or self.instance.time_zone)

    def clean(self) -> None:
        """Collect the runner's settings, the stages and the tools."""
        if runner := self.cleaned_data.get("runner"):
            self._update_runner_settings(runner)
        self.collect_stages()
        reads = RUNNERS[runner].reads if runner else ()
        self.collect_tools(are_used=reads is None or "tools_needing_approval" in reads)

    def _update_runner_settings(self, runner: str) -> None:
        changes = {}
        for name, field in setting_fields(runner).items():
            if (key := runner_input_name(runner, name)) in self.errors:
                return
            if self.cleaned_data.get(key) or not isinstance(field, SecretField):
                changes[name] = self.cleaned_data.get(key)
        try:
            update_runner_settings(self.instance, runner, changes)
        except ValidationError as error:
            for path, problems in error.error_dict.items():
                key = runner_input_name(runner, path.removeprefix("runner_settings."))
                self.add_error(key if key in self.fields else None, ValidationError(problems))


def pipeline_form_class(
    pipeline: Pipeline | None, mcp_listings: dict[str, ToolListing] | None = None
) -> type[PipelineForm]:
    """Build the pipeline form class.

    The class is built for each request, because its choices include the workspace's rows and the
    runners, stages and tools that plugins add.
    """
    fields = {key: field for name in STAGES for key, field in stage_fields(name).items()}
    for name, model in LINKED_MODELS.items():
        rows = [(row.id, str(row)) for row in model.objects.order_by("created_at")]
        about = getattr(Pipeline, name).field.help_text
        add_url = admin_url(model, "add")
        empty_help = format_html(
            'There is none yet. <a class="mr-link" href="{}">Add one</a>', add_url
        )
        fields[name] = checkboxes(rows, coerce=UUID, help_text=about if rows else empty_help)
    fields |= runner_fields() | tool_fields(pipeline)
    return type("PipelineForm", (PipelineForm,), {**fields, "mcp_listings": mcp_listings or {}})
