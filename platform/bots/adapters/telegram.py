from bots.adapters.http import HttpAdapter


class TelegramAdapter(HttpAdapter):
    label = "Telegram"
