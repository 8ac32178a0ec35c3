"""The parts of a message. To add a type, add its class, and its fields to the serializer below."""

import json
import math
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import MISSING, dataclass, field, fields
from typing import Any, ClassVar, Self, cast

from rest_framework import serializers

from tenants.api.fields import Base64Field, ExternalIdField
from tenants.outbound import validate_public_url

MAX_SEGMENTS = 500
MAX_ATTACHMENTS = 20
MAX_QUOTE_CHARACTERS = 4000
"""A prompt holds this much of a quoted text."""
MAX_BUTTONS = 10
MAX_LABEL_LENGTH = 75
MAX_VALUE_LENGTH = 1000
MAX_BUTTON_URL_LENGTH = 2000

_BUTTON_URL = re.compile(
    r"(?:https?://[^\s<>/\\?#@]+(?:[/?#][^\s<>\\]*)?|mailto:[^\s<>@]+@[^\s<>]+|tel:\+?[\d().;=*#-]+)",
    re.IGNORECASE,
)

_CLASSES: dict[str, type["Segment"]] = {}


class Segment(dict[str, Any]):
    """One part of a message.

    A segment is also the dictionary of its stored form, which is how plugins and JSON fields read
    it. A subclass is a frozen dataclass. This class itself holds a type that only a plugin knows.
    """

    type: ClassVar[str] = ""
    required: ClassVar[tuple[tuple[str, ...], ...]] = ()
    """A client must give exactly one field of each of these groups."""
    leads_prompt: ClassVar[bool] = False
    """Whether the model reads this segment before the rest of its message."""

    def __init_subclass__(cls) -> None:
        if "type" in vars(cls):
            _CLASSES[cls.type] = cls

    def __post_init__(self) -> None:
        self["type"] = self.type
        for each in fields(cast(Any, self)):
            value = getattr(self, each.name)
            # Clients rely on a `name`, even an empty one.
            if value or each.default is MISSING or each.name == "name":
                self[each.name] = value

    def replace(self, **changes: Any) -> Self:
        """Return a copy with other values. It keeps any keys that a plugin has added."""
        return cast(Self, parse_segment(self | changes))

    def as_text(self) -> str:
        """Return this segment's share of the message's `text`."""
        return ""

    def as_prompt(self) -> str:
        """Return what a model reads in this segment's place."""
        return self.as_text()

    def filtered_fields(self) -> tuple[str, ...]:
        """Return the names of the fields that a model reads, which input filters must check."""
        return ("text", "name") if self.get("name") else ("text", "id")


@dataclass(frozen=True, eq=False)
class TextSegment(Segment):
    type = "text"
    required = (("text",),)

    text: str

    def as_text(self) -> str:
        return self.text


@dataclass(frozen=True, eq=False)
class MentionSegment(Segment):
    type = "mention"
    required = (("id",),)

    id: str
    name: str = ""

    def as_text(self) -> str:
        return f"@{self.name or self.id}"


@dataclass(frozen=True, eq=False)
class AttachmentSegment(Segment):
    """A file of any kind. It arrives with one of three sources, and is stored with its id."""

    required = (("attachment_id", "url", "base64"),)

    name: str = ""
    attachment_id: str = ""
    url: str = field(default="", repr=False)
    base64: bytes = field(default=b"", repr=False)
    """The content, already decoded."""

    def as_prompt(self) -> str:
        return f"[{self.type}: {self.name}]"


class ImageSegment(AttachmentSegment):
    type = "image"


class FileSegment(AttachmentSegment):
    type = "file"


class AudioSegment(FileSegment):
    """A voice note or another recording."""

    type = "audio"


@dataclass(frozen=True, eq=False)
class QuoteSegment(Segment):
    """The message that this one replies to. It is not part of `text`, so it triggers nothing."""

    type = "quote"
    required = (("text",),)
    leads_prompt = True

    text: str
    """Empty if the quoted message is unknown, deleted or withheld."""
    sender_name: str = ""
    sender_id: str = ""
    message_id: str = ""
    """Manyroom's id of the quoted message, if it is stored. Deleting it also empties the quote."""

    def as_prompt(self) -> str:
        if not self.text:
            return "[Replying to a message that is not available]\n\n"
        author = " ".join((self.sender_name or self.sender_id).split()) or "an earlier message"
        lines = self.text[:MAX_QUOTE_CHARACTERS].splitlines()
        if len(self.text) > MAX_QUOTE_CHARACTERS:
            lines.append("[The rest of the quote is left out.]")
        return "".join([f"[Replying to {author}]\n", *(f"> {line}\n" for line in lines), "\n"])

    def filtered_fields(self) -> tuple[str, ...]:
        return ("text", "sender_name" if self.sender_name else "sender_id")


