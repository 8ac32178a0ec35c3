"""The routes of chat's REST API and admin pages. The async views are in `endpoints`."""

from django.urls import include, path
from rest_framework.routers import SimpleRouter

from chat.admin.approvals import approvals_page
from chat.admin.console import console
from chat.admin.contacts import save_memory
from chat.admin.erasure import erasure_page
from chat.admin.evaluation.cases import save_turn_page
from chat.admin.trace import trace_page
from chat.admin.try_bot import try_bot
from chat.admin.usage import operator_usage_page, usage_page
from chat.api import sessions
from chat.api.approvals import ApprovalViewSet
from chat.api.attachments import AttachmentViewSet
from chat.api.attempts import AttemptViewSet
from chat.api.bot_messages import BotMessageViewSet
from chat.api.contacts import ContactViewSet, MemoryViewSet
from chat.api.desk.feedback import FeedbackViewSet, RatingViewSet
from chat.api.desk.notes import NoteViewSet
from chat.api.desk.queues import DeskViewSet
from chat.api.desk.takeover import AssigneeViewSet, TakeoverViewSet
from chat.api.erasures import ErasureViewSet
from chat.api.evaluation.runs import TestRunViewSet
from chat.api.evaluation.sets import TestCaseViewSet, TestSetViewSet
from chat.api.inspection import TraceViewSet, TranscriptViewSet
from chat.api.operator_usage import OperatorUsageViewSet
from chat.api.outbound import DeliveryViewSet, OutboundViewSet
from chat.api.peers import LinkViewSet, PeerMessageViewSet
from chat.api.search import SearchViewSet
from chat.api.sessions import EventViewSet
from chat.api.usage import ActivityViewSet, UsageViewSet
from chat.api.webhooks import WebhookDeliveryViewSet, WebhookViewSet
from chat.schedules.api import ScheduleViewSet

api = SimpleRouter(trailing_slash=False, use_regex_path=False)
api.register("bots/<uuid:bot_id>/messages", BotMessageViewSet, "bot-message")
api.register("bots/<uuid:bot_id>/outbound-messages", OutboundViewSet)
api.register("sessions", sessions.SessionViewSet)
api.register("sessions", TakeoverViewSet, "takeover")
api.register("sessions/<uuid:session_id>/messages", sessions.MessageViewSet)
api.register("sessions", TranscriptViewSet, "transcript")
api.register("sessions/<uuid:session_id>/messages", TraceViewSet, "trace")
api.register("sessions/<uuid:session_id>/attempts", AttemptViewSet)
api.register("sessions/<uuid:session_id>/events", EventViewSet)
api.register("sessions/<uuid:session_id>/peer-messages", PeerMessageViewSet, "peer-message")
api.register("sessions/<uuid:session_id>/notes", NoteViewSet)
api.register("assignees", AssigneeViewSet, "assignee")
api.register("desk/sessions", DeskViewSet, "desk-session")
api.register("contacts", ContactViewSet)
api.register("contacts/<uuid:contact_id>/memories", MemoryViewSet)
api.register("approvals", ApprovalViewSet, "approval")
api.register("feedback", FeedbackViewSet)
api.register("schedules", ScheduleViewSet)
api.register("links", LinkViewSet)
api.register("messages", SearchViewSet, "search")
api.register("attachments", AttachmentViewSet)
api.register("deliveries", DeliveryViewSet)
api.register("webhooks", WebhookViewSet)
api.register("webhook-deliveries", WebhookDeliveryViewSet)
api.register("test-sets", TestSetViewSet)
api.register("test-sets/<uuid:set_id>/cases", TestCaseViewSet)
api.register("test-runs", TestRunViewSet)
api.register("erasures", ErasureViewSet, "erasure")

takeover = TakeoverViewSet.as_view({"post": "take_over", "delete": "hand_back"})

urlpatterns = [
    path("api/v1/", include(api.urls)),
    path("api/v1/sessions/<uuid:pk>/takeover", takeover),
    path(
        "api/v1/sessions/<uuid:session_id>/messages/<uuid:pk>/feedback",
        RatingViewSet.as_view({"post": "rate", "delete": "withdraw"}),
    ),
    path("api/v1/desk", DeskViewSet.as_view({"get": "summary"})),
    path("api/v1/usage", UsageViewSet.as_view({"get": "report"})),
    path("api/v1/usage.csv", UsageViewSet.as_view({"get": "spreadsheet"}), name="usage-csv"),
    path("api/v1/operator/usage", OperatorUsageViewSet.as_view({"get": "report"})),
    path(
        "api/v1/operator/usage.csv",
        OperatorUsageViewSet.as_view({"get": "spreadsheet"}),
        name="operator-usage-csv",
    ),
    path("api/v1/activity", ActivityViewSet.as_view({"get": "report"})),
    path("api/v1/quotas", UsageViewSet.as_view({"get": "quotas"})),
    path("admin/trace/<uuid:message_id>/", trace_page, name="trace"),
    path("admin/trace/<uuid:message_id>/test-case/", save_turn_page, name="save-turn"),
    path("admin/memories/<uuid:contact_id>/", save_memory, name="memories"),
    path("admin/approvals/", approvals_page, name="approvals"),
    path("admin/try/<uuid:bot_id>/", try_bot, name="try-bot"),
    path("admin/console/", console, name="console"),
    path("admin/usage/", usage_page, name="usage"),
    path("admin/costs/", operator_usage_page, name="operator-usage"),
    path("admin/erase/", erasure_page, name="erase"),
]
