from bots.adapters.http import HttpAdapter


class SlackAdapter(HttpAdapter):
    label = "Slack"
