"""Create, change, grant and delete the operator's shared providers.

Call these functions outside any unit of work, because they open one for each workspace.
"""

import logging
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from copy import copy
from dataclasses import asdict, dataclass
from itertools import chain, count
from typing import Any
from uuid import UUID

from django.core.exceptions import ValidationError
from django.db import IntegrityError, transaction
from django.db.models import F, Func, Q, QuerySet, Value
from django.db.models.deletion import get_candidate_relations_to_delete
from django.utils import timezone
from django.utils.text import get_text_list

from providers.models import PUBLIC_GRANT_FIELDS, Provider, SharedProvider
from providers.protocol import RESERVED_BODY_KEYS
from tenants import audit
from tenants.configuration import MAX_DEPENDANTS_IN_DETAILS, MAX_DEPENDANTS_IN_MESSAGE, InUse
from tenants.context import Actor
from tenants.dependants import lock_lists
from tenants.errors import Invalid, NotFound
from tenants.models import Workspace
from tenants.unit_of_work import WorkspaceGone, current_workspace_id, unit_of_work

# Without `stream_options`, a server reports no token counts to charge for.
_NEVER_ALLOWED_KEYS = RESERVED_BODY_KEYS | {"stream_options"}

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Use:
    """A workspace's row that uses one model of a shared provider."""

    workspace: str
    type: str
    id: str
    name: str
    model: str

    def __str__(self) -> str:
        kind = self.type.replace("_", " ")
        return f"the {kind} “{self.name}” in {self.workspace} ({self.model})"


def create_shared_provider(shared: SharedProvider, actor: Actor) -> list[str]:
    """Store a new shared provider with its grants, and return notes for the operator."""
    _validate(shared)
    try:
        shared.save(force_insert=True)
    except IntegrityError:
        raise ValidationError({"name": "A shared provider has just got this name."}) from None
    _log(shared, "created", actor)
    return _update_workspaces(None, shared, actor)


def change_shared_provider(
    shared_id: UUID,
    actor: Actor,
    *,
    grant: Collection[UUID] = (),
    revoke: Collection[UUID] = (),
    force: bool = False,
    **changes: Any,
) -> tuple[SharedProvider, list[str]]:
    """Change the settings or the grants, and return the result with notes for the operator.

    Unless `force` is set, raise `InUse` if a workspace would lose a model that it uses.
    """

    def changed(before: SharedProvider) -> SharedProvider:
        if changes.get("name", before.name) != before.name:
            raise ValidationError({"name": "Workspaces refer to this name, so it cannot change."})
        if "api_key" not in changes:
            before.require_key_for(changes.get("base_url", before.base_url))
        after = copy(before)
        for name, value in changes.items():
            setattr(after, name, value)
        if revoke and after.all_workspaces:
            raise Invalid("It is granted to all workspaces. Choose its workspaces instead.")
        after.workspace_ids = [
            each for each in (*after.workspace_ids, *grant) if each not in revoke
        ]
        _validate(after)
        return after

    before = _get(SharedProvider.objects.all(), shared_id)
    if not force:
        _require_unaffected(before, changed(before))
    with transaction.atomic():
        before = _get(SharedProvider.objects.select_for_update(), shared_id)
        after = changed(before)
        after.save(force_update=True)
    names = [*changes, *["grants"] * bool(grant or revoke)]
    _log(after, f"changed ({', '.join(names)})", actor)
    has_new_grants = {"grants", "workspace_ids", "all_workspaces"}.intersection(names)
    return after, _update_workspaces(before, after, actor) if has_new_grants else []


def delete_shared_provider(shared: SharedProvider, actor: Actor, *, force: bool = False) -> None:
    """Delete a shared provider. Its workspaces keep their rows for it, which stop working."""
    ungranted = copy(shared)
    ungranted.all_workspaces, ungranted.workspace_ids = False, []
    if not force:
        _require_unaffected(shared, ungranted)
    SharedProvider.objects.filter(id=shared.id).delete()
    _log(shared, "deleted", actor)
    _update_workspaces(shared, ungranted, actor)


def find_uses(shared: SharedProvider) -> list[Use]:
    """Return what uses the provider, in the workspaces that it is granted to."""
    return [use for workspace in _granted(shared) for use in _uses_in(workspace, shared)]


def describe_uses(uses: list[Use]) -> str:
    names = [str(use) for use in uses]
    if others := names[MAX_DEPENDANTS_IN_MESSAGE:]:
        names[MAX_DEPENDANTS_IN_MESSAGE:] = [f"{len(others):,} more"]
    return str(get_text_list(names, "and"))


def as_operators_provider(shared: SharedProvider) -> Provider:
    """Return an unsaved provider for the operator's own tests, which show the server's errors."""
    names = (*PUBLIC_GRANT_FIELDS, "id", "name", "base_url", "api_key")
    return Provider(
        **{name: getattr(shared, name) for name in names},
        operator_url=shared.base_url,
        workspace_id=shared.id,  # This only names the share of the event loop.
        created_at=timezone.now(),
    )


