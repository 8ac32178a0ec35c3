"""The REST endpoints for sessions, their messages and their event logs."""

from typing import Any
from uuid import UUID

from django.db.models import QuerySet
from django.shortcuts import get_object_or_404
from django_filters import rest_framework as filters
from drf_spectacular.utils import OpenApiParameter, extend_schema, extend_schema_view
from rest_framework import mixins, serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from bots.messages import ChatType
from chat.api.base import ChatViewSet
from chat.api.serializers import (
    AcceptedSerializer,
    MessageSerializer,
    NewSessionSerializer,
    SessionChangeSerializer,
    accept_options_from,
    describe_accepted,
    read_message,
)
from chat.contacts.queries import sessions_of
from chat.desk.feedback import with_rating_counts
from chat.desk.messages import delete_message
from chat.inbound.accept import accept_in_session
from chat.inbound.uploads import store_uploads
from chat.models import Contact, Event, Message, Session
from chat.sessions import tickets
from chat.sessions.actions import change_session, create_session, delete_session
from chat.sessions.serializers import EventSerializer, SessionSerializer, StoredMessageSerializer
from tenants.errors import Invalid, Refusal
from tenants.permissions import Scope

_SORTS = {"created": "created_at", "activity": "active_at", "waiting": "waiting_since"}


class SessionFilter(filters.FilterSet):
    bot = filters.UUIDFilter("bot_id")
    pipeline = filters.UUIDFilter("pipeline_id")
    contact = filters.UUIDFilter(method="by_contact", label="A contact who wrote in the session.")
    chat_type = filters.ChoiceFilter(choices=ChatType.choices)
    chat_id = filters.CharFilter()
    status = filters.ChoiceFilter(choices=Session.Status.choices)
    taken_over = filters.BooleanFilter(method="by_takeover")
    handling = filters.ChoiceFilter(choices=Session.Handling.choices)
    assignee = filters.CharFilter(method="by_assignee", label="A user id, `me` or `none`.")
    waiting_since = filters.IsoDateTimeFilter(
        lookup_expr="lte", label="The session has been waiting since this time, or longer."
    )
    title = filters.CharFilter(lookup_expr="icontains", label="Part of the title.")

    def by_contact(self, sessions: QuerySet, name: str, contact_id: UUID) -> QuerySet:
        contact = Contact.objects.filter(id=contact_id).first()
        return sessions.filter(sessions_of(contact)) if contact else sessions.none()

    def by_assignee(self, sessions: QuerySet, name: str, who: str) -> QuerySet:
        if who == "none":
            return sessions.filter(assignee_id=None)
        if who == "me":
            if not getattr(self.request.auth, "login", ""):
                raise Invalid("assignee: An API key is not a member. Give a user id.", field=name)
            return sessions.filter(assignee_id=self.request.user.pk)
        if not (who.isdecimal() and len(who) <= 10):
            raise Invalid("assignee: Give a user id, `me` or `none`.", field=name)
        return sessions.filter(assignee_id=int(who))

    def by_takeover(self, sessions: QuerySet, name: str, wanted: bool) -> QuerySet:
        return (sessions.exclude if wanted else sessions.filter)(taken_over_by="")


class TicketSerializer(serializers.Serializer):
    ticket = serializers.CharField()
    expires_in = serializers.IntegerField(help_text="The ticket's lifetime in seconds.")


