"""The REST endpoints for schedules."""

from datetime import datetime
from typing import Any

from django.urls import reverse
from django_filters import rest_framework as filters
from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import mixins, serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from bots.messages import Chat
from bots.models import Bot
from chat.api.base import ChatViewSet
from chat.api.serializers import ChatSerializer
from chat.models import Schedule, ScheduleRun
from chat.models.schedules import MAX_CRON_LENGTH, MAX_PROMPT_LENGTH
from chat.schedules import actions, timing
from chat.sessions.serializers import BlankAsNullField, SessionChatSerializer


class ScheduleChangeSerializer(serializers.Serializer):
    prompt = serializers.CharField(max_length=MAX_PROMPT_LENGTH)
    run_at = serializers.CharField(
        required=False,
        allow_null=True,
        max_length=64,
        help_text="The time of a single run, in ISO 8601. Without an offset, it needs `time_zone`.",
    )
    cron = serializers.CharField(
        required=False,
        allow_null=True,
        max_length=MAX_CRON_LENGTH,
        help_text="The times of repeated runs: minute, hour, day, month and weekday.",
    )
    time_zone = serializers.CharField(
        required=False, max_length=64, help_text="An IANA name. The default is the pipeline's."
    )
    context = serializers.ChoiceField(Schedule.Context.choices, required=False)  # type: ignore[assignment]

    def validate_run_at(self, text: str | None) -> datetime | None:
        return timing.parse_run_at(text) if text else None

    def validate_cron(self, cron: str | None) -> str:
        return cron or ""

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if attrs.get("run_at") and not (attrs["run_at"].tzinfo or attrs.get("time_zone")):
            raise timing.invalid("run_at", "Add an offset, such as Z or +02:00, or a `time_zone`.")
        return attrs


class NewScheduleSerializer(ScheduleChangeSerializer):
    bot = serializers.UUIDField()
    chat = ChatSerializer()


class ScheduleRunSerializer(serializers.ModelSerializer):
    attempt_id = serializers.UUIDField(allow_null=True)
    error = BlankAsNullField()
    trace = serializers.SerializerMethodField(help_text="The path of the run's trace in this API.")

    class Meta:
        model = ScheduleRun
        fields = [
            *("number", "planned_at", "outcome", "error"),
            *("attempt_id", "message_id", "trace", "created_at"),
        ]

    def get_trace(self, run: ScheduleRun) -> str | None:
        ids = {"session_id": run.schedule.session_id, "pk": run.message_id}
        return reverse("trace-trace", kwargs=ids) if run.message_id else None


class ScheduleSerializer(serializers.ModelSerializer):
    bot = serializers.UUIDField(source="session.bot_id", allow_null=True)
    chat = serializers.SerializerMethodField()
    session_id = serializers.UUIDField()
    cron = BlankAsNullField()
    sender_id = BlankAsNullField(help_text="The person who asked for it. Null if staff created it.")
    error = BlankAsNullField(help_text="Why Manyroom paused the schedule.")
    waiting_reason = BlankAsNullField(help_text="Why a run that is due has not begun.")
    last_run_at = serializers.SerializerMethodField()
    runs = ScheduleRunSerializer(many=True, help_text="The latest runs, newest first.")

    class Meta:
        model = Schedule
        fields = [
            *("id", "bot", "chat", "session_id", "prompt", "run_at", "cron", "time_zone"),
            *("context", "sender_id", "status", "error", "waiting_reason"),
            *("next_run_at", "last_run_at", "runs", "created_at"),
        ]

    @extend_schema_field(SessionChatSerializer)
    def get_chat(self, schedule: Schedule) -> Any:
        return SessionChatSerializer(schedule.session).data

    @extend_schema_field(serializers.DateTimeField(allow_null=True))
    def get_last_run_at(self, schedule: Schedule) -> Any:
        last = next(iter(schedule.runs.all()), None)
        return last and serializers.DateTimeField().to_representation(last.created_at)


class ScheduleFilter(filters.FilterSet):
    status = filters.ChoiceFilter(choices=Schedule.Status.choices)
    session = filters.UUIDFilter("session_id")
    bot = filters.UUIDFilter("session__bot_id")


class ScheduleViewSet(
    mixins.ListModelMixin, mixins.RetrieveModelMixin, mixins.DestroyModelMixin, ChatViewSet
):
    """Prompts that a chat's pipeline answers at a set time, once or repeatedly."""

    queryset = Schedule.objects.prefetch_related("session", "runs")
    serializer_class = ScheduleSerializer
    filterset_class = ScheduleFilter

    @extend_schema(request=NewScheduleSerializer, responses={201: ScheduleSerializer})
    def create(self, request: Request) -> Response:
        body = NewScheduleSerializer().run_validation(request.data)
        bots = self.limit_to_key_bot(Bot.objects.all(), "id")
        if (bot := bots.filter(id=body.pop("bot")).first()) is None:
            raise timing.invalid("bot", "There is no such bot in this workspace.")
        return _respond(actions.create_schedule(bot, Chat(**body.pop("chat")), **body), 201)

    @extend_schema(request=ScheduleChangeSerializer, responses=ScheduleSerializer)
    def partial_update(self, request: Request, **kwargs: Any) -> Response:
        """Change a schedule. A `run_at` replaces a `cron`, and the other way round."""
        schedule = self.get_object()
        changes = ScheduleChangeSerializer(partial=True).run_validation(request.data)
        return _respond(actions.change_schedule(schedule.id, **changes))

    def perform_destroy(self, instance: Schedule) -> None:
        actions.delete_schedule(instance.id)

    @extend_schema(request=None, responses=ScheduleSerializer)
    @action(["POST"], detail=True)
    def pause(self, request: Request, **kwargs: Any) -> Response:
        """Stop the schedule's runs until it is resumed."""
        return _respond(actions.pause_schedule(self.get_object().id))

    @extend_schema(request=None, responses=ScheduleSerializer)
    @action(["POST"], detail=True)
    def resume(self, request: Request, **kwargs: Any) -> Response:
        """Resume the schedule at its next time. A single run that is overdue runs now."""
        return _respond(actions.resume_schedule(self.get_object().id))

    @extend_schema(request=None, responses={202: ScheduleSerializer})
    @action(["POST"], detail=True)
    def run(self, request: Request, **kwargs: Any) -> Response:
        """Run the schedule once as soon as its chat is free, and leave its plan as it is."""
        return _respond(actions.run_schedule_now(self.get_object().id), 202)


def _respond(schedule: Schedule, status: int = 200) -> Response:
    return Response(ScheduleSerializer(schedule).data, status)
