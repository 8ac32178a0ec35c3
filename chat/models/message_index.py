"""The models of the message index. Both are derived from messages, so neither is exported."""

from django.contrib.postgres.fields import ArrayField
from django.contrib.postgres.indexes import GinIndex
from django.db import models

from chat.models.messages import Message
from tenants.constraints import SearchPolicy, tenant_constraints
from tenants.jobs.models import DueWork, due_index, sweepable
from tenants.models import TenantModel
from tenants.scoping import TenantForeignKey

EVERY_ENTRY = 0
"""A key that every entry has. The policy asks for it outside a search, and so hides nothing."""


def _wanted_keys(setting: str) -> str:
    value = f"NULLIF(current_setting('manyroom.{setting}', true), '')"
    return f"COALESCE({value}, '{{{EVERY_ENTRY}}}')::integer[]"


class IndexEntry(TenantModel):
    """The search keys of one message. Its `id` and `created_at` are those of the message."""

    exported = False
    is_deleted_by_cascade = True

    message = TenantForeignKey(Message, related_name="+")
    session_id = models.UUIDField()
    keys = ArrayField(models.IntegerField())
    """Hashes of the text's substrings and terms. A term's key is repeated as often as the term."""
    length = models.PositiveIntegerField()
    """The number of terms."""

    class Meta:
        verbose_name_plural = "index entries"
        constraints = [
            *tenant_constraints(owned_by=["message"]),
            SearchPolicy(
                name="indexentry_search",
                where=f"keys @> {_wanted_keys('all_keys')} AND keys && {_wanted_keys('any_key')}",
            ),
        ]
        # No index has the workspace, so that the planner cannot prefer one to the GIN index.
        indexes = [
            models.Index(fields=["message"], name="indexentry_message"),
            GinIndex(fields=["keys"], name="indexentry_keys", gin_pending_list_limit=1024),
        ]


class IndexRun(DueWork):
    """The timer of a workspace's indexing. It exists only while there are messages to index."""

    task_name = "chat.index_messages"
    queue = "indexing"
    exported = False

    class Meta:
        constraints = [
            *tenant_constraints(),
            sweepable(),
            models.UniqueConstraint(fields=["workspace"], name="one_index_run"),
        ]
        indexes = [due_index()]
