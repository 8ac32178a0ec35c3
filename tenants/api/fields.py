"""Serializer fields and base serializers for the REST API."""

import base64
from decimal import Decimal
from typing import Any

from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from tenants.lib.money import dollars_to_json


class IdField(serializers.PrimaryKeyRelatedField):
    """The id of another row in the same workspace."""

    default_error_messages = {"does_not_exist": "There is no such object in this workspace."}

    def __init__(self, **options: Any) -> None:
        super().__init__(pk_field=serializers.UUIDField(), **options)


class NoNextPage(serializers.URLField):
    """The `next` field of a list that is never paginated."""

    def __init__(self) -> None:
        super().__init__(allow_null=True, help_text="Always null: this list is not paginated.")


class TenantSerializer(serializers.ModelSerializer):
    serializer_related_field = IdField


class RejectUnknownFieldsMixin:
    """Unknown fields are rejected, because ignoring a misspelled field could do harm."""

    def to_internal_value(self: Any, data: Any) -> Any:
        if isinstance(data, dict) and (unknown := data.keys() - self.fields.keys()):
            problem = f"There is no such field. The valid fields are: {', '.join(self.fields)}."
            raise serializers.ValidationError({min(unknown): problem})
        return super().to_internal_value(data)  # type: ignore[misc]


class ListOf(serializers.ListSerializer):
    """The serializer for one of the ordered `lists` of a `ConfigurationViewSet`."""

    def __init__(self, row: serializers.BaseSerializer, most: int) -> None:
        options: dict[str, Any] = {"required": False, "max_length": most}
        super().__init__(child=row, **options)


class ExternalIdField(serializers.CharField):
    """An external id: a string or an integer. `7` and `"7"` are the same id."""

    default_error_messages = {"invalid": "Give a string or an integer."}

    def __init__(self, **options: Any) -> None:
        super().__init__(max_length=255, trim_whitespace=False, **options)

    def to_internal_value(self, data: Any) -> str:
        if isinstance(data, float):
            self.fail("invalid")
        return super().to_internal_value(data)


class Base64Field(serializers.CharField):
    """Bytes encoded as base64, with or without a `data:` URL prefix."""

    def run_validation(self, data: Any = serializers.empty) -> Any:
        text = super().run_validation(data)
        try:
            content = base64.b64decode("".join(text.rpartition(",")[2].split()), validate=True)
        except ValueError:
            raise serializers.ValidationError("This is not valid base64.") from None
        return content or self.fail("blank")


@extend_schema_field({"type": "string", "format": "decimal"})
class DollarsField(serializers.Field):
    """An exact amount of dollars in a response, as a string."""

    def to_representation(self, amount: Decimal) -> str | None:
        return dollars_to_json(amount)


def cost_field() -> DollarsField:
    return DollarsField(allow_null=True, help_text="In dollars. Null if any price is unknown.")


def known_cost_field() -> DollarsField:
    return DollarsField(help_text="The part of the cost whose prices are known, in dollars.")
