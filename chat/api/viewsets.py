from tenants.api.viewsets import TenantViewSet
from tenants.scopes import Scope


class ChatViewSet(TenantViewSet):
    """Rows that belong to a session."""

    reads, writes = Scope.SESSIONS_READ, Scope.SESSIONS_WRITE
    path_to_bot: str | None = "session__bot_id"
