"""Find the optional field of a request that a server's error names, and remove it."""

import re
from collections.abc import Iterator
from typing import Any

from providers.protocol import RESERVED_BODY_KEYS

Path = tuple[str, ...]
"""A top-level field, or a field inside one. Inside a list, it is a field of any item."""

_ITEM_FIELDS = {
    "messages": ("reasoning_content", "reasoning_details"),
    "system": ("cache_control",),
}
# Some errors describe a field without naming it.
_DESCRIPTIONS: dict[Path, str] = {
    ("reasoning_effort",): "reasoning value|does not support thinking",
    ("include",): "encrypted content is not supported",
}

_REFUSED = (
    r"unknown|unrecogni[sz]ed|unsupported|unexpected|invalid|unavailable|deprecated|extra inputs"
    r"|not (?:\w+ )?(?:support|allow|permit|enabled|recogni[sz]ed|accept)|n't support|cannot"
    r"|must be|should be|too (?:large|high)|out of range|only (?:\w+ )?(?:support|allow)"
    r"|may only"
)
_NOUN = r"(?:param(?:eter)?|argument|field|name|property|key|option)s?(?: supplied| for)?"
_QUOTES = "['\"`]?"


def optional_fields(body: dict[str, Any]) -> dict[Path, Any]:
    """Return the fields that a request can do without, with their values."""
    fields: dict[Path, Any] = {}
    for name, value in body.items():
        if name not in RESERVED_BODY_KEYS:
            fields[name,] = value
            if isinstance(value, dict):
                fields |= {(name, key): inner for key, inner in value.items()}
    for name, keys in _ITEM_FIELDS.items():
        items = body.get(name, ())
        fields |= {(name, key): None for key in keys if any(key in item for item in items)}
    return fields


def without_field(body: dict[str, Any], path: Path) -> dict[str, Any]:
    """Return a copy of the body without the field, and without an object that it leaves empty."""
    name, *inner = path
    if path == ("system", "cache_control"):  # A server refuses this marker in any block.
        body = body | {"messages": list(map(without_cache_markers, body["messages"]))}
    if name in _ITEM_FIELDS:
        return body | {name: [without_field(each, path[1:]) for each in body[name]]}
    if inner and (rest := without_field(body[name], path[1:])):
        return body | {name: rest}
    return {key: value for key, value in body.items() if key != name}


def without_cache_markers(message: dict[str, Any]) -> dict[str, Any]:
    """Return a message of Anthropic's protocol without the `cache_control` of its blocks."""
    blocks = [without_field(block, ("cache_control",)) for block in message["content"]]
    return message | {"content": blocks}


def find_refused_field(text: str, paths: list[Path]) -> Path | None:
    """Return the first of the fields that the error refuses. An inner field wins over its parent.

    The order matters, because an error may go on to suggest another field.
    """
    if not re.search(_REFUSED, text, re.IGNORECASE):
        return None
    found = [
        (match.start("field"), path[0] in _ITEM_FIELDS, -len(path), path)
        for path in paths
        for pattern in _patterns(path)
        if (match := re.search(pattern, text, re.IGNORECASE))
    ]
    return min(found)[-1] if found else None


def _patterns(path: Path) -> Iterator[str]:
    if description := _DESCRIPTIONS.get(path):
        yield f"(?P<field>{description})"
    if path[0] in _ITEM_FIELDS:
        yield rf"\b(?P<field>{path[1]})\b(?!.*passed back)"
        return
    for name in {".".join(path), path[-1]}:
        field = rf"(?<![\w.])(?P<field>{re.escape(name)})(?![\w-])"
        if name == "temperature" or re.search("[_.]", name):
            yield field
        else:  # An ordinary word, such as `user` or `thinking`, also occurs in other errors.
            yield rf"\b{_NOUN}:? \(?{_QUOTES}{field}"
            yield rf"{field}[\w.]*{_QUOTES}:? (?:parameter\b|(?:is |does )?(?:{_REFUSED}))"
