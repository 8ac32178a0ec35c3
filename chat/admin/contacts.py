"""The admin pages for contacts."""

from typing import Any
from uuid import UUID

from django import forms
from django.contrib import admin, messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.utils.text import Truncator
from django.views.decorators.http import require_POST
from rest_framework import serializers
from unfold.widgets import UnfoldAdminTextareaWidget

from chat.contacts.actions import change_contact, create_contact
from chat.contacts.attributes import AttributesField
from chat.contacts.queries import search_contacts, sessions_of
from chat.memory.actions import add_memory, change_memory, delete_memory
from chat.models import Contact, Memory, Session
from chat.models.memories import MAX_FACT_LENGTH, MAX_FACTS
from tenants.admin_base.changelist import Button
from tenants.admin_base.current_workspace import in_workspace, request_scopes
from tenants.admin_base.model_admin import TenantAdmin
from tenants.errors import Invalid
from tenants.permissions import Scope

SESSIONS_SHOWN = 20


class ContactForm(forms.ModelForm):
    class Meta:
        labels = {"external_id": "External id"}
        help_texts = {
            "external_id": "The person's id on the bot's network.",
            "name": "A message that carries a name replaces this one.",
            "attributes": 'A JSON object of strings, such as {"plan": "pro"}. A system prompt '
            "reads one as {{ contact.attributes.plan }}.",
            "verified": "Whether a network, an API key or a signed token vouched for the id.",
        }
        widgets = {"attributes": UnfoldAdminTextareaWidget({"rows": 4})}

    def clean_attributes(self) -> Any:
        attributes = self.cleaned_data["attributes"]
        try:
            return AttributesField().run_validation({} if attributes is None else attributes)
        except serializers.ValidationError as error:
            raise forms.ValidationError(list(error.detail)) from None


@admin.register(Contact)
class ContactAdmin(TenantAdmin):
    reads, writes = Scope.SESSIONS_READ, Scope.SESSIONS_WRITE
    form = ContactForm
    list_display = ["person", "short_id", "bot_name", "verified", "last_active"]
    list_select_related: list[str] = []
    list_filter = ["bot", "verified"]
    sortable_by = ["last_active"]
    ordering = ["-active_at"]
    search_fields = ["name"]
    search_help_text = "Names, ids and attributes"
    panel_template = "chat/contact.html"
    empty_list_text = "Each person who writes to a bot appears here."

    def get_queryset(self, request: HttpRequest) -> Any:
        return super().get_queryset(request).prefetch_related("bot")

    def get_search_results(self, request: HttpRequest, queryset: Any, search_term: str) -> Any:
        text = search_term.strip()
        return search_contacts(queryset, text) if text else queryset, False

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        return ["bot", "external_id", "verified"] if obj else []

    def get_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        return ["bot", "external_id", *["verified"] * bool(obj), "name", "attributes"]

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False  # The Erase button deletes the person's messages too.

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        if change:
            removed = dict.fromkeys(form.initial["attributes"])
            change_contact(obj.id, obj.name, removed | obj.attributes)
        else:
            obj.id = create_contact(obj.bot, obj.external_id, obj.name, obj.attributes).id

    def render_change_form(self, request: HttpRequest, context: Any, **options: Any) -> Any:
        if contact := options.get("obj"):
            sessions = Session.objects.filter(sessions_of(contact)).order_by("-active_at")
            context["sessions"] = sessions[:SESSIONS_SHOWN]
            context["memories"] = Memory.objects.filter(contact=contact).order_by("-created_at")
            context |= {"max_facts": MAX_FACTS, "max_fact_length": MAX_FACT_LENGTH}
        return super().render_change_form(request, context, **options)

    def buttons_for(self, request: HttpRequest, row: Contact) -> list[Button]:
        query = {"contact": row.id}
        inbox = Button("Show in the inbox", reverse("admin:chat_session_changelist", query=query))
        erase = Button("Erase", reverse("erase", query=query))
        return [inbox, erase] if Scope.DATA_ERASE in request_scopes(request) else [inbox]

    @admin.display(description="Contact")
    def person(self, contact: Contact) -> str:
        return Truncator(str(contact)).chars(40)

    @admin.display(description="External id")
    def short_id(self, contact: Contact) -> str:
        return Truncator(contact.external_id).chars(24)

    @admin.display(description="Bot")
    def bot_name(self, contact: Contact) -> str:
        return Truncator(str(contact.bot)).chars(24)

    @admin.display(ordering="active_at")
    def last_active(self, contact: Contact) -> Any:
        return contact.active_at


class MemoryForm(forms.Form):
    memory = forms.UUIDField(required=False)
    text = forms.CharField(required=False)
    delete = forms.BooleanField(required=False)


@admin.site.admin_view
@require_POST
@in_workspace(Scope.SESSIONS_WRITE)
def save_memory(request: HttpRequest, contact_id: UUID) -> HttpResponse:
    """Add, correct or delete one fact from the contact's page."""
    if not (form := MemoryForm(request.POST)).is_valid():
        raise Invalid("The fact's form is invalid.")
    memory_id, text = form.cleaned_data["memory"], form.cleaned_data["text"]
    if memory_id is None:
        add_memory(contact_id, text)
        messages.success(request, "The fact is stored.")
    elif form.cleaned_data["delete"]:
        delete_memory(contact_id, memory_id)
        messages.success(request, "The fact was deleted.")
    else:
        change_memory(contact_id, memory_id, text)
        messages.success(request, "The fact was corrected.")
    return redirect("admin:chat_contact_change", contact_id)
