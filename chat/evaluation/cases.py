"""Validate, save and delete test cases. The caller must be in a unit of work."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from django.core.exceptions import ValidationError
from django.db.models import Count, Max

from chat.evaluation.checks import LISTED, WITHOUT_VALUE, Check, CheckType
from chat.models import TestCase, TestSet
from chat.models.evaluation import MAX_CASES, MAX_TEXT_LENGTH, CaseContent
from tenants import audit
from tenants.errors import Invalid, NotFound
from tenants.lib.text import sanitize_json_for_postgres

MAX_TURNS = 40
MAX_CASE_LENGTH = 50_000
MAX_CHECKS = 20
MAX_VALUE_LENGTH = 2000
ROLES = ["user", "assistant"]

_SPEAKER = re.compile(r"(\\*)[ \t]*(user|customer|assistant|bot)[ \t]*[:\uff1a]", re.IGNORECASE)


@dataclass(slots=True)
class CaseData:
    """The content of a case that is not in the database, as a file gives it."""

    question: str = ""
    history: list[dict[str, str]] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)


def clean_case(case: CaseContent | CaseData) -> None:
    """Normalize a case, or raise `ValidationError` with the field's name."""
    content = [case.question, case.history, case.checks]
    if sanitize_json_for_postgres(content) != content:
        raise ValidationError({"question": "A case cannot contain a null character."})
    case.question = _plain(case.question)
    if not 0 < len(case.question) <= MAX_TEXT_LENGTH:
        problem = f"Give a question of 1 to {MAX_TEXT_LENGTH:,} characters."
        raise ValidationError({"question": problem})
    if len(case.history) > MAX_TURNS:
        raise ValidationError({"history": f"A case can have at most {MAX_TURNS} earlier turns."})
    case.history = [{"role": each["role"], "text": _plain(each["text"])} for each in case.history]
    if not all(each["role"] in ROLES and each["text"] for each in case.history):
        raise ValidationError({"history": "Each earlier turn needs a role and a text."})
    if len(case.question) + sum(len(each["text"]) for each in case.history) > MAX_CASE_LENGTH:
        problem = f"A question and its earlier turns can have {MAX_CASE_LENGTH:,} characters."
        raise ValidationError({"history": problem})
    if len(case.checks) > MAX_CHECKS:
        raise ValidationError({"checks": f"A case can have at most {MAX_CHECKS} checks."})
    case.checks = [_clean_check(each) for each in case.checks]
    if set(WITHOUT_VALUE) <= {each["type"] for each in case.checks}:
        raise ValidationError({"checks": "No answer can both hand over and not hand over."})


def _clean_check(check: Check) -> Check:
    kind, value = CheckType(check["type"]), _plain(check.get("value", ""))
    if kind in WITHOUT_VALUE and value:
        raise ValidationError({"checks": f"The check {kind} takes no value."})
    if kind not in WITHOUT_VALUE and not 0 < len(value) <= MAX_VALUE_LENGTH:
        problem = f"The check {kind} needs a value of 1 to {MAX_VALUE_LENGTH:,} characters."
        raise ValidationError({"checks": problem})
    return {"type": kind.value, "value": " ".join(value.split()) if kind in LISTED else value}


def _plain(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n").strip()


def lock_set(set_id: Any) -> TestSet:
    if (
        test_set := TestSet.objects.select_for_update(no_key=True).filter(id=set_id).first()
    ) is None:
        raise NotFound("The test set has been deleted.")
    return test_set


def add_cases(test_set: TestSet, cases: Sequence[TestCase], *, replace: bool = False) -> None:
    """Lock the set, and add cases at its end, or in the place of all its cases."""
    lock_set(test_set.id)
    stored = {"count": 0, "last": 0}
    if not replace:
        stored = test_set.cases.aggregate(count=Count("id"), last=Max("position", default=0))
    if (total := stored["count"] + len(cases)) > MAX_CASES:
        raise Invalid(f"A set can have at most {MAX_CASES} cases, and this one would have {total}.")
    for position, case in enumerate(cases, stored["last"] + 1):
        clean_case(case)
        case.test_set, case.position = test_set, position
    deleted = test_set.cases.all().delete()[0] if replace else 0
    TestCase.objects.bulk_create(cases)
    # The audit log gets no text, because an erasure could not remove it from there.
    audit.record("test_set.cases_added", test_set, added=len(cases), deleted=deleted)


def save_case(case: TestCase) -> None:
    if case._state.adding:
        add_cases(case.test_set, [case])
        return
    clean_case(case)
    case.save(update_fields=["question", "history", "checks"])
    audit.record("test_set.case_changed", case.test_set, position=case.position)


def delete_case(case: TestCase) -> None:
    audit.record("test_set.case_deleted", case.test_set, position=case.position)
    case.delete()


def history_as_text(history: list[dict[str, str]]) -> str:
    """Write earlier turns for a form or a CSV cell. A backslash marks a line that is no turn."""
    lines = []
    for turn in history:
        first, *rest = turn["text"].split("\n")
        lines.append(f"{turn['role'].title()}: {first}")
        lines += [f"\\{line}" if _SPEAKER.match(line) else line for line in rest]
    return "\n".join(lines)


def history_from_text(text: str) -> list[dict[str, str]]:
    """Read what `history_as_text()` writes, or raise `ValidationError`."""
    turns: list[tuple[str, list[str]]] = []
    for line in _plain(text).split("\n") if text.strip() else ():
        speaker = _SPEAKER.match(line)
        if speaker and not speaker[1]:
            role = "user" if speaker[2].lower() in ("user", "customer") else "assistant"
            turns.append((role, [line[speaker.end() :]]))
        elif turns:
            turns[-1][1].append(line[1:] if speaker else line)
        else:
            raise ValidationError("Begin each earlier turn with “User:” or “Assistant:”.")
    return [{"role": role, "text": "\n".join(lines).strip()} for role, lines in turns]


def checks_from_lines(kind: str, text: str) -> list[Check]:
    return [{"type": kind, "value": line} for line in text.splitlines() if line.strip()]


def values_of(case: CaseContent | CaseData, kind: str) -> list[str]:
    return [check["value"] for check in case.checks if check["type"] == kind]


def handoff_expectation(case: CaseContent | CaseData) -> str:
    """Return the type of the case's check on handing over, or an empty string."""
    return next((each["type"] for each in case.checks if each["type"] in WITHOUT_VALUE), "")
