"""The REST API for a workspace's configuration as a file."""

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from bots.actions import base_url_of
from config.declarative.applying import apply_configuration
from config.declarative.dumping import dump_configuration
from config.declarative.reading import read_file
from config.declarative.saving import Caller
from tenants.api.fields import RejectUnknownFieldsMixin
from tenants.api.viewsets import TenantViewSet
from tenants.models import Workspace
from tenants.permissions import Scope, require_scopes
from tenants.unit_of_work import unit_of_work


def _texts(help_text: str) -> serializers.DictField:
    text = serializers.CharField(allow_blank=True, trim_whitespace=False)
    return serializers.DictField(child=text, default=dict, help_text=help_text)


class ConfigurationFileSerializer(serializers.Serializer):
    file = serializers.CharField(trim_whitespace=False, help_text="The configuration, as YAML.")


class ApplyConfigurationSerializer(RejectUnknownFieldsMixin, ConfigurationFileSerializer):
    variables = _texts("The value of each ${NAME}.")
    secrets = _texts("The value of each ${env:NAME}. The server's environment is never read.")
    dry_run = serializers.BooleanField(default=False, help_text="Only report the changes.")
    prune = serializers.BooleanField(default=False, help_text="Delete what the file lacks.")


class ConfigurationChangeSerializer(serializers.Serializer):
    action = serializers.CharField(help_text="`create`, `update` or `delete`.")
    section = serializers.CharField()
    name = serializers.CharField()
    diff = serializers.CharField()


class GeneratedSecretSerializer(serializers.Serializer):
    section = serializers.CharField()
    name = serializers.CharField()
    signing_secret = serializers.CharField(help_text="Shown only in this response.")


class ConfigurationResultSerializer(serializers.Serializer):
    dry_run = serializers.BooleanField()
    changes = ConfigurationChangeSerializer(many=True)
    new_secrets = GeneratedSecretSerializer(many=True)
    notes = serializers.ListField(child=serializers.CharField())


class ConfigurationFileViewSet(TenantViewSet):
    """The workspace's providers, tools, knowledge bases, pipelines, bots and webhooks, as YAML."""

    serializer_class = ConfigurationFileSerializer
    reads, writes = Scope.CONFIG_READ, Scope.CONFIG_WRITE
    non_atomic_actions = {"apply"}

    def retrieve(self, request: Request) -> Response:
        """Dump the configuration. Each secret is replaced by a reference."""
        return Response({"file": dump_configuration()})

    @extend_schema(request=ApplyConfigurationSerializer, responses=ConfigurationResultSerializer)
    def apply(self, request: Request) -> Response:
        """Apply a file, wholly or not at all.

        This also needs `config:read`, for the diff. Saving a webhook needs `sessions:read`.
        """
        body = ApplyConfigurationSerializer().run_validation(request.data)
        file = read_file(body["file"], body["variables"], body["secrets"])
        with unit_of_work(self.access.workspace_id, actor=self.actor):
            caller = Caller(self.caller_scopes, base_url_of(request))
            require_scopes([self.reads, self.writes], caller.scopes)
            workspace = Workspace.objects.get(id=self.access.workspace_id)
            result = apply_configuration(
                workspace, file, dry_run=body["dry_run"], prune=body["prune"], caller=caller
            )
        return Response(ConfigurationResultSerializer(result).data)
