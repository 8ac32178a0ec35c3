"""The stage interface. A stage accepts, changes or stops a message before it is stored."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any, ClassVar, Protocol, Self

from django import forms
from django.core.exceptions import ValidationError

from pipelines.segments import Segment, TextSegment, parse_segments


class ChatContext(Protocol):
    """The questions that a stage may ask about the chat. Each may run a database query."""

    def is_the_bot(self, outside_id: str) -> bool: ...

    def replies_to_the_bot(self) -> bool: ...

    def continues_a_burst(self) -> bool: ...

    def has_human_command(self) -> bool:
        """Return whether the pipeline lets people ask for a person with a command."""
        return False

    def keeps_memories(self) -> bool:
        """Return whether the pipeline keeps facts about people, which commands show and clear."""
        return False

    def has_reached_limit(self, messages: int, within: timedelta) -> bool:
        """Return whether that many of the chat's messages passed the stages in that time."""


@dataclass(frozen=True, slots=True)
class IncomingMessage:
    chat_type: str
    """`person` or `group`. It is empty in a session without a bot."""
    chat_id: str
    sender_id: str
    segments: list[Segment]
    chat_context: ChatContext

    def __post_init__(self) -> None:
        object.__setattr__(self, "segments", parse_segments(self.segments))  # Plugins give dicts.

    @property
    def text(self) -> str:
        """The message's text segments joined together, ignoring the segments between them."""
        return "".join(each.text for each in self.segments if isinstance(each, TextSegment))

    def with_text(self, edit: Callable[[str, int], str]) -> Self:
        """Return a copy with each text segment replaced by `edit(text, offset in self.text)`."""
        segments, offset = [], 0
        for segment in self.segments:
            if not isinstance(segment, TextSegment):
                segments.append(segment)
                continue
            if text := edit(segment.text, offset):
                segments.append(segment.replace(text=text))
            offset += len(segment.text)
        return replace(self, segments=segments)


class Stop(Exception):
    """Stops a message. It is stored with this reason, but not answered or shown to the model."""

    detail = ""
    """What matched, for the trace. Unlike the reason, it is never shown to the sender."""

    def __init__(self, *reason: object, detail: str = "") -> None:
        super().__init__(*reason)
        self.detail = detail


class NotAddressed(Stop):
    """Stops a group message that is not meant for the bot. The model may see it as context."""


class Command(Stop):
    """Stops a message that is a command for the session, such as `/reset`."""

    def __init__(self, name: str, prefix: str) -> None:
        super().__init__(f"The message is the command {prefix}{name}.")
        self.name, self.prefix = name, prefix


class Stage:
    label: ClassVar[str]
    about: ClassVar[str] = ""
    settings_form: ClassVar[type[forms.Form]] = forms.Form
    """Validates the settings in the API and the admin site. A field's `initial` is its default."""
    screens_context: ClassVar[bool] = True
    """Whether the stage also checks what the model sees without answering it, such as a quote."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self.settings = settings

    def inspect(self, arrival: IncomingMessage) -> IncomingMessage:
        """Return the message, changed or not, or raise `Stop`. This runs in a unit of work."""
        return arrival


class LinesField(forms.Field):
    """A list of short strings: a JSON array in the API, and one per line in the admin site."""

    widget = forms.Textarea(attrs={"placeholder": "One per line"})

    def __init__(self, *, most: int, each: Callable[[str], None] | None = None, **options: Any):
        super().__init__(required=False, initial=[], **options)
        self.most, self.each = most, each

    def prepare_value(self, value: Any) -> Any:
        return "\n".join(value) if isinstance(value, list) else value

    def to_python(self, value: Any) -> list[str]:
        items = value.splitlines() if isinstance(value, str) else value or []
        if not isinstance(items, list) or not all(type(item) in (str, int) for item in items):
            raise ValidationError("Give a list of strings.")
        # Leading and trailing spaces are significant in a pattern, so patterns are not stripped.
        kept = (str(item) if self.each else str(item).strip() for item in items)
        return list(dict.fromkeys(item for item in kept if item.strip()))

    def validate(self, value: list[str]) -> None:
        if len(value) > self.most:
            raise ValidationError(f"Give at most {self.most:,} items.")
        for item in value:
            if self.each:
                self.each(item)
            elif len(item) > 255:
                raise ValidationError("Each item can be at most 255 characters long.")
