from dataclasses import dataclass

from bots.models import Bot
from pipelines.models import Pipeline


@dataclass(frozen=True, slots=True)
class Route:
    """Where a message goes, and whether a rule chose that rather than the bot's default."""

    pipeline: Pipeline | None
    by_rule: bool = False


def route(bot: Bot) -> Route:
    return Route(bot.pipeline)
