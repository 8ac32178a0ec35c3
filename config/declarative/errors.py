"""The problems of a configuration file, each with its line."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from difflib import get_close_matches

from tenants.errors import Invalid

MAX_PROBLEMS = 50


@dataclass(frozen=True, slots=True)
class Problem:
    line: int | None
    message: str

    def __str__(self) -> str:
        return f"Line {self.line}: {self.message}" if self.line else self.message


class InvalidFile(Invalid):
    code = "invalid_configuration"

    def __init__(self, *problems: Problem) -> None:
        self.problems = sorted(dict.fromkeys(problems), key=lambda each: each.line or 0)
        shown = self.problems[:MAX_PROBLEMS]
        if more := len(self.problems) - len(shown):
            shown.append(Problem(None, f"There are {more:,} more problems."))
        super().__init__("\n".join(map(str, shown)), problems=[asdict(each) for each in shown])


def invalid(line: int | None, message: str) -> InvalidFile:
    return InvalidFile(Problem(line, message))


def suggest(name: str, choices: Iterable[str]) -> str:
    """Return a sentence that names the closest choice, or else the first few."""
    names = list(choices)
    if close := get_close_matches(name[:200], names, 1):
        return f"Did you mean “{close[0]}”?"
    listed = ", ".join(names[:50])
    return f"Choose from: {listed}." if names else "There is none to choose from."
