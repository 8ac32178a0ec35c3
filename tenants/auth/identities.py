"""Decide which account an OpenID identity signs in to. An identity is an issuer and a subject."""

import re
import secrets
from dataclasses import dataclass

from django.contrib.auth.models import User
from django.db import transaction

from tenants.auth.emails import has_verified_address, set_verified_address, users_with_address
from tenants.auth.members import accept_invitation, locked_invitation
from tenants.errors import Forbidden, Refusal
from tenants.models import Identity, Workspace

_CONNECT_INSTEAD = "Log in with your password, and choose Single sign-on under your name."


@dataclass(frozen=True)
class Claims:
    """What the provider says about the person who has signed in."""

    issuer: str
    subject: str
    verified_email: str
    """This is empty unless the provider has verified the address."""
    username: str


def sign_in(claims: Claims) -> User:
    """Return the user of this identity, or raise `Forbidden`."""
    with transaction.atomic():
        user = _find_user(claims)
        if user is None or not user.is_staff:
            raise Forbidden(
                "No account is connected to this identity. Ask one of a workspace's admins for an "
                f"invitation. Do you have an account already? {_CONNECT_INSTEAD}"
            )
        return user


def join(claims: Claims, invitation_token: str) -> tuple[User, Workspace]:
    """Accept an invitation as this identity's user, who is created if there is none."""
    with locked_invitation(invitation_token) as invitation:
        user = _find_user(claims) or _create_user(claims)
        workspace = invitation.workspace
        accept_invitation(invitation, user)
    return user, workspace


def connect(user: User, claims: Claims) -> None:
    """Let this identity sign in as `user`, in place of any other from the same issuer."""
    identities = Identity.objects.filter(issuer=claims.issuer)
    if identities.filter(subject=claims.subject).exclude(user=user).exists():
        raise Refusal("This identity is already connected to another account.")
    # Without a password to ask for, a borrowed browser could take the account from its owner.
    others = identities.filter(user=user).exclude(subject=claims.subject)
    if not user.has_usable_password() and others.exists():
        raise Refusal("You have no password, so you cannot replace your identity. Ask an operator.")
    identities.update_or_create(
        user=user, issuer=claims.issuer, defaults={"subject": claims.subject}
    )


def disconnect(user: User, issuer: str) -> None:
    if not user.has_usable_password():
        raise Refusal("You have no password, so you could not log in again. Ask an operator.")
    Identity.objects.filter(user=user, issuer=issuer).delete()


def _find_user(claims: Claims) -> User | None:
    identity = Identity.objects.filter(issuer=claims.issuer, subject=claims.subject).first()
    user = identity.user if identity else _connect_by_address(claims)
    if user and not user.is_active:
        raise Forbidden("Your account is deactivated. Ask the operator of this deployment.")
    return user


def _connect_by_address(claims: Claims) -> User | None:
    """Connect the one account with this address, if both sides have verified the address."""
    users = users_with_address(claims.verified_email)
    if not users:
        return None
    if len(users) > 1:
        raise Forbidden(f"Several accounts have your email address. {_CONNECT_INSTEAD}")
    [user] = users
    if not has_verified_address(user):
        raise Forbidden(
            f"An account has your email address, but has not confirmed it. {_CONNECT_INSTEAD}"
        )
    # A provider may give a former employee's address to someone new.
    if Identity.objects.filter(user=user, issuer=claims.issuer).exists():
        raise Forbidden(
            f"The account with your email address has another identity. {_CONNECT_INSTEAD}"
        )
    Identity.objects.create(user=user, issuer=claims.issuer, subject=claims.subject)
    return user


def _create_user(claims: Claims) -> User:
    wanted = User.normalize_username(claims.username or claims.verified_email.partition("@")[0])
    name = re.sub(r"[^\w.@+-]", "", wanted)[:100] or "user"
    if User.objects.filter(username__iexact=name).exists():
        name += f"-{secrets.token_hex(3)}"
    user = User.objects.create_user(name)
    if claims.verified_email:
        set_verified_address(user, claims.verified_email)
    Identity.objects.create(user=user, issuer=claims.issuer, subject=claims.subject)
    return user
