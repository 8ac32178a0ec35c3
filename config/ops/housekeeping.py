"""The scheduler's hourly round: delete expired rows, and start indexing new messages."""

from contextlib import suppress
from uuid import UUID

from django.contrib.sessions.backends.db import SessionStore

from chat.search.indexing import request_indexing
from chat.usage.activity import delete_old_activity
from chat.webhooks.actions import delete_old_deliveries
from tenants.admin_base.submit_once import delete_old_submissions
from tenants.db.connections import borrowed_connection
from tenants.errors import Fenced
from tenants.jobs.commit_once import delete_old_commits
from tenants.jobs.failures import delete_old_failures
from tenants.jobs.supervision import log_and_continue
from tenants.models import Workspace
from tenants.unit_of_work import unit_of_work

INTERVAL_SECONDS = 3600


def delete_expired_rows() -> None:
    with borrowed_connection():
        SessionStore.clear_expired()
        delete_old_submissions()
        workspace_ids = list(Workspace.objects.values_list("id", flat=True))
    for workspace_id in workspace_ids:
        with log_and_continue(_clean_workspace), suppress(Fenced):
            _clean_workspace(workspace_id)


def _clean_workspace(workspace_id: UUID) -> None:
    more_may_remain = True
    while more_may_remain:
        with unit_of_work(workspace_id):
            delete_old_failures()
            delete_old_commits()
            request_indexing()
            more_may_remain = any([delete_old_activity(), delete_old_deliveries()])
