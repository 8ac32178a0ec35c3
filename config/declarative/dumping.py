"""Read a workspace's configuration, and write it as YAML. The caller must be in a unit of work."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import chain, count
from typing import Any

from django.utils.text import slugify

from config.declarative.sections import SECTIONS, Names, Section, is_shared, lock_configuration
from config.declarative.settings import SIGNING_SECRET, Setting, Type, as_json
from config.declarative.syntax import to_yaml
from config.declarative.variables import escape
from pipelines.revisions.secrets import hide_credentials

Path = tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Secret:
    text: str = field(repr=False)
    is_kept: bool = field(default=False, compare=False)
    """Whether this is the stored value, which the file does not give."""


def dump_configuration() -> str:
    lock_configuration(exclusive=False)
    names, taken = Names(), set()

    def reference(secret: Secret, path: Path) -> str:
        words = slugify(re.sub(r"[\W_]+", " ", " ".join(path)))
        stem = words.replace("-", "_").upper()[:190]
        candidates = chain([stem], (f"{stem}_{number}" for number in count(2)))
        taken.add(name := next(each for each in candidates if each not in taken))
        return f"${{env:{name}}}"

    def dump_section(section: Section, parent: Any = None) -> dict[str, Any]:
        found = {}
        for rows in section.by_key(parent).values():
            if is_shared(row := section.only(rows, None)):
                continue
            values = without_defaults(section, stored_values(section, row, names))
            values.pop(SIGNING_SECRET, None)  # So a copy of the workspace generates its own.
            key = values.pop(section.key)
            found[escape(key)] = body = printable(values, (section.label, key), reference)
            if section.child and (children := dump_section(section.child, row)):
                body[section.child.name] = children
        return found

    sections = ({each.name: found} for each in SECTIONS if (found := dump_section(each)))
    return "\n".join(map(to_yaml, sections)) or "{}\n"


def stored_values(section: Section, row: Any, names: Names) -> dict[str, Any]:
    """Return all of a row's settings, with names for ids, and each secret as a `Secret`."""
    return dict(_stored(section.setting, row, {}, names))


def without_defaults(section: Section, values: dict[str, Any]) -> dict[str, Any]:
    short = _without_defaults(section.setting, values, {})
    kept = short.keys() | section.presets(values).keys()
    return {name: short.get(name, value) for name, value in values.items() if name in kept}


def printable(value: Any, path: Path, show_secret: Callable[[Secret, Path], str]) -> Any:
    """Return the values to write: texts are escaped, and `show_secret` replaces each secret."""
    if isinstance(value, Secret):
        return show_secret(value, path)
    if isinstance(value, dict):
        return {escape(k): printable(v, (*path, k), show_secret) for k, v in value.items()}
    if isinstance(value, list):
        return [printable(each, (*path, str(i)), show_secret) for i, each in enumerate(value)]
    return escape(value) if isinstance(value, str) else value


def _stored(setting: Setting, value: Any, parent: dict[str, Any], names: Names) -> Any:
    if setting.type is Type.OBJECT:
        values: dict[str, Any] = {}
        for name, inner in setting.fields.items():
            values[name] = _stored(inner, inner.get and inner.get(value), values, names)
        for name, inner in setting.fields_for(values, parent).items():
            if name not in values:
                values[name] = _stored(inner, inner.get and inner.get(value), values, names)
        return values
    if value is None:
        return None
    if setting.item and setting.type is Type.MAPPING:
        return {key: _stored(setting.item, value[key], parent, names) for key in sorted(value)}
    if setting.item:
        return [_stored(setting.item, each, parent, names) for each in value]
    if setting.is_secret:
        return Secret(value) if value else ""
    if setting.type is Type.REFERENCE:
        return names.name_of(setting.model, value)
    value = as_json(value)
    if setting.type is Type.JSON:
        return _mark_credentials(
            value, hide_credentials(value) if setting.may_hold_credentials else value
        )
    # A browser's form sends CRLF, which YAML's block text cannot hold.
    return value.replace("\r\n", "\n") if isinstance(value, str) else value


def _mark_credentials(value: Any, hidden: Any) -> Any:
    if isinstance(value, dict):
        return {key: _mark_credentials(each, hidden[key]) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_mark_credentials, value, hidden))
    return value if value == hidden else Secret(value)


def _without_defaults(setting: Setting, value: Any, parent: dict[str, Any]) -> Any:
    if setting.item and setting.type is Type.LIST:
        return [_without_defaults(setting.item, each, parent) for each in value or ()]
    if setting.type is not Type.OBJECT:
        return value
    fields = setting.fields_for(value, parent)
    short = {name: _without_defaults(inner, value[name], value) for name, inner in fields.items()}
    return {n: v for n, v in short.items() if fields[n].is_required or v != fields[n].default}
