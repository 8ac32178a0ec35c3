"""Check a file against the settings, and convert it to entries. This needs no database."""

import math
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import yaml

from config.declarative.errors import InvalidFile, Problem, invalid, suggest
from config.declarative.sections import SECTIONS, Section
from config.declarative.settings import Setting, Type
from config.declarative.syntax import NUMBER, Node, parse
from config.declarative.variables import Filled, Variables
from pipelines.revisions.secrets import HIDDEN, hide_credentials

_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_CREDENTIAL = Setting(Type.TEXT, "", is_secret=True, allows_literal=True)
_resolver: Any = yaml.resolver.Resolver()


@dataclass(slots=True)
class Entry:
    """One thing that the file describes."""

    section: Section
    name: str
    values: dict[str, Any] = field(default_factory=dict, repr=False)
    """Every setting, with defaults. A secret is a `Filled`, or is missing if the file omits it."""
    lines: dict[str, int] = field(default_factory=dict)
    """The line of each setting, by its dotted path. The empty path is the entry's own."""
    children: "list[Entry]" = field(default_factory=list)

    def line_of(self, path: str = "") -> int:
        while path not in self.lines:
            path = path.rpartition(".")[0]
        return self.lines[path]

    def problem(self, path: str, message: str) -> Problem:
        place = f"{self.section.label} “{self.name:.200}”{f', {path}' if path else ''}"
        return Problem(self.line_of(path), f"{place}: {message}")


@dataclass(slots=True)
class ConfigurationFile:
    entries: dict[str, list[Entry]]
    """The entries of each section, by its name."""
    secrets: set[str] = field(repr=False)


def read_file(
    source: str | bytes, variables: Mapping[str, str], secrets: Mapping[str, str]
) -> ConfigurationFile:
    """Read a file, or raise `InvalidFile`. `secrets` holds the values for `${env:NAME}`."""
    root = parse(source)
    names = ["variables", *(section.name for section in SECTIONS)]
    if not isinstance(root.value, dict):
        raise invalid(root.line, f"The file must be a mapping of sections: {', '.join(names)}.")
    reader = _Reader(Variables(root, variables, secrets))
    for name in root.value.keys() - names:
        reader.problems.append(Problem(root.value[name].line, _unknown("section", name, names)))
    entries = {each.name: reader.entries(each, root.value.get(each.name)) for each in SECTIONS}
    if problems := reader.problems or reader.variables.unused():
        raise InvalidFile(*problems)
    return ConfigurationFile(entries, reader.secrets | reader.variables.used_secrets)


def join(path: str, key: object) -> str:
    return f"{path}.{key}" if path else str(key)


