"""Save and reconnect bots, and rotate their signing secrets. No change needs a restart."""

from datetime import timedelta
from typing import Any
from uuid import UUID

from django.conf import settings
from django.db.models import Q

from bots.adapters import ADAPTERS
from bots.adapters.network import Network
from bots.adapters.settings import SecretField
from bots.models import Bot, Connection, SigningModel, validate_config
from pipelines.settings_forms import require_secrets_again
from tenants.auth.keys import DEFAULT_GRACE
from tenants.configuration import save_configuration
from tenants.jobs.failures import lock_unclaimed
from tenants.jobs.wakeups import wake
from tenants.signing import new_signing_secret
from tenants.unit_of_work import database_now

# Long enough for the previous gateway to disconnect. Some networks reject a second connection.
HANDOVER = timedelta(seconds=1.5)
NOTICE_PREFIX = "Notice: "
RECENT_FAILURE = timedelta(days=1)


def save_bot(bot: Bot, site: str = "") -> None:
    """Save a bot, and reconnect it if its connection settings changed.

    `site` is the base URL at which the caller reached this server. Webhook URLs are built from it.
    """
    before = Bot.objects.filter(id=bot.id).first()
    save_configuration(bot)
    if before and before.adapter != bot.adapter:
        Connection.objects.filter(bot=bot).delete()
    if before is None or _connection_settings(before) != _connection_settings(bot):
        reconnect(bot, site)


def reconnect(bot: Bot, site: str = "") -> None:
    """Fence the gateway that runs the bot's connection, and schedule a new connection."""
    if not isinstance(bot.get_adapter(), Network):
        return
    stored = Connection.objects.select_for_update(no_key=True).filter(bot=bot).first()
    connection = stored or Connection(bot=bot)
    due_at = database_now() + HANDOVER * (connection.lease_token is not None)
    connection.status = Connection.Status.CONNECTING if bot.enabled else Connection.Status.OFF
    connection.lease_token, connection.due_at = None, due_at if bot.enabled else None
    connection.failures, connection.error, connection.error_at = 0, "", None
    connection.site = site or connection.site
    connection.save()
    getattr(bot, "_prefetched_objects_cache", {}).pop("connections", None)
    if connection.due_at:
        wake(connection)


def record_connection_error(bot: Bot, error: str) -> None:
    """Store `error` as the last error of the bot's connection."""
    Connection.objects.filter(bot=bot).update(error=error, error_at=database_now())


def record_connection_notice(bot: Bot, notice: str) -> None:
    """Store a routine event as the connection's last error, unless that hides a failure."""
    now = database_now()
    is_old = Q(error_at__lt=now - RECENT_FAILURE) & ~Q(status=Connection.Status.FAILED)
    replaceable = Q(error="") | Q(error__startswith=NOTICE_PREFIX) | is_old
    Connection.objects.filter(replaceable, bot=bot).update(
        error=NOTICE_PREFIX + notice, error_at=now
    )


def give_up_connection(connection_id: UUID, reason: str) -> None:
    """Mark a connection as failed. It stays so until `reconnect()` is called."""
    if lock_unclaimed(Connection, connection_id):
        Connection.objects.filter(id=connection_id).update(
            status=Connection.Status.FAILED, error=reason, error_at=database_now(), due_at=None
        )


def merge_config(bot: Bot, adapter: str, changes: dict[str, Any]) -> dict[str, Any]:
    """Return the bot's config with `changes` applied and validated. Omitted settings are kept.

    If a server address changes, the secrets must be entered again, so that a stored secret is never
    sent to another server.
    """
    kept = bot.config if adapter == bot.adapter else {}
    config = validate_config(adapter, kept | changes)
    require_secrets_again(
        ADAPTERS[adapter].config_form.base_fields, kept, config, changes, "config"
    )
    return config


def config_without_secrets(bot: Bot) -> dict[str, Any]:
    """Return the bot's config without its secrets."""
    if bot.adapter not in ADAPTERS:  # Without the adapter, any setting could be a secret.
        return {}
    secrets = _field_names(bot.adapter, SecretField)
    return {name: value for name, value in bot.config.items() if name not in secrets}


def base_url_of(request: Any) -> str:
    """Return this server's base URL: `PUBLIC_URL` if it is set, or else the request's origin."""
    return str(settings.PUBLIC_URL or request.build_absolute_uri("/").removesuffix("/"))


def setup_text_of(bot: Bot, site: str) -> str:
    return bot.get_adapter().setup_text(site) if bot.adapter in ADAPTERS else ""


def _field_names(adapter: str, kind: type) -> list[str]:
    fields = ADAPTERS[adapter].config_form.base_fields
    return [name for name, field in fields.items() if isinstance(field, kind)]


def _connection_settings(bot: Bot) -> tuple[Any, ...]:
    return bot.adapter, bot.config, bot.enabled


def rotate_signing_secret(bot: SigningModel, grace: timedelta = DEFAULT_GRACE) -> None:
    """Give a bot or a webhook a new signing secret.

    During `grace`, callbacks have both signatures, so that the receiver has time to switch.
    """
    bot.previous_secret, bot.signing_secret = bot.signing_secret, new_signing_secret()
    bot.previous_secret_until = database_now() + grace
    save_configuration(bot)
