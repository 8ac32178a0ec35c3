from bots.adapters.http import HttpAdapter


class OneBotAdapter(HttpAdapter):
    label = "OneBot"
