"""The button on a pipeline's form that runs a test set with what is typed, without saving it."""

from typing import Any

from django.core.exceptions import ValidationError
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.loader import render_to_string

from chat.evaluation.runs import require_saved_secrets, start_run
from chat.models import TestRun, TestSet
from pipelines.admin.preview import PREVIEWS, Preview
from pipelines.models import Pipeline
from pipelines.revisions.settings import settings_of
from tenants.admin_base.current_workspace import admin_url
from tenants.errors import Invalid


def _render(pipeline: Pipeline) -> str:
    sets = sorted(TestSet.objects.order_by("name"), key=lambda s: s.pipeline_id != pipeline.id)
    return render_to_string("chat/evaluation/test_button.html", {"sets": sets, "id": pipeline.id})


def _start(request: HttpRequest, typed: Pipeline) -> HttpResponse:
    chosen: Any = request.POST.get("_test_set")
    try:
        test_set = TestSet.objects.get(id=chosen)
    except (TestSet.DoesNotExist, ValidationError):
        raise Invalid("Choose a test set that still exists.") from None
    live = Pipeline.objects.get(id=typed.id)
    require_saved_secrets(typed, live)
    return redirect(admin_url(TestRun, "change", start_run(test_set, live, settings_of(typed)).id))


PREVIEWS["_test"] = Preview(_render, _start)
