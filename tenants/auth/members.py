"""Manage a workspace's members and invitations.

The argument `held` is the caller's scopes. A caller cannot grant, change or remove a role that has
scopes beyond them.
"""

import secrets
from collections.abc import Callable, Collection, Iterable, Iterator, Set
from contextlib import contextmanager
from datetime import timedelta
from typing import Any
from uuid import UUID

from django.conf import settings
from django.contrib.auth.models import User
from django.http import HttpRequest
from django.urls import reverse

from tenants.auth.keys import hash_secret, lock_and_confirm_scopes
from tenants.configuration import delete_configuration, save_configuration
from tenants.context import Actor
from tenants.errors import NotFound, Refusal
from tenants.models import ApiKey, EndedMembership, Invitation, Member, Workspace
from tenants.permissions import ROLE_SCOPES, Role, Scope, require_scopes
from tenants.queries import cross_workspace
from tenants.unit_of_work import (
    WorkspaceGone,
    current_unit,
    current_workspace_id,
    database_now,
    unit_of_work,
)

DEFAULT_INVITATION_LIFETIME = timedelta(days=7)
MAX_INVITATION_LIFETIME = timedelta(days=30)

STOPPED_ANSWERING_HOOKS: list[Callable[[User], None]] = []
"""Called in a workspace's unit of work when a user can no longer write to its sessions."""


class LastOwner(Refusal):
    code = "last_owner"

    def __init__(self) -> None:
        super().__init__(
            "A workspace cannot lose its last owner. Make someone else an owner first."
        )


class AlreadyMember(Refusal):
    code = "already_member"


def invite(
    invitation: Invitation, held: Set[str], lasts: timedelta = DEFAULT_INVITATION_LIFETIME
) -> str:
    """Store an invitation and return the token for its link. Only a hash of the token is stored."""
    require_scopes(ROLE_SCOPES[invitation.role], held)
    lock_and_confirm_scopes(held)
    token = f"{current_workspace_id().hex}.{secrets.token_urlsafe(32)}"
    invitation.digest, invitation.expires_at = hash_secret(token), database_now() + lasts
    invitation.made_by = current_unit().actor.tag
    save_configuration(invitation)
    return token


def withdraw_invitation(invitation: Invitation, held: Set[str]) -> None:
    require_scopes(ROLE_SCOPES[invitation.role], held)
    delete_configuration(invitation)


def withdraw_invitations_by(maker: Actor) -> None:
    """Delete an actor's invitations, so that they cannot use one to regain lost rights."""
    for invitation in Invitation.objects.filter(made_by=maker.tag):
        delete_configuration(invitation)


@contextmanager
def locked_invitation(token: str) -> Iterator[Invitation]:
    """Open the unit of work of the token's workspace, and yield its invitation, locked."""
    unknown = NotFound("This invitation was used, withdrawn or has expired. Ask for a new one.")
    try:
        workspace_id = UUID(token.partition(".")[0])
    except ValueError:
        raise unknown from None
    try:
        with unit_of_work(workspace_id) as unit:
            valid = Invitation.objects.select_for_update().filter(expires_at__gt=unit.now)
            yield valid.get(digest=hash_secret(token))
    except (WorkspaceGone, Invitation.DoesNotExist):
        raise unknown from None


def accept_invitation(invitation: Invitation, user: Any) -> None:
    """Add the user as a member, and delete the invitation. The caller must hold its lock."""
    if Member.objects.filter(user=user).exists():
        raise AlreadyMember("You are already a member of this workspace.")
    current_unit().actor = Actor.of(user)
    # `is_staff` lets the user log in to the admin site, and grants nothing else.
    User.objects.filter(id=user.id).update(is_staff=True)
    save_configuration(Member(user=user, role=invitation.role))
    EndedMembership.objects.filter(user=user, slug=invitation.workspace.slug).delete()
    invitation.delete()


