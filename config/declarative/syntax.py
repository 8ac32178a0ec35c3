"""Parse YAML into nodes that keep their line and their text as written, and write YAML.

No Python object is built from a tag. A scalar gets its type later, from the field that it is for.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import yaml

from config.declarative.errors import invalid

MAX_BYTES = 1_000_000
MAX_DEPTH = 32
MAX_NODES = 50_000
NUMBER = re.compile(r"[-+]?(0|[1-9][0-9]{0,30})(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?")
TOO_LARGE = (
    f"The file is too large. With its aliases and variables filled in, it may have {MAX_NODES:,} "
    f"values and {MAX_BYTES:,} characters."
)

_STRING_TAG = "tag:yaml.org,2002:str"
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_NOT_IN_BLOCKS = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


@dataclass(frozen=True, slots=True)
class Node:
    value: Any
    """A string, a list of nodes, or a dict of nodes."""
    line: int
    """The line of the node's key, if it has one."""
    is_plain: bool = False
    """Whether this is a scalar without quotes."""
    text_line: int = 0
    """The line of a block's first row of text, or 0 for any other node."""
    size: int = 0
    count: int = 1
    depth: int = 0

    @property
    def is_null(self) -> bool:
        return self.is_plain and self.value in ("", "~", "null", "Null", "NULL")


def parse(source: str | bytes) -> Node:
    """Parse a file, whose bytes are UTF-8 or UTF-16, or raise `InvalidFile`."""
    content = source.encode(errors="surrogatepass") if isinstance(source, str) else source
    if len(content) > MAX_BYTES:
        raise invalid(None, f"The file may have at most {MAX_BYTES:,} bytes.")
    events = yaml.parse(content, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    documents: list[Node] = []
    try:
        for event in events:
            if isinstance(event, yaml.DocumentStartEvent):
                node = _compose(next(events), events, {}, 0)
                documents += [] if node.is_null else [node]
                if len(documents) > 1:
                    raise invalid(node.line, "The file may hold only one YAML document.")
    except yaml.MarkedYAMLError as error:
        # The error's own text quotes the line, which may hold a secret.
        mark, start = error.problem_mark, error.context_mark
        where = f" ({error.context} on line {start.line + 1})" if start and error.context else ""
        message = f"This is not valid YAML: {error.problem}{where}."
        hint = "Indent with spaces, and put text with special characters in quotes."
        if content.lstrip().startswith(b"```"):
            hint = "Remove the code fence (```) around the file."
        elif found := re.search(rb"(?m)(^ *|:)\xc2\xa0", content):
            line = content.count(b"\n", 0, found.end()) + 1
            hint = f"Replace the no-break space on line {line} with an ordinary space."
        raise invalid(mark.line + 1 if mark else None, f"{message} {hint}") from None
    except yaml.reader.ReaderError as error:
        line = content.count(b"\n", 0, error.position) + 1
        raise invalid(line, f"Save the file as UTF-8 text ({error.reason}).") from None
    if not documents:
        raise invalid(None, "The file is empty. For a configuration with nothing in it, write {}.")
    return documents[0]


def require_storable(text: str, line: int | None) -> str:
    if _UNSTORABLE.search(text):
        raise invalid(line, "A value contains a null character, or is not valid Unicode.")
    return text


def _compose(event: Any, events: Iterator[Any], anchors: dict[str, Node], depth: int) -> Node:
    line = event.start_mark.line + 1
    too_deep = f"The file may be nested {MAX_DEPTH} levels deep."
    if isinstance(event, yaml.AliasEvent):
        if event.anchor not in anchors:
            raise invalid(line, "This alias has no anchor above it. Quote text that begins with *.")
        if depth + anchors[event.anchor].depth > MAX_DEPTH:
            raise invalid(line, too_deep)
        return replace(anchors[event.anchor], line=line)
    if event.tag not in (None, _STRING_TAG):
        raise invalid(line, "YAML tags are not supported. Quote text that begins with !.")
    if isinstance(event, yaml.ScalarEvent):
        text, is_plain = require_storable(event.value, line), not (event.style or event.tag)
        node = Node(text, line, is_plain, (line + 1) * (event.style == "|"), len(text))
    else:
        if depth >= MAX_DEPTH:
            raise invalid(line, too_deep)
        children: list[Node] = []
        size, count, below = 0, 1, 0
        while not isinstance(inner := next(events), yaml.CollectionEndEvent):
            children.append(child := _compose(inner, events, anchors, depth + 1))
            size, count, below = size + child.size, count + child.count, max(below, child.depth)
            if size > MAX_BYTES or count > MAX_NODES:
                raise invalid(child.line, TOO_LARGE)
        value = _mapping(children) if isinstance(event, yaml.MappingStartEvent) else children
        node = Node(value, line, size=size, count=count, depth=below + 1)
    if event.anchor:
        anchors[event.anchor] = node
    return node


def _mapping(children: list[Node]) -> dict[str, Node]:
    own: dict[str, Node] = {}
    merged: dict[str, Node] = {}
    for key, value in zip(children[::2], children[1::2], strict=True):
        if not isinstance(key.value, str):
            raise invalid(key.line, "A key must be text. Quote a value that begins with {{.")
        if key.is_plain and key.value == "<<":
            for each in value.value if isinstance(value.value, list) else [value]:
                if not isinstance(each.value, dict):
                    raise invalid(key.line, "Only a mapping can be merged with <<.")
                merged = each.value | merged
        elif key.value in own:
            first = own[key.value].line
            raise invalid(key.line, f"The key “{key.value:.200}” is already on line {first}.")
        else:
            own[key.value] = replace(value, line=key.line)
    return merged | own


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)

    def choose_scalar_style(self: Any) -> Any:
        # PyYAML would give up block style for a tab, or for a space at the end of a line.
        if self.event.style == "|" and not self.simple_key_context:
            return "|"
        return super().choose_scalar_style()


def _represent_text(dumper: yaml.SafeDumper, text: str) -> yaml.ScalarNode:
    style = "|" if "\n" in text else "'" if NUMBER.fullmatch(text) else None
    return dumper.represent_scalar(_STRING_TAG, text, '"' if _NOT_IN_BLOCKS.search(text) else style)


_Dumper.add_representer(str, _represent_text)


def to_yaml(value: Any) -> str:
    """Write JSON values in their own order, with each text of several lines as a block."""
    text = yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=MAX_BYTES)
    return text[: -len("...\n")] if text.endswith("\n...\n") else text
