"""Mailed invitations, password resets and address confirmations, over real SMTP."""

import io
import os
import runpy
from unittest.mock import patch

import pytest
from django.contrib.auth.models import User
from django.core.management import CommandError, call_command
from django.test import Client

from config import account_settings
from config.environment import BadSetting
from config.ops.doctor.accounts import check_mail
from config.runtime.errors import SetupError
from tenants.auth import emails
from tenants.auth.mail import send_mail
from tenants.models import Workspace
from tests.support.services.smtp_server import UNKNOWN_ADDRESS, SmtpServer, link_in

PASSWORD, NEW_PASSWORD, SITE = "seven-lamps-burning", "nine-boats-sailing", "http://chat.example"
NEW_FIELDS = ("new_password1", "new_password2")


@pytest.fixture
def smtp(settings):
    with SmtpServer() as server:
        for name, value in server.settings.items():
            setattr(settings, name, value)
        settings.EMAIL_BACKEND = "django.core.mail.backends.smtp.EmailBackend"
        settings.PUBLIC_URL = SITE
        yield server
        assert server.inbox.empty()


def sign_up(url, name, **more):
    browser, form = Client(), {"username": name, "password1": PASSWORD, "password2": PASSWORD}
    assert browser.post(url, form | more).status_code == 302
    return browser, User.objects.get(username=name)


def ask_for_reset(address):
    return Client().post("/accounts/reset/", {"email": address})


def log_in(name, password):
    return Client().post("/admin/login/", {"username": name, "password": password}).status_code


def test_without_mail_the_pages_say_what_to_do(tenant):
    assert "/accounts/reset/" in Client().get("/admin/login/").text
    assert "changepassword" in ask_for_reset("a@example.com").text
    created = tenant.create("/invitations", role="viewer", email="a@example.com")
    assert not created["mailed"] and "EMAIL_HOST" in created["mail_error"]
    assert sign_up(created["url"], tenant.slug)[1].email == ""


def test_an_invitation_is_mailed_from_the_api_the_admin_site_and_the_command(tenant, smtp):
    Workspace.objects.filter(slug=tenant.slug).update(name="Café <b>&\r\nBcc: x@example.com")
    address = f"{tenant.slug}@example.com"
    created = tenant.create("/invitations", role="viewer", email=address)
    mail = smtp.next_mail(address)
    assert (created["mailed"], created["mail_error"]) == (True, "")
    assert mail["Subject"].strip() == "You are invited to Café <b>& Bcc: x@example.com"
    assert (mail["Bcc"], mail.get_content_type()) == (None, "text/plain")
    assert link_in(mail).startswith(f"{SITE}/invitations/")
    assert emails.has_verified_address(sign_up(link_in(mail), tenant.slug, address=address)[1])

    form = {"role": "viewer", "email": address}
    page = tenant.browser("owner").post("/admin/tenants/invitation/add/", form).text
    assert f"was mailed to {address}" in page
    assert link_in(smtp.next_mail(address)).partition("?")[0] in page
    call_command("workspace", "invite", tenant.slug, f"--email={address}", stdout=io.StringIO())
    assert "as owner" in smtp.next_mail(address).get_content()


def test_the_inviter_is_told_of_a_failure_and_keeps_the_link(tenant, smtp, settings, monkeypatch):
    def failure(address="a@example.com"):
        created = tenant.create("/invitations", role="viewer", email=address)
        assert not created["mailed"] and Client().get(created["url"]).status_code == 200
        return created["mail_error"]

    assert "recipient" in failure(UNKNOWN_ADDRESS)
    form = {"role": "viewer", "email": UNKNOWN_ADDRESS}
    page = tenant.browser("owner").post("/admin/tenants/invitation/add/", form).text
    assert "No mail was sent" in page and f"{SITE}/invitations/" in page
    with pytest.raises(CommandError, match="no mail was sent"):
        call_command("workspace", "invite", tenant.slug, f"--email={UNKNOWN_ADDRESS}")
    assert "accepts" in check_mail()
    settings.EMAIL_HOST_PASSWORD = "wrong"
    assert "login" in failure()
    with pytest.raises(SetupError, match="login"):
        check_mail()
    monkeypatch.setattr(emails, "INVITATIONS_PER_WORKSPACE", 4)
    assert "The limit is 4" in failure()
    with tenant.unit(), pytest.raises(RuntimeError, match="transaction"):
        send_mail("a@example.com", "Subject", "Body")
    tenant.expect(400, "POST", "/invitations", {"role": "viewer", "email": "a@b.co\nBcc: c@d.co"})
    settings.PUBLIC_URL = ""
    assert "MANYROOM_PUBLIC_URL" in failure()


