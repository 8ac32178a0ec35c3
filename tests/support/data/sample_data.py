"""Fill a workspace with a row in every tenant table, for tests that must cover every table."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal
from uuid import uuid4

from django.apps import apps

from bots.models import Connection
from chat.models import IndexRun, QuotaWarning, ReadMark, Webhook, WebhookDelivery
from chat.models.schedules import ScheduleRun
from chat.privacy.retention import start_new_retentions
from chat.search.indexing import index_batch
from chat.usage.costs import record_charges
from providers.costs.charges import Charge
from research.models import KnowledgeGap, SearchEngine, SitePage, SiteSource
from tenants.context import COMMAND_LINE
from tenants.models import CommittedWrite, TenantModel, WorkFailure
from tenants.permissions import Role
from tenants.unit_of_work import database_now
from tenants.workspaces.actions import change_workspace
from tests.support.servers import model_error
from toolbox.models import HttpTool, McpServer

TENANT_MODELS = [kind for kind in apps.get_models() if issubclass(kind, TenantModel)]


def populate_workspace(tenant, model, callback, text="hello"):
    """Create a row in every tenant table, with `text` in the names and messages. Return the bot.

    When a table is added, this function fails until it creates a row there.
    """
    change_workspace(tenant.workspace.id, COMMAND_LINE, messages_per_minute=10_000)
    tenant.change("/workspace", retention_days=3650)
    start_new_retentions()
    bot = tenant.new_bot(model, callback, name=text)
    tenant.change(f"/bots/{bot['id']}", name=text, rules=[{"sender_id": text * 2, "discard": True}])
    fallback = {"provider": tenant.all("/providers")[0]["id"], "model": text}
    tenant.change(f"/pipelines/{bot['pipeline']}", stages=[{"name": "ignore", "prefixes": [text]}])
    tenant.change(f"/pipelines/{bot['pipeline']}", fallbacks=[fallback], stages=[])
    file = {"type": "file", "name": text.replace("/", ""), "base64": "aGk="}
    model.script.append(model_error(500))  # The retry creates a step row.
    accepted = tenant.say(bot, segments=[{"type": "text", "text": text}, file], chat=text, id="1")
    notice = {"chat": {"type": "person", "id": text}, "text": text}
    notice["send_at"] = (datetime.now(UTC) + timedelta(days=300)).isoformat()
    tenant.expect(202, "POST", f"/bots/{bot['id']}/outbound-messages", notice)
    plan = {"bot": bot["id"], "chat": notice["chat"], "run_at": notice["send_at"]}
    schedule = tenant.create("/schedules", prompt=text, **plan)["id"]
    own = tenant.new_session()
    peer_message = {"to": tenant.handle(own), "text": text}
    tenant.expect(202, "POST", f"/sessions/{own}/peer-messages", peer_message)
    embedding = {"embedding_provider": fallback["provider"], "embedding_model": "e"}
    base = tenant.create("/knowledge-bases", name=text, **embedding)["id"]
    tenant.add_document(base, text, title=text)
    test_set = tenant.create("/test-sets", name=text, pipeline=tenant.new_pipeline()["id"])["id"]
    checks = [{"type": "not_contains", "value": text}]
    tenant.create(f"/test-sets/{test_set}/cases", question=text, checks=checks)
    tenant.expect(202, "POST", "/test-runs", {"test_set": test_set})
    tenant.work()
    messages = f"/sessions/{accepted['session_id']}/messages"
    reply = next(each for each in tenant.all(messages) if each["role"] == "assistant")
    tenant.create(f"{messages}/{reply['id']}/feedback", rating="down", comment=text)
    tenant.create(f"/sessions/{accepted['session_id']}/notes", text=text)
    contact = tenant.all(f"/contacts?bot={bot['id']}")[0]
    tenant.create(f"/contacts/{contact['id']}/memories", text=text)
    tenant.expect(200, "POST", f"/sessions/{own}/takeover", {})
    tenant.expect(204, "DELETE", f"/sessions/{own}/takeover")
    tenant.create("/links", from_workspace=type(tenant)().slug)
    tenant.create(f"/sessions/{accepted['session_id']}/tickets")
    tenant.say(tenant.new_bot(aggregation={"enabled": True}), text, chat="buffered")
    tenant.create("/invitations", role=Role.VIEWER, note=text)
    # The URLs are not real, so that listing the MCP server's tools connects to nothing.
    with tenant.unit():
        McpServer.objects.create(name="furnished", url=text, token="furnished-token")
        secret = {"X-Key": "furnished-header"}
        HttpTool.objects.create(name="furnished", description=text, url=text, headers=secret)
        Connection.objects.create(bot_id=bot["id"], error=text, error_at=database_now())
        SearchEngine.objects.create(name=text, kind="brave", base_url=text, api_key="furnished-key")
        ids = dict.fromkeys(("id", "key"), uuid4())  # The API finds a gap by its key.
        KnowledgeGap.objects.create(attempt_id=accepted["attempt_id"], question=text, **ids)
        source = SiteSource.objects.create(base_id=base, url=text, status="failed", error=text)
        SitePage.objects.create(source=source, url=text, state="failed", reason=text)
        hook = {"url": callback.url, "events": ["message.created"], "enabled": False}
        WebhookDelivery.objects.create(
            webhook=Webhook.objects.create(name=text, **hook),
            session_id=accepted["session_id"],
            type="message.created",
            event_seq=1,
            position=1,
            status="failed",
            error=text,
        )
        record_charges(
            [Charge("embedding", text[:200], text[:200], cost=Decimal("1234.000000000001"))]
        )
        QuotaWarning.objects.create(quota="monthly_tokens", month="2020-01-01")
        ReadMark.objects.create(session_id=own, user_id=1, position=1)
        index_batch(database_now())
        IndexRun.objects.create()
        refused = {"outcome": "failed", "error": text, "planned_at": database_now()}
        ScheduleRun.objects.create(schedule_id=schedule, number=0, **refused)
        CommittedWrite.objects.create()
        WorkFailure.objects.create(work_id=accepted["attempt_id"], count=1)
    tenant.browser(Role.VIEWER)
    assert [kind.__name__ for kind in TENANT_MODELS if not tenant.rows(kind)] == []
    return bot
