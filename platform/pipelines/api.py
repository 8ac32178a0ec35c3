from typing import Any

from rest_framework import serializers

from pipelines.models import Pipeline, usable_delay
from tenants.api.fields import TenantSerializer
from tenants.api.viewsets import ConfigurationViewSet


class DelayField(serializers.FloatField):
    def run_validation(self, data: Any = serializers.empty) -> Any:
        return super().run_validation(data if data is serializers.empty else usable_delay(data))


class AggregationSerializer(serializers.Serializer):
    enabled = serializers.BooleanField(source="aggregation_enabled", required=False)
    delay = DelayField(
        source="aggregation_delay",
        required=False,
        help_text="Seconds, clamped to 1-10. A value that is no number gives 1.5.",
    )


class PipelineSerializer(TenantSerializer):
    aggregation = AggregationSerializer(source="*", required=False)

    class Meta:
        model = Pipeline
        fields = [
            "id",
            "name",
            "runner",
            "provider",
            "model",
            "system_prompt",
            "aggregation",
            "when_busy",
            "created_at",
        ]


class PipelineViewSet(ConfigurationViewSet):
    """How messages are answered: by which runner and model, and whether bursts are joined."""

    queryset = Pipeline.objects.all()
    serializer_class = PipelineSerializer
