"""An adapter translates between a network and our messages. It knows nothing of sessions."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, ClassVar

from django import forms

from bots.messages import Outbound

if TYPE_CHECKING:
    from bots.models import Bot


class SendFailed(Exception):
    """A message did not reach the network. The text is safe to show to the workspace."""

    def __init__(self, message: str, *, permanent: bool = False, retry_after: float = 0) -> None:
        super().__init__(message)
        self.permanent = permanent
        self.retry_after = retry_after


class Adapter(ABC):
    label: ClassVar[str]
    config_form: ClassVar[type[forms.Form]]
    """Validates `Bot.config`, for the API and the admin site alike."""

    def __init__(self, bot: "Bot") -> None:
        self.bot = bot

    def own_ids(self) -> set[str]:
        """The ids by which people mention the bot, or reply to it."""
        return {str(self.bot.id), self.bot.name}

    def can_send(self) -> bool:
        return True

    @abstractmethod
    async def send(self, message: Outbound) -> None:
        """Put the message on the network, or raise `SendFailed`."""
