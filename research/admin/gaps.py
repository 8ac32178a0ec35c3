"""Admin pages for listing, answering and dismissing knowledge gaps."""

from typing import Any
from uuid import UUID

from django import forms
from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest
from django.shortcuts import redirect
from django.urls import URLPattern, path
from django.utils.formats import localize
from django.utils.html import format_html
from django.utils.timezone import localtime
from unfold import widgets

from research.gaps import actions
from research.models import MAX_QUESTION_LENGTH, KnowledgeBase, KnowledgeGap
from tenants.admin_base.bulk_actions import run_for_each
from tenants.admin_base.changelist import Button
from tenants.admin_base.current_workspace import admin_url, in_workspace, request_scopes
from tenants.admin_base.form_page import show_form
from tenants.admin_base.model_admin import ReadOnlyMixin, TenantAdmin
from tenants.permissions import Scope


class AnswerForm(forms.Form):
    question = forms.CharField(
        max_length=MAX_QUESTION_LENGTH,
        widget=widgets.UnfoldAdminTextInputWidget,
        help_text="This becomes the document's heading, so remove any personal details.",
    )
    answer = forms.CharField(
        max_length=actions.MAX_ANSWER_LENGTH, widget=widgets.UnfoldAdminTextareaWidget({"rows": 6})
    )
    base = forms.ModelChoiceField(
        KnowledgeBase.objects.order_by("name"),
        label="Knowledge base",
        empty_label=None,
        widget=widgets.UnfoldAdminSelectWidget,
    )

    def __init__(self, gap: KnowledgeGap, data: Any) -> None:
        super().__init__(data, initial={"question": gap.question})
        if searched := actions.base_ids_of(gap, actions.bases_by_pipeline()):
            field: Any = self.fields["base"]
            field.queryset = field.queryset.filter(id__in=searched)


@admin.register(KnowledgeGap)
class KnowledgeGapAdmin(ReadOnlyMixin, TenantAdmin):
    reads, writes = Scope.SESSIONS_READ, Scope.SESSIONS_WRITE
    list_display = fields = readonly_fields = ["question", "times_asked", "last_asked"]
    search_fields = ["question"]
    actions = ["dismiss"]
    empty_list_text = "A knowledge gap is a question that a bot's documents did not cover."

    def get_queryset(self, request: HttpRequest) -> Any:
        gaps = actions.group_gaps(KnowledgeGap.objects.all())
        return gaps.order_by("-count", "-last_asked_at")

    def get_ordering(self, request: HttpRequest) -> list[str]:
        return []  # The queryset is ordered by its annotations.

    def get_list_display(self, request: HttpRequest) -> Any:
        return [*self.list_display, *["answer_button"] * _may_answer(request)]

    def get_urls(self) -> list[URLPattern]:
        view = self.admin_site.admin_view(in_workspace(Scope.CONFIG_WRITE)(self.answer_view))
        answer = path("<uuid:object_id>/answer/", view, name="research_knowledgegap_answer")
        return [answer, *super().get_urls()]

    def buttons_for(self, request: HttpRequest, row: KnowledgeGap) -> list[Button]:
        button = Button("Answer", admin_url(KnowledgeGap, "answer", row.id), is_main=True)
        return [button] * _may_answer(request)

    def answer_view(self: Any, request: HttpRequest, object_id: UUID) -> Any:
        if not self.has_view_permission(request):
            raise PermissionDenied
        if (gap := self.get_object(request, str(object_id))) is None:
            return self._get_obj_does_not_exist_redirect(request, self.opts, str(object_id))
        form, back = AnswerForm(gap, request.POST or None), admin_url(KnowledgeGap, "changelist")
        if not form.is_valid():
            about = "The answer is saved as a document, and the gap is closed."
            return show_form(request, "Answer a question", about, form, "Save answer", back=back)
        actions.answer_gap(gap, **form.cleaned_data)
        messages.success(request, "The answer was saved. Bots can use it once it is indexed.")
        return redirect(back)

    @admin.action(description="Dismiss", permissions=["write"])
    def dismiss(self, request: HttpRequest, selected: Any) -> None:
        def dismiss_one(gap: KnowledgeGap) -> str:
            actions.dismiss_gap(gap)
            return "Dismissed."

        run_for_each(request, selected, dismiss_one)

    @admin.display(ordering="count")
    def times_asked(self, gap: Any) -> Any:
        return gap.count

    @admin.display(ordering="last_asked_at")
    def last_asked(self, gap: Any) -> str:
        return str(localize(localtime(gap.last_asked_at)))

    @admin.display(description="Answer")
    def answer_button(self, gap: KnowledgeGap) -> str:
        url = admin_url(KnowledgeGap, "answer", gap.id)
        return format_html('<a class="mr-link" href="{}">Write an answer</a>', url)


def _may_answer(request: HttpRequest) -> bool:
    return Scope.CONFIG_WRITE in request_scopes(request)
