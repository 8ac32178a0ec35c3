"""The e-mail adapter, against strict IMAP and SMTP servers."""

import re
import time
from urllib.parse import parse_qs

import pytest

from bots.adapters.email import imap, listener
from bots.adapters.email.account import with_server
from bots.adapters.email.incoming import CUT_OFF
from bots.adapters.email.outgoing import submit
from bots.adapters.protocol import SendFailed
from bots.models import Connection, validate_config
from tenants.jobs.event_loop import run_on_loop
from tests.support.networks.mail_servers import ADDRESS
from tests.support.networks.probes import stored_from
from tests.support.networks.rigs.email import ADA, EmailRig, new_mail
from tests.support.servers import Server, streams
from tests.support.waiting import eventually


@pytest.fixture
def rig():
    with EmailRig() as rig:
        yield rig


def ask(rig, mail):
    count = len(rig.replies)
    rig.offer(mail)
    return eventually(lambda: rig.replies[count:])[0]


def cursor(api):
    with api.unit():
        return Connection.objects.get().state["uid"]


def bounce_of(reply, action):
    return (
        "From: MAILER-DAEMON@shop.example\r\n"
        f"Message-ID: <{action}@shop.example>\r\n"
        "Content-Type: multipart/report; report-type=delivery-status; boundary=b\r\n\r\n"
        "--b\r\nContent-Type: message/delivery-status\r\n\r\nReporting-MTA: dns; mx\r\n\r\n"
        f"Action: {action}\r\nStatus: 5.2.2\r\nDiagnostic-Code: smtp; Mailbox {action}\r\n\r\n"
        f"--b\r\nContent-Type: text/rfc822-headers\r\n\r\nMessage-ID: {reply['Message-ID']}\r\n"
        "\r\n--b--\r\n"
    ).encode()


def log_in(config, protocol):
    """Return the failure of a login, or None."""

    async def use(server):
        if protocol == "smtp":
            return await submit(server, ADDRESS)
        return (await imap.open_mailbox(server, config["folder"])).close()

    try:
        return run_on_loop(with_server(config, protocol, use)).result(30)
    except SendFailed as failure:
        return failure


def test_a_thread_is_a_session_that_only_its_sender_enters(live, rig, model):
    model.default = streams("**Soon** <b>")
    rig.connect(live, model, config={"replies_per_hour": 3})
    first = new_mail("Where is it?", Subject="Order 12", Reply_To="other@else.example")
    reply = ask(rig, first)
    assert (reply["To"], reply["Subject"]) == (ADA, "Re: Order 12")
    assert reply["In-Reply-To"] == reply["References"] == first["Message-ID"]
    assert reply["Auto-Submitted"] == "auto-replied" and rig.sent == ["Soon <b>"]
    assert "<strong>Soon</strong> &lt;b&gt;" in reply.get_body("html").get_content()

    again = {"answers": reply, "Subject": "Re: Order 12"}
    ask(rig, new_mail("When?", **again))
    ask(rig, new_mail("Forged", is_authentic=False, **again))
    ask(rig, new_mail("Copied", "eve@else.example", **again))
    ask(rig, new_mail("Another matter"))
    assert rig.heard()[:2] == ["Subject: Order 12\n\nWhere is it?", "When?"]
    assert "\n> **Soon** <b>\n" in model.questions[1]
    assert not any("Soon" in question for question in model.questions[2:])
    assert len(live.all("/sessions")) == 4
    contacts = {each["external_id"]: each["verified"] for each in live.all("/contacts")}
    assert contacts == {ADA: True, f"unverified:{ADA}": False, "eve@else.example": True}

    for uid, header in enumerate([{"List_Id": "<news>"}, {"Auto_Submitted": "auto-replied"}], 6):
        rig.offer(new_mail("Routine", **header))
        eventually(lambda: re.match(rf"Notice: .*\(UID {uid}\)", rig.connection()["error"]))  # noqa: B023

    rig.offer(new_mail("One too many"))
    eventually(lambda: "replies_per_hour" in rig.connection()["error"])
    assert stored_from(rig)[-1]["unanswered"]["stage"] == "adapter"

    rig.offer(bounce_of(reply, "delayed"))
    eventually(lambda: cursor(live) == 9)
    assert "replies_per_hour" in rig.connection()["error"]
    rig.offer(bounce_of(reply, "failed"))
    [failed] = eventually(lambda: [d for d in live.all("/deliveries") if d["status"] == "failed"])
    assert failed["error"] == "The mail bounced. 5.2.2 smtp; Mailbox failed"
    assert failed["id"].replace("-", "") in reply["Message-ID"] and len(rig.replies) == 5


