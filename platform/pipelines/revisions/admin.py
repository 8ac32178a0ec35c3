"""The admin page that lists a pipeline's revisions, compares two of them, and restores one."""

from typing import Any

from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied
from django.core.paginator import Paginator
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.response import TemplateResponse

from pipelines.models import Pipeline
from pipelines.revisions.actions import restore_revision
from pipelines.revisions.diff import compare_revisions
from pipelines.revisions.models import PipelineRevision
from tenants.admin_base.current_workspace import admin_url

PAGE_SIZE = 25


def show_revisions(request: HttpRequest, pipeline: Pipeline, may_write: bool) -> HttpResponse:
    if request.method == "POST":
        if not may_write:
            raise PermissionDenied
        return _restore(request, pipeline)
    history = pipeline.revisions.order_by("-number")
    number, other = request.GET.get("number"), request.GET.get("compare")
    shown = _find(pipeline, number) if number else history.first()
    context: dict[str, Any] = {
        **admin.site.each_context(request),
        "title": f"Revisions of “{pipeline}”",
        "pipeline": pipeline,
        "may_write": may_write,
        "page": Paginator(history.defer("settings"), PAGE_SIZE).get_page(request.GET.get("page")),
    }
    if shown:
        previous = history.filter(number__lt=shown.number)
        base = _find(pipeline, other) if other else previous.first()
        context |= {"shown": shown, "base": base, "differences": compare_revisions(base, shown)}
    return TemplateResponse(request, "pipelines/revisions.html", context)


def _restore(request: HttpRequest, pipeline: Pipeline) -> HttpResponse:
    revision = _find(pipeline, request.POST.get("restore", ""))
    latest = restore_revision(revision)
    if latest.number == pipeline.revision:
        messages.info(request, f"The pipeline already has revision {revision.number}'s settings.")
    else:
        messages.success(request, f"{revision} is restored, as revision {latest.number}.")
    return redirect(admin_url(Pipeline, "revisions", pipeline.id))


def _find(pipeline: Pipeline, number: str) -> PipelineRevision:
    is_valid = number.isdecimal() and len(number) < 10
    if is_valid and (revision := pipeline.revisions.filter(number=int(number)).first()):
        return revision
    raise Http404("There is no such revision.")
