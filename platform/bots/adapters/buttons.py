"""Show a message's buttons: by its adapter if that can, or else as a numbered list in its text."""

import re
from collections.abc import Iterable, Sequence

from bots.adapters.protocol import Adapter
from bots.messages import Button, Segment
from pipelines.segments import buttons_in

_MARKDOWN = re.compile(r"[\\`*_~|$<\[\]]|&(?=#?\w+;)|^[#>+-]")
_LEADING_NUMBER = re.compile(r"^(\d+)(?=[.)](?: |$))")
_LIST_DELIMITER = re.compile(r"^ {0,3}\d{1,9}([.)])\s", re.MULTILINE)


def buttons_of(segments: Iterable[Segment]) -> list[Button]:
    return [
        Button(each["label"], each.get("token", ""), each.get("url", ""))
        for each in buttons_in(segments)
    ]


def is_shown_natively(adapter: Adapter, text: str, buttons: Sequence[Button]) -> bool:
    """Return whether the adapter shows these buttons itself. They need a text to stand below."""
    return adapter.has_buttons and bool(text.strip()) and adapter.can_show_buttons(buttons)


def present_buttons(
    adapter: Adapter, text: str, segments: Iterable[Segment], is_plain_text: bool
) -> tuple[str, list[Button]]:
    """Return the `text` and the `buttons` of an `Outbound` for this adapter."""
    buttons = buttons_of(segments)
    if not buttons or is_shown_natively(adapter, text, buttons):
        return text, buttons
    return with_numbered_list(text, buttons, is_plain_text), [] if adapter.has_buttons else buttons


def with_numbered_list(text: str, buttons: Sequence[Button], is_plain_text: bool = False) -> str:
    """Return the text, followed by the links, and then by the other buttons with their numbers."""
    if not buttons:
        return text
    # Markdown would join two lists that have the same delimiter, and renumber the second.
    follows_list = not is_plain_text and _LIST_DELIMITER.findall(text)[-1:] == ["."]
    links: list[str] = []
    choices: list[str] = []
    for button in buttons:
        label = button.label if is_plain_text else _escape_markdown(button.label)
        if not button.url:
            choices.append(f"{len(choices) + 1}{')' if follows_list else '.'} {label}")
        else:
            links.append(f"{label}: {button.url}" if is_plain_text else f"{label}: <{button.url}>")
    return "\n\n".join(filter(None, [text, *links, "\n".join(choices)]))


def _escape_markdown(label: str) -> str:
    return _LEADING_NUMBER.sub(r"\1\\", _MARKDOWN.sub(r"\\\g<0>", label))
