from bots.adapters.http import HttpAdapter


class WidgetAdapter(HttpAdapter):
    label = "Widget"
