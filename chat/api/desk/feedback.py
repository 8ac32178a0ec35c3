"""The REST endpoints for ratings of replies."""

from typing import Any
from uuid import UUID

from django.shortcuts import get_object_or_404
from django_filters import rest_framework as filters
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, serializers
from rest_framework.request import Request
from rest_framework.response import Response

from chat.api.base import ChatViewSet
from chat.desk.feedback import MAX_COMMENT_LENGTH, rate_message, withdraw_rating
from chat.models import MAX_ID_LENGTH, Feedback, Session
from chat.sessions.serializers import FeedbackSerializer
from tenants.permissions import Scope


class RaterSerializer(serializers.Serializer):
    sender_id = serializers.CharField(
        required=False,
        max_length=MAX_ID_LENGTH,
        help_text="The end user whose rating this is. Each of them has one rating of a reply.",
    )


class RatingSerializer(RaterSerializer):
    rating = serializers.ChoiceField(Feedback.Rating.values)
    comment = serializers.CharField(
        required=False,
        allow_blank=True,
        allow_null=True,
        max_length=MAX_COMMENT_LENGTH,
        help_text="If this is left out, an unchanged rating keeps its comment.",
    )


class FeedbackFilter(filters.FilterSet):
    rating = filters.ChoiceFilter(choices=Feedback.Rating.choices)
    bot = filters.UUIDFilter("session__bot_id")
    session = filters.UUIDFilter("session_id")
    message = filters.UUIDFilter("message_id")
    sender_id = filters.CharFilter()
    has_comment = filters.BooleanFilter(method="by_comment")
    since = filters.IsoDateTimeFilter("rated_at", "gte", label="Rated at this time or later.")
    before = filters.IsoDateTimeFilter("rated_at", "lt", label="Rated before this time.")

    def by_comment(self, ratings: Any, name: str, wanted: bool) -> Any:
        return (ratings.exclude if wanted else ratings.filter)(comment="")


class FeedbackViewSet(mixins.ListModelMixin, ChatViewSet):
    """Ratings of replies."""

    queryset = Feedback.objects.all()
    serializer_class = FeedbackSerializer
    filterset_class = FeedbackFilter
    ordered_by = "rated_at"


class RatingViewSet(ChatViewSet):
    """One person's rating of a reply."""

    queryset = Session.objects.all()
    scopes_by_action = dict.fromkeys(
        ("rate", "withdraw"), (Scope.SESSIONS_WRITE, Scope.MESSAGES_SEND)
    )
    bot_lookup = "bot_id"

    @extend_schema(request=RatingSerializer, responses={201: FeedbackSerializer})
    def rate(self, request: Request, session_id: UUID, pk: UUID) -> Response:
        """Rate a reply, or change the rating. A repeated request changes nothing."""
        scopes = self.caller_scopes
        self._require_session(session_id, scopes)
        body = RatingSerializer().run_validation(request.data)
        comment = body.get("comment")
        feedback = rate_message(session_id, pk, body["rating"], comment, self._rater(body))
        described = FeedbackSerializer(feedback).data
        if comment is None and Scope.SESSIONS_READ not in scopes:
            described["comment"] = None  # A key that only sends must not read a stored comment.
        return Response(described, 201)

    @extend_schema(parameters=[RaterSerializer], responses={204: None})
    def withdraw(self, request: Request, session_id: UUID, pk: UUID) -> Response:
        """Withdraw a rating. It is no error if there is none."""
        self._require_session(session_id, self.caller_scopes)
        query = RaterSerializer().run_validation(request.query_params)
        withdraw_rating(session_id, pk, self._rater(query))
        return Response(status=204)

    def _require_session(self, session_id: UUID, scopes: Any) -> None:
        sessions = self.limit_to_key_bot(Session.objects.all(), "bot_id")
        if Scope.SESSIONS_WRITE not in scopes:  # `messages:send` reaches only the chats of bots.
            sessions = sessions.filter(bot__isnull=False)
        get_object_or_404(sessions.only("id"), id=session_id)

    def _rater(self, given: dict[str, Any]) -> str:
        caller = "" if self.access.key_id else self.actor.tag
        return str(given.get("sender_id", caller))
