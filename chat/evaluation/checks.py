"""The kinds of check, and the verdicts that need no model."""

import re
import unicodedata
from dataclasses import dataclass, field
from typing import Any

from django.db import models

from providers.protocol import Usage

Check = dict[str, str]
"""A check's `type` and `value`. A verdict also has a `status` and a `reason`."""

_PLAIN_PUNCTUATION = str.maketrans("\u2018\u2019\u201c\u201d\u2010", "''\"\"-", "\u00ad\u200b")
_EMPHASIS = re.compile(r"[*`~]|(?<![\w\\])_++|(?<![_\\])_++\b|\\(?=[^\w\s]|_)")
"""Markdown's marks for emphasis and code, and the backslash of an escape."""


class CheckType(models.TextChoices):
    CONTAINS = "contains", "Contains"
    NOT_CONTAINS = "not_contains", "Does not contain"
    CITES = "cites", "Cites the document"
    CALLS_TOOL = "calls_tool", "Calls the tool"
    HANDS_OVER = "hands_over", "Hands over"
    NOT_HANDS_OVER = "not_hands_over", "Does not hand over"
    RUBRIC = "rubric", "Rubric (model-judged)"


class VerdictStatus(models.TextChoices):
    PASSED = "passed"
    FAILED = "failed"
    ERROR = "error"


WITHOUT_VALUE = (CheckType.HANDS_OVER, CheckType.NOT_HANDS_OVER)
LISTED = (CheckType.CONTAINS, CheckType.NOT_CONTAINS, CheckType.CITES, CheckType.CALLS_TOOL)
"""A form's box or a CSV cell holds one of these checks on each line."""


@dataclass(slots=True)
class Answer:
    """What a pipeline did with a case."""

    reply: str = ""
    tool_calls: list[dict[str, Any]] = field(default_factory=list)
    citations: list[dict[str, str]] = field(default_factory=list)
    buttons: list[dict[str, str]] = field(default_factory=list)
    handed_over: bool = False
    warnings: list[dict[str, str]] = field(default_factory=list)
    error: str = ""
    usage: Usage = field(default_factory=Usage)


def describe_check(check: Check) -> str:
    label = CheckType(check["type"]).label
    return f"{label} “{check['value']}”" if check["value"] else str(label)


def apply_check(check: Check, answer: Answer) -> Check:
    """Return the verdict on any check but a rubric."""
    value = _normalize(check["value"])
    match check["type"]:
        case CheckType.CONTAINS:
            passed, reason = _has_text(answer.reply, value), "The reply lacks this text."
        case CheckType.NOT_CONTAINS:
            passed, reason = not _has_text(answer.reply, value), "The reply has this text."
        case CheckType.CITES:
            names = (name for each in answer.citations for name in each.values())
            passed = value in map(_normalize, names)
            reason = f"The reply cites {_listed([each['title'] for each in answer.citations])}."
        case CheckType.CALLS_TOOL:
            called = [each["tool"] for each in answer.tool_calls]
            passed = value in map(_normalize, called)
            reason = f"The model called {_listed(called)}."
        case CheckType.HANDS_OVER:
            passed, reason = answer.handed_over, "The bot did not ask for a person."
        case CheckType.NOT_HANDS_OVER:
            passed, reason = not answer.handed_over, "The bot asked for a person."
        case other:
            return verdict(check, VerdictStatus.ERROR, f"The check {other!r:.50} is unknown.")
    status = VerdictStatus.PASSED if passed else VerdictStatus.FAILED
    return verdict(check, status, "" if passed else reason)


def verdict(check: Check, status: VerdictStatus, reason: str) -> Check:
    return {**check, "status": status.value, "reason": reason}


def _has_text(reply: str, value: str) -> bool:
    """Search the reply as it is written, and as it is read: “**50%** off” has “50% off”."""
    return any(value in _normalize(each) for each in (reply, _EMPHASIS.sub("", reply)))


def _normalize(text: str) -> str:
    """Ignore letter case, and Unicode's variants of letters, spaces, quotes and hyphens."""
    folded = unicodedata.normalize("NFKC", text).casefold()
    return " ".join(folded.translate(_PLAIN_PUNCTUATION).split())


def _listed(names: list[str]) -> str:
    return ", ".join(f"“{name}”" for name in dict.fromkeys(names)) or "nothing"
