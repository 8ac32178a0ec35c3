from typing import Any
from uuid import UUID

from django import forms
from django.contrib import admin
from django.http import HttpRequest
from unfold.widgets import UnfoldAdminCheckboxSelectMultipleWidget, UnfoldAdminTextInputWidget

from pipelines.models import LINKED, MAX_FALLBACKS, MAX_TOOLS, Fallback, Pipeline
from pipelines.settings_forms import admin_field
from pipelines.stages import STAGES, defaults_of
from pipelines.stages.protocol import LinesField
from tenants.admin_scope import ConfigurationAdmin, ListInline, show_secret
from toolbox.registry import TOOLS


def _stage_fields(name: str) -> dict[str, forms.Field]:
    settings = STAGES[name].settings_form.base_fields
    return {
        f"stage_{name}": admin_field(forms.BooleanField(), "Use this stage"),
        **{f"stage_{name}__{key}": admin_field(field, key) for key, field in settings.items()},
    }


class PipelineForm(forms.ModelForm):
    webhook_url = forms.CharField(
        label="Webhook URL", required=False, widget=UnfoldAdminTextInputWidget
    )

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for entry in self.instance.stages:
            name = entry["name"]
            self.initial[f"stage_{name}"] = True
            self.initial.update({f"stage_{name}__{key}": value for key, value in entry.items()})

    def clean(self) -> None:
        """Stages keep the order that they have, and new ones follow."""
        names = dict.fromkeys([*(entry["name"] for entry in self.instance.stages), *STAGES])
        self.instance.stages = [
            {"name": name, **self._settings_of(name)}
            for name in names
            if self.cleaned_data.get(f"stage_{name}")
        ]

    def _settings_of(self, name: str) -> dict[str, Any]:
        defaults = defaults_of(name)
        form = STAGES[name].settings_form(
            {key: self.cleaned_data.get(f"stage_{name}__{key}") for key in defaults}
        )
        for key, problems in form.errors.items():
            self.add_error(f"stage_{name}__{key}" if key in defaults else None, problems)
        return defaults | form.cleaned_data


class FallbackInline(ListInline):
    model = Fallback
    max_num = MAX_FALLBACKS


@admin.register(Pipeline)
class PipelineAdmin(ConfigurationAdmin):
    inlines = [FallbackInline]
    list_display = ["name", "runner", "provider", "model", "aggregation_enabled"]
    list_select_related = ["provider"]
    search_fields = ["name"]

    def get_fieldsets(self, request: HttpRequest, obj: Any = None) -> Any:
        model = ["provider", "model", "system_prompt", "context_tokens", "max_reply_tokens"]
        research = [f"research_{name}" for name in ("mode", "rounds", "seconds", "tokens")]
        usual = [
            (None, {"fields": ["name", "runner", "when_busy", "open_to_sessions"]}),
            ("Model", {"fields": [*model, "summarise"]}),
            ("Tools", {"fields": ["tools", "tools_needing_approval", "max_tool_rounds"]}),
            ("Research", {"fields": [*LINKED, *research, "no_evidence_reply"]}),
            ("Aggregation", {"fields": ["aggregation_enabled", "aggregation_delay"]}),
            ("Webhook runner", {"fields": ["webhook_url"], "classes": ["collapse"]}),
        ]
        if not self.has_write_permission(request):
            return [*usual, ("Stages", {"fields": ["stages"]})]
        used = {entry["name"] for entry in obj.stages} if obj else set()
        for name, stage in STAGES.items():
            classes = [] if name in used else ["collapse"]
            options = {"fields": list(_stage_fields(name)), "classes": classes}
            usual.append((f"Stage: {stage.label}", options))
        return usual

    def get_form(self, request: HttpRequest, obj: Any = None, **options: Any) -> Any:
        """Made for each request, since packages add stages and tools after this is imported."""
        fields = {key: field for name in STAGES for key, field in _stage_fields(name).items()}
        for name, help_text in {
            "tools": f"One to a line: {', '.join(TOOLS)}, SERVER/TOOL or SERVER/*.",
            "tools_needing_approval": "A person must allow each call of these.",
        }.items():
            fields[name] = admin_field(LinesField(most=MAX_TOOLS, help_text=help_text), name)
        for name, kind in LINKED.items():
            fields[name] = forms.TypedMultipleChoiceField(
                coerce=UUID,
                choices=[(row.id, str(row)) for row in kind.objects.order_by("created_at")],
                required=False,
                widget=UnfoldAdminCheckboxSelectMultipleWidget,
                help_text=getattr(Pipeline, name).field.help_text,
            )
        form = type("PipelineForm", (PipelineForm,), fields)
        return super().get_form(request, obj, **options, form=form)

    def response_add(self, request: HttpRequest, obj: Pipeline, *args: Any) -> Any:
        return self._new_secret(request, obj) or super().response_add(request, obj, *args)

    def response_change(self, request: HttpRequest, obj: Pipeline) -> Any:
        return self._new_secret(request, obj) or super().response_change(request, obj)

    def _new_secret(self, request: HttpRequest, pipeline: Pipeline) -> Any:
        secret, title = pipeline.new_signing_secret, f"The signing secret of “{pipeline}”"
        return secret and show_secret(self, request, title, secret)
