"""Admin pages for adding, viewing, replacing and reindexing documents."""

from functools import partial
from typing import Any
from uuid import UUID

from django import forms
from django.conf import settings
from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.defaultfilters import filesizeformat, pluralize
from django.urls import URLPattern, path, reverse
from django.utils.html import format_html, format_html_join
from unfold import widgets
from unfold.decorators import display

from research.knowledge import documents
from research.models import MAX_TITLE_LENGTH, Document, KnowledgeBase
from research.parsers.extensions import FORMAT_NAMES
from research.parsers.formats import detect_format
from research.parsers.protocol import Unreadable
from tenants.admin_base.bulk_actions import run_for_each
from tenants.admin_base.changelist import Button
from tenants.admin_base.current_workspace import admin_url, in_workspace
from tenants.admin_base.form_page import show_form
from tenants.admin_base.model_admin import ConfigurationAdmin
from tenants.errors import Invalid
from tenants.outbound import validate_public_url

PASSAGES_SHOWN = 5

_FORMATS = f"Use {FORMAT_NAMES}, up to {settings.MAX_DOCUMENT_BYTES >> 20} MiB"
_OLD_TEXT_STAYS = "Searches find the old text until the new text is ready."


class _FileInput(forms.FileInput):
    def __init__(self) -> None:
        limits = {  # `form-limits.js` checks these before the upload begins.
            "data-max-file-bytes": settings.MAX_DOCUMENT_BYTES,
            "data-max-bytes": settings.MAX_UPLOAD_BYTES,
            "data-max-files": settings.DATA_UPLOAD_MAX_NUMBER_FILES,
        }
        super().__init__({"class": " ".join(widgets.INPUT_CLASSES), **limits})

    def render(self, *args: Any, **options: Any) -> Any:
        # The theme writes the chosen file's name into the first text input. Without this hidden
        # input, that would be the URL field.
        return format_html('<input type="text" hidden>{}', super().render(*args, **options))


class _FilesInput(_FileInput):
    allow_multiple_selected = True


class _FilesField(forms.FileField):
    def clean(self, data: Any, initial: Any = None) -> list[documents.File]:
        return [
            documents.file_from_upload(forms.FileField.clean(self, each)) for each in data or ()
        ]


class AddDocumentsForm(forms.Form):
    base = forms.ModelChoiceField(
        KnowledgeBase.objects.order_by("name"),
        label="Knowledge base",
        empty_label=None,
        widget=widgets.UnfoldAdminSelectWidget,
    )
    uploads = _FilesField(
        required=False,
        label="Files",
        allow_empty_file=True,
        widget=_FilesInput,
        help_text=(
            f"{_FORMATS} each. You can choose {settings.DATA_UPLOAD_MAX_NUMBER_FILES} files at a "
            f"time, of {settings.MAX_UPLOAD_BYTES >> 20} MiB in all."
        ),
    )
    url = forms.CharField(
        label="Or a URL",
        required=False,
        validators=[validate_public_url],
        widget=widgets.UnfoldAdminTextInputWidget,
    )
    text = forms.CharField(
        label="Or some text",
        required=False,
        widget=widgets.UnfoldAdminTextareaWidget({"rows": 5}),
        help_text=f"Up to {settings.MAX_BODY_BYTES >> 20} MiB. Upload a longer text as a file.",
    )
    title = forms.CharField(
        required=False,
        max_length=MAX_TITLE_LENGTH,
        widget=widgets.UnfoldAdminTextInputWidget,
        help_text="Used only for a single document. By default, titles come from the content.",
    )
    keep_both = forms.BooleanField(
        label="Keep documents that have the same name",
        required=False,
        widget=widgets.UnfoldBooleanWidget,
        help_text="Otherwise, a file with the same name is replaced. A URL is never stored twice.",
    )

    def clean(self) -> None:
        if not (self.errors or self.contents()):
            raise forms.ValidationError({"uploads": "Choose a file, or give a URL or some text."})

    def contents(self) -> list[dict[str, Any]]:
        data = self.cleaned_data
        contents: list[dict[str, Any]] = [{"file": file} for file in data["uploads"]]
        contents += [{"url": data["url"]}] if data["url"] else []
        contents += [{"file": documents.file_from_text(data["text"])}] if data["text"] else []
        return contents


