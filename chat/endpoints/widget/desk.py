"""The views with which a visitor asks for a person, and rates a reply."""

from typing import Any
from uuid import UUID

from rest_framework import serializers
from starlette.responses import Response

from bots.messages import Chat, ChatType
from chat.contacts.actions import record_sender
from chat.desk.feedback import rate_message, withdraw_rating
from chat.desk.handoff import request_handoff
from chat.endpoints.widget.auth import NotOffered, WidgetRequest, session_of
from chat.endpoints.widget.frames import describe_rating
from chat.endpoints.widget.limits import check_message_limits, check_rating_limits
from chat.inbound.accept import lock_chat_session
from chat.inbound.stages import is_sender_blocked
from chat.models import Feedback, Handoff
from chat.usage import quotas
from tenants.api.parsers import parse_json_object
from tenants.errors import NotFound
from tenants.jobs.event_loop import in_unit
from tenants.lib.web.asgi import JsonResponse, limit_body
from tenants.unit_of_work import database_now
from toolbox.protocol import HANDOFF_TOOL

NO_HANDOFF = "No person can be called into this chat."
HANDOFF_REASON = "The visitor pressed “Talk to a person”."


class RateSerializer(serializers.Serializer):
    rating = serializers.ChoiceField(Feedback.Rating.values, allow_null=True)
    comment = serializers.CharField(default=None, allow_blank=True, allow_null=True)


def offers_handoff(call: WidgetRequest) -> bool:
    pipeline = call.bot.pipeline
    has_handoff = pipeline.human_command or HANDOFF_TOOL in pipeline.tools
    return bool(call.config["handoff_button"] and has_handoff)


async def ask_for_person(call: WidgetRequest) -> Response:
    """Put the visitor's session in `waiting`. This counts as a message, and may be the first."""
    sender = call.sender()
    if not offers_handoff(call):
        raise NotOffered(NO_HANDOFF)
    await check_message_limits(call, sender.id)

    def hand_over() -> str:
        with lock_chat_session(call.bot, Chat(ChatType.PERSON, sender.id)) as session:
            if is_sender_blocked(session, sender):
                raise NotOffered(NO_HANDOFF)
            if not session.is_bot_paused:
                quotas.admit_message(session, size=0, answers=0)
                record_sender(session, sender, may_reject=False)
                session.language, session.active_at = call.language(), database_now()
                request_handoff(session, HANDOFF_REASON, Handoff.Source.WIDGET)
            return session.handling

    return JsonResponse({"handling": await in_unit(call.workspace_id, hand_over)})


async def rate(call: WidgetRequest, message_id: UUID) -> Response:
    visitor = call.visitor()
    if not call.config["ratings"]:
        raise NotOffered("This chat does not take ratings.")
    body = RateSerializer().run_validation(parse_json_object(await limit_body(call.request).body()))
    await check_rating_limits(call, visitor)

    def store() -> dict[str, Any]:
        if (session := session_of(call.bot, visitor)) is None:
            raise NotFound("There is no such message in this session.")
        if body["rating"] is None:
            withdraw_rating(session.id, message_id, visitor)
            return {"rating": None, "has_comment": False}
        rating, comment = body["rating"], body["comment"]
        return describe_rating(rate_message(session.id, message_id, rating, comment, visitor))

    return JsonResponse(await in_unit(call.workspace_id, store))
