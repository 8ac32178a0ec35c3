"""Mail invitations and password resets, and verify users' email addresses.

Whoever reads the mail of `User.email` can take the account. So only an operator of the deployment
sets it, or the user, by typing an address and proving that they read its mail.
"""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

from axes.utils import reset as reset_lockouts
from django.conf import settings
from django.contrib.auth.models import User
from django.contrib.auth.tokens import default_token_generator
from django.core import signing
from django.db import transaction
from django.urls import reverse
from django.utils.crypto import constant_time_compare, salted_hmac
from django.utils.http import urlsafe_base64_encode

from tenants.auth.mail import MailNotSent, count_mail, one_line, require_mail, send_mail
from tenants.auth.users import save_user
from tenants.errors import NotFound, RateLimited
from tenants.models import Invitation, VerifiedEmail, Workspace

INVITATIONS_PER_WORKSPACE, RESETS_PER_CLIENT, MAILS_PER_ADDRESS = 50, 20, 5
CONFIRMATION_LIFETIME = timedelta(days=1)

_reset_senders = ThreadPoolExecutor(2, "password-reset")


def mail_invitation(invitation: Invitation, token: str, workspace: Workspace) -> str:
    """Mail a committed invitation to its address. Return why that failed, or an empty string."""
    link = f"{settings.PUBLIC_URL}{reverse('invitation', args=[token])}"
    name = one_line(str(workspace))
    body = (
        f"You are invited to join the workspace “{name}” on Manyroom, as {invitation.role}.\n\n"
        f"{link}?mailed={_proof_of_receipt(invitation, invitation.email)}\n\n"
        f"The link works once, until {invitation.expires_at:%Y-%m-%d %H:%M} UTC. "
        "If you did not expect it, ignore this mail.\n"
    )
    try:
        require_mail()
        key = f"invite {workspace.id}"
        count_mail(f"{key} {invitation.email}", MAILS_PER_ADDRESS, "invitations to one address")
        count_mail(key, INVITATIONS_PER_WORKSPACE, "mailed invitations")
        send_mail(invitation.email, f"You are invited to {name}", body)
    except (MailNotSent, RateLimited) as failure:
        return str(failure)
    return ""


def was_received_at(address: str, invitation: Invitation, proof: str) -> bool:
    """Return whether the link came from a mail to `address`. The inviter's link has no proof."""
    return constant_time_compare(proof, _proof_of_receipt(invitation, address))


def _proof_of_receipt(invitation: Invitation, address: str) -> str:
    value = f"{invitation.id} {address.lower()}"
    return salted_hmac("mailed invitation", value, algorithm="sha256").hexdigest()[:32]


def users_with_address(address: str) -> list[User]:
    # PostgreSQL's UPPER() makes some different letters equal, such as the dotless i and i.
    similar = User.objects.filter(email__iexact=address).exclude(email="")
    return [user for user in similar if _is_same_address(user.email, address)]


def _is_same_address(first: str, second: str) -> bool:
    return first.encode().lower() == second.encode().lower()  # This changes only ASCII letters.


def has_verified_address(user: User) -> bool:
    verified = VerifiedEmail.objects.filter(user=user).first()
    return verified is not None and _is_same_address(verified.address, user.email)


def set_verified_address(user: User, address: str) -> None:
    user.email = address
    with transaction.atomic():
        user.save(update_fields=["email"])
        VerifiedEmail.objects.update_or_create(user=user, defaults={"address": address})


def mail_confirmation(user: User, address: str) -> None:
    """Mail a link that makes `address` the user's. Nothing changes until they open it."""
    count_mail(f"confirm by {user.id}", MAILS_PER_ADDRESS, "confirmation mails")
    count_mail(f"confirm to {address}", MAILS_PER_ADDRESS, "confirmation mails")
    token = signing.dumps(address, salt=_confirmation_salt(user))
    body = (
        f"Open this link while you are logged in to Manyroom as “{user.username}”, to confirm "
        f"your address.\n\n{settings.PUBLIC_URL}{reverse('confirm-email', args=[token])}\n\n"
        "The link works for one day. If you did not ask for it, ignore this mail.\n"
    )
    send_mail(address, "Confirm your address for Manyroom", body)


def address_to_confirm(user: User, token: str) -> str:
    try:
        salt = _confirmation_salt(user)
        return str(signing.loads(token, salt=salt, max_age=CONFIRMATION_LIFETIME))
    except signing.BadSignature:
        raise NotFound("This link was used, has expired or is for another account.") from None


def _confirmation_salt(user: User) -> str:
    """Bind a link to its user. It stops working when their address or password changes."""
    return f"confirm email {user.id} {user.email} {user.password}"


def request_password_reset(address: str, client: str) -> None:
    """Mail a reset link for each account at `address`, without revealing whether there is one."""
    count_mail(f"reset by {client}", RESETS_PER_CLIENT, "requests from one IP address")
    count_mail(f"reset to {address}", MAILS_PER_ADDRESS, "requests for one address")
    for user in users_with_address(address):
        if user.is_active and user.has_usable_password():
            # Waiting for the mail server would reveal the account. `send_mail` logs a failure.
            _reset_senders.submit(_mail_reset_link, user)


def _mail_reset_link(user: User) -> None:
    parts = [urlsafe_base64_encode(str(user.id).encode()), default_token_generator.make_token(user)]
    body = (
        f"Open this link to choose a new password for the user “{user.username}” on Manyroom.\n\n"
        f"{settings.PUBLIC_URL}{reverse('new-password', args=parts)}\n\n"
        "The link works once, for an hour. If you did not ask for it, ignore this mail.\n"
    )
    send_mail(user.email, "Reset your Manyroom password", body)


def finish_password_reset(user: User) -> None:
    """Save the user's new password, which ends their logins, and remove their lock-outs."""
    with transaction.atomic():
        save_user(user, ["password"])
        VerifiedEmail.objects.update_or_create(user=user, defaults={"address": user.email})
        reset_lockouts(username=user.username)
