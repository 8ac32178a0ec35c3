"""The admin pages for pipelines and their fallback models."""

from typing import Any

from django import forms
from django.contrib import admin, messages
from django.core.exceptions import ValidationError
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import URLPattern, path, reverse

from pipelines.actions import save_pipeline
from pipelines.admin.form import pipeline_form_class, runner_fields, runner_input_name
from pipelines.admin.preview import PreviewMixin, requested_preview
from pipelines.admin.stages import stage_fields
from pipelines.admin.tools import TOOL_LISTS, with_mcp_listings
from pipelines.connection_check import prepare_check, prepare_provider_checks, uses_setting
from pipelines.models import LINKED_MODELS, MAX_FALLBACKS, Fallback, Pipeline, editable_field_names
from pipelines.revisions.actions import duplicate_pipeline
from pipelines.revisions.admin import show_revisions
from pipelines.runner_settings import setting_fields
from pipelines.runners import RUNNERS
from pipelines.settings_forms import SecretField
from pipelines.stages import STAGES
from providers.admin import PROVIDER_USE_CHECKS, report_checks
from tenants.admin_base.changelist import Button
from tenants.admin_base.current_workspace import admin_url, in_workspace
from tenants.admin_base.setup import CHECKED, Conditions, SetUpAdmin, SetUpInline, section
from tenants.errors import Invalid
from toolbox.registry import TOOLS

PROVIDER_USE_CHECKS.append(prepare_provider_checks)

SECTIONS = {
    "": ["name", "webhook_url", "provider", "knowledge_bases"],
    "Voice notes": ["transcription_provider"],
    "Tools": ["tools"],
    "Research limits": ["research_rounds"],
    "Stages: triggers, filters and limits": ["stages"],
    "Bursts and busy chats": ["aggregation_enabled", "when_busy", "open_to_sessions"],
    "Handoff to people": ["human_command"],
    "Group chats": ["group_context"],
    "Context and reply length": ["context_tokens"],
    "Temperature and reasoning": ["temperature"],
}
"""The form's sections. A field that is not named here follows the field above it in the model."""


def _inputs_by_section() -> dict[str, list[str]]:
    """Return the names of the form's inputs, by the title of their section."""
    expanded = {
        "runner": ["runner", *runner_fields()],
        "stages": ["stages_order", *(key for name in STAGES for key in stage_fields(name))],
        **{name: [name, f"{name}__single"] for name in TOOL_LISTS},
    }
    groups: dict[str, list[str]] = {name: [] for names in SECTIONS.values() for name in names}
    group = groups["name"]
    for name in editable_field_names():
        group = groups.get(name, group)
        group += expanded.get(name, [name])
    return {
        title: [key for name in names for key in groups[name]] for title, names in SECTIONS.items()
    }


def _notes_on_references(stored: dict[str, Any]) -> dict[str, str]:
    """Return a note for each setting that prevents the deletion of another row.

    Such a setting stays visible even if the runner does not use it, so that it can be cleared.
    """
    kinds = {
        **dict.fromkeys(("provider", "transcription_provider", "fallbacks"), "provider"),
        **{name: str(model._meta.verbose_name) for name, model in LINKED_MODELS.items()},
        **dict.fromkeys(TOOL_LISTS, "HTTP tool or MCP server"),
    }
    values = stored | {name: set(stored[name]) - TOOLS.keys() for name in TOOL_LISTS}
    return {
        name: f"The chosen runner does not use this setting. It is kept in case you change the "
        f"runner back. Clear it before you delete the {kind} that it names."
        for name, kind in kinds.items()
        if values[name]
    }


class FallbackForm(forms.ModelForm):
    class Meta:
        help_texts = {
            "position": "A fallback model is used when all earlier models have failed.",
            "model": "The model's name at the provider.",
        }


class FallbackInline(SetUpInline):
    model = Fallback
    form = FallbackForm
    max_num = MAX_FALLBACKS
    verbose_name, verbose_name_plural = "fallback", "Fallback models"


