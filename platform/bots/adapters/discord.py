from bots.adapters.http import HttpAdapter


class DiscordAdapter(HttpAdapter):
    label = "Discord"