@dataclass(frozen=True, eq=False)
class LocationSegment(Segment):
    type = "location"
    required = (("latitude",), ("longitude",))

    latitude: float
    longitude: float
    name: str = ""

    def as_text(self) -> str:
        place = f"{self.name}, " if self.name else ""
        return f"[location: {place}latitude {self.latitude}, longitude {self.longitude}]"


@dataclass(frozen=True, eq=False)
class ButtonsSegment(Segment):
    """The buttons below an outgoing message. They are not part of `text`."""

    type = "buttons"
    required = (("buttons",),)

    buttons: list[dict[str, str]]
    """Each has a `label`, and a `value` or a `url`. Once it is sent, a value also has a `token`."""

    def __post_init__(self) -> None:
        # An archive or a plugin may hold anything here, and clients turn a `url` into a link.
        if not (isinstance(self.buttons, list) and all(map(_is_button, self.buttons))):
            raise TypeError("These are not buttons.")
        super().__post_init__()

    def as_prompt(self) -> str:
        shown = [{k: v for k, v in each.items() if k != "token"} for each in self.buttons]
        return f"[buttons: {json.dumps(shown, ensure_ascii=False)}]"


@dataclass(frozen=True, eq=False)
class ButtonPressSegment(Segment):
    """The content of a press. People read its label, and rules and stages read its value."""

    type = "button_press"

    label: str
    value: str
    message_id: str
    """The id of the message that had the button."""

    def as_text(self) -> str:
        return self.label

    def as_prompt(self) -> str:
        if self.value == self.label:
            return self.label
        return f"{self.label} [button value: {self.value}]"

    def filtered_fields(self) -> tuple[str, ...]:
        return ("label",)  # Stages get the value as the message's text.


def _is_button(button: Any) -> bool:
    return (
        isinstance(button, dict)
        and all(isinstance(each, str) for each in button.values())
        and "label" in button
        and ("value" in button) != ("url" in button)
        and ("url" not in button or _is_button_url(button["url"]))
    )


def _is_button_url(url: str) -> bool:
    return url.isprintable() and _BUTTON_URL.fullmatch(url) is not None


SEGMENT_TYPES = list(_CLASSES)
ATTACHMENT_TYPES = tuple(n for n, kind in _CLASSES.items() if issubclass(kind, AttachmentSegment))


def parse_segment(stored: Mapping[str, Any]) -> Segment:
    """Return the typed segment that equals a stored form."""
    segment = Segment()
    kind: Any = _CLASSES.get(stored["type"])
    if kind:
        with suppress(TypeError):  # A plugin may use the type's name with fields of its own.
            segment = kind(**{f.name: stored[f.name] for f in fields(kind) if f.name in stored})
    segment.clear()
    segment.update(stored)
    return segment


def parse_segments(stored: Iterable[Mapping[str, Any]]) -> list[Segment]:
    return [parse_segment(each) for each in stored]


def attachments_in(segments: Iterable[Segment]) -> list[AttachmentSegment]:
    return [each for each in segments if isinstance(each, AttachmentSegment)]


def buttons_in(segments: Iterable[Segment]) -> list[dict[str, str]]:
    return [b for each in segments if isinstance(each, ButtonsSegment) for b in each.buttons]


def describe_buttons(segments: Iterable[Segment]) -> list[str]:
    """Return a line for each offered or pressed button, for staff to read."""
    lines = []
    for segment in segments:
        if isinstance(segment, ButtonPressSegment):
            lines.append(f"[pressed: {segment.label} → {segment.value}]")
        for each in buttons_in([segment]):
            lines.append(f"[button: {each['label']} → {each.get('url') or each['value']}]")
    return lines


def press_in(segments: Iterable[Segment]) -> ButtonPressSegment | None:
    return next((each for each in segments if isinstance(each, ButtonPressSegment)), None)


def has_type(segments: Iterable[Segment], name: str) -> bool:
    """Return whether a segment is of this type. Audio also counts as a file."""
    return any(isinstance(each, _CLASSES[name]) for each in segments)


def in_prompt_order(segments: Iterable[Segment]) -> list[Segment]:
    return sorted(segments, key=lambda each: not each.leads_prompt)


class _DegreesField(serializers.FloatField):
    def __init__(self, limit: int) -> None:
        super().__init__(required=False, min_value=-limit, max_value=limit)

    def to_internal_value(self, data: Any) -> float:
        if isinstance(data, bool) or math.isnan(degrees := super().to_internal_value(data)):
            self.fail("invalid")
        return degrees


