"""The models of the chat app."""

from chat.models.attempts import LIVE_STATUSES, Attempt, Step
from chat.models.contacts import Contact
from chat.models.evaluation import TestCase, TestResult, TestRun, TestSet
from chat.models.feedback import Feedback
from chat.models.handoffs import Handoff, Note, ReadMark
from chat.models.memories import Memory
from chat.models.message_index import IndexEntry, IndexRun
from chat.models.messages import Attachment, Buffer, Delivery, Message
from chat.models.outbound import OutboundMessage
from chat.models.peers import Link, PeerSend
from chat.models.schedules import Schedule, ScheduleRun
from chat.models.sessions import MAX_ID_LENGTH, Event, Receipt, Session, Ticket
from chat.models.usage import Activity, DailyCost, DailyUsage, Retention
from chat.models.webhooks import QuotaWarning, Webhook, WebhookDelivery, WebhookEvent

__all__ = [
    "LIVE_STATUSES",
    "MAX_ID_LENGTH",
    "Activity",
    "Attachment",
    "Attempt",
    "Buffer",
    "Contact",
    "DailyCost",
    "DailyUsage",
    "Delivery",
    "Event",
    "Feedback",
    "Handoff",
    "IndexEntry",
    "IndexRun",
    "Link",
    "Memory",
    "Message",
    "Note",
    "OutboundMessage",
    "PeerSend",
    "QuotaWarning",
    "ReadMark",
    "Receipt",
    "Retention",
    "Schedule",
    "ScheduleRun",
    "Session",
    "Step",
    "TestCase",
    "TestResult",
    "TestRun",
    "TestSet",
    "Ticket",
    "Webhook",
    "WebhookDelivery",
    "WebhookEvent",
]