@admin.register(Pipeline)
class PipelineAdmin(PreviewMixin, SetUpAdmin):
    inlines = [FallbackInline]
    list_display = ["name", "runner", "provider", "model"]
    list_select_related = ["provider"]
    search_fields = ["name"]
    actions = ["test_connection", "duplicate"]
    empty_list_text = (
        "A pipeline defines how messages are answered: with which model, tools and documents."
    )

    class Media:
        js = [forms.Script("manyroom/model-names.js", type="module")]

    def get_urls(self) -> list[URLPattern]:
        urls = super().get_urls()
        for url in urls:
            if url.name in ("pipelines_pipeline_add", "pipelines_pipeline_change"):
                url.callback = self.admin_site.admin_view(with_mcp_listings(url.callback))
        view = self.admin_site.admin_view(in_workspace(self.reads)(self.revisions_view))
        name = "pipelines_pipeline_revisions"
        return [path("<path:object_id>/revisions/", view, name=name), *urls]

    def revisions_view(self, request: HttpRequest, object_id: str) -> HttpResponse:
        if (pipeline := self.get_object(request, object_id)) is None:
            raise Http404("There is no such pipeline.")
        return show_revisions(request, pipeline, self.has_write_permission(request))

    def get_fieldsets(self, request: HttpRequest, obj: Any = None) -> Any:
        inputs = _inputs_by_section()
        in_use = {
            name
            for name in ("transcription_provider", "tools", "stages")
            if getattr(obj, name, None)
        }
        return [
            section(title, inputs[title], is_open=names[0] in in_use)
            if title
            else (None, {"fields": inputs[title]})
            for title, names in SECTIONS.items()
        ]

    def form_class(self, request: HttpRequest, obj: Any) -> type[forms.ModelForm]:
        return pipeline_form_class(obj, getattr(request, "mcp_listings", None))

    def render_change_form(self, request: HttpRequest, context: Any, **options: Any) -> Any:
        if pipeline := options.get("obj"):
            # An invalid form has modified the pipeline, so the stored values are taken from it.
            stored = context["adminform"].form.initial | {"fallbacks": pipeline.has_fallbacks}
            shown = self.conditions()
            context["field_notes"] = {
                name: {"unless": shown[name], "text": text}
                for name, text in _notes_on_references(stored).items()
            }
        return super().render_change_form(request, context, **options)

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        if change and requested_preview(request):
            return
        save_pipeline(obj, form.disabled_settings)
        for server, listing in form.mcp_listings.items():
            if not listing.ok:
                unchecked = f"The names of the tools of “{server}” were saved without a check."
                messages.warning(request, f"{unchecked} {listing.error}")

    def conditions(self) -> Conditions:
        shown: Conditions = {"aggregation_delay": {"aggregation_enabled": CHECKED}}
        for setting in {name for runner in RUNNERS.values() for name in runner.reads or ()}:
            runners = [
                n for n, each in RUNNERS.items() if each.reads is None or setting in each.reads
            ]
            shown[setting] = {"runner": runners}
        shown |= {f"{name}__single": shown[name] for name in TOOL_LISTS}
        for runner in RUNNERS:
            for name, field in (fields := setting_fields(runner)).items():
                condition = shown[runner_input_name(runner, name)] = {"runner": [runner]}
                if isinstance(field, SecretField) and field.mode and "mode" in fields:
                    condition[runner_input_name(runner, "mode")] = [field.mode]
        for name in STAGES:
            checkbox, *settings = stage_fields(name)
            shown |= {setting: {checkbox: CHECKED} for setting in settings}
        return shown

    @admin.action(description="Test the connection", permissions=["write"])
    def test_connection(self, request: HttpRequest, pipelines: Any) -> None:
        for pipeline in pipelines:
            report_checks(request, {str(pipeline): prepare_check(pipeline)})

    @admin.action(description="Duplicate", permissions=["write"])
    def duplicate(self, request: HttpRequest, pipelines: Any) -> HttpResponse:
        if len(selected := list(pipelines[:2])) != 1:
            raise Invalid("Select just one pipeline to duplicate.")
        try:
            pipeline = duplicate_pipeline(selected[0])
        except ValidationError as error:
            raise Invalid(f"Correct the pipeline first. {' '.join(error.messages)}") from None
        messages.success(request, f"The pipeline “{pipeline}” is created.")
        if pipeline.new_signing_secret:
            return self.show_signing_secret(request, pipeline, pipeline.new_signing_secret)
        submitted: Any = request.POST.copy()
        submitted["_from_row"] = str(pipeline.id)  # Go on to the copy, not the original.
        request.POST = submitted
        return redirect(admin_url(Pipeline, "change", pipeline.id))

    def action_applies_to(self, action: str, row: Pipeline) -> bool:
        has_model = bool(row.provider_id) and uses_setting(row, "model")
        return has_model if action == "test_connection" else super().action_applies_to(action, row)

    def buttons_for(self, request: HttpRequest, row: Pipeline) -> list[Button]:
        url = reverse("admin:bots_bot_add", query={"pipeline": row.id})
        connect = [Button("Connect a bot", url, is_main=True)] * self.has_write_permission(request)
        return [*connect, Button("Revisions", admin_url(Pipeline, "revisions", row.id))]

    def new_secret(self, row: Pipeline, *, is_new: bool) -> str:
        return row.new_signing_secret
