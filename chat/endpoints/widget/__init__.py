"""`/widget/{bot id}/…`: the endpoints for the chat widget that other websites embed."""

from django.urls import path

from chat.endpoints.widget import desk, stream, uploads
from chat.endpoints.widget.auth import widget_endpoint
from chat.endpoints.widget.views import describe, download, new_visitor, send, stop
from chat.inbound.admission import RequestKind

_BOT = "widget/<uuid:bot_id>"

ROUTES = [
    path(_BOT, widget_endpoint("GET", describe)),
    path(f"{_BOT}/visitors", widget_endpoint("POST", new_visitor)),
    path(f"{_BOT}/messages", widget_endpoint("POST", send, RequestKind.MESSAGE)),
    path(f"{_BOT}/messages/<uuid:message_id>/feedback", widget_endpoint("POST", desk.rate)),
    path(f"{_BOT}/handoff", widget_endpoint("POST", desk.ask_for_person)),
    path(f"{_BOT}/files", widget_endpoint("POST", uploads.upload)),
    path(f"{_BOT}/events", widget_endpoint("GET", stream.follow)),
    path(
        f"{_BOT}/replies/<uuid:attempt_id>/stop",
        widget_endpoint("POST", stop, RequestKind.ESSENTIAL),
    ),
    path(f"{_BOT}/files/<uuid:attachment_id>", widget_endpoint("GET", download)),
]
