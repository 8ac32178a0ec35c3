from bots.adapters.http import HttpAdapter


class LangBotAdapter(HttpAdapter):
    label = "LangBot"