class ReplaceDocumentForm(forms.Form):
    title = forms.CharField(
        required=False,
        max_length=MAX_TITLE_LENGTH,
        widget=widgets.UnfoldAdminTextInputWidget,
        help_text="Leave this empty to take the title from the content.",
    )
    shown_title = forms.CharField(required=False, widget=forms.HiddenInput)
    upload = forms.FileField(
        label="Replace it with a file", required=False, widget=_FileInput, help_text=f"{_FORMATS}."
    )
    url = AddDocumentsForm.base_fields["url"]
    text = AddDocumentsForm.base_fields["text"]

    def __init__(self, document: Document, *args: Any) -> None:
        super().__init__(*args)
        self.initial = {"title": document.title, "shown_title": document.title}
        self.document = document

    def clean(self) -> None:
        data, current = self.cleaned_data, self.document.title.strip()
        if sum(bool(data.get(name)) for name in ("upload", "url", "text")) > 1:
            self.add_error("upload", "Give only one of a file, a URL and some text.")
        title, shown = data.get("title"), data.get("shown_title")
        if title != shown and self.document.has_chosen_title and current not in (title, shown):
            self.data = {**dict(self.data.items()), "shown_title": current}
            problem = f"Someone has just renamed this to “{current}”. Save again to overrule them."
            self.add_error("title", problem)

    def changes(self) -> dict[str, Any]:
        """Return the arguments for `save_document()`. An unedited title is left out."""
        data = self.cleaned_data
        changes = {"title": data["title"]} if data["title"] != data["shown_title"] else {}
        if data["upload"]:
            changes["file"] = documents.file_from_upload(data["upload"])
        elif data["text"]:
            changes["file"] = documents.file_from_text(data["text"])
        elif data["url"]:
            changes["url"] = data["url"]
        return changes


def _name_of(content: dict[str, Any]) -> str:
    return content.get("url") or content["file"].name or "The text"


def _require_supported(file: documents.File) -> None:
    if file.name.startswith(("~$", ".~lock.")):
        raise Invalid("This is the lock file of an office program, not a document.")
    try:
        detect_format(file.name, file.content, file.content_type)
    except Unreadable as error:
        raise Invalid(str(error)) from None


def _add_or_replace(form: AddDocumentsForm, saved: set[UUID], content: dict[str, Any]) -> str:
    """Save one of the form's contents, and return a sentence that says what was done.

    `saved` collects the documents of this form, because its files must not replace each other.
    """
    data = form.cleaned_data
    if file := content.get("file"):
        _require_supported(file)
    title = data["title"] if data["title"] and len(form.contents()) == 1 else None
    copies = [e for e in documents.find_copies(data["base"].id, **content) if e.id not in saved]
    replaces = copies and ("url" in content or not data["keep_both"])
    document = copies[0] if replaces else Document(base=data["base"])
    saved.add(documents.save_document(document, title=title, **content).id)
    if not replaces:
        return "Added beside a document with the same name." if copies else "Added."
    replaced = f"Replaced the document with the same name. {_OLD_TEXT_STAYS}"
    if others := len(copies) - 1:
        return f"{replaced} Older copies with that name remain ({others}), so delete those."
    return replaced


class WarningsFilter(admin.SimpleListFilter):
    title, parameter_name = "warnings", "has_warnings"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [("yes", "With warnings"), ("no", "Without warnings")]

    def queryset(self, request: HttpRequest, rows: Any) -> Any:
        choices = {"yes": rows.exclude(warnings=[]), "no": rows.filter(warnings=[])}
        return choices.get(self.value() or "", rows)


