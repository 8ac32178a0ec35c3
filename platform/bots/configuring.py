"""Saving a bot. Its connection follows at once, so no change needs a restart."""

from datetime import timedelta
from typing import Any

from django.conf import settings
from django.core.exceptions import ValidationError

from bots.adapters import ADAPTERS
from bots.adapters.network import Network
from bots.adapters.settings import SecretField, ServerField
from bots.models import Bot, Connection, checked_config
from tenants.configuration import save_configuration
from tenants.outbound import changes_origin
from tenants.unit_of_work import database_now
from tenants.work.wakeups import wake

# Long enough for the last holder to notice, since some networks refuse a second one.
HANDOVER = timedelta(seconds=1.5)


def save_bot(bot: Bot, site: str = "") -> None:
    """`site` is the address by which the caller reached us, for a webhook's URL."""
    before = Bot.objects.filter(id=bot.id).first()
    save_configuration(bot)
    if before and before.adapter != bot.adapter:
        Connection.objects.filter(bot=bot).delete()
    if before is None or _connected_by(before) != _connected_by(bot):
        reconnect(bot, site)


def reconnect(bot: Bot, site: str = "") -> None:
    """Fence the bot's holder, and have a gateway connect afresh."""
    if not isinstance(bot.connect(), Network):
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


def note_error(bot: Bot, error: str) -> None:
    Connection.objects.filter(bot=bot).update(error=error, error_at=database_now())


def changed_config(bot: Bot, adapter: str, changes: dict[str, Any]) -> dict[str, Any]:
    """What a change leaves out is kept. A secret never follows to another server."""
    kept = bot.config if adapter == bot.adapter else {}
    config = checked_config(adapter, kept | changes)
    moves = any(
        changes_origin(kept[name], config[name])
        for name in _fields(adapter, ServerField)
        if kept.get(name)
    )
    for name in _fields(adapter, SecretField) if moves else ():
        if kept.get(name) and name not in changes:
            raise ValidationError({f"config.{name}": "Give it again, since the server changes."})
    return config


def shown_config(bot: Bot) -> dict[str, Any]:
    if bot.adapter not in ADAPTERS:  # Nobody knows which of its settings are secret.
        return {}
    secrets = _fields(bot.adapter, SecretField)
    return {name: value for name, value in bot.config.items() if name not in secrets}


def site_of(request: Any) -> str:
    return str(settings.PUBLIC_URL or request.build_absolute_uri("/").removesuffix("/"))


def way_in(bot: Bot, site: str) -> str:
    return bot.connect().way_in(site) if bot.adapter in ADAPTERS else ""


def _fields(adapter: str, kind: type) -> list[str]:
    fields = ADAPTERS[adapter].config_form.base_fields
    return [name for name, field in fields.items() if isinstance(field, kind)]


def _connected_by(bot: Bot) -> tuple[Any, ...]:
    return bot.adapter, bot.config, bot.enabled
