"""The adapter interface.

An adapter translates between a network's format and Manyroom's message types. It knows nothing
about sessions.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar

from django import forms

from bots.messages import Button, Outbound
from tenants.lib.retry import ServiceError

if TYPE_CHECKING:
    from bots.models import Bot


class SendFailed(ServiceError):
    """The network could not be reached, or it rejected the request.

    The message is shown to the workspace, so it must not contain secrets.
    """

    retryable = True
    applies_to_all_chats = False
    """Whether `retry_after` applies to all of the bot's chats."""
    max_tries: int | None = None
    """The number of tries after which this failure ends a delivery. With None, they last a day."""


class WindowClosed(SendFailed):
    """The chat's reply window has closed, and the adapter has another way to send.

    Give it to `Ingress.report_failure`. The reply is then sent again, with no `ReplyContext.age`.
    """

    retryable = False


class Adapter(ABC):
    """The base class of all adapters."""

    label: ClassVar[str]
    config_form: ClassVar[type[forms.Form]]
    """The form that validates `Bot.config`, in both the API and the admin site."""
    needs_external_ids: ClassVar[bool] = False
    """Whether `send` needs the external ids of the messages that a reply answers."""
    needs_reply_context: ClassVar[bool] = False
    """Whether each chat's `ReplyContext` is stored, and given as `chat.reply_context`."""
    reports_failures: ClassVar[bool] = False
    """Whether the adapter calls `Ingress.report_failure`."""
    has_buttons: ClassVar[bool] = False
    """Whether the adapter shows `Outbound.buttons`. If not, the text ends with a numbered list."""
    uses_signing_secret: ClassVar[bool] = True
    """Whether the adapter uses the bot's `signing_secret`, which must then be shown to the user."""
    setup_instructions: ClassVar[str] = "Your code posts messages to this address, with an API key."
    """The instructions that the admin site shows next to the result of `setup_text()`."""

    def __init__(self, bot: "Bot") -> None:
        self.bot = bot

    def own_ids(self) -> set[str]:
        """Return the ids that people use to mention the bot or reply to it."""
        return {str(self.bot.id), self.bot.name}

    def parent_chat_id(self, chat_id: str) -> str:
        """Return the id of the chat that this one is a thread of, or an empty string.

        The model sees that chat's messages from before the thread, as a person in the thread does.
        """
        return ""

    def setup_text(self, site: str) -> str:
        """Return the text to copy into the other system, such as a webhook URL.

        `site` is this server's base URL.
        """
        return f"{site}/api/v1/bots/{self.bot.id}/messages"

    def can_show_buttons(self, buttons: Sequence[Button]) -> bool:
        """Return whether these are within the network's limits. If not, they become a list."""
        return self.has_buttons

    def can_send(self) -> bool:
        return True

    @abstractmethod
    async def send(self, message: Outbound) -> None:
        """Send the message to the network, or raise `SendFailed`."""


class MissingAdapter(Adapter):
    """Takes the place of an adapter whose package is no longer installed."""

    label = "Not installed"
    config_form = forms.Form

    @property
    def problem(self) -> str:
        return f"The adapter {self.bot.adapter} is not installed."

    async def send(self, message: Outbound) -> None:
        raise SendFailed(self.problem, retryable=False)
