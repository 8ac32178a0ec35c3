"""The REST endpoints for contacts and their memories."""

from typing import Any
from uuid import UUID

from django.db.models import QuerySet
from django.shortcuts import get_object_or_404
from django_filters import rest_framework as filters
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from bots.models import Bot
from chat.api.base import ChatViewSet
from chat.contacts.actions import change_contact, create_contact
from chat.contacts.attributes import AttributesField
from chat.contacts.queries import search_contacts, sessions_of
from chat.memory.actions import add_memory, change_memory, delete_memory
from chat.models import MAX_ID_LENGTH, Contact, Memory, Session
from chat.models.memories import MAX_FACT_LENGTH
from chat.privacy.erasure import erase_sender
from chat.sessions.serializers import SessionSerializer
from tenants.api.fields import ExternalIdField, IdField
from tenants.errors import Invalid
from tenants.permissions import Scope


class ContactChangeSerializer(serializers.Serializer):
    name = serializers.CharField(required=False, allow_blank=True, max_length=MAX_ID_LENGTH)
    attributes = AttributesField()


class ContactSerializer(serializers.Serializer):
    id = serializers.UUIDField(read_only=True)
    bot = IdField(queryset=Bot.objects.all())
    external_id = ExternalIdField(help_text="The `sender.id` of the person's messages.")
    name = serializers.CharField(required=False, allow_blank=True, max_length=MAX_ID_LENGTH)
    attributes = AttributesField()
    verified = serializers.BooleanField(
        read_only=True,
        help_text="Whether a network, an API key or a signed token vouched for the sender of the "
        "person's latest message.",
    )
    active_at = serializers.DateTimeField(
        read_only=True,
        help_text="When the person last wrote, to within an hour, or the contact was last changed.",
    )
    created_at = serializers.DateTimeField(read_only=True)


class ContactFilter(filters.FilterSet):
    bot = filters.UUIDFilter("bot_id")
    external_id = filters.CharFilter(strip=False)
    verified = filters.BooleanFilter()
    q = filters.CharFilter(
        method="search", label="Part of the name, the external id or an attribute's value."
    )

    def search(self, contacts: QuerySet, name: str, text: str) -> QuerySet:
        return search_contacts(contacts, text)


class ContactViewSet(mixins.ListModelMixin, mixins.RetrieveModelMixin, ChatViewSet):
    """The people who write to bots. A contact is one person on one bot."""

    queryset = Contact.objects.all()
    serializer_class = ContactSerializer
    filterset_class = ContactFilter
    bot_lookup = "bot_id"
    # A key that sends messages can already set a name and attributes, through `sender`.
    scopes_by_action = {
        "create": [Scope.SESSIONS_WRITE, Scope.MESSAGES_SEND],
        "partial_update": [Scope.SESSIONS_WRITE, Scope.MESSAGES_SEND],
        "destroy": [Scope.DATA_ERASE],
    }
    non_atomic_actions = {"destroy"}

    @extend_schema(responses={201: ContactSerializer})
    def create(self, request: Request) -> Response:
        """Create a contact before the person's first message, which would also create it."""
        serializer: Any = ContactSerializer()
        serializer.fields["bot"].queryset = self.limit_to_key_bot(Bot.objects.all(), "id")
        contact = create_contact(**serializer.run_validation(request.data))
        return Response(ContactSerializer(contact).data, 201)

    @extend_schema(request=ContactChangeSerializer, responses=ContactSerializer)
    def partial_update(self, request: Request, pk: UUID) -> Response:
        """Change the name, or merge attributes into the contact's own."""
        stored = ContactSerializer(self.get_object()).data
        body = ContactChangeSerializer().run_validation(request.data)
        for name in ("bot", "external_id", "verified"):
            if str(request.data.get(name, stored[name])) != str(stored[name]):
                raise Invalid(f"{name}: This field of a contact cannot be changed.", field=name)
        return Response(ContactSerializer(change_contact(pk, **body)).data)

    def destroy(self, request: Request, pk: UUID) -> Response:
        """Erase the person from this bot: the contact, their messages and the replies to them."""
        contact = self.get_object_in_unit()
        erase_sender(self.access.workspace_id, self.actor, contact.external_id, contact.bot)
        return Response(status=204)

    @extend_schema(responses=SessionSerializer(many=True), filters=False)
    @action(["GET"], detail=True)
    def sessions(self, request: Request, pk: UUID) -> Response:
        """List the sessions that hold a message from the person."""
        page = self.paginate_queryset(Session.objects.filter(sessions_of(self.get_object())))
        return self.get_paginated_response(SessionSerializer(page, many=True).data)

    def get_queryset(self) -> QuerySet:
        contacts = super().get_queryset()
        return contacts.select_related("bot") if self.action == "destroy" else contacts


class MemorySerializer(serializers.Serializer):
    id = serializers.UUIDField(read_only=True)
    text = serializers.CharField(max_length=MAX_FACT_LENGTH)
    session_id = serializers.UUIDField(read_only=True, allow_null=True)
    message_id = serializers.UUIDField(
        read_only=True,
        allow_null=True,
        help_text="The message that the fact came from, or null if staff added it.",
    )
    is_private = serializers.BooleanField(
        read_only=True,
        help_text="False if the fact was learned in a shared session or from an unverified sender. "
        "It is then also used in that session.",
    )
    created_at = serializers.DateTimeField(read_only=True)


class MemoryViewSet(mixins.ListModelMixin, mixins.RetrieveModelMixin, ChatViewSet):
    """The facts that a bot keeps about a contact."""

    queryset = Memory.objects.all()
    serializer_class = MemorySerializer
    bot_lookup = "contact__bot_id"

    @extend_schema(responses={201: MemorySerializer})
    def create(self, request: Request, contact_id: UUID) -> Response:
        """Add a fact. If the contact already has it, the stored one is returned."""
        contact = self._contact()
        text = MemorySerializer().run_validation(request.data)["text"]
        return Response(MemorySerializer(add_memory(contact.id, text)).data, 201)

    def partial_update(self, request: Request, contact_id: UUID, pk: UUID) -> Response:
        """Correct a fact. It keeps its date and its source."""
        memory = self.get_object()
        if body := MemorySerializer(partial=True).run_validation(request.data):
            memory = change_memory(contact_id, pk, body["text"])
        return Response(MemorySerializer(memory).data)

    def destroy(self, request: Request, contact_id: UUID, pk: UUID) -> Response:
        delete_memory(contact_id, self.get_object().id)
        return Response(status=204)

    def filter_queryset(self, queryset: QuerySet) -> QuerySet:
        return super().filter_queryset(queryset.filter(contact=self._contact()))

    def _contact(self) -> Contact:
        contacts: QuerySet[Contact] = self.limit_to_key_bot(Contact.objects.all(), "bot_id")
        return get_object_or_404(contacts, id=self.kwargs["contact_id"])