def add_granted_providers() -> None:
    """Give the current workspace, which is new or imported, a row for each of its grants."""
    is_granted = Q(all_workspaces=True) | Q(workspace_ids__contains=[current_workspace_id()])
    for shared in SharedProvider.objects.filter(is_granted):
        _add_row(shared, is_new_grant=False)


def forget_workspace(workspace_id: UUID) -> None:
    """Remove a deleted workspace's grants, since an archive could bring its id back."""
    remaining = Func(F("workspace_ids"), Value(workspace_id), function="array_remove")
    granted = SharedProvider.objects.filter(workspace_ids__contains=[workspace_id])
    granted.update(workspace_ids=remaining)


def _get(rows: QuerySet[SharedProvider], shared_id: UUID) -> SharedProvider:
    if shared := rows.filter(id=shared_id).first():
        return shared
    raise NotFound("There is no such shared provider.")


def _validate(shared: SharedProvider) -> None:
    for name in ("allowed_models", "extra_body_keys", "workspace_ids"):
        setattr(shared, name, list(dict.fromkeys(getattr(shared, name))))
    shared.full_clean()
    if reserved := sorted(_NEVER_ALLOWED_KEYS.intersection(shared.extra_body_keys)):
        problem = f"Manyroom depends on its own value of {', '.join(reserved)}."
        raise ValidationError({"extra_body_keys": problem})


def _granted(shared: SharedProvider | None) -> list[Workspace]:
    if shared is None:
        return []
    rows = Workspace.objects.filter(state__in=[Workspace.State.ACTIVE, Workspace.State.SUSPENDED])
    return list(rows if shared.all_workspaces else rows.filter(id__in=shared.workspace_ids))


def _require_unaffected(before: SharedProvider, after: SharedProvider) -> None:
    removed = set(before.allowed_models) - set(after.allowed_models)
    uses = [
        use
        for workspace in _granted(before)
        if (is_revoked := not after.is_granted_to(workspace.id)) or removed
        for use in _uses_in(workspace, before)
        if is_revoked or use.model in removed
    ]
    if uses:
        raise InUse(
            f"This would stop {describe_uses(uses)} from working. Use force to do it anyway.",
            dependants=[asdict(use) for use in uses[:MAX_DEPENDANTS_IN_DETAILS]],
            dependant_count=len(uses),
        )


def _uses_in(workspace: Workspace, shared: SharedProvider) -> list[Use]:
    with suppress(WorkspaceGone), unit_of_work(workspace.id, even_if_unfinished=True):
        return [
            Use(workspace.slug, _type_of(row), str(row.id), str(row), model)
            for row, model in _rows_using(shared)
        ]
    return []


def _rows_using(shared: SharedProvider) -> Iterator[tuple[Any, str]]:
    """Follow each foreign key to `Provider`. Beside `X_provider`, `X_model` names the model."""
    relations: Iterable[Any] = get_candidate_relations_to_delete(Provider._meta)
    for field in (each.field for each in relations):
        rows = field.model.objects.filter(**{f"{field.name}__shared_name": shared.name})
        for row in rows.order_by("created_at"):
            if model := getattr(row, field.name.replace("provider", "model"), ""):
                yield row, model


def _type_of(row: Any) -> str:
    return str(row._meta.verbose_name).lower().replace(" ", "_")


def _update_workspaces(
    before: SharedProvider | None, after: SharedProvider, actor: Actor
) -> list[str]:
    """Add the missing rows, and audit each grant and revocation. It is safe to repeat."""
    notes = []
    for workspace in dict.fromkeys([*_granted(before), *_granted(after)]):
        was_granted = before is not None and before.is_granted_to(workspace.id)
        unit = unit_of_work(workspace.id, even_if_unfinished=True, actor=actor)
        with suppress(WorkspaceGone), unit:
            if not after.is_granted_to(workspace.id):
                row = Provider.objects.filter(shared_name=after.name).first()
                audit.record("provider.revoked", row)
            elif (name := _add_row(after, is_new_grant=not was_granted).name) != after.name:
                notes.append(
                    f"In {workspace.slug}, it is called “{name}”, because that workspace had a "
                    f"provider called “{after.name}”."
                )
    return notes


def _add_row(shared: SharedProvider, *, is_new_grant: bool) -> Provider:
    lock_lists(exclusive=True)  # A grant may arrive while the workspace is being created.
    row = Provider.objects.filter(shared_name=shared.name).first()
    if row is None:
        taken = set(Provider.objects.values_list("name", flat=True))
        suffixes = chain(["", " (shared)"], (f" ({number})" for number in count(2)))
        name = next(shared.name + each for each in suffixes if shared.name + each not in taken)
        row = Provider.objects.create(name=name, shared_name=shared.name, kind=shared.kind)
        is_new_grant = True
    if is_new_grant:
        audit.record("provider.granted", row)
    return row


def _log(shared: SharedProvider, verb: str, actor: Actor) -> None:
    # An audit log belongs to a workspace, so the operator's changes go to the server's log.
    who = f"{actor.kind} {actor.name}".strip()
    logger.info("The shared provider %r was %s by: %s", shared.name, verb, who)
