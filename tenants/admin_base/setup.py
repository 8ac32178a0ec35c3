"""Base classes for the setup pages, which hide irrelevant fields and link to the next step."""

from collections.abc import Collection
from typing import Any

from django import forms
from django.contrib import messages
from django.contrib.admin.options import IS_POPUP_VAR
from django.contrib.admin.widgets import RelatedFieldWidgetWrapper
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from unfold.widgets import UnfoldAdminPasswordWidget

from tenants.admin_base.changelist import Button
from tenants.admin_base.current_workspace import admin_url
from tenants.admin_base.model_admin import ConfigurationAdmin, ListInline, show_secret
from tenants.admin_base.stale_forms import Conditions as Conditions

CHECKED = ["on"]


def secret_widget() -> forms.Widget:
    widget: forms.Widget = UnfoldAdminPasswordWidget({"autocomplete": "new-password"})
    return widget


def mark_as_stored(field: forms.Field) -> None:
    """Show that a secret is already stored, since its field is always rendered empty."""
    field.widget.attrs["placeholder"] = "Stored. Leave this empty to keep it."
    field.is_needed = False  # type: ignore[attr-defined]


def section(title: str, fields: list[str], *, is_open: bool = False) -> Any:
    return title, {"fields": fields, "classes": [] if is_open else ["collapse"]}


class SetUpInline(ListInline):
    hide_title = True

    def formfield_for_dbfield(self, db_field: Any, request: HttpRequest, **options: Any) -> Any:
        field = super().formfield_for_dbfield(db_field, request, **options)
        if field and isinstance(field.widget, RelatedFieldWidgetWrapper):
            # An inline row has no room for the related-object menu.
            for verb in ("add", "change", "delete", "view"):
                setattr(field.widget, f"can_{verb}_related", False)
            field.empty_label = "Choose" if field.required else "None"
        return field


class SetUpAdmin(ConfigurationAdmin):
    change_form_after_template = "tenants/conditions.html"
    actions_that_save_first: Collection[str] = ("test_connection", "connect_again", "sync_now")
    secret_purpose = (
        "Your service uses this secret to verify that a request comes from Manyroom, or to "
        "sign the tokens of a widget's logged-in users."
    )

    def form_class(self, request: HttpRequest, obj: Any) -> type[forms.ModelForm]:
        form: type[forms.ModelForm] = self.form
        return form

    def new_secret(self, row: Any, *, is_new: bool) -> str:
        """Return the signing secret that this save created, if any. It is shown only once."""
        return ""

    def get_form(self, request: HttpRequest, obj: Any = None, **options: Any) -> Any:
        """Return the full form, even to a viewer, to whom Django would show only model fields."""
        options |= {"change": False, "form": self.form_class(request, obj)}
        return super().get_form(request, obj, **options)

    def get_inline_instances(self, request: HttpRequest, obj: Any = None) -> Any:
        inlines = super().get_inline_instances(request, obj)
        for inline in inlines:
            is_used = getattr(obj, f"has_{inline.opts.model_name}s", False)
            inline.classes = [] if is_used else ["collapse"]
        return inlines

    def render_change_form(self, request: HttpRequest, context: Any, **options: Any) -> Any:
        page, may_write = context["adminform"], self.has_write_permission(request)
        page.readonly_fields = self.get_readonly_fields(request, options.get("obj"))
        for name, field in page.form.fields.items():
            field.disabled = not may_write
            # This is set after validation, because the field is required only while it is visible.
            field.required = field.required or getattr(field, "is_needed", False)
            if isinstance(field.widget, forms.PasswordInput) and page.form.data.get(name):
                field.widget.attrs["placeholder"] = (
                    "Enter this secret again. It has not been saved yet."
                )
        context["conditions"] = self.conditions()
        return super().render_change_form(request, context, **options)

    def response_add(self, request: HttpRequest, obj: Any, *args: Any) -> HttpResponse:
        return self._response_after_save(request, obj, is_new=True) or super().response_add(
            request, obj, *args
        )

    def response_change(self, request: HttpRequest, obj: Any) -> HttpResponse:
        return self._response_after_save(request, obj, is_new=False) or super().response_change(
            request, obj
        )

    def _response_after_save(
        self, request: HttpRequest, row: Any, *, is_new: bool
    ) -> HttpResponse | None:
        if secret := self.new_secret(row, is_new=is_new):
            return self.show_signing_secret(request, row, secret)
        if IS_POPUP_VAR in request.POST:
            return None
        messages.success(request, f"The {self.opts.verbose_name} “{row}” is saved.")
        action = request.POST.get("_then", "")
        if action in self.actions_that_save_first and action in self.get_actions(request):
            getattr(self, action)(request, self.get_queryset(request).filter(id=row.id))
        return redirect(self._change_url(row))

    def show_signing_secret(self, request: HttpRequest, row: Any, secret: str) -> HttpResponse:
        onward = Button(f"Continue to the {self.opts.verbose_name}", self._change_url(row))
        title = f"The signing secret of “{row}”"
        return show_secret(self, request, title, secret, onward, self.secret_purpose)

    def _change_url(self, row: Any) -> str:
        return admin_url(self.model, "change", row.id)