@extend_schema_view(list=extend_schema(parameters=[OpenApiParameter("sort", enum=list(_SORTS))]))
class SessionViewSet(mixins.ListModelMixin, mixins.RetrieveModelMixin, ChatViewSet):
    """Conversations. A bot has one session for each chat."""

    queryset = Session.objects.all()
    serializer_class = SessionSerializer
    filterset_class = SessionFilter
    scopes_by_action = {"ticket": [Scope.SESSIONS_READ]}
    bot_lookup = "bot_id"

    def paginate_queryset(self, queryset: Any) -> Any:
        sort = self.request.query_params.get("sort", "created")
        if sort not in _SORTS:
            raise Invalid("sort: Give `created`, `activity` or `waiting`.", field="sort")
        if sort == "waiting":
            queryset = queryset.filter(waiting_since__isnull=False)
        self.ordered_by = _SORTS[sort]
        return super().paginate_queryset(queryset)

    @extend_schema(request=NewSessionSerializer, responses={201: SessionSerializer})
    def create(self, request: Request) -> Response:
        body = NewSessionSerializer().run_validation(request.data)
        return Response(SessionSerializer(create_session(**body)).data, 201)

    @extend_schema(request=SessionChangeSerializer, responses=SessionSerializer)
    def partial_update(self, request: Request, pk: UUID) -> Response:
        """Rename, archive or restore the session, or change its pipeline."""
        self.get_object()  # Return 404 for an unknown session before validating the body.
        body = SessionChangeSerializer().run_validation(request.data)
        return Response(SessionSerializer(change_session(pk, **body)).data)

    def destroy(self, request: Request, pk: UUID) -> Response:
        """Delete the session with all its contents. A running attempt stops."""
        delete_session(pk)
        return Response(status=204)

    @extend_schema(request=None, responses={201: TicketSerializer})
    @action(["POST"], detail=True, url_path="tickets")
    def ticket(self, request: Request, pk: UUID) -> Response:
        """Get a ticket that opens one websocket or event stream on this session."""
        ticket = tickets.issue_ticket(self.get_object(), self.access)
        return Response({"ticket": ticket, "expires_in": tickets.LIFETIME.seconds}, 201)


class SessionNestedViewSet(mixins.ListModelMixin, ChatViewSet):
    def filter_queryset(self, queryset: QuerySet) -> QuerySet:
        sessions = self.limit_to_key_bot(Session.objects.all(), "bot_id")
        session = get_object_or_404(sessions, id=self.kwargs["session_id"])
        return super().filter_queryset(queryset.filter(session=session))


class UUIDListFilter(filters.BaseInFilter, filters.UUIDFilter):
    pass


class MessageFilter(filters.FilterSet):
    attempt = UUIDListFilter("attempt_id", label="The ids of attempts, separated by commas.")


class MessageViewSet(mixins.RetrieveModelMixin, SessionNestedViewSet):
    """A session's transcript."""

    queryset = Message.objects.all()
    serializer_class = StoredMessageSerializer
    filterset_class = MessageFilter
    ordered_by = "position"
    non_atomic_actions = {"create"}

    def get_queryset(self) -> QuerySet:
        return with_rating_counts(super().get_queryset())

    @extend_schema(request=MessageSerializer, responses={202: AcceptedSerializer})
    def create(self, request: Request, session_id: UUID) -> Response:
        """Send a message. A 202 means that the message is stored and will be answered."""
        body = read_message(request.data)
        with store_uploads(body, self.access.workspace_id) as inbound:
            accepted = accept_in_session(session_id, inbound, accept_options_from(body))
        return Response(describe_accepted(accepted), 202)

    def destroy(self, request: Request, session_id: UUID, pk: UUID) -> Response:
        """Delete a message that has no attempt, such as one that was sent during a takeover."""
        delete_message(session_id, self.get_object().id)
        return Response(status=204)


class EventsExpired(Refusal):
    status = 410
    code = "events_expired"


class EventFilter(filters.FilterSet):
    after = filters.NumberFilter(
        "seq",
        "gt",
        min_value=0,
        decimal_places=0,
        max_digits=18,
        label="Return only the events after this number.",
    )


class EventViewSet(SessionNestedViewSet):
    """A session's event log. With `Accept: text/event-stream`, it is streamed and stays open.

    If retention has deleted the event that follows `after`, the response is 410 `events_expired`.
    """

    queryset = Event.objects.all()
    serializer_class = EventSerializer
    filterset_class = EventFilter
    ordered_by = "seq"

    def list(self, request: Request, *args: Any, **kwargs: Any) -> Response:
        page = super().list(request, *args, **kwargs)
        # Check after reading the page, so that a deletion in between is not missed.
        form = EventFilter(request.query_params, self.get_queryset()).form
        session_id = kwargs["session_id"]
        if form.is_valid() and (after := form.cleaned_data["after"]) is not None:
            has_later = Session.objects.filter(id=session_id, last_seq__gt=after).exists()
            if has_later and not Event.objects.filter(session=session_id, seq=after + 1).exists():
                raise EventsExpired(
                    "Events after this one have expired. Read the session and its messages "
                    "again, and continue from its `last_seq`."
                )
        return page
