"""Let a higher app put a button on a pipeline's form that uses what is typed without saving it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from django.http import HttpRequest, HttpResponse

from pipelines.models import Pipeline
from tenants.admin_base.model_admin import rows_in_order


@dataclass(frozen=True, slots=True)
class Preview:
    render: Callable[[Pipeline], str]
    """Returns the HTML of the button, which is placed in the form of a saved pipeline."""
    respond: Callable[[HttpRequest, Pipeline], HttpResponse]
    """Gets the valid, unsaved pipeline. A `Refusal` is shown on the form."""


PREVIEWS: dict[str, Preview] = {}
"""The previews, by the names of their submit buttons."""


def requested_preview(request: HttpRequest) -> Preview | None:
    return next((each for name, each in PREVIEWS.items() if name in request.POST), None)


class PreviewMixin:
    """Skip saving the fallbacks for a preview. The page's `save_model()` must skip its part too."""

    change_form_after_template = "pipelines/after_form.html"

    def render_change_form(self: Any, request: HttpRequest, context: Any, **options: Any) -> Any:
        if (pipeline := options.get("obj")) and self.has_write_permission(request):
            context["previews"] = [each.render(pipeline) for each in PREVIEWS.values()]
        return super().render_change_form(request, context, **options)  # type: ignore[misc]

    def save_related(self, request: HttpRequest, form: Any, formsets: Any, change: bool) -> None:
        if not (change and requested_preview(request)):
            super().save_related(request, form, formsets, change)  # type: ignore[misc]
            return
        (fallbacks,) = formsets
        form.instance.unsaved_fallbacks = rows_in_order(fallbacks)

    def construct_change_message(self, *args: Any, **options: Any) -> list[Any]:
        return []  # Django's history is not used, and it needs formsets that were saved.

    def response_change(self, request: HttpRequest, obj: Any) -> Any:
        if preview := requested_preview(request):
            return preview.respond(request, obj)
        return super().response_change(request, obj)  # type: ignore[misc]
