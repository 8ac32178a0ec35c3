import hashlib
import secrets
from dataclasses import dataclass
from uuid import UUID

from tenants import lookups
from tenants.configuration import save_configuration
from tenants.models import ApiKey


@dataclass(frozen=True, slots=True)
class Access:
    """Proof that a caller may enter a workspace: by this key, or else as a logged-in user."""

    workspace_id: UUID
    key_id: UUID | None = None


def issue_key(key: ApiKey) -> str:
    """Store a new key, and return its secret, which is kept nowhere."""
    secret = f"mr_{secrets.token_urlsafe(32)}"
    key.prefix, key.digest = secret[:9], _digest(secret)
    save_configuration(key)
    return secret


def access_by_key(secret: str) -> Access | None:
    found = lookups.find_key(_digest(secret))
    return Access(*found) if found else None


def _digest(secret: str) -> str:
    # A key is 256 random bits, so a slow hash would add nothing.
    return hashlib.sha256(secret.encode()).hexdigest()
