"""The e-mail adapter in a real deployment, with Dovecot and Mailpit."""

import pytest

from tests.peers.mail_servers import DOVECOT, PASSWORD, MailServers
from tests.support.deployment import Deployment
from tests.support.networks.mail_servers import ADDRESS, authority
from tests.support.networks.rigs.email import AUTHSERV_ID, new_mail, plain_text
from tests.support.waiting import eventually

pytestmark = [
    pytest.mark.peers,
    pytest.mark.timeout(600),
    pytest.mark.skipif(not DOVECOT, reason="This needs Dovecot 2.3: apt install dovecot-imapd"),
]


def test_each_mail_is_answered_once_through_restarts_and_a_new_uidvalidity():
    def replies(count):
        eventually(lambda: len(servers.replies()) >= count, 120)
        return servers.replies()

    def until_connected():
        eventually(lambda: deployment.api.get(path)["connection"]["status"] == "connected", 120)

    with MailServers() as servers, Deployment() as deployment:
        servers.start_dovecot()
        servers.start_mailpit()
        numbering = servers.append(new_mail("old"))
        config = {
            "address": ADDRESS,
            "password": PASSWORD,
            "imap_server": f"imaps://127.0.0.1:{servers.imaps}",
            "smtp_server": f"smtp://127.0.0.1:{servers.smtp}",
            "authserv_id": AUTHSERV_ID,
            "ca_certificate": authority().cert_pem.bytes().decode(),
        }
        api = deployment.api
        pipeline = api.new_pipeline()["id"]
        bot = api.create("/bots", name="Mail", adapter="email", pipeline=pipeline, config=config)
        path = f"/bots/{bot['id']}"
        until_connected()
        servers.append(first := new_mail("one", Subject="Größe"))
        [reply] = replies(1)
        assert (reply["Subject"], reply["In-Reply-To"]) == ("Re: Größe", first["Message-ID"])

        deployment.stop()
        servers.append(new_mail("two", answers=reply, Subject="Re: Größe"))
        api = deployment.start().api
        replies(2)

        api.change(path, enabled=False)
        servers.stop("dovecot")
        servers.lose_index()
        servers.start_dovecot()
        assert servers.append(new_mail("three")) != numbering
        api.change(path, enabled=True)
        replies(3)

        servers.stop("dovecot")  # The bot is in IDLE, and must connect again by itself.
        servers.start_dovecot()
        servers.append(new_mail("four"))
        replies(4)

        starttls = {"imap_server": f"imap://127.0.0.1:{servers.imap}", "password": PASSWORD}
        api.change(path, config=starttls)
        until_connected()
        servers.append(new_mail("five"))
        texts = ["Subject: Größe\n\none", "two", "three", "four", "five"]
        assert [plain_text(each) for each in replies(5)] == texts
        assert [each["text"] for each in api.all(f"{path}/messages?role=user")] == texts
        assert len(api.all(f"/sessions?bot={bot['id']}")) == 4
