"""Signing in through OpenID Connect, against a strict stand-in for the provider."""

import pytest
from django.apps import AppConfig, apps
from django.contrib.auth.models import User
from django.test import Client

from config.ops.doctor.accounts import check_openid
from config.runtime.errors import SetupError
from tenants.auth.emails import has_verified_address, set_verified_address
from tenants.models import Identity
from tests.support.services.openid_server import CLIENT_ID, CLIENT_SECRET, OpenIdServer, new_key

SITE = "http://chat.example"


@pytest.fixture
def provider(servers, settings, monkeypatch):
    # Overriding INSTALLED_APPS would run every app's `ready()` again.
    for name in settings.ALLAUTH_APPS:
        app = AppConfig.create(name)
        app.apps = apps
        monkeypatch.setitem(apps.app_configs, app.label, app)
        app.import_models()
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, settings.ALLAUTH_MIDDLEWARE]
    with OpenIdServer(f"{SITE}/accounts/openid/callback/") as server:
        settings.PUBLIC_URL, settings.OIDC_ISSUER = SITE, server.issuer
        settings.OIDC_CLIENT_ID, settings.OIDC_CLIENT_SECRET = CLIENT_ID, CLIENT_SECRET
        yield server
    monkeypatch.undo()
    apps.clear_cache()


def sign_in(provider, sub, form=None, browser=None, page="login/", **claims):
    browser = browser or Client()
    started = browser.post(f"/accounts/openid/{page}", form or {})
    return browser.get(provider.authorize(started.url, sub, **claims))


def user_after(response):
    return User.objects.filter(id=response.client.session.get("_auth_user_id")).first()


def refusal(response):
    assert response.status_code >= 400 and user_after(response) is None
    return response.text


def test_while_it_is_off_there_is_no_button_and_no_page(tenant):
    assert "/accounts/openid/" not in Client().get("/admin/login/").text
    for page in ("", "login/", "callback/"):
        assert tenant.browser("owner").post(f"/accounts/openid/{page}").status_code == 404


def test_an_invited_person_joins_and_signs_in_again(tenant, provider):
    url, address = tenant.create("/invitations", role="admin")["url"], f"{tenant.slug}@example.com"
    assert "Join with OpenID Connect" in Client().get(url).text
    users, form = User.objects.count(), {"invitation": url.rpartition("/")[2]}
    assert "No account" in refusal(sign_in(provider, "new", email=address, email_verified=True))
    assert "expired" in refusal(sign_in(provider, "new", {"invitation": form["invitation"] + "x"}))
    assert User.objects.count() == users

    taken = tenant.browser("viewer").user
    claims = {"email": address, "email_verified": True, "preferred_username": taken.username}
    joined = sign_in(provider, "new", form, **claims)
    user = user_after(joined)
    assert user != taken and has_verified_address(user) and not user.has_usable_password()
    assert joined.client.get("/admin/tenants/member/").status_code == 200
    assert (
        "no password"
        in joined.client.post("/accounts/openid/", {"disconnect": 1}, follow=True).text
    )
    assert "cannot replace" in sign_in(provider, "borrower", {}, joined.client, "").text
    again = sign_in(provider, "new", {"next": "/admin/console/"}, email="changed@example.com")
    assert (user_after(again), again.url) == (user, "/admin/console/")
    assert sign_in(provider, "new", {"next": "//elsewhere.example/"}).url == "/admin/"
    User.objects.filter(id=user.id).update(is_active=False)
    assert "deactivated" in refusal(sign_in(provider, "new"))


def test_an_address_links_only_if_both_sides_have_verified_it(tenant, provider):
    user, address = tenant.browser("owner").user, f"{tenant.slug}@example.com"
    verified = {"email": address.upper(), "email_verified": True}
    User.objects.filter(id=user.id).update(email=address)
    assert "has not confirmed" in refusal(sign_in(provider, "a", **verified))
    set_verified_address(user, address)
    for claim in ({}, *({"email_verified": each} for each in (False, "false", None))):
        assert "No account" in refusal(sign_in(provider, "a", email=address, **claim))
    token = tenant.create("/invitations", role="viewer")["url"].rpartition("/")[2]
    other = user_after(sign_in(provider, "b", {"invitation": token}, email=address))
    assert other != user and other.email == ""
    set_verified_address(other, address)
    assert "Several accounts" in refusal(sign_in(provider, "a", **verified))
    assert not Identity.objects.filter(user=user).exists()

    set_verified_address(other, f"other-{address}")
    assert user_after(sign_in(provider, "a", **verified)) == user
    assert "another identity" in refusal(sign_in(provider, "successor", **verified))
    Identity.objects.filter(user=user).update(issuer="https://earlier.example.com")
    assert "No account" in refusal(sign_in(provider, "a"))


def test_a_user_connects_an_identity_and_only_valid_answers_sign_in(tenant, provider, settings):
    browser, other = tenant.browser("owner"), tenant.browser("viewer")
    browser.user.set_password("secret")
    browser.user.save()
    browser.force_login(browser.user)
    assert "not your password" in browser.post("/accounts/openid/", {"password": "wrong"}).text
    assert sign_in(provider, "me", {"password": "secret"}, browser, "").status_code == 302
    assert "another account" in sign_in(provider, "me", {}, other, "").text
    assert user_after(sign_in(provider, "me")) == browser.user

    for wrong in ("iss", "aud", "azp", "nonce", "sub"):
        assert "not valid" in refusal(sign_in(provider, "me", id_token={wrong: "other"})), wrong
    assert "not valid" in refusal(sign_in(provider, "me", id_token={"exp": 1}))
    assert "not valid" in refusal(sign_in(provider, "me", key=new_key()))
    callback = provider.authorize(Client().post("/accounts/openid/login/").url, "me")
    assert "another browser" in refusal(Client().get(callback))
    browser.post("/accounts/openid/", {"password": "secret", "disconnect": "yes"})
    assert "No account" in refusal(sign_in(provider, "me"))

    settings.OIDC_CLIENT_SECRET = "wrong"
    assert "rejected the client" in refusal(sign_in(provider, "me"))
    assert provider.redirect_uri in check_openid()
    settings.OIDC_ISSUER += "/missing"
    with pytest.raises(SetupError, match="sent an error"):
        check_openid()
