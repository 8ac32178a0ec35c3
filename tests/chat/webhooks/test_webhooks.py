"""Event webhooks: what is sent, in which order, and what a bad receiver can and cannot do."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor

from cryptography.fernet import Fernet

from chat.models import Webhook, WebhookDelivery, WebhookEvent
from chat.sessions.locking import lock_session_row
from chat.webhooks import sending
from chat.webhooks.actions import delete_old_deliveries, delete_webhook, lock_webhook
from tenants import encryption
from tenants.context import COMMAND_LINE
from tenants.models import AuditEntry
from tenants.permissions import Role
from tenants.workspaces.actions import change_workspace
from tenants.workspaces.key_rotation import reencrypt_workspace
from tenants.workspaces.placement import move_workspace
from tests.chat.privacy.test_retention import age, keep_for
from tests.support.races import run_concurrently, wait_until_blocked
from tests.support.servers import CallbackServer, model_error, status
from tests.support.waiting import eventually

DAY = 24 * 3600
LOG = "/webhook-deliveries"


def subscribe(tenant, receiver, *events):
    """Subscribe a fake receiver, which keeps the whole `bodies` that it verified and accepted."""
    webhook = tenant.create("/webhooks", url=receiver.url, events=events or WebhookEvent.values)
    receiver.secrets.append(webhook["signing_secret"])
    receiver.bodies = []

    def take(exchange):
        receiver.bodies.append(exchange.body)
        receiver.take(exchange)

    receiver.default = receiver.accept = take
    return f"/webhooks/{webhook['id']}"


def types(receiver):
    return [body["type"] for body in receiver.bodies]


def statuses(tenant):
    return sorted(each["status"] for each in tenant.all(LOG))


def test_a_subscriber_gets_signed_events_in_order(tenant, stranger, callback, model):
    path = subscribe(tenant, callback)
    assert "signing_secret" not in tenant.get(path)
    stranger.say(stranger.new_bot(), "not ours")
    stranger.work()
    model.default = model_error(400)
    with CallbackServer() as gone:
        gone.default = status(410)
        bot = tenant.new_bot(model, gone)
        accepted = tenant.say(bot, "héllo", chat="7")
        tenant.work(times=2)

    assert types(callback)[:2] == ["session.created", "message.created"]
    assert sorted(types(callback)[2:4]) == ["attempt.failed", "message.created"]
    assert types(callback)[4:] == ["delivery.failed"]
    assert callback.taken[1]["text"] == "héllo"
    for data in callback.taken:
        assert (data["session_id"], data["bot_id"]) == (accepted["session_id"], bot["id"])
        assert data["chat"] == {"type": "person", "id": "7"}
    (reply,) = tenant.all("/deliveries")
    assert callback.taken[-1]["delivery_id"] == reply["id"]
    logged = {each["id"]: each["payload"] for each in tenant.all(LOG)}
    assert logged == dict(zip(callback.tries, callback.bodies, strict=True))
    assert len(tenant.all(f"{LOG}?type=message.created&status=delivered")) == 2


def test_a_failing_event_holds_up_only_its_own_queue_and_survives_a_move(tenant, callback):
    subscribe(tenant, callback, "message.created")
    callback.script.append(status(500))
    first, second, owner = tenant.new_session(), tenant.new_session(), tenant.browser(Role.OWNER)
    assert tenant.ask(first, "a") == "a"
    assert b"has been failing" in owner.get("/admin/").content
    tenant.ask(second, "b")
    assert callback.texts == ["b", "b"]
    move_workspace(tenant.workspace, tenant.slug)
    tenant.work_after(3)
    assert callback.texts == ["b", "b", "a", "a"]
    assert [each["role"] for each in callback.taken[2:]] == ["user", "assistant"]
    assert callback.tries[0] == callback.taken[2]["webhook_id"]
    assert b"has been failing" not in owner.get("/admin/").content

    callback.default = status(503)
    tenant.expect(202, "POST", f"{LOG}/{callback.tries[0]}/retry")
    tenant.work_after(DAY + 1)
    (failed,) = tenant.all(f"{LOG}?status=failed")
    assert failed["error"] == "The webhook answered 503."
    callback.default = callback.accept
    action = {"action": "send_selected_again", "_selected_action": failed["id"]}
    owner.post("/admin/chat/webhookdelivery/", action)
    tenant.work()
    assert callback.taken[4:] == [callback.taken[2]]
    tenant.pass_time(8 * DAY)
    with tenant.unit():
        delete_old_deliveries()
    assert tenant.all(LOG) == []


def test_a_hanging_receiver_delays_nobody_else(tenant, callback, monkeypatch):
    monkeypatch.setattr(sending, "MAX_OPEN_REQUESTS", 2)
    # With these few slots, the hanging receiver would otherwise take the workspace's whole share.
    monkeypatch.setattr(WebhookDelivery, "capacity", 8)
    release = threading.Event()
    with CallbackServer() as hanging, CallbackServer() as healthy:
        subscribe(tenant, hanging, "session.created")
        subscribe(tenant, healthy, "session.created")
        hanging.default = lambda exchange: (release.wait(30), hanging.take(exchange))
        bot = tenant.new_bot(callback=callback)
        for chat in range(6):
            tenant.say(bot, "hi", chat=chat)

        def others_are_served():
            tenant.start_work()
            return len(healthy.taken) == len(callback.taken) == 6

        try:
            eventually(others_are_served)
            eventually(lambda: len(hanging.tries) == 2)
            assert hanging.taken == []
        finally:
            release.set()
        eventually(lambda: tenant.work() or len(hanging.taken) == 6)


def test_a_gone_or_overwhelmed_receiver_is_disabled(tenant, callback, monkeypatch):
    monkeypatch.setattr(sending, "MAX_BACKLOG", 1)
    path, session = subscribe(tenant, callback, "message.created"), tenant.new_session()
    for code, reason in [(410, "410 Gone"), (500, "More than 1 events were waiting")]:
        tenant.change(path, enabled=True)
        callback.default = status(code)
        tenant.ask(session)
        tenant.work_after(3)
        webhook = tenant.get(path)
        assert not webhook["enabled"] and reason in webhook["error"]
        assert set(statuses(tenant)) == {"failed"}
    assert len(tenant.rows(AuditEntry, action="webhook.disabled")) == 2
    assert b"was disabled" in tenant.browser(Role.VIEWER).get("/admin/").content
    logged = len(statuses(tenant))
    tenant.ask(session)
    assert len(statuses(tenant)) == logged
    assert tenant.refusal(409, "POST", f"{path}/test")["code"] == "webhook_disabled"


def test_a_reply_does_not_wait_for_a_webhook_that_is_being_deleted(tenant, callback):
    subscribe(tenant, callback, "message.created")
    session, answers = tenant.new_session(), []
    with tenant.unit():
        delete_webhook(Webhook.objects.get())
        customer = threading.Thread(target=lambda: answers.append(tenant.ask(session)))
        customer.start()
        customer.join(30)
    assert (answers, tenant.all(LOG)) == (["hi"], [])


def test_erased_words_leave_the_log_and_are_not_sent(tenant, callback):
    subscribe(tenant, callback, "message.created")
    callback.default = status(500)
    accepted = tenant.send(tenant.new_session(), "a secret")
    tenant.say(tenant.new_bot(), "another secret", chat="ann", sender="ann")
    tenant.work()
    session = f"/sessions/{accepted['session_id']}"
    tenant.expect(204, "DELETE", f"{session}/attempts/{accepted['attempt_id']}")
    tenant.expect(200, "POST", "/erasures", {"sender_id": "ann"})
    assert [each["payload"] for each in tenant.all(LOG)] == [None, None]
    callback.default = callback.accept
    tenant.ask(accepted["session_id"], "later")
    tenant.work_after(3)
    assert callback.texts == ["later", "later"]
    erased = tenant.all(f"{LOG}?status=failed")[0]
    assert tenant.refusal(409, "POST", f"{LOG}/{erased['id']}/retry")["code"] == "event_deleted"


def test_a_quota_warning_is_sent_once(tenant, callback, model):
    subscribe(tenant, callback, "quota.warning")
    bot = tenant.new_bot(model)

    def tokens_after_a_reply():
        tenant.say(bot, "hi")
        tenant.work()
        return sum(row["input_tokens"] + row["output_tokens"] for row in tenant.all("/usage"))

    change_workspace(tenant.workspace.id, COMMAND_LINE, monthly_tokens=10**9)
    used = tokens_after_a_reply()
    assert callback.taken == []
    for _ in range(2):
        change_workspace(tenant.workspace.id, COMMAND_LINE, monthly_tokens=used + 1)
        used = tokens_after_a_reply()
    (warning,) = callback.taken
    assert warning["quota"] == "monthly_tokens" and warning["limit"] <= warning["used"] < used


def test_setting_up_testing_and_rotating(tenant, callback):
    good = {"url": callback.url, "events": ["message.created"]}
    for bad in ({"events": []}, {"events": ["nothing"]}, {"url": "ftp://example.com"}):
        tenant.refusal(400, "POST", "/webhooks", good | bad)
    blind = tenant.with_key(scopes=["config:read", "config:write"])
    path = subscribe(tenant, callback, "attempt.failed")
    for request in [("POST", "/webhooks", good), ("PATCH", path, good), ("GET", LOG)]:
        assert blind.refusal(403, *request)["code"] == "missing_scope"
    tenant.refusal(400, "POST", "/webhooks", good | {"name": tenant.get(path)["name"]})

    new = tenant.expect(200, "POST", f"{path}/rotate-secret")["signing_secret"]
    for secrets in (callback.secrets, [new], []):
        callback.secrets = secrets
        tenant.expect(202, "POST", f"{path}/test")
        tenant.work()
    assert types(callback) == ["webhook.test"] * 2
    assert statuses(tenant) == ["delivered", "delivered", "failed"]

    page = tenant.browser(Role.ADMIN).post("/admin/chat/webhook/add/", good | {"enabled": "on"})
    added = tenant.rows(Webhook)[-1]
    assert added.name == "127.0.0.1 (2)" and added.signing_secret.encode() in page.content


def test_name_servers_that_hang_delay_no_reply(tenant, callback, monkeypatch):
    hanging, release, look_up = set(), threading.Event(), socket.getaddrinfo

    def getaddrinfo(host, *arguments, **options):
        if not str(host).endswith(".invalid"):
            return look_up(host, *arguments, **options)
        if threading.current_thread().name.startswith("dns"):
            hanging.add(host)
            release.wait(30)
        raise socket.gaierror(socket.EAI_AGAIN, "Temporary failure in name resolution")

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    for number in range(8):
        tenant.create("/webhooks", url=f"http://{number}.invalid", events=["session.created"])
    bot = tenant.new_bot(callback=callback)
    by_name = callback.url.replace("127.0.0.1", "localhost")
    tenant.change(f"/bots/{bot['id']}", config={"callback_url": by_name})
    tenant.new_session()
    try:
        eventually(lambda: (tenant.start_work(), len(hanging) == 8)[1])
        tenant.say(bot, "hi")
        eventually(lambda: (tenant.start_work(), callback.texts == ["hi"])[1])
    finally:
        release.set()
    eventually(lambda: (tenant.work(), all(each["error"] for each in tenant.all(LOG)))[1])
    assert all("does not resolve" in each["error"] for each in tenant.all(LOG))


def test_sending_many_again_keeps_no_session_locked(tenant, callback):
    for _ in range(2):
        subscribe(tenant, callback, "session.created")
    session, owner = tenant.new_session(), tenant.browser(Role.OWNER)
    tenant.work()
    log = tenant.all(LOG)
    action = {"action": "send_selected_again", "_selected_action": [each["id"] for each in log]}

    def send_again():
        return owner.post("/admin/chat/webhookdelivery/", action, follow=True)

    for each in log:  # Whichever webhook is last, a worker that holds it can lock the session.
        with ThreadPoolExecutor() as threads:
            with tenant.unit():
                lock_webhook(each["webhook_id"])
                page = threads.submit(run_concurrently, send_again)
                wait_until_blocked()
                lock_session_row(id=session)
            assert "Queued to be sent again." in page.result()[0].text
        tenant.work()
    assert len(callback.taken) == 6


def test_key_rotation_and_retention_cover_webhooks(tenant, callback, settings):
    path, session = subscribe(tenant, callback, "message.created"), tenant.new_session()
    tenant.expect(200, "POST", f"{path}/rotate-secret")  # The receiver has only the previous one.
    new_key = Fernet.generate_key().decode()
    settings.ENCRYPTION_KEYS = (new_key, *encryption.current_keys())
    reencrypt_workspace(tenant.workspace)
    settings.ENCRYPTION_KEYS = (new_key,)
    tenant.ask(session, "bygone")
    tenant.work()
    assert callback.texts == ["bygone"] * 2
    assert callback.url not in str([each.changes for each in tenant.rows(AuditEntry)])

    age(tenant, 2)
    tenant.ask(session, "recent")
    keep_for(tenant, 1)
    texts = [each["payload"] and each["payload"]["data"]["text"] for each in tenant.all(LOG)]
    assert sorted(texts, key=str) == [None, None, "recent", "recent"]
    age(tenant, 2)
    tenant.work_after(DAY)
    assert tenant.all(LOG) == []
