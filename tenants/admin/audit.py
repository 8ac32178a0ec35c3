from typing import Any

from django.contrib import admin
from django.utils.text import capfirst

from tenants.admin_rows import ReadOnlyMixin, TenantAdmin
from tenants.models import AuditEntry
from tenants.scopes import Scope


@admin.register(AuditEntry)
class AuditAdmin(ReadOnlyMixin, TenantAdmin):
    reads = writes = Scope.AUDIT_READ
    list_display = ["what", "target_name", "actor", "created_at"]
    search_fields = ["action", "target_name", "actor_name"]
    fields = ["created_at", "actor", "action", "target_name", "target_id", "what_changed"]
    sortable_by = ["created_at"]
    when_empty = "Each change of settings, keys or members appears here, with who made it."

    def what(self, entry: AuditEntry) -> str:
        return _words(entry.action)

    def actor(self, entry: AuditEntry) -> str:
        kind = entry.actor_kind.replace("_", " ")
        return f"{entry.actor_name} ({kind})" if entry.actor_name else kind

    def what_changed(self, entry: AuditEntry) -> str:
        lines = (f"{_words(name)}: {_spelled(told)}" for name, told in entry.changes.items())
        return "\n".join(lines) or "-"


def _words(name: str) -> str:
    words = name.replace(".", "_").split("_")
    return str(capfirst(" ".join(w.upper() if w in ("api", "mcp", "url") else w for w in words)))


def _spelled(told: Any) -> str:
    if not isinstance(told, dict):
        return str(told)
    if told.get("secret"):
        return "(a secret)"
    return str(told["to"]) if told["from"] is None else f"{told['from']} → {told['to']}"
