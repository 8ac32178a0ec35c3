"""Parse JSON and JSON Lines into records of `key.path: value` lines."""

import json
import re
from collections.abc import Iterator
from typing import Any

from research.parsers.decoding import decode
from research.parsers.protocol import FileHints, ParsedDocument, Section, Unreadable, within_limit
from research.parsers.tables.records import table_paragraphs

MAX_DEPTH = 64

_TOO_DEEP = f"The JSON is nested more than {MAX_DEPTH} levels deep."
_NAMING_KEYS = {"code", "id", "key", "label", "name", "question", "sku", "title"}
_MAX_NAME_LENGTH = 200
_SPACE = re.compile(r"\s*")
_LITERALS = {True: "true", False: "false", None: "null"}
# Numbers stay as they are written. An object is a tuple of pairs, so a repeated key is kept.
_DECODER = json.JSONDecoder(
    parse_float=str, parse_int=str, parse_constant=str, object_pairs_hook=tuple, strict=False
)


def read(content: bytes, labels: FileHints) -> ParsedDocument:
    values = list(_values(decode(content, labels)))
    paragraphs = _paragraphs(values[0] if len(values) == 1 else values, "", [], 0)
    return ParsedDocument("", [Section("\n\n".join(within_limit(paragraphs)))])


def _values(text: str) -> Iterator[Any]:
    position = 0
    while (space := _SPACE.match(text, position)) and space.end() < len(text):
        try:
            value, position = _DECODER.raw_decode(text, space.end())
        except json.JSONDecodeError as error:
            place = f"line {error.lineno}, column {error.colno}"
            cause = error.msg.removesuffix(" at").removesuffix(" starting")
            raise Unreadable(f"The JSON is not valid at {place}: {cause}.") from error
        except RecursionError as error:
            raise Unreadable(_TOO_DEEP) from error
        yield value


def _paragraphs(
    value: Any, path: str, names: list[str], depth: int, is_item: bool = False
) -> Iterator[str]:
    """Yield a value's records. `names` has the lines that identify the objects around it."""
    if depth > MAX_DEPTH:
        raise Unreadable(_TOO_DEEP)
    if isinstance(value, tuple):
        fields = list(_fields(value, path, depth, is_item))
        plain = [(key, _line(key, each)) for key, each in fields if _is_plain(each)]
        if lines := [line for _, line in plain if line]:
            yield "\n".join([*names, *lines])
        own = [line for key, line in plain if key.rpartition(".")[2].lower() in _NAMING_KEYS]
        own = own[:2] or lines[: int(is_item)]
        names = [*names, *(line for line in own if 0 < len(line) <= _MAX_NAME_LENGTH)]
        for key, each in fields:
            if not _is_plain(each):
                yield from _paragraphs(each, key, names, depth + 1)
    elif _is_plain(value):
        if line := _line(path, value):
            yield "\n".join([*names, line])
    elif all(isinstance(row, list) and _is_plain(row) for row in value):
        rows = table_paragraphs([list(map(_text, row)) for row in value])
        yield from ("\n".join([*names, *filter(None, [path]), row]) for row in rows)
    else:
        for item in value:
            yield from _paragraphs(item, path, names, depth + 1, is_item=True)


def _fields(pairs: Any, path: str, depth: int, is_item: bool) -> Iterator[tuple[str, Any]]:
    """Yield an object's values with their paths. An array's item includes its inner objects."""
    if depth > MAX_DEPTH:
        raise Unreadable(_TOO_DEEP)
    for key, value in pairs:
        inner = ".".join(filter(None, [path, " ".join(key.split())]))
        if is_item and isinstance(value, tuple):
            yield from _fields(value, inner, depth + 1, is_item)
        else:
            yield inner, value


def _is_plain(value: Any) -> bool:
    items = value if isinstance(value, list) else [value]
    return not any(isinstance(item, tuple | list) for item in items)


def _line(path: str, value: Any) -> str:
    texts = list(map(_text, value if isinstance(value, list) else [value]))
    text = (
        ("\n" if any("," in each or "\n" in each for each in texts) else ", ").join(texts).strip()
    )
    return f"{path}: {text}" if path and text else text


def _text(value: str | bool | None) -> str:
    if not isinstance(value, str):
        return _LITERALS[value]
    # A blank line inside a value would look like the end of its record.
    return "\n".join(filter(str.strip, value.splitlines()))