def test_a_renumbered_mailbox_repeats_and_loses_nothing(live, rig, monkeypatch):
    monkeypatch.setattr(listener, "MAX_SEEN", 3)
    monkeypatch.setattr(imap, "IDLE_SECONDS", 0.05)
    for day in range(1, 6):
        old = new_mail("old")
        old.replace_header("Received", f"by mx; {day} Jan 2020 10:00 +0000")
        rig.offer(old)
    rig.connect(live)
    ask(rig, new_mail("one"))
    renewals = rig.imap.commands.count("IDLE")
    eventually(lambda: rig.imap.commands.count("IDLE") > renewals + 1)
    # Without the session, only the cursor can tell that the mail was answered.
    live.request("DELETE", f"/sessions/{live.all('/sessions')[0]['id']}").raise_for_status()

    # A restore puts the old mail after the new, and gives it today's date.
    contents = [new_mail("two").as_bytes(), *(each for each, _ in rig.imap.mails.values())]
    rig.imap.uid_validity += 1
    rig.imap.mails = {uid: (each, time.time()) for uid, each in enumerate(contents, 1)}
    rig.imap.disconnect()
    rig.offer(new_mail("three"))
    eventually(lambda: live.hurry() or ("three" in rig.sent and "two" in rig.sent))
    assert rig.heard() == ["two", "three"]


def test_no_mail_blocks_a_mailbox_that_is_polled(live, rig, monkeypatch, settings):
    monkeypatch.setattr(imap, "POLL_SECONDS", 0.02)
    monkeypatch.setattr(listener, "MAX_FETCH_TRIES", 2)
    settings.MAX_ATTACHMENT_BYTES = 20_000
    rig.imap.offers.remove("IDLE")
    rig.imap.unreadable.add(2)
    rig.connect(live)
    rig.offer(f"From: {ADA}\r\n".encode() + b"Content-Type: message/rfc822\r\n\r\n" * 1200)
    rig.script.append(lambda mail: "451 Try again later")
    eventually(lambda: "(UID 1) was not answered, because it is malformed" in str(rig.connection()))
    rig.offer(new_mail("corrupt"))
    rig.offer(rig.file_event("Huge", "huge.bin", b"x" * 50_000))
    eventually(lambda: live.hurry() or rig.sent)
    assert rig.heard() == [f"Huge\n\n{CUT_OFF}"] and not rig.script
    assert "UID 2 was skipped" in rig.connection()["error"]
    assert "IDLE" not in rig.imap.commands


@pytest.mark.parametrize("starttls", [False, True])
def test_a_login_needs_verified_tls_and_an_allowed_address(starttls, settings):
    rig = EmailRig()
    rig.imap_starttls = rig.smtp_starttls = starttls
    with rig:
        config = validate_config("email", rig.config())
        for protocol in ("imap", "smtp"):
            assert log_in(config, protocol) is None
            assert "ca_certificate" in str(log_in(config | {"ca_certificate": ""}, protocol))
            by_name = config[f"{protocol}_server"].replace("127.0.0.1", "localhost")
            assert "mismatch" in str(log_in(config | {f"{protocol}_server": by_name}, protocol))
            refusal = log_in(config | {"password": "wrong"}, protocol)
            assert "password is not valid" in str(refusal) and not refusal.retryable
        assert "No such folder" in str(log_in(config | {"folder": "Entwürfe"}, "imap"))
        assert 'EXAMINE "Entw&APw-rfe"' in rig.imap.commands
        if starttls:
            rig.imap.offers, rig.imap.commands = set(), []
            rig.smtp._controller.SMTP_kwargs["tls_context"] = None
            for protocol in ("imap", "smtp"):
                assert "does not offer STARTTLS" in str(log_in(config, protocol))
            assert rig.imap.commands == ["CAPABILITY"]
        settings.ALLOWED_PRIVATE_NETWORKS, connections = [], len(rig.imap.sessions)
        for protocol in ("imap", "smtp"):
            assert "private address" in str(log_in(config, protocol))
        assert len(rig.imap.sessions) == connections


def test_an_access_token_is_shared_and_replaced_once(live, rig):
    grants = []

    def issue(exchange):
        grants.append(parse_qs(exchange.raw.decode()))
        exchange.reply(200, {"access_token": f"token-{len(grants)}", "expires_in": 3600})

    with Server(issue) as oauth:
        client = {"oauth_client_id": "id", "oauth_client_secret": f"secret-{time.time()}"}
        config = validate_config("email", rig.config()) | client
        config["oauth_token_url"] = oauth.address
        rig.imap.token = rig.smtp.token = "token-1"
        assert log_in(config, "imap") is log_in(config, "smtp") is None
        assert [each["grant_type"] for each in grants] == [["client_credentials"]]
        rig.smtp.token = "token-2"
        assert log_in(config, "smtp") is None
        assert "access token is not valid" in str(log_in(config, "imap")) and len(grants) == 3
