from django.db.models import QuerySet
from django.shortcuts import get_object_or_404
from django_filters import rest_framework as filters
from rest_framework import mixins

from chat import shapes
from chat.models import Attempt, ChatType, Event, Message, Session
from tenants.api.viewsets import TenantViewSet


class SessionFilter(filters.FilterSet):
    bot = filters.UUIDFilter("bot_id")
    pipeline = filters.UUIDFilter("pipeline_id")
    chat_type = filters.ChoiceFilter(choices=ChatType.choices)
    chat_id = filters.CharFilter()
    status = filters.ChoiceFilter(choices=Session.Status.choices)


class SessionViewSet(mixins.ListModelMixin, mixins.RetrieveModelMixin, TenantViewSet):
    """Conversations. A bot has one for each chat."""

    queryset = Session.objects.all()
    serializer_class = shapes.SessionShape
    filterset_class = SessionFilter


class SessionPartViewSet(mixins.ListModelMixin, TenantViewSet):
    def filter_queryset(self, queryset: QuerySet) -> QuerySet:
        session = get_object_or_404(Session, id=self.kwargs["session_id"])
        return super().filter_queryset(queryset.filter(session=session))


class MessageViewSet(mixins.RetrieveModelMixin, SessionPartViewSet):
    """A session's transcript."""

    queryset = Message.objects.all()
    serializer_class = shapes.MessageShape
    ordered_by = "position"


class AttemptViewSet(mixins.RetrieveModelMixin, SessionPartViewSet):
    """The runs of a pipeline in a session."""

    queryset = Attempt.objects.prefetch_related("steps")
    serializer_class = shapes.AttemptShape
    ordered_by = "turn"


class EventFilter(filters.FilterSet):
    after = filters.NumberFilter(
        "seq", "gt", min_value=0, decimal_places=0, max_digits=18, label="Only later events."
    )


class EventViewSet(SessionPartViewSet):
    """A session's event log: the frames that its websocket numbers."""

    queryset = Event.objects.all()
    serializer_class = shapes.EventShape
    filterset_class = EventFilter
    ordered_by = "seq"
