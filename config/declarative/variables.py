"""Fill in `${NAME}` and `${env:NAME}`. This follows parsing, so a value never becomes YAML.

This module never reads the process's environment. Its caller passes the secrets in.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from config.declarative.errors import Problem, invalid, suggest
from config.declarative.syntax import MAX_BYTES, TOO_LARGE, Node, require_storable

_NAME = "[A-Za-z_][A-Za-z0-9_]{0,199}"
# `${{` is a dollar sign before one of the prompt's own variables.
_DOLLARS = r"(?<!\$)(?P<dollars>\$++)\{(?!\{)"
_REFERENCE = re.compile(rf"{_DOLLARS}(?:(?P<env>env:)?(?P<name>{_NAME})\}})?")


def escape(text: str) -> str:
    return re.sub(_DOLLARS, r"\g<dollars>\g<dollars>{", text)


@dataclass(frozen=True, slots=True)
class Declaration:
    line: int
    default: str | None = None
    label: str = ""
    help: str = ""


@dataclass(slots=True)
class Filled:
    text: str = field(default="", repr=False)
    has_secret: bool = False
    unset: list[str] = field(default_factory=list)
    """The environment variables that the text refers to and that have no value."""


def read_declarations(root: Node) -> dict[str, Declaration]:
    """Read the `variables` section, where each name has a default, or a mapping of options."""
    section = root.value.get("variables") if isinstance(root.value, dict) else None
    if section is None or section.is_null:
        return {}
    if not isinstance(section.value, dict):
        raise invalid(section.line, "variables: Give a mapping of names.")
    declared = {}
    for name, node in section.value.items():
        if not re.fullmatch(_NAME, name):
            raise invalid(node.line, "A variable's name has only letters, digits and underscores.")
        options = node.value if isinstance(node.value, dict) else {"default": node}
        for key, each in options.items():
            if key not in ("default", "label", "help") or not isinstance(each.value, str):
                problem = "A variable takes `default`, `label` and `help`, each as text."
                raise invalid(each.line, f"variables.{name}: {problem}")
        given = {key: each.value for key, each in options.items() if not each.is_null}
        declared[name] = Declaration(node.line, **given)
    return declared


class Variables:
    def __init__(self, root: Node, given: Mapping[str, str], secrets: Mapping[str, str]) -> None:
        self._declared, self._given, self._secrets = read_declarations(root), given, secrets
        defaults = {n: d.default for n, d in self._declared.items() if d.default is not None}
        self._values = {**defaults, **given}
        self._used: set[str] = set()
        self._size = root.size
        self.used_secrets: set[str] = set()

    def fill(self, node: Node, *, may_be_secret: bool = False) -> Filled:
        filled = Filled()

        def value_of(match: re.Match[str]) -> str:
            pairs, is_reference = divmod(len(match["dollars"]), 2)
            if not is_reference:
                return match[0][pairs:]
            name, line = match["name"], node.line
            if node.text_line:
                line = node.text_line + node.value.count("\n", 0, match.start())
            if not name:
                raise invalid(line, "Write ${NAME} or ${env:NAME}, or $${ for a literal ${.")
            if not match["env"]:
                value = self._variable(name, line)
            elif may_be_secret:
                filled.has_secret = True
                if not (value := self._secrets.get(name, "")).strip():
                    filled.unset.append(name)
                self.used_secrets.add(value.strip())
            else:
                problem = "This setting is not secret, so it cannot come from the environment."
                raise invalid(line, f"{problem} Use a variable, such as ${{{name.lower()}}}.")
            self._size += len(value)
            if self._size > MAX_BYTES:
                raise invalid(None, TOO_LARGE)
            return "$" * pairs + require_storable(value, line)

        filled.text = _REFERENCE.sub(value_of, node.value)
        return filled

    def unused(self) -> list[Problem]:
        lines = dict.fromkeys(self._given) | {n: d.line for n, d in self._declared.items()}
        return [
            Problem(line, f"The file does not use the variable “{name:.200}”.")
            for name, line in lines.items()
            if name not in self._used
        ]

    def _variable(self, name: str, line: int) -> str:
        self._used.add(name)
        if name in self._values:
            return self._values[name]
        hint = f"Give it one, or write ${{env:{name}}} for a secret."
        if name not in self._declared and self._values:
            hint += f" {suggest(name, self._values)}"
        raise invalid(line, f"The variable “{name}” has no value. {hint}")
