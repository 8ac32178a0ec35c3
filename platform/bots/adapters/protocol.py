"""An adapter translates between a network and our messages. It knows nothing of sessions."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, ClassVar

from django import forms

from bots.messages import Outbound

if TYPE_CHECKING:
    from bots.models import Bot


class SendFailed(Exception):
    """The network was not reached, or it refused. The text is safe to show to the workspace."""

    holds_all_chats = False
    """Whether `retry_after` is for the whole bot."""

    def __init__(self, message: str, *, permanent: bool = False, retry_after: float = 0) -> None:
        super().__init__(message)
        self.permanent = permanent
        self.retry_after = retry_after


class Adapter(ABC):
    label: ClassVar[str]
    config_form: ClassVar[type[forms.Form]]
    """Validates `Bot.config`, for the API and the admin site alike."""
    reads_outside_ids: ClassVar[bool] = False
    signs_with_its_secret: ClassVar[bool] = True
    """Whether anyone needs to be shown the bot's `signing_secret`."""
    way_in_advice: ClassVar[str] = "Your code posts messages to this address, with an API key."
    """What to do with `way_in()`."""

    def __init__(self, bot: "Bot") -> None:
        self.bot = bot

    def own_ids(self) -> set[str]:
        """The ids by which people mention the bot, or reply to it."""
        return {str(self.bot.id), self.bot.name}

    def way_in(self, site: str) -> str:
        """What to copy into the other side, such as a webhook's URL. `site` is our address."""
        return f"{site}/api/v1/bots/{self.bot.id}/messages"

    def can_send(self) -> bool:
        return True

    @abstractmethod
    async def send(self, message: Outbound) -> None:
        """Put the message on the network, or raise `SendFailed`."""
