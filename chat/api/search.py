"""The REST endpoint that searches a workspace's messages."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.db import OperationalError, connection
from django.db.models import QuerySet
from django_filters import rest_framework as filters
from psycopg.errors import QueryCanceled
from rest_framework import mixins

from chat.api.base import ChatViewSet
from chat.models import Message
from chat.search.substrings import messages_containing
from chat.sessions.serializers import StoredMessageSerializer
from tenants.errors import Refusal

MAX_SEARCH_SECONDS = 10


class SearchTooSlow(Refusal):
    status = 422
    code = "search_too_slow"


class MessageFilter(filters.FilterSet):
    q = filters.CharFilter(
        method="with_words", max_length=200, label="Words that must all occur, in any letter case."
    )
    session = filters.UUIDFilter("session_id")
    bot = filters.UUIDFilter("session__bot_id")
    role = filters.ChoiceFilter(choices=Message.Role.choices)
    unanswered = filters.BooleanFilter(method="without_answer")
    stage = filters.CharFilter("stopped_by", label="The stage that left the message unanswered.")
    since = filters.IsoDateTimeFilter("created_at", "gte")
    until = filters.IsoDateTimeFilter("created_at", "lt")

    def without_answer(self, messages: QuerySet, name: str, wanted: bool) -> QuerySet:
        return messages.exclude(stopped_by="") if wanted else messages.filter(stopped_by="")

    def with_words(self, messages: QuerySet, name: str, words: str) -> QuerySet:
        # Match substrings, so that languages written without spaces work too.
        return messages_containing(messages, words.split())


class SearchViewSet(mixins.ListModelMixin, ChatViewSet):
    """Search all of the workspace's transcripts."""

    queryset = Message.objects.all()
    serializer_class = StoredMessageSerializer
    filterset_class = MessageFilter

    def filter_queryset(self, queryset: Any) -> Any:
        with _time_limit():
            return super().filter_queryset(queryset)

    def paginate_queryset(self, queryset: Any) -> Any:
        with _time_limit():
            return super().paginate_queryset(queryset)


@contextmanager
def _time_limit() -> Iterator[None]:
    with connection.cursor() as cursor:
        cursor.execute("SET LOCAL statement_timeout = %s", [MAX_SEARCH_SECONDS * 1000])
    try:
        yield
    except OperationalError as error:
        if not isinstance(error.__cause__, QueryCanceled):
            raise
        raise SearchTooSlow(
            "The search took too long. Narrow it with `since`, `bot` or `session`."
        ) from None
