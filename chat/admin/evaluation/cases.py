"""The admin pages for test cases, and the page that saves a real turn as one."""

from typing import Any
from uuid import UUID

from django import forms
from django.contrib import admin, messages
from django.core.exceptions import ValidationError
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.urls import reverse
from django.utils.html import format_html
from django.utils.text import Truncator
from unfold import widgets

from chat.admin.evaluation.sets import list_url
from chat.evaluation import cases
from chat.evaluation.checks import LISTED, WITHOUT_VALUE, CheckType, describe_check
from chat.evaluation.real_turns import save_turn
from chat.models import Message, TestCase, TestSet
from pipelines.models import Pipeline
from tenants.admin_base.changelist import Button
from tenants.admin_base.current_workspace import admin_url, in_workspace
from tenants.admin_base.form_page import show_form
from tenants.admin_base.setup import SetUpAdmin
from tenants.configuration import save_configuration
from tenants.permissions import Scope

RUBRIC_SEPARATOR = "\n---\n"


def _box(label: Any, help_text: str, rows: int = 2) -> forms.CharField:
    widget = widgets.UnfoldAdminTextareaWidget({"rows": rows, "dir": "auto"})
    return forms.CharField(label=label, help_text=help_text, required=False, widget=widget)


class CaseForm(forms.ModelForm):
    turns = _box("Earlier turns", "Begin each turn with “User:” or “Assistant:”.", rows=4)
    contains = _box(CheckType.CONTAINS.label, "One text on each line. Letter case is ignored.")
    not_contains = _box(CheckType.NOT_CONTAINS.label, "One text on each line.")
    cites = _box(CheckType.CITES.label, "One title, URL or document id on each line.")
    calls_tool = _box(CheckType.CALLS_TOOL.label, "One name on each line, as in the pipeline.")
    handoff = forms.ChoiceField(
        choices=[("", "Not checked"), *((each.value, each.label) for each in WITHOUT_VALUE)],
        required=False,
        widget=widgets.UnfoldAdminSelectWidget,
    )
    rubric = _box(
        CheckType.RUBRIC.label,
        "What a good reply does. A model judges this, and can be wrong. Separate several rubrics "
        "with a line of “---”.",
        rows=3,
    )

    class Meta:
        widgets = {"question": widgets.UnfoldAdminTextareaWidget({"rows": 2, "dir": "auto"})}

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        case = self.instance
        self.initial = {
            **self.initial,
            **{kind.value: "\n".join(cases.values_of(case, kind)) for kind in LISTED},
            "turns": cases.history_as_text(case.history),
            "handoff": cases.handoff_expectation(case),
            "rubric": RUBRIC_SEPARATOR.join(cases.values_of(case, CheckType.RUBRIC)),
        }

    def clean_turns(self) -> list[dict[str, str]]:
        return cases.history_from_text(self.cleaned_data["turns"])

    def clean(self) -> None:
        if self.errors:
            return
        given, case = self.cleaned_data, self.instance
        case.question, case.history = given["question"], given["turns"]
        case.checks = [each for k in LISTED for each in cases.checks_from_lines(k, given[k])]
        case.checks += [{"type": given["handoff"]}] * bool(given["handoff"])
        rubrics = given["rubric"].replace("\r\n", "\n").split(RUBRIC_SEPARATOR)
        case.checks += [{"type": CheckType.RUBRIC, "value": each} for each in rubrics if each]
        try:
            cases.clean_case(case)
        except ValidationError as error:
            raise ValidationError(error.messages) from None


@admin.register(TestCase)
class TestCaseAdmin(SetUpAdmin):
    form = CaseForm
    list_display = ["asks", "position", "test_set", "checked"]
    list_filter = ["test_set"]
    list_select_related = ["test_set"]
    search_fields = ["question"]
    ordering = ["test_set__name", "position"]
    fields = [
        "test_set",
        "question",
        "turns",
        *(each.value for each in LISTED),
        "handoff",
        "rubric",
    ]
    empty_list_text = (
        "A case is a question with checks. Add one, import a CSV file on its set's page, or save "
        "a real turn from its trace."
    )

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        return ["test_set"] if obj else []

    def buttons_for(self, request: HttpRequest, row: TestCase) -> list[Button]:
        add = Button("Add another", f"{admin_url(TestCase, 'add')}?test_set={row.test_set_id}")
        return [
            Button("All cases of the set", list_url(TestCase, row.test_set)),
            *[add] * self.has_write_permission(request),
        ]

    @admin.display(description="Question")
    def asks(self, case: TestCase) -> str:
        return _excerpt(case.question)

    @admin.display(description="Checks")
    def checked(self, case: TestCase) -> str:
        return _excerpt("; ".join(map(describe_check, case.checks)) or "Unchecked")

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        cases.save_case(obj)

    def delete_model(self, request: HttpRequest, obj: Any) -> None:
        cases.delete_case(obj)


def _excerpt(text: str) -> str:
    return format_html('<span class="mr-excerpt">{}</span>', Truncator(text).chars(140))


class SaveTurnForm(forms.Form):
    test_set = forms.ModelChoiceField(
        TestSet.objects.order_by("name"),
        required=False,
        empty_label="A new set",
        widget=widgets.UnfoldAdminSelectWidget,
    )
    name = forms.CharField(
        label="Name of a new set",
        max_length=200,
        required=False,
        widget=widgets.UnfoldAdminTextInputWidget,
    )

    def clean(self) -> None:
        if bool(self.cleaned_data.get("test_set")) == bool(self.cleaned_data.get("name")):
            self.add_error("name", "Either choose a set, or name a new one.")


def show_save_turn(request: Any, message_id: UUID) -> HttpResponse:
    message = get_object_or_404(Message.objects.select_related("attempt"), id=message_id)
    form = SaveTurnForm(request.POST or None)
    if not form.is_valid():
        about = (
            "The question and its earlier turns are copied. The copy is erased with its author, "
            "but retention does not delete it."
        )
        back = reverse("trace", args=[message.id])
        return show_form(request, "Save as a test case", about, form, "Save", back=back)
    if (test_set := form.cleaned_data["test_set"]) is None:
        pipeline_id = message.attempt.pipeline_id if message.attempt else message.pipeline_id
        pipeline = Pipeline.objects.filter(id__in=filter(None, [pipeline_id])).first()
        save_configuration(test_set := TestSet(name=form.cleaned_data["name"], pipeline=pipeline))
    case, left_out = save_turn(test_set, message)
    messages.success(request, f"The turn is saved in “{test_set}”. Now add its checks.")
    for note in left_out:
        messages.warning(request, note)
    return redirect(admin_url(TestCase, "change", case.id))


save_turn_page = admin.site.admin_view(in_workspace(Scope.CONFIG_WRITE)(show_save_turn))
