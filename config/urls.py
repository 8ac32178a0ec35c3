"""The URL routes of the REST API and the admin site."""

from django.contrib import admin
from django.urls import include, path, re_path
from django.views.generic import RedirectView
from drf_spectacular.views import SpectacularJSONAPIView, SpectacularSwaggerView
from rest_framework.routers import SimpleRouter

from bots.api import BotViewSet
from config.declarative.admin import configuration_page, starter_page
from config.declarative.api import ConfigurationFileViewSet
from config.observability import health
from config.observability.metrics import metrics
from config.views.errors import disabled_view
from config.views.home import home_page
from config.views.navigation import search_pages
from pipelines.api import PipelineViewSet
from pipelines.revisions.api import PipelineRevisionViewSet
from providers.api import ProviderViewSet, SharedProviderViewSet
from research.api.documents import DocumentViewSet
from research.api.gaps import KnowledgeGapViewSet
from research.api.knowledge_bases import KnowledgeBaseViewSet
from research.api.reports import ReportViewSet
from research.api.search_engines import SearchEngineViewSet
from research.api.sources import SiteSourceViewSet
from tenants.admin import account, openid
from tenants.admin.cells import cells_page, drain_page
from tenants.admin.invitation import invitation_page
from tenants.admin.preferences import time_zone_page
from tenants.admin.workspace_settings import settings_page
from tenants.api.keys import KeyViewSet
from tenants.api.members import InvitationViewSet, MemberViewSet
from tenants.api.operators import CellViewSet, WorkspaceViewSet
from tenants.api.workspace import AuditViewSet, OwnWorkspaceViewSet
from toolbox.api import HttpToolViewSet, McpServerViewSet

api = SimpleRouter(trailing_slash=False, use_regex_path=False)
api.register("sessions/<uuid:session_id>/attempts", ReportViewSet, "report")
api.register("providers", ProviderViewSet)
api.register("mcp-servers", McpServerViewSet)
api.register("http-tools", HttpToolViewSet)
api.register("knowledge-bases", KnowledgeBaseViewSet)
api.register("knowledge-bases/<uuid:base_id>/documents", DocumentViewSet)
api.register("knowledge-gaps", KnowledgeGapViewSet)
api.register("knowledge-bases/<uuid:base_id>/sources", SiteSourceViewSet)
api.register("search-engines", SearchEngineViewSet)
api.register("pipelines", PipelineViewSet)
api.register("pipelines/<uuid:pipeline_id>/revisions", PipelineRevisionViewSet)
api.register("bots", BotViewSet)
api.register("keys", KeyViewSet)
api.register("members", MemberViewSet)
api.register("invitations", InvitationViewSet)
api.register("audit-log", AuditViewSet)
api.register("operator/workspaces", WorkspaceViewSet)
api.register("operator/providers", SharedProviderViewSet)
api.register("operator/cells", CellViewSet, "cell")

own_workspace = OwnWorkspaceViewSet.as_view({"get": "retrieve", "patch": "partial_update"})

urlpatterns = [
    path("", include("chat.urls")),
    path("api/v1/", include(api.urls)),
    path("api/v1/workspace", own_workspace),
    path("api/v1/configuration", ConfigurationFileViewSet.as_view({"get": "retrieve"})),
    path("api/v1/configuration/apply", ConfigurationFileViewSet.as_view({"post": "apply"})),
    path("api/v1/schema", SpectacularJSONAPIView.as_view(), name="schema"),
    path("api/v1/docs", SpectacularSwaggerView.as_view(), name="docs"),
    path("invitations/<token>", invitation_page, name="invitation"),
    path("accounts/email/", account.email_page, name="email"),
    path("accounts/email/<token>/", account.confirm_email_page, name="confirm-email"),
    path("accounts/reset/", account.forgotten_password_page, name="admin_password_reset"),
    path(
        "accounts/reset/<uidb64>/<token>/", account.NewPasswordView.as_view(), name="new-password"
    ),
    path("accounts/openid/", openid.single_sign_on_page, name="single-sign-on"),
    path("accounts/openid/login/", openid.start_sign_in, name="openid-login"),
    path("accounts/openid/callback/", openid.finish_sign_in, name="openid-callback"),
    path("readyz", health.ready),
    path("metrics", metrics),
    path("favicon.ico", RedirectView.as_view(url="/static/manyroom/icon.svg")),
    path("admin/", home_page),
    path("admin/search/", search_pages),
    path("admin/cells/", cells_page, name="cells"),
    path("admin/cells/<name>/drain/", drain_page, name="drain"),
    path("admin/configuration/", configuration_page, name="configuration"),
    path("admin/configuration/templates/<slug:starter>/", starter_page, name="starter"),
    path("admin/settings/", settings_page, name="settings"),
    path("admin/time-zone/", time_zone_page, name="time-zone"),
    # These admin views are disabled, because they would query outside a unit of work.
    re_path("^admin/(?:autocomplete|r)/", disabled_view),
    path("admin/", admin.site.urls),
    path("admin", RedirectView.as_view(pattern_name="admin:index")),
    path("", RedirectView.as_view(pattern_name="admin:index")),
]

handler400 = "config.views.errors.bad_request"
handler404 = "config.views.errors.not_found"
handler500 = "config.views.errors.server_error"
