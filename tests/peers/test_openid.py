"""Sign in to a running deployment through npm's oidc-provider, with mail over real SMTP."""

import json
import subprocess
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import urljoin

import pytest
import requests
from websockets.sync.client import connect

from tests.peers.install import oidc_provider_folder
from tests.support.deployment import Deployment
from tests.support.ports import free_ports, is_listening
from tests.support.services.smtp_server import SmtpServer, link_in
from tests.support.waiting import eventually

pytestmark = [pytest.mark.peers, pytest.mark.timeout(1800)]

PASSWORD = "seven-lamps-burning"


class Forms(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.found = []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        if tag == "form":
            self.found.append((attributes.get("action", ""), {}))
        elif tag == "input" and attributes.get("type") == "hidden" and self.found:
            self.found[-1][1][attributes.get("name")] = attributes.get("value")


class Browser(requests.Session):
    def submit(self, page, action="", **fields):
        """Send the page's last form whose action contains `action`."""
        forms = [form for form in Forms(page.text).found if action in form[0]]
        url, hidden = forms[-1] if action else next(form for form in forms if not form[0])
        return self.post(urljoin(page.url, url), hidden | fields)

    def at_provider(self, page, name):
        consent = self.submit(page, "/interaction/", login=name, password="any")
        return self.submit(consent, "/interaction/")

    def sign_in(self, url, name):
        return self.at_provider(self.submit(self.get(url), "/accounts/openid/login/"), name)


@pytest.fixture
def ports():
    site, provider = free_ports(2)
    folder, script = oidc_provider_folder(), Path(__file__).with_name("oidc_provider.mjs")
    callback = f"http://127.0.0.1:{site}/accounts/openid/callback/"
    with subprocess.Popen(
        [folder / "bin/node", script, str(provider), callback], cwd=folder
    ) as node:
        try:
            eventually(lambda: is_listening(provider), 60)
            yield site, provider
        finally:
            node.terminate()


def test_staff_sign_in_after_openid_is_switched_on_in_an_existing_database(ports):
    site, issuer = (f"http://127.0.0.1:{port}" for port in ports)
    smtp, login = SmtpServer(), f"{site}/admin/login/?next=/admin/"
    deployment = Deployment(
        MANYROOM_HEARTBEAT_SECONDS="1",
        MANYROOM_PUBLIC_URL=site,
        MANYROOM_OIDC_ISSUER=issuer,
        MANYROOM_OIDC_CLIENT_ID="manyroom",
        MANYROOM_OIDC_CLIENT_SECRET="client-secret",
        **{name: str(value) for name, value in smtp.settings.items()},
    )
    deployment.port = ports[0]
    with smtp, deployment:
        api = deployment.api
        refused = Browser().sign_in(login, "stranger")
        assert refused.status_code == 403 and "No account is connected" in refused.text

        api.create("/invitations", role="operator", email="invited@example.com")
        joined = Browser().sign_in(link_in(smtp.next_mail("invited@example.com")), "invited")
        assert joined.url == f"{site}/admin/"
        browser = Browser()
        assert browser.sign_in(login, "invited").url == f"{site}/admin/"
        session = api.create("/sessions", pipeline=api.all("/pipelines")[0]["id"])
        cookie = {"Cookie": f"sessionid={browser.cookies['sessionid']}"}
        url = f"{site.replace('http', 'ws')}/ws/v1/sessions/{session['id']}"
        with connect(url, origin=site, additional_headers=cookie, proxy=None) as socket:
            assert json.loads(socket.recv(30))["type"] == "heartbeat"  # The login was accepted.

        api.create("/invitations", role="viewer", email="member@example.com")
        browser = Browser()
        page = browser.get(link_in(smtp.next_mail("member@example.com")))
        passwords = {"password1": PASSWORD, "password2": PASSWORD}
        browser.submit(page, username="local", address="member@example.com", **passwords)
        assert Browser().sign_in(login, "unverified-member").status_code == 403
        assert Browser().sign_in(login, "member").url == f"{site}/admin/"
        assert {"invited", "local"} <= {each["username"] for each in api.all("/members")}

        browser, password = Browser(), deployment.credentials["admin_password"]
        name = deployment.credentials["admin_username"]
        browser.submit(browser.get(login), "/admin/login/", username=name, password=password)
        page = browser.submit(browser.get(f"{site}/accounts/openid/"), password=password)
        assert "You can now sign in" in browser.at_provider(page, "unverified-operator").text
        browser = Browser()
        browser.sign_in(login, "unverified-operator")
        assert browser.get(f"{site}/admin/auth/user/").url == f"{site}/admin/auth/user/"
        for path in (
            "accounts/signup",
            "accounts/login",
            "admin/socialaccount/socialapp",
            "admin/account/emailaddress",
        ):
            assert browser.get(f"{site}/{path}/").status_code == 404
        report = deployment.run("doctor").stdout
        assert "ok    mail" in report and "ok    openid" in report, report
        backup = deployment.run("backup", str(deployment.root / "backup.zip"))
        assert backup.returncode == 0, backup.stderr
