import hashlib
import secrets

from tenants.configuration import save_configuration
from tenants.models import ApiKey


def issue_key(key: ApiKey) -> str:
    """Store a new key, and return its secret, which is kept nowhere."""
    secret = f"mr_{secrets.token_urlsafe(32)}"
    key.prefix, key.digest = secret[:9], digest_of(secret)
    save_configuration(key)
    return secret


def digest_of(secret: str) -> str:
    # A key is 256 random bits, so a slow hash would add nothing.
    return hashlib.sha256(secret.encode()).hexdigest()
