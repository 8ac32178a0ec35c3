from django.contrib import admin
from django.urls import include, path
from django.views.generic import RedirectView
from drf_spectacular.views import SpectacularJSONAPIView, SpectacularSwaggerView
from rest_framework.routers import SimpleRouter

from bots.api import BotViewSet
from chat.api import sessions
from chat.api.attachments import AttachmentViewSet
from chat.api.attempts import AttemptViewSet
from chat.api.bot_messages import BotMessageViewSet
from chat.api.deliveries import DeliveryViewSet
from chat.api.search import SearchViewSet
from chat.console import console
from config import health
from pipelines.api import PipelineViewSet
from providers.api import ProviderViewSet
from tenants.api.keys import KeyViewSet

api = SimpleRouter(trailing_slash=False, use_regex_path=False)
api.register("bots/<uuid:bot_id>/messages", BotMessageViewSet, "bot-message")
api.register("sessions", sessions.SessionViewSet)
api.register("sessions/<uuid:session_id>/messages", sessions.MessageViewSet)
api.register("sessions/<uuid:session_id>/attempts", AttemptViewSet)
api.register("sessions/<uuid:session_id>/events", sessions.EventViewSet)
api.register("messages", SearchViewSet, "search")
api.register("attachments", AttachmentViewSet)
api.register("deliveries", DeliveryViewSet)
api.register("providers", ProviderViewSet)
api.register("pipelines", PipelineViewSet)
api.register("bots", BotViewSet)
api.register("keys", KeyViewSet)

urlpatterns = [
    path("api/v1/", include(api.urls)),
    path("api/v1/schema", SpectacularJSONAPIView.as_view(), name="schema"),
    path("api/v1/docs", SpectacularSwaggerView.as_view(), name="docs"),
    path("healthz", health.live),
    path("readyz", health.ready),
    path("favicon.ico", RedirectView.as_view(url="/static/manyroom/icon.svg")),
    path("admin/console/", console, name="console"),
    path("admin/", admin.site.urls),
    path("admin", RedirectView.as_view(pattern_name="admin:index")),
    path("", RedirectView.as_view(pattern_name="admin:index")),
]

handler400 = "config.error_pages.bad_request"
handler404 = "config.error_pages.not_found"
handler500 = "config.error_pages.server_error"
