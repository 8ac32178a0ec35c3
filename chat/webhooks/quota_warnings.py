"""Send `quota.warning` once for each quota and month."""

from chat.models import QuotaWarning, WebhookEvent
from chat.sessions.webhook_events import emit_event, has_subscriber
from chat.usage.quotas import amount_to_json, nearly_used_quotas
from tenants.unit_of_work import database_now


def warn_about_quotas() -> None:
    """Call this after usage was counted. Without a subscriber and a quota, it runs no statement."""
    if not has_subscriber(WebhookEvent.QUOTA_WARNING):
        return
    month = database_now().date().replace(day=1)
    for quota, used, limit in nearly_used_quotas():
        if QuotaWarning.objects.get_or_create(quota=quota, month=month)[1]:
            amounts = {"used": amount_to_json(used), "limit": amount_to_json(limit)}
            data = {"quota": quota, **amounts, "month": f"{month:%Y-%m}"}
            emit_event(WebhookEvent.QUOTA_WARNING, data)
