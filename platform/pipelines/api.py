"""The REST API for pipelines."""

from dataclasses import asdict
from typing import Any
from uuid import UUID

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from pipelines.actions import save_pipeline
from pipelines.connection_check import prepare_check
from pipelines.models import MAX_FALLBACKS, Fallback, Pipeline, clamp_delay, editable_field_names
from pipelines.revisions.actions import duplicate_pipeline
from pipelines.revisions.recording import record_revision
from pipelines.runner_settings import (
    setting_fields,
    settings_without_secrets,
    update_runner_settings,
)
from providers.api import VerdictSerializer
from tenants.api.fields import ListOf, RejectUnknownFieldsMixin, TenantSerializer
from tenants.api.viewsets import ConfigurationViewSet
from tenants.jobs.event_loop import run_on_loop
from tenants.unit_of_work import unit_of_work


class DelayField(serializers.FloatField):
    def run_validation(self, data: Any = serializers.empty) -> Any:
        return super().run_validation(data if data is serializers.empty else clamp_delay(data))


class AggregationSerializer(serializers.Serializer):
    enabled = serializers.BooleanField(source="aggregation_enabled", required=False)
    delay = DelayField(
        source="aggregation_delay",
        required=False,
        help_text="The delay in seconds, clamped to 1-10. A non-numeric value becomes 1.5.",
    )


class ResearchSerializer(RejectUnknownFieldsMixin, TenantSerializer):
    class Meta:
        model = Pipeline
        fields = ["mode", "rounds", "seconds", "tokens", "no_evidence_reply"]
        extra_kwargs = {name: {"source": f"research_{name}"} for name in fields[:4]}


class FallbackSerializer(TenantSerializer):
    class Meta:
        model = Fallback
        fields = ["provider", "model"]


def _with_remaining_fields(first: list[str], last: list[str]) -> list[str]:
    """Return `first`, then the editable fields that are not in the API otherwise, then `last`."""
    nested = [*AggregationSerializer().fields.values(), *ResearchSerializer().fields.values()]
    placed = {*first, *last, *(field.source for field in nested)}
    return [*first, *(name for name in editable_field_names() if name not in placed), *last]


class RunnerSettingsField(serializers.DictField):
    def get_attribute(self, pipeline: Pipeline) -> dict[str, Any]:
        return settings_without_secrets(pipeline)


class PipelineSerializer(TenantSerializer):
    runner_settings = RunnerSettingsField(
        required=False,
        help_text="The runner's own settings, if it has any. An update keeps the settings that it "
        "omits. Secrets are never returned.",
    )
    aggregation = AggregationSerializer(source="*", required=False)
    research = ResearchSerializer(source="*", required=False)
    stages = serializers.ListField(
        child=serializers.DictField(),
        required=False,
        max_length=50,
        help_text="The stages, in order. Each object holds a stage's `name` and its settings.",
    )
    extra_body = serializers.DictField(
        required=False, help_text=Pipeline.extra_body.field.help_text
    )
    fallbacks = ListOf(FallbackSerializer(), most=MAX_FALLBACKS)
    signing_secret = serializers.CharField(
        source="new_signing_secret",
        read_only=True,
        help_text="The secret is shown only when `webhook_url` is first set.",
    )

    class Meta:
        model = Pipeline
        fields = _with_remaining_fields(
            first=[
                *("id", "name", "runner", "runner_settings", "stages", "aggregation", "when_busy"),
                *("open_to_sessions", "provider", "model", "fallbacks"),
            ],
            last=["research", "webhook_url", "signing_secret", "revision", "created_at"],
        )

    def to_representation(self, pipeline: Pipeline) -> Any:
        return super().to_representation(pipeline) | {"when_busy": pipeline.busy_policy}


class DuplicateSerializer(serializers.Serializer):
    name = serializers.CharField(
        max_length=200, required=False, help_text="The default is like “Support (copy)”."
    )


class ModelWarningSerializer(serializers.Serializer):
    code = serializers.CharField()
    message = serializers.CharField()


class ModelVerdictSerializer(VerdictSerializer):
    provider = serializers.UUIDField()
    model = serializers.CharField()
    warnings = ModelWarningSerializer(many=True)


class PipelineVerdictSerializer(VerdictSerializer):
    models = ModelVerdictSerializer(many=True, help_text="The model, and then each fallback.")


class PipelineViewSet(ConfigurationViewSet):
    """A pipeline defines how messages are answered: its stages, runner, model and tools."""

    queryset = Pipeline.objects.prefetch_related("fallbacks")
    serializer_class = PipelineSerializer
    lists = ["fallbacks"]
    non_atomic_actions = {"test"}

    @extend_schema(request=None, responses=PipelineVerdictSerializer)
    @action(["POST"], detail=True)
    def test(self, request: Request, pk: UUID) -> Response:
        """Test the model and each fallback, with the pipeline's settings and tools.

        The status is 200 even if the test fails.
        """
        with unit_of_work(self.access.workspace_id):
            check = prepare_check(self.get_object())
        return Response(asdict(run_on_loop(check()).result()))

    @extend_schema(request=DuplicateSerializer, responses={201: PipelineSerializer})
    @action(["POST"], detail=True, serializer_class=DuplicateSerializer)
    def duplicate(self, request: Request, pk: UUID) -> Response:
        """Create a copy with the same settings and secrets, but a new signing secret."""
        original, given = self.get_object(), self.get_serializer(data=request.data)
        given.is_valid(raise_exception=True)
        pipeline = duplicate_pipeline(original, given.validated_data.get("name", ""))
        return Response(PipelineSerializer(pipeline).data, status=201)

    def perform_update(self, serializer: serializers.BaseSerializer) -> None:
        pipeline: Any = serializer.instance
        runner = serializer.validated_data.get("runner", pipeline.runner)
        changes = serializer.validated_data.pop("runner_settings", {})
        # A client that edits a pipeline's JSON to change its runner repeats the old settings.
        is_unchanged = changes == settings_without_secrets(pipeline)
        if is_unchanged and changes.keys() - setting_fields(runner).keys():
            changes = {}
        update_runner_settings(pipeline, runner, changes)
        super().perform_update(serializer)
        record_revision(pipeline)  # The response has its number.

    def store(self, row: Pipeline) -> None:
        save_pipeline(row)
