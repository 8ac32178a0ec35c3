"""The secrets with which a bot's callbacks are signed."""

from datetime import timedelta

from bots.models import Bot
from tenants.configuration import save_configuration
from tenants.keys import DEFAULT_GRACE
from tenants.signing import new_signing_secret
from tenants.unit_of_work import database_now


def rotate_signing_secret(bot: Bot, grace: timedelta = DEFAULT_GRACE) -> None:
    """For `grace`, callbacks carry both signatures, so the receiver can change at leisure."""
    bot.previous_secret, bot.signing_secret = bot.signing_secret, new_signing_secret()
    bot.previous_secret_until = database_now() + grace
    save_configuration(bot)