def test_an_address_that_the_inviter_typed_never_becomes_an_accounts(tenant, stranger, smtp):
    theirs = f"{tenant.slug}@example.com"

    def links():
        shown = tenant.create("/invitations", role="viewer", email=theirs)["url"]
        return shown, link_in(smtp.next_mail(theirs))

    member, mailed = stranger.browser("owner"), links()[1]
    assert theirs not in Client().get(mailed).text
    assert member.post(mailed, {"address": theirs}).status_code == 302
    sign_up(links()[1], f"{tenant.slug}-forwarded")
    # The link that the inviter sees does not prove that anyone has read the mail.
    sign_up(links()[0], f"{tenant.slug}-shown", address=theirs)
    assert "Confirm" in smtp.next_mail(theirs)["Subject"]
    assert emails.users_with_address(theirs) == []
    page = f"/admin/auth/user/{member.user.id}/change/"
    assert tenant.browser("owner").post(page, {"email": theirs}).status_code == 403


def test_a_user_confirms_a_new_address(tenant, smtp):
    browser, user = sign_up(tenant.create("/invitations", role="viewer")["url"], tenant.slug)
    form = {"email": f"{tenant.slug}@example.com", "password": "wrong"}
    assert "not your password" in browser.post("/accounts/email/", form).text
    browser.post("/accounts/email/", form | {"password": PASSWORD})
    link = link_in(smtp.next_mail(form["email"]))
    tenant.browser("owner").post(link)
    assert browser.get(link).status_code == 200
    assert emails.users_with_address(form["email"]) == []
    browser.post(link)
    user.refresh_from_db()
    assert user.email == form["email"] and emails.has_verified_address(user)
    assert "was used" in browser.get(link, follow=True).text
    user.email = "typed-by-an-operator@example.com"
    assert not emails.has_verified_address(user)


def test_a_reset_works_once_and_ends_logins_and_lockouts(tenant, smtp):
    name, address = tenant.slug, f"{tenant.slug}@example.com"
    before, _ = sign_up(tenant.create("/invitations", role="viewer")["url"], name)
    User.objects.filter(username=name).update(email=address)
    User.objects.create_user(f"{name}-inactive", address, PASSWORD, is_active=False)
    User.objects.create_user(f"{name}-without-password", address)
    assert [log_in(name, "wrong") for _ in range(5)][-1] == log_in(name, PASSWORD) == 429

    unknown = [ask_for_reset(f"no-{address}") for _ in range(6)]
    assert [each.status_code for each in unknown] == [200] * 5 + [429]
    assert ask_for_reset(address.upper()).text == unknown[0].text
    link, browser = link_in(smtp.next_mail(address)), Client()
    assert link.startswith(f"{SITE}/accounts/reset/")
    page = browser.get(link).url
    assert "too common" in browser.post(page, dict.fromkeys(NEW_FIELDS, "password")).text
    assert browser.post(page, dict.fromkeys(NEW_FIELDS, NEW_PASSWORD)).url == "/admin/login/"
    assert Client().get(link).status_code == 404
    assert before.get("/admin/").status_code == 302
    assert (log_in(name, PASSWORD), log_in(name, NEW_PASSWORD)) == (200, 302)


def test_a_bad_setting_is_named():
    client = {"MANYROOM_OIDC_CLIENT_ID": "id", "MANYROOM_OIDC_CLIENT_SECRET": "secret"}
    for name, others in [
        ("EMAIL_PORT", {"EMAIL_PORT": "70000"}),
        ("EMAIL_USE_TLS", {"EMAIL_USE_TLS": "maybe"}),
        ("EMAIL_USE_SSL", {"EMAIL_USE_TLS": "true", "EMAIL_USE_SSL": "1"}),
        ("DEFAULT_FROM_EMAIL", {"DEFAULT_FROM_EMAIL": "Manyroom"}),
        ("MANYROOM_OIDC_ISSUER", {**client, "MANYROOM_OIDC_ISSUER": "http://login.example.com"}),
        ("MANYROOM_OIDC_ISSUER", {"MANYROOM_OIDC_ISSUER": "https://login.example.com"}),
    ]:
        with patch.dict(os.environ, others), pytest.raises(BadSetting, match=f"^{name} "):
            runpy.run_path(account_settings.__file__)
