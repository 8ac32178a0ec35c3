"""The settings for mail and for OpenID Connect, read from the environment."""

from email.utils import parseaddr
from urllib.parse import urlsplit

from config.environment import BadSetting, env_value


def _boolean(text: str) -> bool:
    if text.lower() not in ("true", "1", "yes", "on", "false", "0", "no", "off"):
        raise ValueError("give true or false")
    return text.lower() in ("true", "1", "yes", "on")


def _port(text: str) -> int:
    if not 0 < int(text) < 2**16:
        raise ValueError("give a port from 1 to 65535")
    return int(text)


def _sender(text: str) -> str:
    name, _, domain = parseaddr(text)[1].rpartition("@")
    if not (name and domain and text.isprintable()):
        raise ValueError("give one address, such as Manyroom <manyroom@example.com>")
    return text


def _issuer(url: str) -> str:
    parts = urlsplit(url)
    is_local = parts.scheme == "http" and parts.hostname in ("localhost", "127.0.0.1", "::1")
    is_secure = parts.scheme == "https" and parts.hostname
    if not (is_secure or is_local) or parts.query or "@" in parts.netloc or ".well-known" in url:
        raise ValueError("give the issuer's https:// URL, without /.well-known/…")
    return url


EMAIL_HOST = env_value("EMAIL_HOST", str, "")
EMAIL_USE_TLS = env_value("EMAIL_USE_TLS", _boolean, False)
EMAIL_USE_SSL = env_value("EMAIL_USE_SSL", _boolean, False)
EMAIL_PORT = env_value("EMAIL_PORT", _port, 465 if EMAIL_USE_SSL else 587 if EMAIL_USE_TLS else 25)
EMAIL_HOST_USER = env_value("EMAIL_HOST_USER", str, "")
EMAIL_HOST_PASSWORD = env_value("EMAIL_HOST_PASSWORD", str, "")
DEFAULT_FROM_EMAIL = env_value("DEFAULT_FROM_EMAIL", _sender, "")
EMAIL_TIMEOUT = 8
PASSWORD_RESET_TIMEOUT = 3600
if EMAIL_USE_TLS and EMAIL_USE_SSL:
    raise BadSetting("EMAIL_USE_SSL", ValueError("set only one of it and EMAIL_USE_TLS"))

OIDC_ISSUER = env_value("MANYROOM_OIDC_ISSUER", _issuer, "")
OIDC_CLIENT_ID = env_value("MANYROOM_OIDC_CLIENT_ID", str, "")
OIDC_CLIENT_SECRET = env_value("MANYROOM_OIDC_CLIENT_SECRET", str, "")
OIDC_NAME = env_value("MANYROOM_OIDC_NAME", str, "OpenID Connect")
if OIDC_ISSUER and not (OIDC_CLIENT_ID and OIDC_CLIENT_SECRET):
    _why = ValueError("it also needs MANYROOM_OIDC_CLIENT_ID and MANYROOM_OIDC_CLIENT_SECRET")
    raise BadSetting("MANYROOM_OIDC_ISSUER", _why)

# allauth only speaks the protocol, and identities are stored in `tenants.Identity`. Its own tables
# are never created, so the database and its backups are the same whether it is on or off.
ALLAUTH_APPS = ["allauth.account", "allauth.socialaccount"]
ALLAUTH_MIDDLEWARE = "allauth.account.middleware.AccountMiddleware"
MIGRATION_MODULES = {"account": None, "socialaccount": None}
