from typing import Any

from rest_framework import serializers


class IdField(serializers.PrimaryKeyRelatedField):
    """The id of another row of this workspace."""

    default_error_messages = {"does_not_exist": "There is no such object in this workspace."}

    def __init__(self, **options: Any) -> None:
        super().__init__(pk_field=serializers.UUIDField(), **options)


class TenantSerializer(serializers.ModelSerializer):
    serializer_related_field = IdField
