"""The Celery tasks of the chat app. Each names a kind of work, its handler and how it gives up."""

from functools import partial

from bots.actions import give_up_connection
from bots.models import Connection
from chat.attachments import downloads
from chat.attempts import finish, run
from chat.desk import handoff
from chat.evaluation import worker
from chat.gateway import connections
from chat.inbound import aggregation
from chat.models import (
    Attachment,
    Attempt,
    Buffer,
    Delivery,
    Handoff,
    IndexRun,
    OutboundMessage,
    PeerSend,
    Retention,
    Schedule,
    TestResult,
    WebhookDelivery,
)
from chat.outbound import deliveries, scheduled
from chat.peers import timeouts
from chat.privacy import retention
from chat.schedules import firing
from chat.search import indexing
from chat.webhooks import sending
from tenants.jobs.executor import claim_and_run
from tenants.jobs.wakeups import task_for

flush_buffer = task_for(Buffer, aggregation.flush_when_due, aggregation.give_up_buffer)
run_attempt = task_for(
    Attempt, partial(claim_and_run, Attempt, run.claim_attempt_job), finish.give_up_attempt
)
deliver = task_for(
    Delivery,
    partial(claim_and_run, Delivery, deliveries.claim_delivery_job),
    deliveries.give_up_delivery,
)
deliver_webhook = task_for(
    WebhookDelivery,
    partial(claim_and_run, WebhookDelivery, sending.claim_webhook_job),
    sending.give_up_webhook_delivery,
)
run_test_case = task_for(
    TestResult, partial(claim_and_run, TestResult, worker.claim_case_job), worker.give_up_case
)
process_attachment = task_for(
    Attachment,
    partial(claim_and_run, Attachment, downloads.claim_attachment_job),
    downloads.give_up_attachment,
)
apply_retention = task_for(Retention, retention.apply_when_due, retention.give_up_batch)
index_messages = task_for(IndexRun, indexing.index_when_due, indexing.give_up_run)
send_outbound = task_for(OutboundMessage, scheduled.send_when_due, scheduled.give_up_sending)
fire_schedule = task_for(Schedule, firing.fire_when_free, firing.give_up_schedule)
expire_peer_wait = task_for(PeerSend, timeouts.expire_wait, timeouts.give_up_wait)
expire_handoff = task_for(Handoff, handoff.expire_handoff, handoff.give_up_handoff)
run_connection = task_for(
    Connection,
    partial(claim_and_run, Connection, connections.claim_connection_job),
    give_up_connection,
)