@admin.register(Document)
class DocumentAdmin(ConfigurationAdmin):
    list_display = [
        "title",
        "name",
        "base",
        "state",
        "warning_count",
        "error",
        "passage_count",
        "indexed_at",
    ]
    list_filter = ["status", WarningsFilter, "base"]
    list_select_related = ["base"]
    search_fields = ["title", "name"]
    fields = [
        *("title", "base", "status", "error", "url", "original"),
        *("language", "passage_count", "indexed_at", "first_passages"),
    ]
    panel_template = "research/document_status.html"
    actions = ["index_again"]
    delete_warning = (
        "The document is removed from the index. "
        "Passages that an answer has used stay in that answer's session."
    )
    empty_list_text = "A document is a file, a web page or some text, in a knowledge base."

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def add_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        if not self.has_add_permission(request):
            raise PermissionDenied
        if not KnowledgeBase.objects.exists():
            messages.info(request, "Create a knowledge base before you add documents.")
            return redirect("admin:research_knowledgebase_add")
        initial = {"base": request.GET.get("base")}
        form = AddDocumentsForm(request.POST or None, request.FILES or None, initial=initial)
        if not form.is_valid():
            about = "Documents are indexed in the background. If one fails, the others continue."
            return show_form(request, "Add documents", about, form, "Add")
        contents, saved = form.contents(), set[UUID]()
        add = partial(_add_or_replace, form, saved)
        run_for_each(request, contents, add, _name_of, refusals_named=len(contents))
        if len(contents) > 1 and (skipped := len(contents) - len(saved)):
            messages.warning(request, f"{len(saved)} saved, {skipped} skipped.")
        return redirect("admin:research_knowledgebase_change", form.cleaned_data["base"].id)

    def get_urls(self) -> list[URLPattern]:
        view = self.admin_site.admin_view(in_workspace(self.writes)(self.replace_view))
        replace = path("<uuid:object_id>/replace/", view, name="research_document_replace")
        return [replace, *super().get_urls()]

    def buttons_for(self, request: HttpRequest, row: Document) -> list[Button]:
        button = Button("Replace or rename", admin_url(Document, "replace", row.id), is_main=True)
        return [button] * self.has_write_permission(request)

    def replace_view(self: Any, request: HttpRequest, object_id: UUID) -> Any:
        is_post, back = request.method == "POST", admin_url(Document, "change", object_id)
        find = self.get_row_to_change if is_post else self.get_object
        if (document := find(request, str(object_id))) is None:
            return self._get_obj_does_not_exist_redirect(request, self.opts, str(object_id))
        form = ReplaceDocumentForm(document, *((request.POST, request.FILES) if is_post else ()))
        if not form.is_valid():
            about = f"Change the title, the content, or both. {_OLD_TEXT_STAYS}"
            return show_form(
                request, f"Replace or rename “{document}”", about, form, "Save", back=back
            )
        if changes := form.changes():
            documents.save_document(document, **changes)
        if "title" in changes:
            messages.success(request, "The document was renamed.")
        if changes.keys() - {"title"}:
            messages.success(request, f"The document's content was replaced. {_OLD_TEXT_STAYS}")
        if not changes:
            messages.info(request, "You changed nothing, so the document stays as it was.")
        return redirect(back)

    def delete_model(self, request: HttpRequest, obj: Any) -> None:
        documents.delete_document(obj)

    @admin.action(description="Index again", permissions=["write"])
    def index_again(self, request: HttpRequest, selected: Any) -> None:
        def reindex(document: Document) -> str:
            documents.reindex_document(document)
            return "Queued to be indexed again."

        run_for_each(request, selected.order_by("id"), reindex)

    @display(
        description="Status", ordering="status", label={"ready": "success", "failed": "danger"}
    )
    def state(self, document: Document) -> tuple[str, str]:
        is_pending = document.status == Document.Status.PENDING
        label = document.get_stage_display() if is_pending else document.get_status_display()
        return document.status, label

    @display(description="Warnings")
    def warning_count(self, document: Document) -> str:
        if not (count := len(document.warnings)):
            return "-"
        details = "\n".join(each["message"] for each in document.warnings)
        mark = '<span class="mr-caution" title="{}">{} warning{}</span>'
        return format_html(mark, details, count, pluralize(count))

    def original(self, document: Document) -> str:
        if not document.digest:
            return "-"
        return format_html(
            '<a class="mr-link" href="{}?workspace={}">{}</a> ({})',
            reverse("document-content", args=[document.base_id, document.id]),
            document.workspace.slug,
            document.name or "Download",
            filesizeformat(document.size),
        )

    def first_passages(self, document: Document) -> str:
        passages = document.current_passages.order_by("number")[:PASSAGES_SHOWN]
        row = '<p class="mb-4" style="white-space: pre-wrap"><b class="block">{}</b>{}</p>'
        return format_html_join("", row, ((each.place, each.text) for each in passages)) or "-"
