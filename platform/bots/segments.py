"""The parts of a message, as clients write them."""

from typing import Any

from rest_framework import serializers

from tenants.outbound import validate_http_url

MAX_SEGMENTS = 500

# For each type, the field that it needs and the others that it keeps.
_FIELDS = {
    "text": ("text",),
    "mention": ("id", "name"),
    "image": ("url", "name"),
    "file": ("url", "name"),
}


class OutsideId(serializers.CharField):
    """An id from another system: a string or an integer, where `7` is `"7"`."""

    default_error_messages = {"invalid": "Give a string or an integer."}

    def __init__(self, **options: Any) -> None:
        super().__init__(max_length=255, trim_whitespace=False, **options)

    def to_internal_value(self, data: Any) -> str:
        if isinstance(data, float):
            self.fail("invalid")
        return super().to_internal_value(data)


class SegmentSerializer(serializers.Serializer):
    type = serializers.ChoiceField(
        list(_FIELDS),
        error_messages={
            "invalid_choice": f'Unknown segment type "{{input!s:.50}}". Use: {", ".join(_FIELDS)}.'
        },
    )
    text = serializers.CharField(required=False, allow_blank=True, trim_whitespace=False)
    id = OutsideId(required=False, help_text="Who is mentioned.")
    name = serializers.CharField(required=False, allow_blank=True, max_length=255)
    url = serializers.CharField(required=False, validators=[validate_http_url])

    def validate(self, segment: dict[str, Any]) -> dict[str, Any]:
        fields = _FIELDS[segment["type"]]
        if fields[0] not in segment:
            raise serializers.ValidationError(
                {fields[0]: f"A segment of type {segment['type']} needs this."}
            )
        return {name: segment[name] for name in ("type", *fields) if name in segment}
