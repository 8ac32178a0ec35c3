"""Make a workspace match a file, in one transaction. A dry run does the same, and rolls it back."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from difflib import unified_diff
from typing import Any
from uuid import UUID

from config.declarative.dumping import Path, Secret, printable, stored_values, without_defaults
from config.declarative.errors import InvalidFile, Problem
from config.declarative.reading import ConfigurationFile, Entry
from config.declarative.saving import Caller, delete_row, save_row, secrets_in, wanted_values
from config.declarative.sections import SECTIONS, Names, Section, is_shared, lock_configuration
from config.declarative.settings import SIGNING_SECRET
from config.declarative.syntax import to_yaml
from providers.models import READ_ONLY
from research.models import KnowledgeBase
from tenants.api.errors import as_refusals
from tenants.context import Actor
from tenants.errors import Invalid, Refusal
from tenants.models import Workspace
from tenants.unit_of_work import current_unit, in_unit_of_work, unit_of_work
from tenants.workspaces.actions import create_workspace


@dataclass(frozen=True, slots=True)
class Change:
    action: str
    section: str
    name: str
    diff: str

    def __str__(self) -> str:
        return f"{self.action} {self.section}: {self.name}\n{self.diff}".rstrip("\n")


@dataclass(frozen=True, slots=True)
class NewSecret:
    section: str
    name: str
    signing_secret: str = field(repr=False)


@dataclass(slots=True)
class Result:
    dry_run: bool
    changes: list[Change] = field(default_factory=list)
    new_secrets: list[NewSecret] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    api_key: str = field(default="", repr=False)
    """The first key of a workspace that was created."""

    @property
    def diff(self) -> str:
        return "\n\n".join(map(str, self.changes))

    @property
    def summary(self) -> str:
        counts = Counter(change.action for change in self.changes)
        done = [
            f"{counts[verb]} {f'to {verb}' if self.dry_run else f'{verb}d'}"
            for verb in ("create", "update", "delete")
            if counts[verb]
        ]
        if not done:
            return "No changes."
        return ", ".join(done) + (". Nothing is saved yet." if self.dry_run else ".")


class _RollBack(Exception):
    pass


def apply_configuration(
    workspace: Workspace,
    file: ConfigurationFile,
    *,
    dry_run: bool = False,
    prune: bool = False,
    caller: Caller | None = None,
    actor: Actor | None = None,
) -> Result:
    """Apply a file, or raise a `Refusal` and change nothing. An unsaved workspace is created."""
    run = _Run(file, prune, caller or Caller(), Result(dry_run))
    is_new = workspace._state.adding

    def insert() -> None:
        workspace.full_clean()
        Workspace.objects.bulk_create([workspace])

    with suppress(_RollBack), _unit(workspace.id, actor, insert if is_new else None):
        api_key = create_workspace(workspace) if is_new else ""
        lock_configuration(exclusive=True)
        run.apply()
        if dry_run:
            run.result.new_secrets.clear()
            raise _RollBack
        run.result.api_key = api_key
    return run.result


@contextmanager
def _unit(workspace_id: UUID, actor: Actor | None = None, first: Any = None) -> Iterator[None]:
    """Open a unit of work. If it is a nested one, its rollback also withdraws its hooks."""
    is_nested = in_unit_of_work()
    hooks = current_unit().before_commit if is_nested else {}
    earlier = set(hooks)
    try:
        with unit_of_work(workspace_id, actor=actor, even_if_suspended=is_nested, first=first):
            yield
    except BaseException:
        for key in hooks.keys() - earlier:
            del hooks[key]
        raise


@dataclass(slots=True)
class _Run:
    file: ConfigurationFile
    prune: bool
    caller: Caller
    result: Result
    problems: list[Problem] = field(default_factory=list)
    unset: set[str] = field(default_factory=set)
    hidden: set[str] = field(default_factory=set)

    def apply(self) -> None:
        self.hidden |= self.file.secrets
        for section in SECTIONS:
            self._save_section(section, self.file.entries[section.name])
            self._raise_problems()  # Later sections would only report what is missing from here.
        for section in reversed(SECTIONS):
            if self.prune and not section.is_pruned_first:
                self._prune(section, self.file.entries[section.name])
                self._raise_problems()
        if self.unset:
            names = ", ".join(sorted(self.unset))
            self.result.notes.append(f"These secrets are not set, so they stay as stored: {names}.")

    def _raise_problems(self) -> None:
        if self.problems:
            raise InvalidFile(*(Problem(p.line, self._redact(p.message)) for p in self.problems))

    def _redact(self, text: str) -> str:
        for secret in sorted(self.hidden, key=len, reverse=True):
            # A very short value would match parts of ordinary words.
            text = text.replace(secret, "(secret)") if len(secret) > 5 else text
        return text

    def _save_section(self, section: Section, entries: list[Entry], parent: Any = None) -> None:
        if self.prune and section.is_pruned_first:
            self._prune(section, entries, parent)
        groups, names = section.by_key(parent) if entries else {}, Names()
        for entry in entries:
            try:
                with as_refusals():
                    rows = groups.get(section.normalize(entry.name))
                    row = section.only(rows, entry.line_of()) if rows else None
                    row = self._save(entry, row, parent, names)
            except InvalidFile as error:
                self.problems += error.problems
            except Refusal as refusal:
                if refusal.status not in (400, 409):
                    raise
                fields = refusal.details.get("fields") or {"": str(refusal)}
                self.problems += [entry.problem(path, text) for path, text in fields.items()]
            else:
                if section.child:
                    self._save_section(section.child, entry.children, row)

    def _save(self, entry: Entry, row: Any, parent: Any, names: Names) -> Any:
        section = entry.section
        if is_shared(row):
            raise Invalid(f"{READ_ONLY} Remove it from this section, and just refer to its name.")
        before = stored_values(section, row, names) if row else {}
        self.hidden.update(secret.text for secret in secrets_in(before))
        wanted = wanted_values(entry, before, self.unset)
        if _same(wanted, before):
            return row
        with suppress(_RollBack), _unit(current_unit().context.workspace_id):
            if row:
                if parent:
                    type(parent).objects.select_for_update(no_key=True).get(id=parent.id)
                rows = section.viewset.queryset.select_for_update(no_key=True)
                if (row := rows.filter(id=row.id).first()) is None:
                    raise Refusal("It was deleted meanwhile. Apply the file again.")
                before = stored_values(section, row, names)
                wanted = wanted_values(entry, before, self.unset)
            changes = _changes(section, wanted, before)
            row = save_row(entry, row, changes, parent, self.caller, names)
            after = stored_values(section, row, names)
            if _same(after, before):  # The file differs only in what saving normalizes.
                raise _RollBack
            self._record(section, entry.name, parent, before, after)
            secret = after.get(SIGNING_SECRET)
            if secret and not (before.get(SIGNING_SECRET) or wanted.get(SIGNING_SECRET)):
                self.result.new_secrets.append(NewSecret(section.name, entry.name, secret.text))
        return row

    def _prune(self, section: Section, entries: list[Entry], parent: Any = None) -> None:
        listed, names = {section.normalize(entry.name) for entry in entries}, Names()
        for row in section.rows(parent):
            name = getattr(row, section.key)
            if section.normalize(name) in listed or is_shared(row):
                continue
            before = stored_values(section, row, names)
            if isinstance(row, KnowledgeBase) and (count := row.documents.count()):
                note = f"Deleting the knowledge base “{name}” deletes its documents ({count:,})."
                self.result.notes.append(note)
            try:
                with _unit(current_unit().context.workspace_id):
                    delete_row(section, row, parent, self.caller)
            except Refusal as refusal:
                problem = f"The {section.label} “{name}” is not in the file, but cannot be pruned."
                self.problems.append(Problem(None, f"{problem} {refusal}"))
            else:
                self._record(section, name, parent, before, {})

    def _record(self, section: Section, name: str, parent: Any, before: Any, after: Any) -> None:
        action = "delete" if not after else "update" if before else "create"
        old_secrets: dict[Path, Secret] = {}

        def show_old(secret: Secret, path: Path) -> str:
            old_secrets[path] = secret
            return "(secret)"

        def show_new(secret: Secret, path: Path) -> str:
            return "(secret)" if old_secrets.get(path) == secret else "(new secret)"

        def lines(values: dict[str, Any], show: Any) -> list[str]:
            short = without_defaults(section, values) if values else {}
            if action != "update":
                short.pop(section.key, None)
            return to_yaml(printable(short, (), show)).splitlines() if short else []

        diff = list(unified_diff(lines(before, show_old), lines(after, show_new), lineterm=""))[3:]
        text = "".join("  ...\n" if row[0] == "@" else f"{row[0]} {row[1:]}\n" for row in diff)
        name = f"{name} in {parent}" if parent else name
        self.result.changes.append(Change(action, section.name, name, text))


def _changes(section: Section, wanted: dict[str, Any], stored: dict[str, Any]) -> dict[str, Any]:
    """Return the settings to send. Whatever holds secrets is sent too, so that it is checked."""
    changed = {n for n in wanted if n not in stored or not _same(wanted[n], stored[n])}
    fields = section.setting.fields
    return {
        name: value
        for name, value in wanted.items()
        if name in changed or fields[name].chosen_by in changed or any(secrets_in(value))
    }


def _same(one: Any, other: Any) -> bool:
    """Compare as JSON does. In Python, true equals 1."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_same(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_same, one, other))
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)