class _Reader:
    def __init__(self, variables: Variables) -> None:
        self.variables = variables
        self.problems: list[Problem] = []
        self.secrets: set[str] = set()

    def entries(self, section: Section, node: Node | None) -> list[Entry]:
        if node is None or node.is_null:
            return []
        if not isinstance(node.value, dict):
            problem = f"Give a mapping from each {section.label}'s {section.key} to its settings."
            self.problems.append(Problem(node.line, f"{section.name}: {problem}"))
            return []
        found: dict[str, Entry] = {}
        for key, body in node.value.items():
            entry = Entry(section, key, lines={"": body.line})
            with self._collecting(entry, ""):
                entry.name = self._text(Node(key, body.line))
                if not entry.name.strip():
                    raise invalid(body.line, f"The {section.key} is empty.")
                if (first := found.setdefault(section.normalize(entry.name), entry)) is not entry:
                    raise invalid(body.line, f"It is already on line {first.line_of()}.")
                self._fill_entry(entry, dict(_mapping(body)))
        return list(found.values())

    def _fill_entry(self, entry: Entry, nodes: dict[str, Node]) -> None:
        section = entry.section
        if section.child:
            entry.children = self.entries(section.child, nodes.pop(section.child.name, None))
        fields = {n: each for n, each in section.setting.fields.items() if n != section.key}
        values = self._object(entry, "", Setting(Type.OBJECT, fields=fields), nodes, {})
        presets = {n: value for n, value in section.presets(values).items() if n not in nodes}
        entry.values = {section.key: entry.name, **values, **presets}

    @contextmanager
    def _collecting(self, entry: Entry, path: str) -> Iterator[None]:
        try:
            yield
        except InvalidFile as error:
            for each in error.problems:
                self.problems.append(Problem(each.line, entry.problem(path, each.message).message))

    def _object(
        self, entry: Entry, path: str, setting: Setting, nodes: dict[str, Node], parent: Any
    ) -> dict[str, Any]:
        values: dict[str, Any] = {}

        def read(name: str, inner: Setting) -> None:
            place = join(path, name)
            if name in nodes:
                with self._collecting(entry, place):
                    values[name] = self._value(entry, place, inner, nodes[name], values)
            elif inner.type is Type.OBJECT:
                values[name] = self._object(entry, place, inner, {}, values)
            elif inner.is_required and not inner.is_secret:
                self.problems.append(entry.problem(place, "This setting is required."))
            elif not inner.is_secret:
                values[name] = inner.default

        for name, inner in setting.fields.items():
            read(name, inner)
        fields = setting.fields_for(values, parent)
        for name in [name for name in fields if name not in setting.fields]:
            read(name, fields[name])
        kind = f"{setting.plugin(values, parent):.50} setting" if setting.form_of else "setting"
        for name in nodes.keys() - fields.keys():
            message = entry.problem(path, _unknown(kind, name, fields)).message
            self.problems.append(Problem(nodes[name].line, message))
        return values

    def _value(self, entry: Entry, path: str, setting: Setting, node: Node, parent: Any) -> Any:
        entry.lines[path], item = node.line, setting.item
        if setting.type is Type.OBJECT:
            return self._object(entry, path, setting, _mapping(node), parent)
        if setting.type is Type.JSON:
            return setting.default if node.is_null else self._json(entry, path, setting, node, "")
        if item is None:
            return self._scalar(setting, node)
        children: Any = _mapping(node) if setting.type is Type.MAPPING else _list(node)
        values = {}
        for key, child in children.items():
            with self._collecting(entry, join(path, key)):
                key = self._text(Node(key, child.line)) if isinstance(key, str) else key
                values[key] = self._value(entry, join(path, key), item, child, parent)
        return values if setting.type is Type.MAPPING else list(values.values())

    def _scalar(self, setting: Setting, node: Node) -> Any:
        if not isinstance(node.value, str):
            raise invalid(node.line, "Give one value. Quote text that has “: ”, { or [ in it.")
        if setting.is_secret:
            return self._secret(setting, node)
        text = "" if node.is_null else self._text(node)
        if setting.is_nullable and not text:
            return None
        if setting.type is Type.BOOLEAN:
            if text.lower() not in _BOOLEANS:
                raise invalid(node.line, "Give true or false.")
            return _BOOLEANS[text.lower()]
        if setting.type is Type.INTEGER:
            if not re.fullmatch("[-+]?(0|[1-9][0-9]{0,17})", text):
                raise invalid(node.line, "Give a whole number, such as 1000.")
            return int(text)
        if setting.type is Type.NUMBER:
            if not re.fullmatch(r"[-+]?[0-9]{0,18}\.?[0-9]{1,30}([eE][-+]?[0-9]{1,2})?", text):
                raise invalid(node.line, "Give a number, such as 0.5.")
            return float(text)
        return text

    def _secret(self, setting: Setting, node: Node) -> Filled:
        filled = Filled() if node.is_null else self.variables.fill(node, may_be_secret=True)
        if filled.text and not (filled.has_secret or setting.allows_literal):
            raise invalid(node.line, "A secret does not belong in the file. Write ${env:NAME}.")
        if filled.text and not filled.unset:
            self.secrets.add(filled.text.strip())
        return filled

    def _json(self, entry: Entry, path: str, setting: Setting, node: Node, key: str) -> Any:
        entry.lines[path] = node.line
        if isinstance(node.value, dict):
            keyed = {self._text(Node(k, each.line)): each for k, each in node.value.items()}
            return {k: self._json(entry, join(path, k), setting, v, k) for k, v in keyed.items()}
        if isinstance(node.value, list):
            items = enumerate(node.value)
            return [self._json(entry, join(path, i), setting, each, "") for i, each in items]
        if node.is_plain and not isinstance(value := _plain_json(node, setting), str):
            return value
        if setting.may_hold_credentials and hide_credentials({key: node.value})[key] == HIDDEN:
            return self._secret(_CREDENTIAL, node)
        return self._text(node)

    def _text(self, node: Node) -> str:
        return self.variables.fill(node).text


def _plain_json(node: Node, setting: Setting) -> Any:
    """Read an unquoted value whose type no field gives. Reject it if its type is in doubt."""
    text = node.value
    if node.is_null or text.lower() in ("true", "false"):
        return _BOOLEANS.get(text.lower())
    if match := NUMBER.fullmatch(text):
        if not (match[2] or match[3]):
            return int(text)
        has_lost_zero = re.search(r"\.[0-9]+0$", text) and not setting.holds_amounts
        if not has_lost_zero and math.isfinite(float(text)):
            return float(text)
    elif _resolver.resolve(yaml.ScalarNode, text, (True, False)).endswith(":str"):
        return text
    problem = f'YAML would not keep {text:.30} as written. For text, write "{text:.30}".'
    raise invalid(node.line, f"{problem} Otherwise write true, false or the shortest number.")


def _mapping(node: Node) -> dict[str, Node]:
    if not (node.is_null or isinstance(node.value, dict)):
        raise invalid(node.line, "Give a mapping, with one “key: value” on each line.")
    return node.value if isinstance(node.value, dict) else {}


def _list(node: Node) -> dict[int, Node]:
    if not (node.is_null or isinstance(node.value, list)):
        raise invalid(node.line, "Give a list, such as [a, b].")
    return {} if node.is_null else dict(enumerate(node.value))


def _unknown(kind: str, name: str, choices: Any) -> str:
    # After a missing space, as in `{api_key:VALUE}`, the key would hold a secret.
    shown = re.split("[:=]", name)[0][:60]
    return f"There is no {kind} “{shown}”. {suggest(shown, choices)}"
