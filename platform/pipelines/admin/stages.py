"""The part of the pipeline form that switches stages on, orders them and sets them."""

from collections.abc import Collection
from typing import Any

from django import forms
from django.utils.html import format_html

from pipelines.settings_forms import admin_field
from pipelines.stages import STAGES, complete_order, stage_defaults


def stage_fields(name: str) -> dict[str, forms.Field]:
    """Return a stage's form fields: the checkbox that enables it, and then its settings."""
    stage = STAGES[name]
    checkbox = forms.BooleanField(label=stage.label, required=False, help_text=stage.about)
    settings = stage.settings_form.base_fields
    return {
        f"stage_{name}": admin_field(checkbox, name),
        **{f"stage_{name}__{key}": admin_field(field, key) for key, field in settings.items()},
    }


def _split_order(value: str | None) -> list[str]:
    return (value or "").split(", ")


class StageOrderWidget(forms.Widget):
    """A list of the enabled stages, with buttons that move them.

    The value names the disabled stages too, so switching a stage on shows its place at once, and
    does not conflict with a change of the order that is saved in another tab.
    """

    template_name = "pipelines/stage_order.html"
    enabled: Collection[str] = ()
    not_installed: Collection[str] = ()

    class Media:
        js = [forms.Script("manyroom/stage-order.js", type="module")]

    def get_context(self, name: str, value: Any, attrs: Any) -> dict[str, Any]:
        order = complete_order(_split_order(value))
        return super().get_context(name, value, attrs) | {
            "stages": [(each, STAGES[each].label, each in self.enabled) for each in order],
            "not_installed": self.not_installed,
            "blocked_can_command": "access" in self.enabled
            and "commands" in self.enabled
            and order.index("commands") < order.index("access"),
        }


class StagesForm(forms.ModelForm):
    """Edits `stages`. A subclass must have the `stage_fields()` of every stage."""

    stages_order = forms.CharField(
        label="Order",
        required=False,
        widget=StageOrderWidget,
        help_text="A message passes these stages from first to last, until one stops it. In a "
        "group on a chat network, the default triggers come first if Group triggers is off.",
    )

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.disabled_settings: dict[str, dict[str, Any]] = {}
        """After validation, the submitted settings of the stages that are switched off."""
        self._show_kept_settings()
        names = [entry["name"] for entry in self.instance.stages]
        for name, entry in zip(names, self.instance.stages, strict=True):
            self.initial[f"stage_{name}"] = True
            self._show_settings(name, entry)
        self.initial["stages_order"] = ", ".join(complete_order(names))
        widget = self.fields["stages_order"].widget
        widget.enabled = [name for name in STAGES if self[f"stage_{name}"].value()]
        widget.not_installed = [name for name in names if name not in STAGES]

    def _show_kept_settings(self) -> None:
        for kept in () if self.instance._state.adding else self.instance.disabled_stages.all():
            if checkbox := self.fields.get(f"stage_{kept.name}"):
                self._show_settings(kept.name, kept.settings)
                checkbox.help_text = format_html(
                    "{} <b>Its earlier settings are kept.</b>", checkbox.help_text
                )

    def _show_settings(self, name: str, settings: dict[str, Any]) -> None:
        self.initial.update({f"stage_{name}__{key}": value for key, value in settings.items()})

    def collect_stages(self) -> None:
        """Set the pipeline's `stages` and the form's `disabled_settings`. Call it in `clean()`."""
        order = self.cleaned_data.get("stages_order") or self.initial["stages_order"]
        self.instance.stages = []
        for name in complete_order(_split_order(order)):
            inputs = {key: f"stage_{name}__{key}" for key in stage_defaults(name)}
            settings = {key: self.cleaned_data.get(each) for key, each in inputs.items()}
            if self.cleaned_data.get(f"stage_{name}"):
                self._add_stage(name, settings)
            elif any(each in self.data for each in inputs.values()):  # A script may omit them.
                self.disabled_settings[name] = settings

    def _add_stage(self, name: str, settings: dict[str, Any]) -> None:
        form = STAGES[name].settings_form(settings)
        for key, problems in form.errors.items():
            self.add_error(f"stage_{name}__{key}" if key in settings else None, problems)
        if form.is_valid():
            self.instance.stages.append({"name": name, **stage_defaults(name), **form.cleaned_data})