class ButtonSerializer(serializers.Serializer):
    optional_fields = ("token",)

    label = serializers.CharField(max_length=MAX_LABEL_LENGTH)  # type: ignore[assignment]
    value = serializers.CharField(
        required=False, max_length=MAX_VALUE_LENGTH, help_text="What a press sends."
    )
    url = serializers.CharField(
        required=False,
        max_length=MAX_BUTTON_URL_LENGTH,
        help_text="An http, https, mailto or tel address to open. Use this instead of `value`.",
    )
    token = serializers.CharField(
        read_only=True, help_text="Send this as `button_token` to press the button."
    )

    def validate_label(self, label: str) -> str:
        return " ".join(label.split())  # A line break could forge an entry of a numbered list.

    def validate_url(self, url: str) -> str:
        if not _is_button_url(url):
            raise serializers.ValidationError(
                "Give an http, https, mailto or tel address, without spaces or a login."
            )
        return url

    def validate(self, button: dict[str, str]) -> dict[str, str]:
        if ("value" in button) == ("url" in button):
            raise serializers.ValidationError("A button needs one `value` or `url`.")
        return dict(button)


class ButtonsField(serializers.ListField):
    child = ButtonSerializer()

    def to_internal_value(self, data: Any) -> Any:
        if isinstance(data, list) and not 0 < len(data) <= MAX_BUTTONS:
            raise serializers.ValidationError(f"Give 1 to {MAX_BUTTONS} buttons.")
        return super().to_internal_value(data)


def clean_buttons(given: Any) -> list[dict[str, str]]:
    """Return the buttons that a runner or a model gave, or raise `ValueError` with the cause."""
    try:
        return list(ButtonsField().run_validation(given))
    except serializers.ValidationError as error:
        detail: Any = error.detail
        path = ["buttons"]
        while isinstance(detail, dict):
            key, detail = next(iter(detail.items()))
            path += [] if key == "non_field_errors" else [str(key)]
        raise ValueError(f"{'.'.join(path)}: {detail[0]}") from None


class SegmentSerializer(serializers.Serializer):
    optional_fields = ("message_id", "label", "value")

    type = serializers.ChoiceField(
        SEGMENT_TYPES,
        error_messages={
            "invalid_choice": 'Unknown segment type "{input!s:.50}". '
            f"Use: {', '.join(SEGMENT_TYPES)}."
        },
    )
    text = serializers.CharField(required=False, allow_blank=True, trim_whitespace=False)
    id = ExternalIdField(required=False, help_text="The id of the mentioned user.")
    name = serializers.CharField(required=False, allow_blank=True, max_length=255)
    attachment_id = serializers.UUIDField(
        required=False, help_text="An id that `POST /attachments` returned."
    )
    url = serializers.CharField(required=False, write_only=True, validators=[validate_public_url])
    base64 = Base64Field(required=False, write_only=True)
    sender_name = serializers.CharField(
        required=False, allow_blank=True, max_length=255, help_text="The author of a quote."
    )
    sender_id = ExternalIdField(required=False, help_text="The id of a quote's author.")
    message_id = serializers.UUIDField(
        read_only=True,
        help_text="The id of the stored message that is quoted, or that had the pressed button.",
    )
    latitude = _DegreesField(90)
    longitude = _DegreesField(180)
    buttons = ButtonsField(required=False, help_text="Only an outgoing message can have buttons.")
    label = serializers.CharField(  # type: ignore[assignment]
        read_only=True, help_text="The pressed button's label."
    )
    value = serializers.CharField(read_only=True, help_text="The pressed button's value.")

    def to_representation(self, segment: Any) -> Any:
        if "buttons" in segment and not isinstance(parse_segment(segment), ButtonsSegment):
            segment = {name: value for name, value in segment.items() if name != "buttons"}
        return super().to_representation(segment)

    def validate(self, segment: dict[str, Any]) -> Segment:
        kind: Any = _CLASSES[segment["type"]]
        if kind is ButtonPressSegment:
            raise serializers.ValidationError("To press a button, send its `button_token`.")
        for choices in kind.required:
            if sum(name in segment for name in choices) != 1:
                needs = " or ".join(f"`{name}`" for name in choices)
                raise serializers.ValidationError(f"The type {kind.type} needs one {needs}.")
        if "attachment_id" in segment:
            segment["attachment_id"] = str(segment["attachment_id"])
        names = ("type", *(each.name for each in fields(kind) if each.name != "name"), "name")
        return parse_segment({name: segment[name] for name in names if name in segment})
