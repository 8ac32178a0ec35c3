"""The registry of adapters, by name. Plugins add to it at start-up."""

from bots.adapters.discord import DiscordAdapter
from bots.adapters.email import EmailAdapter
from bots.adapters.feishu import FeishuAdapter
from bots.adapters.http import HttpAdapter
from bots.adapters.langbot import LangBotAdapter
from bots.adapters.matrix import MatrixAdapter
from bots.adapters.onebot import OneBotAdapter
from bots.adapters.protocol import Adapter
from bots.adapters.slack import SlackAdapter
from bots.adapters.teams import TeamsAdapter
from bots.adapters.telegram import TelegramAdapter
from bots.adapters.whatsapp import WhatsAppAdapter
from bots.adapters.widget import WidgetAdapter

ADAPTERS: dict[str, type[Adapter]] = {
    "http": HttpAdapter,
    "telegram": TelegramAdapter,
    "slack": SlackAdapter,
    "teams": TeamsAdapter,
    "whatsapp": WhatsAppAdapter,
    "discord": DiscordAdapter,
    "feishu": FeishuAdapter,
    "matrix": MatrixAdapter,
    "onebot": OneBotAdapter,
    "email": EmailAdapter,
    "widget": WidgetAdapter,
    "langbot_http": LangBotAdapter,
}


def adapter_choices() -> list[tuple[str, str]]:
    return [(name, adapter.label) for name, adapter in ADAPTERS.items()]
