from typing import Any
from uuid import UUID

from django.db.models import QuerySet
from django.http import Http404
from django.shortcuts import get_object_or_404
from django_filters import rest_framework as filters
from drf_spectacular.utils import extend_schema
from rest_framework import mixins
from rest_framework.request import Request
from rest_framework.response import Response

from bots.messages import Chat, ChatType
from bots.models import Bot
from chat.accepting import accept_from_chat, find_bot
from chat.api import requests
from chat.api.viewsets import ChatViewSet
from chat.models import Message
from chat.shapes import MessageShape
from tenants.scopes import Scope


class BotMessageFilter(filters.FilterSet):
    chat_type = filters.ChoiceFilter("session__chat_type", choices=ChatType.choices)
    chat_id = filters.CharFilter("session__chat_id")
    role = filters.ChoiceFilter(choices=Message.Role.choices)


class BotMessageViewSet(mixins.ListModelMixin, ChatViewSet):
    """The messages to and from a bot, in all of its chats."""

    queryset = Message.objects.all()
    serializer_class = MessageShape
    filterset_class = BotMessageFilter
    writes = Scope.MESSAGES_SEND
    opens_own_units = {"create"}

    def filter_queryset(self, queryset: QuerySet) -> QuerySet:
        bot = get_object_or_404(
            self.within_reach(Bot.objects.all(), "id"), id=self.kwargs["bot_id"]
        )
        return super().filter_queryset(queryset.filter(session__bot=bot))

    @extend_schema(
        request=requests.ChatMessageSerializer, responses={202: requests.AcceptedSerializer}
    )
    def create(self, request: Request, bot_id: UUID, **kwargs: Any) -> Response:
        """Hand the bot a message. The 202 comes after the commit: the message will be answered."""
        if self.access.bot_id not in (None, bot_id):
            raise Http404
        body = requests.read_chat_message(request.data)
        with requests.taking_in(body, self.access.workspace_id) as inbound:
            chat, handling = Chat(**body["chat"]), requests.handling_from(body)
            accepted = accept_from_chat(find_bot(bot_id), chat, inbound, handling)
        return Response(requests.describe_accepted(accepted), 202)