def change_role(
    member_id: UUID, role: str, held: Set[str], keep_keys: Collection[UUID] = ()
) -> Member:
    """Change a member's role. A demotion also applies to their keys, except `keep_keys`."""
    member = _lock_for_change(member_id, held, stays_owner=role == Role.OWNER)
    require_scopes(ROLE_SCOPES[role], held)
    is_demotion = not ROLE_SCOPES[role] >= ROLE_SCOPES[member.role]
    member.role = role
    save_configuration(member)
    if is_demotion:
        limit_credentials(member.user, ROLE_SCOPES[role], keep_keys)
        if Scope.SESSIONS_WRITE not in ROLE_SCOPES[role]:
            _stop_answering(member.user)
    return member


def remove_member(member_id: UUID, held: Set[str], keep_keys: Collection[UUID] = ()) -> int:
    """Remove a member, revoke their keys except `keep_keys`, and return how many were revoked."""
    member = _lock_for_change(member_id, held, stays_owner=False)
    record_ended_memberships([member])
    delete_configuration(member)
    _stop_answering(member.user)
    return limit_credentials(member.user, frozenset(), keep_keys)


def _stop_answering(user: User) -> None:
    for hook in STOPPED_ANSWERING_HOOKS:
        hook(user)


def limit_credentials(user: User, scopes: Set[str], keep_keys: Collection[UUID] = ()) -> int:
    """Limit a user's keys to `scopes`, withdraw their invitations, and count the changed keys.

    A key that has no scope left is revoked. The caller must have locked the members.
    """
    withdraw_invitations_by(Actor.of(user))
    keys = ApiKey.objects.filter(made_by=user).exclude(id__in=keep_keys)
    changed = [key for key in keys.select_for_update() if not scopes >= set(key.scopes)]
    for key in changed:
        withdraw_invitations_by(Actor(Actor.KEY, str(key.id)))
        key.scopes = [scope for scope in key.scopes if scope in scopes]
        (save_configuration if key.scopes else delete_configuration)(key)
    return len(changed)


def record_ended_memberships(members: Iterable[Member], was_deleted: bool = False) -> None:
    """Note that these memberships have ended, so that the admin site can tell their users."""
    workspace = Workspace.objects.get(id=current_workspace_id())
    about = {"slug": workspace.slug, "name": str(workspace), "was_deleted": was_deleted}
    EndedMembership.objects.bulk_create(
        EndedMembership(user_id=member.user_id, **about) for member in members
    )


def revoke_key(key: ApiKey, held: Set[str]) -> None:
    require_scopes(key.scopes, held)
    withdraw_invitations_by(Actor(Actor.KEY, str(key.id)))
    delete_configuration(key)


def prepare_to_deactivate(user: User) -> None:
    """Withdraw the invitations and release the sessions of a user who is being deactivated.

    Raise `LastOwner`, and change nothing, if a workspace would be left without an owner.
    """
    workspace_ids = cross_workspace.find_workspaces_of(user.id)
    for workspace_id in workspace_ids:
        with unit_of_work(workspace_id, even_if_suspended=True):
            if _active_owners() == [user.id]:
                raise LastOwner
    for workspace_id in workspace_ids:
        with unit_of_work(workspace_id, even_if_suspended=True):
            withdraw_invitations_by(Actor.of(user))
            _stop_answering(user)


def _lock_for_change(member_id: UUID, held: Set[str], stays_owner: bool) -> Member:
    lock_and_confirm_scopes(held)
    member = Member.objects.filter(id=member_id).first()
    if member is None:
        raise NotFound("There is no such member in this workspace.")
    require_scopes(ROLE_SCOPES[member.role], held)
    if member.role == Role.OWNER and not stays_owner and set(_active_owners()) <= {member.user_id}:
        raise LastOwner
    return member


def _active_owners() -> list[int]:
    """Return the user ids of the owners who can log in."""
    owners = Member.objects.filter(role=Role.OWNER, user__is_active=True)
    return list(owners.values_list("user_id", flat=True))


def invitation_url(request: HttpRequest, token: str) -> str:
    """Return the absolute URL of the invitation that has this token."""
    return request.build_absolute_uri(settings.PUBLIC_URL + reverse("invitation", args=[token]))
